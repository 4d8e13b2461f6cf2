cmake_minimum_required(VERSION 3.25)
project(opsmith VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "Finds fast, verified kernels for tensor operators and models")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# opsmith's time goes into LLVM and into generated code, so more than -O1 buys only a slower build.
set(CMAKE_CXX_FLAGS_RELEASE "-O1")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
# libstdc++ 12's stable_sort calls a function that it deprecates itself.
add_compile_options(-Wno-deprecated-declarations)

include(cmake/Components.cmake)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
include(cmake/Llvm.cmake)

# Lowest first. A folder may depend only on the layers before its own; tests/layers checks that.
set(layers proto compiler schedules store tuner service driver "server worker" client)
string(REPLACE " " ";" folders "${layers}")
foreach(folder ${folders})
  add_subdirectory(${folder})
endforeach()
include(cmake/Install.cmake)

option(BUILD_TESTING "Build the tests and the examples" ON)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(bench/search)
  add_subdirectory(tests)
  add_subdirectory(bench/service)
endif()
