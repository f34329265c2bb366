dtrain_module(audio USES dtrain_io)
target_link_libraries(dtrain_audio PRIVATE Flac::Flac Mpg123::Mpg123 SndFile::SndFile Soxr::Soxr)
# With no fused multiply-add, features have the same bits on every processor.
target_compile_options(dtrain_audio PRIVATE -ffp-contract=off)
# -O3 vectorises the loop that mixes audio.
set_source_files_properties(effects.cpp PROPERTIES COMPILE_OPTIONS -O3)
