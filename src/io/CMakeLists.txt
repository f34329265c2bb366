dtrain_module(io USES dtrain_core ${CMAKE_DL_LIBS})
target_link_libraries(dtrain_io PRIVATE ZLIB::ZLIB $<$<BOOL:${Iconv_LIBRARY}>:${Iconv_LIBRARY}>)
