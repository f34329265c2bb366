dtrain_module(schedule USES dtrain_core dtrain_config)
