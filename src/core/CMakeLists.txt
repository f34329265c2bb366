dtrain_module(core USES fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
target_link_libraries(dtrain_core PRIVATE Deflate::Deflate Utf8Proc::Utf8Proc Boost::headers ZLIB::ZLIB)
