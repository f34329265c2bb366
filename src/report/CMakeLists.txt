set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/style.css)
file(READ page/style.css STYLE)
configure_file(page/style.cpp.in style.cpp @ONLY)

dtrain_module(report USES dtrain_config dtrain_metrics dtrain_telemetry)
target_sources(dtrain_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/style.cpp)
