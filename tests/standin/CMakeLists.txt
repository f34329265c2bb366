# The CUDA kernels' own source, compiled for the host.
add_library(dtrain_host_kernels STATIC kernels/fibers.cpp kernels/host_kernels.cpp)
target_include_directories(dtrain_host_kernels PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
set_source_files_properties(kernels/host_kernels.cpp PROPERTIES COMPILE_OPTIONS
  "-Wno-unknown-pragmas;-fno-strict-aliasing;-fno-math-errno;-fno-trapping-math")

# The back ends for a machine with no GPU: the simulated test device, and dtrain's NCCL code over a fake NCCL.
dtrain_back_end(standin
  SOURCES autocast.cpp graphs.cpp nccl/nccl.cpp operators.cpp runtime.cpp script.cpp timeline.cpp
          ${PROJECT_SOURCE_DIR}/src/comm/nccl/nccl.cpp
          kernel_faults.cpp mixed_addmm.cpp
  USES dtrain_comm dtrain_host_kernels)
target_include_directories(dtrain_standin PRIVATE nccl ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
# MPI's target may add -pthread, and GCC would then refuse the precompiled header.
target_include_directories(dtrain_standin SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
target_compile_definitions(dtrain_standin PRIVATE ${MPI_CXX_COMPILE_DEFINITIONS})

add_executable(dtrain-standin)
target_link_libraries(dtrain-standin PRIVATE dtrain_app dtrain_standin)
set_target_properties(dtrain-standin PROPERTIES ENABLE_EXPORTS ON)
