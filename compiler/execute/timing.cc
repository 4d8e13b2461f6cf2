#include "compiler/execute/timing.h"

#include <algorithm>
#include <cmath>

#include "compiler/execute/shared_memory.h"

namespace opsmith {
namespace {

// Kernels take turns this long, so that each gets the cache back and all meet the same noise.
constexpr double kTurnMicroseconds = 2000;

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
    const double progress = spent / (plan.seconds * 1e6);
    const double behind = plan.give_up_above_us > 0 ? best / plan.give_up_above_us : 0;
    // An interruption can spoil one sample, but seldom by so much.
    if (samples < 2) return progress >= 2 && behind > 2;
    return progress >= 1 || behind > 2 || (behind > 1.2 && progress >= 0.25);
  }
};

Runner::Timer cold_timer(const Runner& runner, const LoadedTask& task, const Addresses& addresses,
                         int calls) {
  return [&runner, &task, &addresses, calls, memory = SharedMemory::of(runner.device())] {
    std::vector<DeviceMemory> stand_ins;
    std::vector<LoadedTask::Call> batch;
    for (int call = 0; call < calls; ++call) {
      Addresses cold = addresses;
      for (const auto& [id, bytes] : task.weights())
        cold[id] = stand_ins.emplace_back(memory->cold(runner, bytes)).get();
      batch.push_back(task.bind(cold));
    }
    size_t next = 0;
    return runner.timer([&] { batch[next++](); }, calls)();
  };
}

}  // namespace

std::vector<double> time_tasks(const Runner& runner,
                               const std::vector<std::shared_ptr<LoadedTask>>& tasks,
                               const Addresses& addresses, const TimingPlan& plan) {
  std::vector<Contestant> contestants;
  for (const auto& task : tasks) {
    const bool cold = plan.cold_weights && !task->weights().empty();
    const auto timer = [&](int calls) {
      return cold ? cold_timer(runner, *task, addresses, calls)
                  : runner.timer(task->bind(addresses), calls);
    };
    // The first call sizes the batch, and counts as a sample if it makes a batch by itself.
    Contestant contestant{timer(1)};
    contestant.sample();
    if (const int calls = runner.calls_per_batch(contestant.best); calls > 1)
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
