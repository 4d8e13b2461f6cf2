#pragma once

#include "compiler/plan/plan.h"
#include "driver/samples.h"
#include "driver/workload.h"

namespace opsmith {

class LogSource;

struct Choice {
  enum class Source {
    tuned,    // a hit: the log's best for this task
    adapted,  // a miss: the knobs of the nearest tuned task
    untuned,  // a miss: the default, with any pinned knobs
  };
  Source source = Source::untuned;
  Schedule schedule;
  std::string template_name;
  Config config;
  // For a hit.
  double time_us = 0;
  // The task that an adapted schedule comes from.
  std::string adapted_from;

  // For a task with ranges, in rising order. It is a hit if all its samples are, and its schedule
  // and config are those of the last.
  std::vector<Choice> variants;
  // For a variant: the sample that it comes from, and as in `Variant`.
  Extents sample;
  int64_t up_to = INT64_MAX;
};

// Where to look for schedules, and which will do.
struct Lookup {
  Target target;
  // The model of the device that will run them, and a part of another's name to prefer to it.
  // Either may be empty.
  std::string device_at_hand;
  std::string device_wanted;
  Restriction restriction;
  // Null for none.
  LogSource* log = nullptr;
  // For the notices of records that are left out.
  std::string log_name;
  Tell tell;
  Typical typical;
  // Which records to prefer. The default follows from the workload's weights.
  std::optional<bool> cold_weights;
};

// The schedule to compile for each task of one workload. Throws InputError for an ambiguous device,
// and for a template or knob that no task has.
std::vector<Choice> choose_schedules(const WorkloadTasks& workload, const Lookup& lookup);

// Those of a task with ranges, with no log and no pins.
std::vector<Choice> untuned_variants(const Task& task, const Typical& typical,
                                     const Target& target);

// `choices` are those of `tasks`. The tasks that run at load get their defaults.
Plan plan_with(const Partition& partition, const std::vector<Task>& tasks,
               const std::vector<Choice>& choices, const Target& target);

}  // namespace opsmith
