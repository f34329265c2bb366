dtrain_module(shards USES dtrain_audio dtrain_h5)
target_link_libraries(dtrain_shards PRIVATE dtrain_images SentencePiece::Processor Boost::headers)
