#include "compiler/npy/npy.h"

#include "compiler/base/error.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    opsmith::parse_npy({data, size});
  } catch (const opsmith::InputError&) {
    // A refusal is a right answer. Any other exception ends the run.
  }
  return 0;
}
