dtrain_module(inference TORCH USES dtrain_run)
