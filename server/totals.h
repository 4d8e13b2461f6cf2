#pragma once

#include <vector>

#include "opsmith/v1/jobs.pb.h"

namespace opsmith {

// A task of the workload: one of a job's, or the samples of one with ranges.
using TaskGroup = std::vector<const v1::TaskProgress*>;
std::vector<TaskGroup> groups_of(const v1::Job& job);

// Of those that have both times.
struct Totals {
  double default_us = 0;
  double best_us = 0;
  // By playoffs alone, so that it is steady while the job runs.
  double gain = 1;
};
// For one call. Samples give their weighted geometric mean.
Totals totals_of(const TaskGroup& group);
// Each task counts as often as it occurs.
Totals totals_of(const v1::Job& job);

}  // namespace opsmith
