add_subdirectory(cpu/kernels)

# cpu/parallel.cpp needs OpenMP's flags, so it is built without the precompiled header.
find_package(OpenMP REQUIRED COMPONENTS CXX)
dtrain_module(ops_threads SOURCES cpu/parallel.cpp USES dtrain_core)
target_link_libraries(dtrain_ops_threads PRIVATE LibTorch::LibTorch OpenMP::OpenMP_CXX)

set(operations
  attention.cpp batch_norm.cpp convolution.cpp cross_entropy.cpp depthwise.cpp dropout.cpp gate.cpp layer_norm.cpp
  linear.cpp rotary.cpp)
list(TRANSFORM operations PREPEND aten/ OUTPUT_VARIABLE aten_sources)
list(TRANSFORM operations PREPEND cpu/ OUTPUT_VARIABLE cpu_sources)
set(cuda_sources
  batch_norm.cpp checks.cpp comparison.cpp cross_entropy.cpp dropout_norm.cpp linear.cpp matmul.cpp reductions.cpp
  support.cpp update.cpp)
list(TRANSFORM cuda_sources PREPEND cuda/)
dtrain_module(ops TORCH
  SOURCES ${cpu_sources} cpu/embedding.cpp cpu/matmul.cpp cpu/winograd.cpp embedding.cpp gradients.cpp
          ${aten_sources} aten/reductions.cpp aten/share.cpp aten/sync_batch_norm.cpp aten/update.cpp
          ${cuda_sources} ${operations} kernel_check.cpp packing.cpp reductions.cpp transducer.cpp update.cpp
  USES dtrain_device dtrain_kernels dtrain_ops_threads)
