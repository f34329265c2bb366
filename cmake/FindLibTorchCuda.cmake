# Defines LibTorch::Cuda: LibTorch's CUDA part with the CUDA runtime, cuDNN, NCCL and NVRTC.
# No CUDA toolkit is needed. LibTorchCuda_VERSION_MAJOR is set to the CUDA version that LibTorch was built
# for.
#
# Two copies of NCCL in one process clash, so the libraries beside LibTorch are searched first.
file(GLOB beside ${LibTorch_PREFIX} ${LibTorch_PREFIX}/targets/* ${LibTorch_PREFIX}/../nvidia/*)
set(LIBTORCH_CUDA_HEADERS "" CACHE PATH "A site-packages/nvidia folder with the CUDA headers that a wheel lacks")
set(supplements "")
if(LIBTORCH_CUDA_HEADERS)
  file(GLOB supplements ${LIBTORCH_CUDA_HEADERS}/*/include)
endif()
set(elsewhere ENV CUDA_HOME ENV CUDNN_HOME ENV NCCL_HOME /usr/local/cuda)

set(variables "")
set(folders "")
set(libraries "")
foreach(header cuda_runtime_api.h crt/host_defines.h cudnn.h nccl.h)
  string(MAKE_C_IDENTIFIER LibTorchCuda_${header} found)
  find_path(${found} ${header} HINTS ${beside} ${supplements} PATH_SUFFIXES include NO_DEFAULT_PATH)
  find_path(${found} ${header} PATHS ${elsewhere} PATH_SUFFIXES include)
  list(APPEND variables ${found})
  list(APPEND folders ${${found}})
endforeach()
foreach(library torch_cuda c10_cuda cudart cudnn nccl nvrtc)
  set(found LibTorchCuda_${library})
  # Wheels ship only versioned file names, such as libnccl.so.2.
  set(names ${library} lib${library}.so.13 lib${library}.so.12 lib${library}.so.9 lib${library}.so.2)
  find_library(${found} NAMES ${names} NAMES_PER_DIR HINTS ${beside} PATH_SUFFIXES lib NO_DEFAULT_PATH)
  find_library(${found} NAMES ${names} PATHS ${elsewhere} PATH_SUFFIXES lib lib64)
  list(APPEND variables ${found})
  list(APPEND libraries ${${found}})
  cmake_path(GET ${found} PARENT_PATH folder)
  list(APPEND LibTorchCuda_FOLDERS ${folder})
endforeach()

# LibTorch, cuDNN and cuBLAS dlopen NVRTC at its first use, and NVRTC dlopens its builtins library. In a
# wheel, some of them have no run path to those two libraries, and rely on Python to have loaded them. So
# dtrain links both.
cmake_path(GET LibTorchCuda_nvrtc PARENT_PATH folder)
file(GLOB builtins ${folder}/libnvrtc-builtins.so.*)
list(POP_FRONT builtins LibTorchCuda_nvrtc_builtins)
list(APPEND variables LibTorchCuda_nvrtc_builtins LibTorchCuda_VERSION_MAJOR)
list(APPEND libraries ${LibTorchCuda_nvrtc_builtins})

file(READ ${LibTorch_INCLUDE_DIR}/caffe2/core/macros.h text)
if(text MATCHES "\"CUDA_VERSION\", \"([0-9]+)")
  set(LibTorchCuda_VERSION_MAJOR ${CMAKE_MATCH_1})
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorchCuda REQUIRED_VARS ${variables}
  REASON_FAILURE_MESSAGE "Use a CUDA build of LibTorch, and add what is missing to CMAKE_PREFIX_PATH.")

add_library(LibTorch::Cuda INTERFACE IMPORTED)
target_include_directories(LibTorch::Cuda INTERFACE ${folders} ${supplements})
# torch_cuda registers its kernels as it loads, so it must be linked even if none of its symbols is used.
target_link_libraries(LibTorch::Cuda INTERFACE
  -Wl,--push-state,--no-as-needed ${libraries} -Wl,--pop-state LibTorch::LibTorch)
