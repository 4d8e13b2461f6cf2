#pragma once

#include "compiler/graph/partition.h"

namespace opsmith {

// Whether a workload's constants leave the cache between one use and the next. `counts` says how
// often each task occurs.
bool has_cold_weights(const std::vector<Task>& tasks, const std::vector<int>& counts);

}  // namespace opsmith
