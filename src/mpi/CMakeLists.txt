dtrain_module(mpi
  SOURCES activity.cpp binding.cpp failure_detector.cpp group.cpp heartbeat.cpp job.cpp launch.cpp library.cpp
          running_sums.cpp watchdog.cpp world.cpp
  USES dtrain_io)
target_link_libraries(dtrain_mpi PRIVATE MPI::MPI_CXX)
