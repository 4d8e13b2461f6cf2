#pragma once

#include <memory>

#include "compiler/execute/device.h"
#include "compiler/graph/partition.h"
#include "compiler/ir/program.h"
#include "compiler/ir/schedule.h"

namespace opsmith {

// A task's code, ready to load. Any thread can make one ahead of its turn. Given the device, it
// also does the slow part of loading, such as the driver's assembling of PTX, and leaves the GPU
// idle.
struct CompiledTask;
std::shared_ptr<const CompiledTask> compile_task(const Task& task, const Schedule& schedule,
                                                 const Target& target, const Device& device = {});
// The same for loops that were lowered, and perhaps edited, by the caller.
std::shared_ptr<const CompiledTask> compile_program(Program program, double error_growth,
                                                    const Target& target,
                                                    const Device& device = {});

struct TimingPlan {
  // About how long to spend on each kernel; only a clear loser is called less than twice.
  double seconds = 0.02;
  // Stops early once a kernel is clearly slower than this. 0 never does.
  double give_up_above_us = 0;
  // Constants are out of cache at each call, as they are inside a large model.
  bool cold_weights = false;
};

// What is wrong with a kernel, or else the microseconds of one call.
struct Verdict {
  std::optional<std::string> fault;
  double time_us = 0;
  // The part of that time that was really spent.
  double share = 1;
};

// The baseline disagrees with the reference.
struct WrongBaseline : std::runtime_error {
  explicit WrongBaseline(const std::string& what)
      : runtime_error("the baseline schedule disagrees with the reference: " + what), fault(what) {}
  std::string fault;
};

// Verifies and times the candidates of one task, on seeded inputs that it keeps. A faulty kernel
// can crash or hang the calling process. Members may throw DeviceFault.
class Bench {
 public:
  static constexpr double kReferenceBudget = 3e6;

  // Runs `baseline` (the direct template's default) for the expected outputs, and checks those with
  // the reference evaluator; throws WrongBaseline. The evaluator covers every element if that
  // takes at most `reference_budget` operations, and otherwise seeded points and the borders.
  Bench(const Task& task, const Schedule& baseline, const Target& target, const Device& device,
        double reference_budget = kReferenceBudget)
      : Bench(task, compile_task(task, baseline, target, device), device, reference_budget) {}
  // Code for ranges runs at `extents`, where its definition must be the task's.
  Bench(const Task& task, std::shared_ptr<const CompiledTask> baseline, const Device& device,
        double reference_budget = kReferenceBudget, const Extents& extents = {});
  ~Bench();

  // What is wrong with it on friendly inputs, if anything.
  std::optional<std::string> verify(const std::shared_ptr<const CompiledTask>& code);
  // The same for each, on every kind of hostile input. Throws if the baseline is wrong on those.
  // With `mixed`, a few calls take all the kinds between them.
  std::vector<std::optional<std::string>> verify_on_hostile_inputs(
      const std::vector<std::shared_ptr<const CompiledTask>>& codes, bool mixed = false);

  // Microseconds a call for each kernel, from interleaved rounds. The kernels of the last call to
  // any member stay loaded, so timing them again is cheap.
  std::vector<double> time(const std::vector<std::shared_ptr<const CompiledTask>>& codes,
                           const TimingPlan& plan);

  // The rest is for a CPU task whose calls are long.
  double baseline_us() const;
  // Verifies each as `verify` does, and times that one call.
  std::vector<Verdict> try_whole(const std::vector<std::shared_ptr<const CompiledTask>>& codes);
  // Runs about `share` of each one's work once, and scales its time up. What it computes is
  // verified unless it was in the last call too. A fault is always one that a whole call shows.
  std::vector<Verdict> try_samples(const std::vector<std::shared_ptr<const CompiledTask>>& codes,
                                   double share);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace opsmith
