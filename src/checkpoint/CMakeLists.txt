dtrain_module(checkpoint TORCH USES dtrain_device dtrain_h5)
