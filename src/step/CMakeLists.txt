dtrain_module(step TORCH USES dtrain_comm dtrain_optim dtrain_tasks dtrain_telemetry)
