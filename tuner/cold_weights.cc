#include "tuner/cold_weights.h"

namespace opsmith {

bool has_cold_weights(const std::vector<Task>& tasks, const std::vector<int>& counts) {
  constexpr int64_t kCachedBytes = 16 << 20;
  int64_t steps = 0;
  int64_t bytes = 0;
  for (size_t task = 0; task < tasks.size(); ++task) {
    steps += counts[task];
    for (const Buffer& buffer : tasks[task].definition.buffers) {
      if (buffer.role == Role::constant) bytes += counts[task] * buffer.type.bytes();
    }
  }
  // A single operator is timed as `run` calls it: over and over.
  return steps > 1 && bytes > kCachedBytes;
}

}  // namespace opsmith
