dtrain_module(models TORCH USES dtrain_config dtrain_ops dtrain_pt2)
# In a batch, GCC takes each source for a header, and warns of its private types.
target_compile_options(dtrain_models PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
