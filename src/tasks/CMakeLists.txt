dtrain_module(tasks TORCH
  USES dtrain_audio dtrain_drawing dtrain_loader dtrain_metrics dtrain_models dtrain_sampling dtrain_shards)
