dtrain_module(sampling USES dtrain_core dtrain_config)
