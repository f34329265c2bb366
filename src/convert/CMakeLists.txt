dtrain_module(convert USES dtrain_audio dtrain_config dtrain_images dtrain_shards)
target_link_libraries(dtrain_convert PRIVATE SentencePiece::Trainer SentencePiece::Processor PugiXml::PugiXml
  Yaml::Yaml Zip::Zip)
# With no fused multiply-add, shards have the same bits on every processor.
target_compile_options(dtrain_convert PRIVATE -ffp-contract=off)
