# The compiler, linker and cache that scripts/setup and pip choose, through `cmake -C`.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH checkout)

find_program(clang_cxx clang++-19 NO_CACHE)
if(NOT clang_cxx)
  file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/debian-packages.txt packages)
  list(JOIN packages " " packages)
  message(FATAL_ERROR "Building opsmith needs these packages of Debian 12:\n"
    "  sudo apt-get install --no-install-recommends ${packages}")
endif()
set(CMAKE_C_COMPILER clang-19 CACHE STRING "")
set(CMAKE_CXX_COMPILER clang++-19 CACHE STRING "")
set(CMAKE_EXE_LINKER_FLAGS -fuse-ld=lld CACHE STRING "")

find_program(ccache ccache NO_CACHE)
if(ccache)
  # Relative paths in the cache's keys let every checkout share it.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${checkout} ccache CACHE STRING "")
endif()
