opsmith_test(client opsmith_store opsmith_npy opsmith_test_support opsmith_cuda_double)
add_dependencies(client_test opsmith)
target_compile_definitions(client_test PRIVATE OPSMITH="$<TARGET_FILE:opsmith>")
