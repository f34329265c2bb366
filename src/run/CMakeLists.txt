# The default recipe is built in, so that it works from any folder.
set(recipe ${PROJECT_SOURCE_DIR}/configs/g2p.ini)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${recipe})
file(READ ${recipe} DEFAULT_RECIPE)
configure_file(config/default_recipe.cpp.in default_recipe.cpp @ONLY)

dtrain_module(run TORCH USES dtrain_checkpoint dtrain_report dtrain_schedule dtrain_step)
target_sources(dtrain_run PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/default_recipe.cpp)
set_source_files_properties(config/plugins.cpp PROPERTIES
  COMPILE_DEFINITIONS DTRAIN_INTERFACE="${DTRAIN_INTERFACE}" SKIP_PRECOMPILE_HEADERS ON)
