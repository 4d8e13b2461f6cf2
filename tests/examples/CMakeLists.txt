opsmith_test(examples opsmith_test_support)
target_compile_definitions(examples_test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
