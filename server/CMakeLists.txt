find_library(GRPC_REFLECTION_LIBRARY grpc++_reflection REQUIRED)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)
opsmith_library(server
  opsmith_worker opsmith_workload PkgConfig::prometheus ${GRPC_REFLECTION_LIBRARY})
add_subdirectory(dashboard)
