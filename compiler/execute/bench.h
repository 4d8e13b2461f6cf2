#pragma once

#include <memory>

#include "compiler/graph/partition.h"
#include "compiler/schedule/schedule.h"

namespace opsmith {

// A machine's CPU, or one of its GPUs.
struct Device {
  // For a CPU, `threads` is what affinity and the cgroup quota allow.
  Target target;
  // The maker's name, such as "NVIDIA H100 80GB HBM3".
  std::string model;
  // The GPU's ordinal.
  int ordinal = 0;
  // A CUDA target run on the CPU. Its times mean nothing.
  bool emulated = false;
  // One line about its limits, for people.
  std::string limits;
};

// Takes "cpu", "cuda" or "cuda:N". A GPU is opened through the driver, so a process that forks
// without exec must not ask for one. Throws with a one-line message if there is no such device.
Device open_device(const std::string& name);

// A task's code, ready to load. Needs no device, so any thread can make one ahead of its turn.
struct CompiledTask;
std::shared_ptr<const CompiledTask> compile_task(const Task& task, const Schedule& schedule,
                                                 const Target& target);

// The device can do nothing more in this process.
class DeviceFault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct TimingPlan {
  // About how long to spend on each kernel; it is always called at least twice.
  double seconds = 0.02;
  // Stops early once a kernel is clearly slower than this. 0 never does.
  double give_up_above_us = 0;
  // Constants are out of cache at each call, as they are inside a large model.
  bool cold_weights = false;
};

// Verifies and times the candidates of one task, on seeded inputs that it keeps. A faulty kernel
// can crash or hang the calling process. Members may throw DeviceFault.
class Bench {
 public:
  // Runs `baseline` (the direct template's default) for the expected outputs, and checks those with
  // the reference evaluator; throws if they disagree.
  Bench(const Task& task, const Schedule& baseline, const Target& target, const Device& device);
  ~Bench();

  // Runs it on poisoned outputs and compares every element, and that the inputs are unchanged.
  // Returns what is wrong, if anything.
  std::optional<std::string> verify(const std::shared_ptr<const CompiledTask>& code);

  // Microseconds a call for each kernel, from interleaved rounds.
  std::vector<double> time(const std::vector<std::shared_ptr<const CompiledTask>>& codes,
                           const TimingPlan& plan);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace opsmith
