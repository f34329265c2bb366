dtrain_module(schedule SOURCES config.cpp schedule.cpp USES dtrain_core dtrain_config)
