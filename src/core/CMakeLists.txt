dtrain_module(core
  SOURCES byte_reader.cpp error.cpp files.cpp line_reader.cpp random.cpp span.cpp text.cpp units.cpp
  USES fmt::fmt nlohmann_json::nlohmann_json)
target_link_libraries(dtrain_core PRIVATE ZLIB::ZLIB Boost::headers)
