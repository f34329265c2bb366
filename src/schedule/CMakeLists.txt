dtrain_module(schedule SOURCES config.cpp noise_scale.cpp schedule.cpp USES dtrain_core dtrain_config)
