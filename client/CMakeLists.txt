find_package(CLI11 REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(opsmith ${sources})
set_target_properties(opsmith PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_source_files_properties(main.cc PROPERTIES
  COMPILE_DEFINITIONS OPSMITH_VERSION="${PROJECT_VERSION}")
target_link_libraries(opsmith PRIVATE CLI11::CLI11
  opsmith_execute opsmith_workload)
