dtrain_module(loader SOURCES augment.cpp workers.cpp USES dtrain_config Threads::Threads)
