dtrain_module(train TORCH USES dtrain_run)
