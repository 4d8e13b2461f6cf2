opsmith_test(service opsmith_server opsmith_test_support opsmith_cuda_double)
add_dependencies(service_test opsmith grpc_client)
target_compile_definitions(service_test PRIVATE
  OPSMITH="$<TARGET_FILE:opsmith>" GRPC_CLIENT="$<TARGET_FILE:grpc_client>"
  MAKE_CREDENTIALS="${PROJECT_SOURCE_DIR}/deploy/make-credentials")
