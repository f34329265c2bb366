# Defines the library dtrain_cuda_kernels, which each program links. It holds dtrain's CUDA kernels if an nvcc
# matches LibTorch's CUDA, and otherwise an empty kernel table. cuda-kernels.txt in the build tree says which.
#
# CMake's CUDA language is not used, because it needs a whole toolkit and links a second CUDA runtime.
set(DTRAIN_NVCC "" CACHE FILEPATH "The nvcc for the kernels; without it, one beside LibTorch, in CUDA_HOME or on PATH")
set(DTRAIN_CUDA_ARCHITECTURES "" CACHE STRING "The GPUs to compile for, such as 80;90; without it, 70 to 120")
set(DTRAIN_CUDA_KERNEL_FOLDER ${PROJECT_SOURCE_DIR}/src/ops/cuda/kernels)

# Sets `result` to the version of `nvcc` if its major version is that of LibTorch's CUDA, and otherwise to "".
function(dtrain_matching_nvcc_version nvcc result)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE text ERROR_QUIET)
  set(${result} "" PARENT_SCOPE)
  if(text MATCHES "release (${LibTorchCuda_VERSION_MAJOR}\\.[0-9]+)")
    set(${result} ${CMAKE_MATCH_1} PARENT_SCOPE)
  endif()
endfunction()

function(dtrain_find_nvcc)
  string(REPLACE ":" ";" path "$ENV{PATH}")
  foreach(folder ${LibTorch_PREFIX}/bin $ENV{CUDA_HOME}/bin ${path})
    dtrain_matching_nvcc_version(${folder}/nvcc version)
    if(version)
      set_property(CACHE DTRAIN_NVCC PROPERTY VALUE ${folder}/nvcc)
      return()
    endif()
  endforeach()
endfunction()

# Sets `result` to the reason why DTRAIN_NVCC cannot be used, or to "". An nvcc may reject a new compiler or C
# library, or call functions that an older CUDA runtime lacks, so a small kernel is compiled and linked once.
function(dtrain_try_nvcc version result)
  set(${result} "" PARENT_SCOPE)
  set(trial "${DTRAIN_NVCC} ${version} ${CMAKE_CXX_COMPILER} ${LibTorchCuda_cudart}")
  set(stem ${PROJECT_BINARY_DIR}/nvcc-trial)
  if(NOT DTRAIN_NVCC)
    set(${result} "there is no nvcc for CUDA ${LibTorchCuda_VERSION_MAJOR}" PARENT_SCOPE)
  elseif(NOT version)
    set(${result} "${DTRAIN_NVCC} is not an nvcc for CUDA ${LibTorchCuda_VERSION_MAJOR}, which LibTorch uses" PARENT_SCOPE)
  elseif(NOT trial STREQUAL DTRAIN_NVCC_PASSED)
    file(WRITE ${stem}.cu "#include <cuda_bf16.h>\n__global__ void kernel() {}\nint main() { kernel<<<1, 1>>>(); }\n")
    execute_process(COMMAND ${DTRAIN_NVCC} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -Xcompiler=-fPIC -c ${stem}.cu -o ${stem}.o
      RESULT_VARIABLE failed OUTPUT_FILE ${stem}.log ERROR_FILE ${stem}.log)
    if(NOT failed)
      execute_process(COMMAND ${CMAKE_CXX_COMPILER} ${stem}.o ${LibTorchCuda_cudart} -o ${stem}
        RESULT_VARIABLE failed OUTPUT_FILE ${stem}.log ERROR_FILE ${stem}.log)
    endif()
    if(failed)
      set(${result} "${DTRAIN_NVCC} does not work with this compiler and CUDA runtime; see ${stem}.log" PARENT_SCOPE)
    else()
      set(DTRAIN_NVCC_PASSED "${trial}" CACHE INTERNAL "")
    endif()
  endif()
endfunction()

# Sets `result` to the GPU architectures to compile for. The default list drops those that this nvcc does not
# support: CUDA 13 has no sm_70, and sm_100 and sm_120 came with CUDA 12.8.
function(dtrain_cuda_architectures result)
  execute_process(COMMAND ${DTRAIN_NVCC} --list-gpu-code OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" known "${text}")
  set(wanted ${DTRAIN_CUDA_ARCHITECTURES})
  if(NOT wanted)
    set(wanted 70 75 80 86 89 90 100 120)
  endif()
  set(unknown ${wanted})
  list(REMOVE_ITEM unknown ${known})
  if(DTRAIN_CUDA_ARCHITECTURES AND unknown)
    message(FATAL_ERROR "${DTRAIN_NVCC} cannot compile for ${unknown}. Choose DTRAIN_CUDA_ARCHITECTURES from ${known}.")
  endif()
  list(REMOVE_ITEM wanted "" ${unknown})
  list(SORT wanted COMPARE NATURAL)
  set(${result} ${wanted} PARENT_SCOPE)
endfunction()

function(dtrain_compile_cuda_kernels architectures)
  set(flags -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -O2 -DNDEBUG -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src
    -Wno-deprecated-gpu-targets -Xcompiler=-fPIC,-Wall,-Wextra,-Wno-missing-field-initializers
    -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
  if(DTRAIN_WERROR)
    list(APPEND flags --Werror=all-warnings)
  endif()
  # Generating PTX takes most of nvcc's time, so architectures of one major version share the oldest one's
  # PTX.
  set(ptx "")
  foreach(architecture ${architectures})
    math(EXPR major "${architecture} / 10")
    if(NOT ptx MATCHES "^compute_${major}.$")
      set(ptx compute_${architecture})
    endif()
    list(APPEND flags -gencode=arch=${ptx},code=sm_${architecture})
  endforeach()
  # Embed the newest PTX too, so that the driver can compile it for a future GPU.
  list(APPEND flags -gencode=arch=${ptx},code=${ptx})

  if(CCACHE)
    # Without depend mode, ccache would miss a change to lines that only some architectures compile.
    set(launcher ${CMAKE_COMMAND} -E env CCACHE_DEPEND=1 ${CCACHE})
  endif()
  set(source ${DTRAIN_CUDA_KERNEL_FOLDER}/compiled.cu)
  # nvcc gets the object's bare name, because its dependency file does not escape a space in the object's
  # path.
  set(name cuda-kernels.o)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_custom_command(OUTPUT ${object} DEPENDS ${source} ${DTRAIN_NVCC} DEPFILE ${object}.d
    COMMAND ${launcher} ${DTRAIN_NVCC} ${flags} -MD -MF ${name}.d -c ${source} -o ${name}
    COMMENT "Building the CUDA kernels" VERBATIM)
  add_library(dtrain_cuda_kernels INTERFACE ${object})
  target_link_libraries(dtrain_cuda_kernels INTERFACE ${object} ${LibTorchCuda_cudart})
endfunction()

function(dtrain_declare_cuda_kernels)
  set(problem "this build has no CUDA")
  if(DTRAIN_CUDA)
    if(NOT DTRAIN_NVCC)
      dtrain_find_nvcc()
    endif()
    dtrain_matching_nvcc_version("${DTRAIN_NVCC}" version)
    dtrain_try_nvcc("${version}" problem)
  endif()

  if(problem)
    set(empty_table dtrain_cuda_kernels)
    set(summary "ATen's GPU kernels, not dtrain's: ${problem}")
    if(DTRAIN_CUDA)
      message(WARNING "This build will use ${summary}. Name a suitable nvcc in DTRAIN_NVCC.")
    endif()
  else()
    # Nothing links this target. It exists so that clang-tidy has compile flags for none.cpp.
    set(empty_table without-cuda-kernels)
    dtrain_cuda_architectures(architectures)
    dtrain_compile_cuda_kernels("${architectures}")
    list(JOIN architectures " sm_" names)
    set(summary "dtrain's GPU kernels by nvcc ${version} for sm_${names}")
    message(STATUS "This build will use ${summary}")
  endif()
  add_library(${empty_table} OBJECT EXCLUDE_FROM_ALL ${DTRAIN_CUDA_KERNEL_FOLDER}/none.cpp)
  file(WRITE ${PROJECT_BINARY_DIR}/cuda-kernels.txt "${summary}\n")
endfunction()

dtrain_declare_cuda_kernels()
