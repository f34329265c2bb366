# Defines LibTorch::LibTorch, the CPU part of any LibTorch: a conda prefix, the `torch` folder of a
# wheel, or the zip. Torch's own CMake package is not used, since it demands a CUDA toolkit whenever
# the library was built with CUDA.
#
# The search is in LIBTORCH_ROOT if that is set, and otherwise in CMAKE_PREFIX_PATH and then in python3's
# torch.
set(LIBTORCH_ROOT "" CACHE PATH "The folder that holds LibTorch's include/ and lib/")

if(LIBTORCH_ROOT)
  find_path(LibTorch_INCLUDE_DIR ATen/ATen.h HINTS ${LIBTORCH_ROOT}/include NO_DEFAULT_PATH)
else()
  find_path(LibTorch_INCLUDE_DIR ATen/ATen.h NO_CMAKE_SYSTEM_PATH)
endif()
if(NOT LibTorch_INCLUDE_DIR AND NOT LIBTORCH_ROOT)
  execute_process(
    COMMAND python3 -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_path(LibTorch_INCLUDE_DIR ATen/ATen.h HINTS ${wheel}/include)
endif()
cmake_path(GET LibTorch_INCLUDE_DIR PARENT_PATH LibTorch_PREFIX)
find_library(LibTorch_CPU_LIBRARY torch_cpu HINTS ${LibTorch_PREFIX}/lib NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH)
find_library(LibTorch_C10_LIBRARY c10 HINTS ${LibTorch_PREFIX}/lib NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH)

foreach(header torch/csrc/api/include/torch/version.h torch/headeronly/version.h)
  if(EXISTS ${LibTorch_INCLUDE_DIR}/${header})
    file(READ ${LibTorch_INCLUDE_DIR}/${header} text)
    if(text MATCHES "TORCH_VERSION_MAJOR ([0-9]+).*TORCH_VERSION_MINOR ([0-9]+)")
      set(LibTorch_VERSION ${CMAKE_MATCH_1}.${CMAKE_MATCH_2})
    endif()
  endif()
endforeach()

include(FindPackageHandleStandardArgs)
set(LibTorch_FIND_VERSION 2.10)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS LibTorch_CPU_LIBRARY LibTorch_C10_LIBRARY LibTorch_INCLUDE_DIR
  VERSION_VAR LibTorch_VERSION
  REASON_FAILURE_MESSAGE "Give LibTorch 2.10 or later with -DLIBTORCH_ROOT=DIR, or run tools/setup.sh.")

# A wheel's include folder also has private copies of fmt and other libraries, which would hide the versions
# that dtrain links. So the compiler is given a folder of links to Torch's own headers alone.
set(headers ${PROJECT_BINARY_DIR}/libtorch-headers)
file(MAKE_DIRECTORY ${headers})
foreach(folder ATen c10 caffe2 torch)
  if(EXISTS ${LibTorch_INCLUDE_DIR}/${folder})
    file(CREATE_LINK ${LibTorch_INCLUDE_DIR}/${folder} ${headers}/${folder} SYMBOLIC)
  endif()
endforeach()

add_library(LibTorch::LibTorch INTERFACE IMPORTED)
target_include_directories(LibTorch::LibTorch INTERFACE ${headers} ${headers}/torch/csrc/api/include)
target_link_libraries(LibTorch::LibTorch INTERFACE ${LibTorch_CPU_LIBRARY} ${LibTorch_C10_LIBRARY})
# LibTorch finds its own dependencies through its run path at start-up, which some linkers do not follow.
target_link_options(LibTorch::LibTorch INTERFACE LINKER:--allow-shlib-undefined)
