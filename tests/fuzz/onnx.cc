#include "tests/fuzz/extract_tasks.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  opsmith::extract_tasks({opsmith::Workload::Kind::onnx, "fuzzed.onnx", {data, size}});
  return 0;
}
