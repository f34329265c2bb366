# The kernels are compiled once for each instruction set, and one set is chosen when dtrain starts.
set(sets portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND sets avx2 avx512)
endif()
set(portable_flags -DDTRAIN_VECTOR_BYTES=16)
set(avx2_flags -DDTRAIN_VECTOR_BYTES=32 -mavx2 -mfma)
set(avx512_flags -DDTRAIN_VECTOR_BYTES=64 -mavx512f -mavx512dq -mavx512vl -mfma)

dtrain_module(kernels SOURCES choice.cpp USES dtrain_device_host)
list(TRANSFORM sets REPLACE ".+" "&\\0_kernels" OUTPUT_VARIABLE addresses)
list(JOIN addresses , addresses)
target_compile_definitions(dtrain_kernels PRIVATE DTRAIN_KERNEL_SETS=${addresses})
foreach(set ${sets})
  add_library(dtrain_kernels_${set} OBJECT instance.cpp)
  target_compile_options(dtrain_kernels_${set} PRIVATE
    -O3 -ffp-contract=fast -fno-math-errno ${${set}_flags} -DDTRAIN_KERNEL_SET=${set}_kernels)
  target_sources(dtrain_kernels PRIVATE $<TARGET_OBJECTS:dtrain_kernels_${set}>)
endforeach()
