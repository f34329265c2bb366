dtrain_module(audio
  SOURCES features.cpp flac_decoder.cpp fourier.cpp reader.cpp resample.cpp sndfile_decoder.cpp
  USES dtrain_core)
target_link_libraries(dtrain_audio PRIVATE Flac::Flac SndFile::SndFile Soxr::Soxr)
# With no fused multiply-add, features have the same bits on every processor.
target_compile_options(dtrain_audio PRIVATE -ffp-contract=off)
