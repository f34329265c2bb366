add_library(dtrain_app OBJECT
  main.cpp commands.cpp doctor.cpp eval.cpp export.cpp inspect.cpp model_flags.cpp plan.cpp predict.cpp probe.cpp
  report.cpp startup_guard.cpp train.cpp version.cpp)
target_link_libraries(dtrain_app PUBLIC dtrain_inference dtrain_preflight dtrain_train)
dtrain_use_torch(dtrain_app)

add_executable(dtrain)
target_link_libraries(dtrain PRIVATE dtrain_app dtrain_cuda_kernels dtrain_gpu dtrain_nccl)
# Plug-ins call into the program.
set_target_properties(dtrain PROPERTIES ENABLE_EXPORTS ON)
# Libraries of operators are often linked to libtorch_python, which needs Python, and use nothing of it.
# Under that name, the program stands in for it.
target_link_options(dtrain PRIVATE LINKER:-soname,libtorch_python.so)

add_executable(dtrain-shard shard_main.cpp)
target_link_libraries(dtrain-shard PRIVATE dtrain_convert dtrain_telemetry)

set_source_files_properties(version.cpp shard_main.cpp PROPERTIES
  COMPILE_DEFINITIONS DTRAIN_VERSION="${PROJECT_VERSION}" SKIP_PRECOMPILE_HEADERS ON)
