dtrain_module(mpi SOURCES launch.cpp world.cpp USES dtrain_core)
target_link_libraries(dtrain_mpi PRIVATE MPI::MPI_CXX)
