dtrain_module(convert
  SOURCES conversion.cpp hdf5.cpp idx.cpp importer.cpp inspect.cpp lexicon.cpp mixing.cpp png.cpp text.cpp
    tokens.cpp
  USES dtrain_core dtrain_config dtrain_shards)
target_link_libraries(dtrain_convert PRIVATE SentencePiece::Trainer SentencePiece::Processor PNG::PNG)
