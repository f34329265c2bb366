dtrain_module(preflight TORCH USES dtrain_run)
