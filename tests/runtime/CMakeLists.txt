opsmith_test(runtime opsmith_runtime)
