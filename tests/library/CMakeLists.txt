opsmith_test(library opsmith_library opsmith_test_support opsmith_cuda_double)
target_compile_definitions(library_test PRIVATE
  C_COMPILER="${CMAKE_C_COMPILER}" EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
