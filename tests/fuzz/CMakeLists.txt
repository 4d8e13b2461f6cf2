# Built only by scripts/fuzz, which adds the sanitizers.
foreach(name language npy onnx)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE opsmith_workload opsmith_npy)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()

add_executable(fuzz_seeds EXCLUDE_FROM_ALL seeds.cc ../onnx/samples.cc ../onnx/test_model.cc)
target_compile_options(fuzz_seeds PRIVATE -O0 -fno-sanitize=all)
target_link_libraries(fuzz_seeds PRIVATE opsmith_npy onnx_classes)
