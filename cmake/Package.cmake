# What `cmake --install` puts in place: the programs, their files, and the package that plug-ins are built against.
include(CMakePackageConfigHelpers)
set(package lib/cmake/dtrain)

# The first leaves out folders within the checkout, which is where set-up puts LibTorch.
set_target_properties(dtrain dtrain-shard PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
  INSTALL_RPATH "${LibTorch_PREFIX}/lib;${LibTorchCuda_FOLDERS}")
install(TARGETS dtrain dtrain-shard DESTINATION bin)
install(DIRECTORY include/dtrain DESTINATION include)

# share/dtrain is laid out as the checkout is. The two scripts that are left out test the checkout.
install(DIRECTORY configs slurm DESTINATION share/dtrain USE_SOURCE_PERMISSIONS
  PATTERN acceptance.sh EXCLUDE PATTERN local-cluster.sh EXCLUDE)
install(DIRECTORY data/cmudict DESTINATION share/dtrain/data OPTIONAL PATTERN cmudict.dict EXCLUDE)
install(CODE "if(NOT EXISTS [[${PROJECT_SOURCE_DIR}/data/cmudict/train/manifest.json]])
  message(WARNING \"The default recipe's data is not installed. Make it with tools/setup/cmudict.sh, and install again.\")
endif()")
install(FILES CHANGELOG.md README.md DESTINATION share/doc/dtrain)
install(DIRECTORY docs DESTINATION share/doc/dtrain)
foreach(program dtrain dtrain-shard)
  install(FILES packaging/completion.sh DESTINATION share/bash-completion/completions RENAME ${program})
endforeach()

configure_package_config_file(cmake/dtrainConfig.cmake.in dtrainConfig.cmake INSTALL_DESTINATION ${package})
write_basic_package_version_file(dtrainConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/dtrainConfig.cmake ${PROJECT_BINARY_DIR}/dtrainConfigVersion.cmake
  cmake/FindLibTorch.cmake DESTINATION ${package})
