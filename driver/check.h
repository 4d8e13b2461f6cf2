#pragma once

#include <span>

#include "compiler/execute/device.h"
#include "driver/choice.h"

// Compares random schedules with the reference evaluator, in this process.
namespace opsmith {

struct CheckedSchedule {
  Config config;
  // The --template and --config that give its schedule.
  std::string options;
  // For a task with ranges: the sample that it was made for.
  Extents sample;
  // What is wrong with it, if anything.
  std::optional<std::string> fault;
};

// For CUDA: the GPU if it fits `target` and `emulate` is false, and otherwise the emulator.
Device device_to_check(const Target& target, bool emulate);

// Checks the default of each space and `samples` other schedules, and reports on one space at a
// time. A kernel that crashes ends the process, with its name and status 1.
using CheckVisitor =
    std::function<void(const std::string& name, const std::vector<CheckedSchedule>&)>;
void check_task(const Task& task, const std::vector<PinnedSpace>& spaces, const Target& target,
                const Device& device, int samples, uint64_t seed, const CheckVisitor& report);

// The same for a task with ranges, whose `spaces` are those of each of its `points`. Each point has
// its defaults and a share of the others, and each of those is verified at all the task's probes.
// Last come the `variants`, under that name, each at the probes of the calls that it serves.
void check_ranged_task(const Task& task, const std::vector<RangeSample>& points,
                       std::span<const std::vector<PinnedSpace>> spaces,
                       const std::vector<Choice>& variants, const Target& target,
                       const Device& device, int samples, uint64_t seed,
                       const CheckVisitor& report);

}  // namespace opsmith
