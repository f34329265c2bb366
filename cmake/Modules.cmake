# A public header is included as "dtrain/MODULE/name.hpp". A private one is included as "MODULE/name.hpp",
# and only by its own module and by tests.
include_directories(${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)

# dtrain_module(NAME [SOURCES files...] [USES targets...] [TORCH])
# Declares the library dtrain_NAME, by default from every .cpp file in and below its folder.
# TORCH marks a library whose sources include Torch's headers.
function(dtrain_module name)
  cmake_parse_arguments(arg "TORCH" "" "SOURCES;USES" ${ARGN})
  if(NOT arg_SOURCES)
    file(GLOB_RECURSE arg_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(dtrain_${name} STATIC ${arg_SOURCES})
  target_link_libraries(dtrain_${name} PUBLIC ${arg_USES})
  dtrain_compile_together(dtrain_${name})
  if(arg_TORCH)
    dtrain_use_torch(dtrain_${name})
  endif()
endfunction()

# dtrain_back_end(NAME SOURCES files... USES targets...)
# Declares dtrain_NAME, which modules call but do not link. Each program links the back ends that it wants.
function(dtrain_back_end name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
  add_library(dtrain_${name} OBJECT ${arg_SOURCES})
  target_link_libraries(dtrain_${name} PUBLIC ${arg_USES})
  dtrain_use_torch(dtrain_${name})
endfunction()

# Most of a source's time goes on Torch's, fmt's and JSON's templates, which a batch instantiates once.
# So the private names of such a target's sources must differ.
function(dtrain_compile_together target)
  if(DTRAIN_UNITY)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 13)
  endif()
endfunction()

function(dtrain_use_torch target)
  target_link_libraries(${target} PUBLIC LibTorch::LibTorch)
  target_precompile_headers(${target} REUSE_FROM dtrain_torch_headers)
  dtrain_compile_together(${target})
endfunction()

# Torch's headers take half a minute to compile, so every module shares one precompiled copy.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/torch_headers.cpp CONTENT "")
add_library(dtrain_torch_headers OBJECT ${PROJECT_BINARY_DIR}/torch_headers.cpp)
target_link_libraries(dtrain_torch_headers PRIVATE LibTorch::LibTorch fmt::fmt nlohmann_json::nlohmann_json)
target_precompile_headers(dtrain_torch_headers PRIVATE
  <ATen/ATen.h> <torch/csrc/autograd/custom_function.h> <torch/nn/module.h>
  <fmt/format.h> <nlohmann/json.hpp> <filesystem>)
