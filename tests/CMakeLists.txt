find_package(GTest REQUIRED)
include(GoogleTest)
opsmith_subdirectories()
