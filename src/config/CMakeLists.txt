dtrain_module(config SOURCES keys.cpp own_settings.cpp settings.cpp values.cpp USES dtrain_core)
target_link_libraries(dtrain_config PRIVATE Boost::program_options)
