add_library(opsmith_runtime STATIC)
target_include_directories(opsmith_runtime
  PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(opsmith_runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(opsmith_runtime PRIVATE ${sources})
target_compile_options(opsmith_runtime PRIVATE -std=gnu2x -O2 -D_GNU_SOURCE)
