dtrain_module(tasks TORCH
  SOURCES array_task.cpp classify.cpp data_spec.cpp regress.cpp seq2seq.cpp task.cpp
  USES dtrain_loader dtrain_models dtrain_shards)
