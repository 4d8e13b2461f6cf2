opsmith_test(sizes opsmith_workload opsmith_test_support)
target_sources(sizes_test PRIVATE ../onnx/test_model.cc)
