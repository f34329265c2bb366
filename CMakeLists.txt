cmake_minimum_required(VERSION 3.22...3.27)
project(dtrain VERSION 0.2.0 LANGUAGES C CXX)

option(DTRAIN_CUDA "Build the CUDA device and the NCCL back end" OFF)
option(DTRAIN_FUZZ "Build for libFuzzer, with sanitizers; it needs Clang" OFF)
set(DTRAIN_SANITIZE "" CACHE STRING "The sanitizers to build with, as -fsanitize takes them")
option(DTRAIN_TESTS "Build the unit tests, which need GoogleTest" ON)
option(DTRAIN_UNITY "Compile sources in batches" ON)
option(DTRAIN_WERROR "Treat compiler warnings as errors" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Toolchain)
include(Dependencies)
include(Modules)
include(Interface)
include(CudaKernels)

# In layers: a module uses only those on the lines above it. Those before `device` know nothing of Torch.
foreach(module
    core
    io
    audio config h5 images mpi pt2
    shards sampling schedule metrics telemetry drawing
    convert report
    device
    ops
    comm optim models loader
    tasks checkpoint
    step
    run
    train inference preflight
    app)
  add_subdirectory(src/${module})
endforeach()
include(Package)

if(DTRAIN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
