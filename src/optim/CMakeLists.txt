dtrain_module(optim TORCH SOURCES arena.cpp optimizer.cpp USES dtrain_config dtrain_device)
