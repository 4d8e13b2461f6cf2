add_executable(scale_bench EXCLUDE_FROM_ALL scale.cc)
target_link_libraries(scale_bench PRIVATE opsmith_server opsmith_test_support)
add_dependencies(scale_bench opsmith)
target_compile_definitions(scale_bench PRIVATE OPSMITH="$<TARGET_FILE:opsmith>")
