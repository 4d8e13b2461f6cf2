#pragma once

#include "opsmith/v1/jobs.pb.h"

namespace opsmith {

// Over the tasks that have both times, each as often as it occurs.
struct Totals {
  double default_us = 0;
  double best_us = 0;
};

inline Totals totals_of(const v1::Job& job) {
  Totals totals;
  for (const v1::TaskProgress& task : job.tasks()) {
    if (task.default_us() == 0) continue;
    totals.default_us += task.count() * task.default_us();
    totals.best_us += task.count() * task.best_us();
  }
  return totals;
}

}  // namespace opsmith
