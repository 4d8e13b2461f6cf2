#include "server/totals.h"

#include <cmath>

namespace opsmith {

std::vector<TaskGroup> groups_of(const v1::Job& job) {
  std::vector<TaskGroup> groups;
  for (const v1::TaskProgress& task : job.tasks()) {
    if (groups.empty() || !task.has_sample() ||
        groups.back().front()->sample().of() != task.sample().of())
      groups.emplace_back();
    groups.back().push_back(&task);
  }
  return groups;
}

Totals totals_of(const TaskGroup& group) {
  const auto is_timed = [](const v1::TaskProgress* task) {
    return task->default_us() > 0 && task->best_us() > 0;
  };
  const auto weight_of = [](const v1::TaskProgress* task) {
    return task->has_sample() ? task->sample().weight() : 1;
  };
  double weights = 0;
  for (const v1::TaskProgress* task : group) weights += is_timed(task) ? weight_of(task) : 0;
  if (weights == 0) return {};
  Totals means{1, 1, 1};
  for (const v1::TaskProgress* task : group) {
    if (!is_timed(task)) continue;
    const double share = weight_of(task) / weights;
    means.default_us *= std::pow(task->default_us(), share);
    means.best_us *= std::pow(task->best_us(), share);
    if (task->confirmed()) means.gain *= std::pow(task->default_us() / task->best_us(), share);
  }
  return means;
}

Totals totals_of(const v1::Job& job) {
  Totals totals;
  double confirmed_us = 0;
  for (const TaskGroup& group : groups_of(job)) {
    const Totals own = totals_of(group);
    const int count = group.front()->count();
    totals.default_us += count * own.default_us;
    totals.best_us += count * own.best_us;
    confirmed_us += count * own.default_us / own.gain;
  }
  if (confirmed_us > 0) totals.gain = totals.default_us / confirmed_us;
  return totals;
}

}  // namespace opsmith
