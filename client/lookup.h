#pragma once

#include "client/options.h"
#include "compiler/graph/partition.h"

namespace opsmith {

// --log, --server, --device-model, --template and --config.
struct LookupOptions {
  LogOptions log;
  SpaceOptions space;
  std::string device_model;

  void declare(Command& command);
};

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
};

// The schedule to compile for each task of one workload. A missing default log is an empty one, and
// is never created; a missing --log is an InputError, as are an ambiguous device and a template or
// knob that no task has. `counts` says how often each task occurs, which decides whether records
// timed with cold weights are preferred.
std::vector<Choice> choose_schedules(const std::vector<Task>& tasks, const std::vector<int>& counts,
                                     const Destination& destination, const LookupOptions& options);

}  // namespace opsmith
