find_package(GTest REQUIRED)

# Few executables, since each is slow to link and to load.
function(dtrain_tests name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE GTest::gtest)
  dtrain_compile_together(${name})
endfunction()

dtrain_tests(core-tests
  audio/effects_test.cpp audio/features_test.cpp loader/audio_loader_test.cpp
  comm/transport_test.cpp comm/slices_test.cpp comm/all_reduce_monitor_test.cpp
  config/keys_test.cpp convert/mixing_test.cpp convert/numbers_test.cpp core/error_test.cpp
  io/files_test.cpp io/line_reader_test.cpp
  core/flat_partition_test.cpp core/json_test.cpp core/patterns_test.cpp core/values_test.cpp
  device/architectures_test.cpp device/heap_test.cpp device/placement_test.cpp
  drawing/drawing_test.cpp metrics/class_results_test.cpp report/classes_test.cpp
  images/codec_test.cpp
  loader/loader_test.cpp loader/mixup_test.cpp loader/image_loader_test.cpp mpi/failure_detector_test.cpp
  metrics/mask_test.cpp
  mpi/exchanges_test.cpp mpi/launch_test.cpp pt2/condition_test.cpp
  report/findings_test.cpp report/loader_sizing_test.cpp report/run_log_test.cpp
  sampling/buckets_test.cpp sampling/sampler_test.cpp sampling/simulation_test.cpp sampling/weights_test.cpp
  schedule/schedule_test.cpp shards/dataset_test.cpp telemetry/telemetry_test.cpp)
target_link_libraries(core-tests PRIVATE GTest::gtest_main JPEG::JPEG PNG::PNG
  dtrain_comm_host dtrain_convert dtrain_device_host dtrain_drawing dtrain_loader dtrain_mpi dtrain_pt2 dtrain_report
  dtrain_sampling dtrain_schedule dtrain_telemetry)
target_include_directories(core-tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
add_test(NAME core COMMAND core-tests)

# The report's tests read these logs of real runs.
file(GLOB recordings CONFIGURE_DEPENDS report/recorded/*.zip)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${recordings})
file(REMOVE_RECURSE ${PROJECT_BINARY_DIR}/recorded)
foreach(recording ${recordings})
  cmake_path(GET recording STEM name)
  file(ARCHIVE_EXTRACT INPUT ${recording} DESTINATION ${PROJECT_BINARY_DIR}/recorded/${name})
endforeach()

# These check against the HDF5 library itself.
dtrain_tests(file-tests h5/appender_test.cpp h5/chunks_test.cpp shards/file_contents_test.cpp
  shards/dataset_files_test.cpp)
target_link_libraries(file-tests PRIVATE GTest::gtest_main)
add_executable(read-rate h5/read_rate.cpp)
foreach(target file-tests read-rate)
  target_link_libraries(${target} PRIVATE dtrain_shards HDF5::HDF5 $<$<BOOL:${HDF5_IS_PARALLEL}>:MPI::MPI_CXX>)
endforeach()
add_test(NAME files COMMAND file-tests)

# One table of cases tests the operations on every back end, so it is linked with the stand-ins too.
add_library(ops-table OBJECT ops/back_ends.cpp ops/batch_norm_test.cpp ops/bf16_test.cpp ops/block_edges_test.cpp
  ops/convolution_test.cpp ops/flat_test.cpp ops/ops_test.cpp ops/transducer_test.cpp ops/user_layers_test.cpp)
target_include_directories(ops-table PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(ops-table PUBLIC dtrain_ops GTest::gtest)
dtrain_use_torch(ops-table)

dtrain_tests(torch-tests checkpoint/checkpoint_test.cpp checkpoint/safetensors_test.cpp
  models/config_test.cpp optim/groups_test.cpp optim/optimizer_test.cpp step/loss_scale_test.cpp step/weight_gate_test.cpp
  checkpoint/store_test.cpp run/blocks_test.cpp run/progress_test.cpp run/request_test.cpp run/several_datasets_test.cpp
  run/traits_test.cpp
  run/usable_keys_test.cpp run/batch_limit_test.cpp preflight/batch_search_test.cpp preflight/memory_test.cpp
  tasks/beam_search_test.cpp
  tasks/speech_search_test.cpp)
target_link_libraries(torch-tests PRIVATE GTest::gtest_main dtrain_cuda_kernels dtrain_gpu dtrain_nccl dtrain_preflight)
target_include_directories(torch-tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
dtrain_use_torch(torch-tests)
add_test(NAME torch COMMAND torch-tests)

# The GPU check runs its cases for GPUs.
add_executable(ops-tests)
target_link_libraries(ops-tests PRIVATE GTest::gtest_main ops-table dtrain_cuda_kernels dtrain_gpu)
foreach(kernels portable avx2 avx512 aten)
  add_test(NAME ops-${kernels} COMMAND ops-tests --gtest_filter=Cpu/*)
  set_tests_properties(ops-${kernels} PROPERTIES
    ENVIRONMENT "DTRAIN_KERNELS=${kernels};OMP_WAIT_POLICY=passive"
    SKIP_REGULAR_EXPRESSION "on this CPU" FAIL_REGULAR_EXPRESSION "Running 0 tests")
endforeach()

add_library(wide-kernels OBJECT ${PROJECT_SOURCE_DIR}/src/ops/cpu/kernels/instance.cpp ops/wide_kernels.cpp)
target_compile_options(wide-kernels PRIVATE -O1 -Wno-psabi -DDTRAIN_VECTOR_BYTES=64 -DDTRAIN_KERNEL_SET=avx512_kernels)
target_include_directories(wide-kernels PRIVATE ${PROJECT_SOURCE_DIR}/src)
add_executable(ops-tests-wide)
target_link_libraries(ops-tests-wide PRIVATE GTest::gtest_main ops-table wide-kernels dtrain_cuda_kernels dtrain_gpu)
set(has_slow_blas _ZN6dtrain6device13has_slow_blasEv)
target_link_options(ops-tests-wide PRIVATE
  -Wl,--wrap=${has_slow_blas} -Wl,--defsym=__wrap_${has_slow_blas}=blas_is_never_slow)
add_test(NAME ops-wide COMMAND ops-tests-wide --gtest_filter=Cpu/*)
set_tests_properties(ops-wide PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive FAIL_REGULAR_EXPRESSION "Running 0 tests")

function(dtrain_test_on_three_ranks name target)
  add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3 $<TARGET_FILE:${target}> ${ARGN})
  # Open MPI 4 and 5 each have their own word for more ranks than cores.
  set(environment OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=^tcp,openib,ofi CUDA_VISIBLE_DEVICES=0,1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 PROCESSORS 3 ENVIRONMENT "${environment}")
endfunction()

dtrain_tests(rank-tests mpi/collectives_test.cpp mpi/main.cpp mpi/world_test.cpp)
target_link_libraries(rank-tests PRIVATE dtrain_mpi dtrain_sampling)
dtrain_test_on_three_ranks(ranks rank-tests)

# The same contract tests are linked once with the real back ends, and once with the stand-ins.
add_subdirectory(standin)
add_library(contract OBJECT
  contract/communicator_test.cpp contract/graph_test.cpp contract/lanes_test.cpp contract/main.cpp
  contract/overlap_test.cpp contract/sharding_test.cpp contract/step_test.cpp)
target_include_directories(contract PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(contract PUBLIC dtrain_train GTest::gtest)
dtrain_use_torch(contract)

dtrain_tests(contract-tests contract/host_waits/$<IF:$<BOOL:${DTRAIN_CUDA}>,cuda,none>.cpp)
target_link_libraries(contract-tests PRIVATE contract dtrain_cuda_kernels dtrain_gpu dtrain_nccl)
dtrain_test_on_three_ranks(contract-mpi contract-tests cpu)

dtrain_tests(contract-tests-standin contract/host_waits/standin.cpp standin/unit/collation_test.cpp
  standin/unit/device_test.cpp)
target_link_libraries(contract-tests-standin PRIVATE contract dtrain_standin)
dtrain_use_torch(contract-tests-standin)
dtrain_test_on_three_ranks(contract-standin contract-tests-standin cuda)

dtrain_tests(ops-tests-standin standin/unit/fibers_test.cpp standin/unit/kernels_test.cpp)
target_link_libraries(ops-tests-standin PRIVATE GTest::gtest_main ops-table dtrain_standin)
dtrain_use_torch(ops-tests-standin)
add_test(NAME ops-standin COMMAND ops-tests-standin --gtest_filter=-Cpu/*)
add_test(NAME ops-standin-old-addmm COMMAND ops-tests-standin --gtest_filter=Gpu/Ops.LinearEquals*/cuda_bf16)
set_tests_properties(ops-standin ops-standin-old-addmm PROPERTIES
  ENVIRONMENT CUDA_VISIBLE_DEVICES=0 FAIL_REGULAR_EXPRESSION "Running 0 tests;SKIPPED")
set_property(TEST ops-standin-old-addmm APPEND PROPERTY ENVIRONMENT STANDIN_FAULT=old_addmm)
# The table itself must fail for a kernel that lacks a barrier.
add_test(NAME ops-standin-missing-barrier COMMAND ops-tests-standin --gtest_filter=Gpu/Ops.LayerNormEquals*/cuda_fp32)
set_tests_properties(ops-standin-missing-barrier PROPERTIES
  ENVIRONMENT "CUDA_VISIBLE_DEVICES=0;STANDIN_FAULT=missing_barrier" PASS_REGULAR_EXPRESSION "result 2 for an input")

add_executable(score metrics/score.cpp)
target_link_libraries(score PRIVATE dtrain_core dtrain_metrics)

add_executable(score-boxes metrics/score_boxes.cpp)
target_link_libraries(score-boxes PRIVATE dtrain_core dtrain_metrics)

add_executable(mosaic-rate ${PROJECT_SOURCE_DIR}/tools/experiments/mosaic_rate.cpp)
target_link_libraries(mosaic-rate PRIVATE dtrain_loader)

add_executable(audio-rate ${PROJECT_SOURCE_DIR}/tools/experiments/audio_loading/audio_rate.cpp)
target_link_libraries(audio-rate PRIVATE dtrain_loader)

# Of the tasks it needs only the mixing of batches, which it compiles so as not to link them all.
add_executable(image-rate ${PROJECT_SOURCE_DIR}/tools/experiments/image_rate.cpp
  ${PROJECT_SOURCE_DIR}/src/tasks/arrays/mixing.cpp)
target_include_directories(image-rate PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(image-rate PRIVATE dtrain_loader)
dtrain_use_torch(image-rate)

add_executable(reader-rate ${PROJECT_SOURCE_DIR}/tools/experiments/reader_rate.cpp)
target_link_libraries(reader-rate PRIVATE dtrain_shards)

add_executable(all-reduce-time ${PROJECT_SOURCE_DIR}/tools/experiments/all_reduce/all_reduce_time.cpp)
target_include_directories(all-reduce-time PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(all-reduce-time PRIVATE dtrain_mpi MPI::MPI_CXX)

add_executable(transducer-loss ${PROJECT_SOURCE_DIR}/tools/experiments/transducer/transducer_loss.cpp)
target_link_libraries(transducer-loss PRIVATE dtrain_checkpoint dtrain_cuda_kernels dtrain_gpu dtrain_ops)
dtrain_use_torch(transducer-loss)

add_executable(sampler-rate ${PROJECT_SOURCE_DIR}/tools/experiments/sampler_rate.cpp)
target_link_libraries(sampler-rate PRIVATE dtrain_sampling dtrain_telemetry)

# Only Clang can link it, but every build keeps it compiling.
if(DTRAIN_FUZZ)
  add_executable(fuzz fuzz/fuzz.cpp fuzz/pt2.cpp)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzz OBJECT fuzz/fuzz.cpp fuzz/pt2.cpp)
endif()
target_include_directories(fuzz PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fuzz PRIVATE dtrain_convert dtrain_pt2 Zip::Zip HDF5::HDF5
  $<$<BOOL:${HDF5_IS_PARALLEL}>:MPI::MPI_CXX>)

add_executable(show-images loader/show_images.cpp)
target_link_libraries(show-images PRIVATE dtrain_loader)

# The tests of the programs load this into them.
add_library(faulty-file-system SHARED faults/file_system.cpp)
target_compile_options(faulty-file-system PRIVATE -U_FORTIFY_SOURCE)
target_link_libraries(faulty-file-system PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(faulty-file-system PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The tests build the example against the installed package. This gives clang-tidy its flags.
add_library(example-plugin OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/plugin/example.cpp)
target_link_libraries(example-plugin PRIVATE dtrain_tasks)
target_compile_definitions(example-plugin PRIVATE DTRAIN_INTERFACE="${DTRAIN_INTERFACE}")

# This gives it the flags of the sources that only a build without CUDA has.
if(DTRAIN_CUDA)
  add_library(without-cuda OBJECT EXCLUDE_FROM_ALL contract/host_waits/none.cpp
    ${PROJECT_SOURCE_DIR}/src/comm/nccl/none.cpp ${PROJECT_SOURCE_DIR}/src/device/gpu/none.cpp)
  target_include_directories(without-cuda PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(without-cuda PRIVATE dtrain_comm)
  dtrain_use_torch(without-cuda)
endif()
