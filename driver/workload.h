#pragma once

#include "compiler/graph/partition.h"
#include "compiler/workload/workload.h"
#include "store/omissions.h"
#include "tuner/restriction.h"

// From a workload to its tasks and their spaces. Every function here throws InputError.
namespace opsmith {

// Refuses a range that is empty, and a typical extent that is in none.
void check_ranges(const Workload& workload);
// Reads, rewrites and partitions the workload, and tells its notices.
Partition load_partition(Workload workload, const Tell& tell);

struct WorkloadTasks {
  std::vector<Task> tasks;
  // How often each occurs.
  std::vector<int> counts;
};
WorkloadTasks tasks_of(const Partition& partition, const std::vector<std::string>& ops = {});

struct Weights {
  int64_t bytes = 0;
  // One step has them all, and uses each only a few times.
  bool matrix_vector = false;
};
Weights weights_of(const WorkloadTasks& workload);
// Whether they leave the caches between one use and the next.
bool are_cold(const Weights& weights, const Caches& caches);

// For each task, the spaces that the restriction leaves.
std::vector<std::vector<PinnedSpace>> spaces_of(const std::vector<Task>& tasks,
                                                const Target& target,
                                                const Restriction& restriction);

}  // namespace opsmith
