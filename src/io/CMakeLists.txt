add_library(dtrain_io INTERFACE)
target_link_libraries(dtrain_io INTERFACE dtrain_core)
