dtrain_module(core
  SOURCES byte_reader.cpp checksum.cpp error.cpp files.cpp folder_lock.cpp glob.cpp library.cpp line_reader.cpp
          normal_forms.cpp paced.cpp parallel.cpp patterns.cpp random.cpp scratch.cpp span.cpp table.cpp text.cpp ticker.cpp
          units.cpp
  USES ${CMAKE_DL_LIBS} fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
target_link_libraries(dtrain_core PRIVATE Deflate::Deflate Utf8Proc::Utf8Proc ZLIB::ZLIB Boost::headers
  $<$<BOOL:${Iconv_LIBRARY}>:${Iconv_LIBRARY}>)
