#pragma once

#include "compiler/execute/bench.h"
#include "compiler/execute/loaded_task.h"

namespace opsmith {

// Times kernels against one another on one set of buffers.
class Timing {
 public:
  explicit Timing(const Runner& runner) : runner_(runner) {}

  // The best microseconds a call that each kernel showed. Noise only ever adds time.
  std::vector<double> measure(const std::vector<std::shared_ptr<LoadedTask>>& tasks,
                              const Addresses& addresses, const TimingPlan& plan);

 private:
  Runner::Timer cold_timer(const LoadedTask& task, const Addresses& addresses, int calls);
  void reserve_cold_memory(int64_t bytes);
  void* next_cold_block(int64_t bytes);

  const Runner& runner_;
  // Much larger than the cache. Cold calls read stand-ins for their weights from it, each from
  // where the last left off.
  DeviceMemory cold_memory_;
  int64_t cold_bytes_ = 0;
  int64_t cold_position_ = 0;
};

}  // namespace opsmith
