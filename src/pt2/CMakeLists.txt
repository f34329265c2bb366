dtrain_module(pt2 USES dtrain_io)
target_link_libraries(dtrain_pt2 PRIVATE Zip::Zip)
