#pragma once

#include "compiler/execute/bench.h"
#include "compiler/execute/loaded_task.h"

namespace opsmith {

// Times kernels against one another on one set of buffers, and returns the best microseconds a call
// that each showed. Noise only ever adds time.
std::vector<double> time_tasks(const Runner& runner,
                               const std::vector<std::shared_ptr<LoadedTask>>& tasks,
                               const Addresses& addresses, const TimingPlan& plan);

}  // namespace opsmith
