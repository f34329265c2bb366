dtrain_module(convert
  SOURCES
    formats/coco_json.cpp formats/delimited.cpp formats/image_file.cpp formats/json_records.cpp
    formats/keyed_lines.cpp formats/npy_header.cpp formats/numbers.cpp formats/paths.cpp
    importers/images.cpp importers/importer.cpp importers/arrays/array_file.cpp importers/arrays/hdf5.cpp
    importers/arrays/idx.cpp importers/arrays/numpy.cpp importers/audio/audio.cpp importers/audio/corpus.cpp
    importers/audio/extraction.cpp importers/audio/kaldi.cpp importers/audio/lhotse.cpp
    importers/audio/librispeech.cpp importers/audio/manifests.cpp importers/audio/shell_command.cpp
    importers/audio/speed_suffix.cpp importers/audio/table.cpp importers/boxes/annotated_image.cpp
    importers/boxes/coco.cpp importers/boxes/voc.cpp importers/boxes/yolo.cpp importers/table/columns.cpp
    importers/table/field_encoder.cpp importers/table/rows.cpp importers/table/table.cpp
    importers/text/lexicon.cpp importers/text/parallel_text.cpp importers/text/tokens.cpp
    importers/text/vocabularies.cpp
    inspect/inspect.cpp inspect/inspection_text.cpp inspect/verify.cpp
    pipeline/conversion.cpp pipeline/import_context.cpp pipeline/output_folder.cpp pipeline/part_file.cpp
    pipeline/row_cache.cpp pipeline/staged_samples.cpp pipeline/stratify.cpp pipeline/warning_counts.cpp
    pipeline/write_shards.cpp
  USES dtrain_audio dtrain_config dtrain_core dtrain_images dtrain_shards)
target_include_directories(dtrain_convert PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(dtrain_convert PRIVATE SentencePiece::Trainer SentencePiece::Processor PugiXml::PugiXml
  Yaml::Yaml Zip::Zip)
# With no fused multiply-add, shards have the same bits on every processor.
target_compile_options(dtrain_convert PRIVATE -ffp-contract=off)
