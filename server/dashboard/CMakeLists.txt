find_package(OpenSSL REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
opsmith_library(dashboard opsmith_server)
target_link_libraries(opsmith_dashboard PRIVATE PkgConfig::httplib OpenSSL::SSL)

file(GLOB page_files CONFIGURE_DEPENDS page/*)
set_source_files_properties(page.cc PROPERTIES OBJECT_DEPENDS "${page_files}"
  COMPILE_DEFINITIONS "OPSMITH_PAGE=\"${CMAKE_CURRENT_SOURCE_DIR}/page\"")
