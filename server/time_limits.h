#pragma once

#include "opsmith/v1/jobs.pb.h"
#include "opsmith/v1/work.pb.h"
#include "tuner/search.h"

namespace opsmith {

// How long a worker may take over one task's leases before it takes them for hung. Unless the job
// was given its timeout, the limits grow with the task, so that a long kernel is no failure.
class TimeLimits {
 public:
  // `job` has its conditions.
  TimeLimits(const v1::Job& job, const std::string& task);

  void apply(const Assignment& assignment, v1::Lease& lease) const;
  // For a variant of a task with ranges.
  void apply_to_probes(v1::Lease& lease) const;

 private:
  double timeout_;
  bool grows_;
  // The most that one call of a sound kernel could take, and checking its results.
  double call_seconds_ = 0;
  double check_seconds_ = 0;
};

}  // namespace opsmith
