dtrain_module(config USES dtrain_io)
target_link_libraries(dtrain_config PRIVATE Boost::program_options)
