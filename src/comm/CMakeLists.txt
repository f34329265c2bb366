dtrain_module(comm TORCH SOURCES communicator.cpp USES dtrain_device dtrain_mpi)

if(DTRAIN_CUDA)
  dtrain_module(nccl SOURCES nccl/nccl.cpp USES dtrain_mpi LibTorch::Cuda)
else()
  dtrain_module(nccl SOURCES nccl/none.cpp USES dtrain_mpi LibTorch::LibTorch)
endif()
target_link_libraries(dtrain_comm PUBLIC dtrain_nccl)
