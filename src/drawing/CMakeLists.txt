dtrain_module(drawing USES dtrain_images)
