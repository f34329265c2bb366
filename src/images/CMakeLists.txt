dtrain_module(images
  SOURCES colour.cpp decoders/bmp_decoder.cpp decoders/jpeg_decoder.cpp decoders/png_decoder.cpp
    decoders/tiff_decoder.cpp decoders/webp_decoder.cpp encoded_image.cpp format.cpp jpeg_encoder.cpp orientation.cpp
    operations.cpp png_encoder.cpp raster.cpp resize.cpp resize_portable.cpp warp.cpp
  USES dtrain_io)
target_link_libraries(dtrain_images PRIVATE JPEG::JPEG PNG::PNG TIFF::TIFF WebPDemux::WebPDemux WebP::WebP)
target_compile_options(dtrain_images PRIVATE -ffp-contract=off)
set_source_files_properties(operations.cpp resize_portable.cpp warp.cpp PROPERTIES COMPILE_OPTIONS -O3)

# The CPU's best resize is chosen at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(dtrain_images PRIVATE dispatch_x86.cpp resize_avx2.cpp)
  set_source_files_properties(resize_avx2.cpp PROPERTIES COMPILE_OPTIONS "-O3;-mavx2")
else()
  target_sources(dtrain_images PRIVATE dispatch_portable.cpp)
endif()
