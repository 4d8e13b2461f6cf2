#include "compiler/execute/timing.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "compiler/base/arithmetic.h"
#include "compiler/execute/driver.h"

namespace opsmith {
namespace {

// Kernels take turns this long, so that each gets the cache back and all meet the same noise.
constexpr double kTurnMicroseconds = 2000;
constexpr int64_t kBlockAlignment = 256;

struct Contestant {
  Runner::Timer timer;
  int calls = 1;
  double best = HUGE_VAL;
  double spent = 0;
  int samples = 0;

  void sample() {
    const double microseconds = timer();
    best = std::min(best, microseconds);
    spent += std::max(microseconds * calls, 1.0);
    ++samples;
  }

  // The closer it is to the limit, the longer it gets to prove itself.
  bool done(const TimingPlan& plan) const {
    if (samples < 2) return false;
    const double progress = spent / (plan.seconds * 1e6);
    const double behind = plan.give_up_above_us > 0 ? best / plan.give_up_above_us : 0;
    return progress >= 1 || behind > 2 || (behind > 1.2 && progress >= 0.25);
  }
};

int64_t cache_bytes(const Device& device) {
  if (device.is_gpu()) return gpu_attribute(device.ordinal, kCudaL2Bytes);
  // A virtual machine may report no cache, or that of every socket.
  return std::clamp<int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE), 32 << 20, 128 << 20);
}

}  // namespace

void Timing::reserve_cold_memory(int64_t bytes) {
  if (bytes <= cold_bytes_) return;
  cold_memory_ = runner_.allocate(bytes);
  // An ordinary small number in every float type.
  runner_.fill(cold_memory_.get(), 0x3c, bytes);
  cold_bytes_ = bytes;
  cold_position_ = 0;
}

void* Timing::next_cold_block(int64_t bytes) {
  if (cold_position_ + bytes > cold_bytes_) cold_position_ = 0;
  void* block = cold_memory_.get() + cold_position_;
  cold_position_ += round_up(bytes, kBlockAlignment);
  return block;
}

Runner::Timer Timing::cold_timer(const LoadedTask& task, const Addresses& addresses, int calls) {
  return [this, &task, &addresses, calls] {
    std::vector<LoadedTask::Call> batch;
    for (int call = 0; call < calls; ++call) {
      Addresses cold = addresses;
      for (const auto& [id, bytes] : task.weights()) cold[id] = next_cold_block(bytes);
      batch.push_back(task.bind(cold));
    }
    size_t next = 0;
    return runner_.timer([&] { batch[next++](); }, calls)();
  };
}

std::vector<double> Timing::measure(const std::vector<std::shared_ptr<LoadedTask>>& tasks,
                                    const Addresses& addresses, const TimingPlan& plan) {
  std::vector<Contestant> contestants;
  for (const auto& task : tasks) {
    const std::map<int, int64_t> weights = task->weights();
    const bool cold = plan.cold_weights && !weights.empty();
    for (const auto& [id, bytes] : weights) {
      if (cold) reserve_cold_memory(std::max(3 * cache_bytes(runner_.device()), bytes));
    }
    const auto timer = [&](int calls) {
      return cold ? cold_timer(*task, addresses, calls)
                  : runner_.timer(task->bind(addresses), calls);
    };
    // The first call sizes the batch, and counts as a sample if it makes a batch by itself.
    Contestant contestant{timer(1)};
    contestant.sample();
    if (const int calls = runner_.calls_per_batch(contestant.best); calls > 1)
      contestant = {timer(calls), calls};
    contestants.push_back(std::move(contestant));
  }

  for (bool busy = true; busy;) {
    busy = false;
    for (Contestant& contestant : contestants) {
      const double until = contestant.spent + kTurnMicroseconds;
      for (int taken = 0; !contestant.done(plan) && (taken < 2 || contestant.spent < until);
           ++taken) {
        contestant.sample();
        busy = true;
      }
    }
  }
  std::vector<double> times;
  for (const Contestant& contestant : contestants) times.push_back(contestant.best);
  return times;
}

}  // namespace opsmith
