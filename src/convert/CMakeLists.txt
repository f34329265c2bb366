dtrain_module(convert
  SOURCES conversion.cpp destination.cpp hold_out.cpp importer.cpp intake.cpp mixing.cpp piece.cpp spool.cpp stock.cpp
    tally.cpp writing.cpp inspect.cpp storage_report.cpp
    delimited.cpp idx.cpp json_records.cpp lexicon.cpp paths.cpp png.cpp text.cpp tokens.cpp vocabularies.cpp
    table/coding.cpp table/columns.cpp table/numbers.cpp table/rows.cpp table/table.cpp
    audio/audio.cpp audio/command.cpp audio/corpus.cpp audio/extraction.cpp audio/filterbank.cpp
    audio/flac_decoder.cpp audio/fourier.cpp audio/kaldi.cpp audio/keyed_lines.cpp audio/lhotse.cpp
    audio/librispeech.cpp audio/manifests.cpp audio/resample.cpp audio/sndfile_decoder.cpp audio/sound.cpp
    audio/sound_features.cpp audio/speed_marks.cpp audio/table.cpp
    arrays/array_file.cpp arrays/hdf5.cpp arrays/npy_header.cpp arrays/numpy.cpp
    boxes/coco.cpp boxes/coco_file.cpp boxes/scene.cpp boxes/voc.cpp boxes/yolo.cpp boxes/yolo_labels.cpp
    images/folders.cpp images/images.cpp images/picture_file.cpp
    verify.cpp
  USES dtrain_core dtrain_config dtrain_images dtrain_shards)
target_link_libraries(dtrain_convert PRIVATE SentencePiece::Trainer SentencePiece::Processor PNG::PNG
  Flac::Flac SndFile::SndFile Soxr::Soxr PugiXml::PugiXml Yaml::Yaml Zip::Zip)
# So that features have the same bits on every processor.
target_compile_options(dtrain_convert PRIVATE -ffp-contract=off)
