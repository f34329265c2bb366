dtrain_module(telemetry USES dtrain_io)
target_link_libraries(dtrain_telemetry PRIVATE Boost::headers)
