dtrain_module(loader USES dtrain_config dtrain_images dtrain_shards Threads::Threads)
# -O3 vectorises the loop that normalises pixels. With no fused multiply-add, every CPU gives the same bits.
set_source_files_properties(image_loader.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
