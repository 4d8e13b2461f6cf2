# `cmake --install`, and the Debian package that `cpack` makes of the same files.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY proto/opsmith TYPE INCLUDE)
install(FILES README.md TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs examples TYPE DOC PATTERN CMakeLists.txt EXCLUDE)

# find_package(opsmith) gives opsmith::headers, and the program as opsmith::opsmith.
add_library(opsmith_headers INTERFACE)
set_target_properties(opsmith_headers PROPERTIES EXPORT_NAME headers)
install(TARGETS opsmith opsmith_headers EXPORT opsmith
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/opsmith)
install(EXPORT opsmith NAMESPACE opsmith:: FILE opsmithConfig.cmake DESTINATION ${config_folder})
write_basic_package_version_file(opsmithConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/opsmithConfigVersion.cmake DESTINATION ${config_folder})

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The opsmith project")
set(CPACK_PACKAGE_DESCRIPTION
  "opsmith tunes tensor operators and ONNX models for CPUs and NVIDIA GPUs, and
compiles them into libraries that need only the C runtime.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_COMPRESSION_TYPE zstd)
include(CPack)
