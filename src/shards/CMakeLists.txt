dtrain_module(shards
  SOURCES contents.cpp dataset.cpp listing.cpp manifest.cpp shard.cpp shard_writer.cpp vocabulary.cpp
  USES dtrain_h5)
target_link_libraries(dtrain_shards PRIVATE dtrain_images SentencePiece::Processor Boost::headers)
