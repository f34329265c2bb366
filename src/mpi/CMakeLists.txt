dtrain_module(mpi USES dtrain_io)
target_link_libraries(dtrain_mpi PRIVATE MPI::MPI_CXX)
# At -O2, GCC would add the values of an all-reduce one at a time.
target_compile_options(dtrain_mpi PRIVATE -ftree-vectorize)
