#include "tests/fuzz/extract_tasks.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  opsmith::extract_tasks({opsmith::Workload::Kind::op_file, "fuzzed.op", {data, size}});
  return 0;
}
