#pragma once

#include "client/lookup.h"
#include "compiler/execute/device.h"
#include "compiler/plan/plan.h"
#include "tuner/restriction.h"

// What the commands that compile on this machine share.
namespace opsmith {

// Reads, rewrites and partitions the workload, and prints its notices.
Partition load_partition(const WorkloadOptions& options);

struct WorkloadTasks {
  std::vector<Task> tasks;
  std::vector<int> counts;
};
WorkloadTasks tasks_of(const Partition& partition, const std::vector<std::string>& ops = {});

// For each task, the spaces that --template and --config leave.
std::vector<std::vector<PinnedSpace>> spaces_of(const std::vector<Task>& tasks,
                                                const Target& target, const SpaceOptions& options);

// `choices` are those of `tasks`. The tasks that run at load get their defaults.
Plan plan_with(const Partition& partition, const std::vector<Task>& tasks,
               const std::vector<Choice>& choices, const Target& target);

// As `TargetOptions::resolve`, but where plain "cuda" finds no GPU it means the newest generation.
Destination resolve_without_gpu(const TargetOptions& options);

// This machine's CPU or first GPU, whichever `target` is for. Throws NoDevice.
Device device_for(const Target& target);

}  // namespace opsmith
