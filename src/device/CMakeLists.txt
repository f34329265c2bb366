dtrain_module(device_host SOURCES allocator.cpp architectures.cpp heap.cpp instruction_set.cpp placement.cpp
  USES dtrain_core)
# device_host needs almost nothing of Torch, so it is built without the precompiled header.
target_link_libraries(dtrain_device_host PRIVATE LibTorch::LibTorch)

dtrain_module(device TORCH SOURCES autocast.cpp device.cpp graph.cpp streams.cpp
  USES dtrain_device_host dtrain_mpi)

if(DTRAIN_CUDA)
  dtrain_back_end(gpu SOURCES gpu/cuda.cpp gpu/graphs_cuda.cpp USES dtrain_device_host LibTorch::Cuda)
else()
  dtrain_back_end(gpu SOURCES gpu/none.cpp USES dtrain_core)
endif()
