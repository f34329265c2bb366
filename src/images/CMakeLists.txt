dtrain_module(images
  SOURCES colour.cpp encoded_image.cpp format.cpp jpeg_decoder.cpp jpeg_encoder.cpp orientation.cpp
    png_decoder.cpp resize.cpp resize_portable.cpp
  USES dtrain_io)
target_link_libraries(dtrain_images PRIVATE JPEG::JPEG PNG::PNG)
target_compile_options(dtrain_images PRIVATE -ffp-contract=off)
set_source_files_properties(resize_portable.cpp PROPERTIES COMPILE_OPTIONS -O3)

# The CPU's best resize is chosen at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(dtrain_images PRIVATE dispatch_x86.cpp resize_avx2.cpp)
  set_source_files_properties(resize_avx2.cpp PROPERTIES COMPILE_OPTIONS "-O3;-mavx2")
else()
  target_sources(dtrain_images PRIVATE dispatch_portable.cpp)
endif()
