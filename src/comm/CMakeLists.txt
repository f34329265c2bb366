dtrain_module(comm_host SOURCES transport.cpp nccl_environment.cpp nccl_log.cpp slices.cpp all_reduce_monitor.cpp
  USES dtrain_mpi)
dtrain_module(comm TORCH SOURCES communicator.cpp all_reduce_stream.cpp USES dtrain_comm_host dtrain_device)

if(DTRAIN_CUDA)
  dtrain_back_end(nccl SOURCES nccl/nccl.cpp USES dtrain_comm LibTorch::Cuda)
else()
  dtrain_back_end(nccl SOURCES nccl/none.cpp USES dtrain_comm)
endif()
