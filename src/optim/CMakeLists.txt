dtrain_module(optim TORCH USES dtrain_config dtrain_ops)
