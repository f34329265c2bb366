dtrain_module(mpi USES dtrain_io)
target_link_libraries(dtrain_mpi PRIVATE MPI::MPI_CXX)
