dtrain_module(device TORCH
  SOURCES attention.cpp autocast.cpp batch_norm.cpp convolution.cpp cross_entropy.cpp depthwise.cpp
          device.cpp dropout.cpp gate.cpp layer_norm.cpp linear.cpp products.cpp rotary.cpp shared_norm.cpp
          streams.cpp winograd.cpp
  USES dtrain_core dtrain_mpi)
add_subdirectory(kernels)

# These need little or nothing of Torch, and one needs OpenMP, so they do without the precompiled header.
find_package(OpenMP REQUIRED COMPONENTS CXX)
dtrain_module(device_host SOURCES allocator.cpp heap.cpp parallel.cpp placement.cpp USES dtrain_core)
target_link_libraries(dtrain_device_host PRIVATE LibTorch::LibTorch OpenMP::OpenMP_CXX)

if(DTRAIN_CUDA)
  dtrain_back_end(gpu SOURCES gpu/cuda.cpp USES dtrain_core LibTorch::Cuda)
else()
  dtrain_back_end(gpu SOURCES gpu/none.cpp USES dtrain_core)
endif()
target_link_libraries(dtrain_device PUBLIC dtrain_device_host dtrain_kernels)
