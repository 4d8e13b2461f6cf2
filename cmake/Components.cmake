# Makes the library opsmith_<name> from the current folder's sources. Further arguments are the
# libraries that it depends on.
function(opsmith_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_library(opsmith_${name} STATIC ${sources})
  target_include_directories(opsmith_${name}
    PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(opsmith_${name} PUBLIC ${ARGN})
endfunction()

# Makes the GoogleTest program <name>_test from the current folder's sources.
function(opsmith_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name}_test ${sources})
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock_main)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES TIMEOUT 600)
endfunction()

# Adds every folder below the current one that has a CMakeLists.txt.
function(opsmith_subdirectories)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list ${lists})
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()
