dtrain_module(config USES dtrain_core)
target_link_libraries(dtrain_config PRIVATE Boost::program_options)
