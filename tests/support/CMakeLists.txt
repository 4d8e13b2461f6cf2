opsmith_library(test_support opsmith_execute opsmith_schedules GTest::gtest)
target_compile_options(opsmith_test_support PRIVATE -O0)
