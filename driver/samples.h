#pragma once

#include "compiler/graph/partition.h"
#include "compiler/ir/target.h"

// The extents at which a task with ranges is tuned, and those at which it is verified.
namespace opsmith {

// As `Workload::typical`.
using Typical = std::map<std::string, std::vector<int64_t>>;

bool has_ranges(const Task& task);
// As --dim takes them: "T=37,batch=2".
std::string text_of(const Extents& extents);

struct RangeSample {
  Extents extents;
  Task task;
  // The `work_of` the task with ranges at those extents.
  int64_t work = 0;
  // Its share of the calls.
  double weight = 0;
};

// At most 8, by rising work. Up to two typical extents leave the others where they are.
std::vector<RangeSample> samples_of(const Task& task, const Typical& typical, Backend backend);

// Some tasks, of which each that has ranges has given way to its samples.
struct FixedTasks {
  FixedTasks(const std::vector<Task>& given, const Typical& typical, Backend backend);

  std::vector<Task> tasks;
  // For each given task: where its own start in `tasks`, and its samples if it has ranges.
  std::vector<size_t> starts;
  std::vector<std::vector<RangeSample>> samples;
};

// The largest call with at most this work, as all dimensions grow together.
Extents extents_up_to(const Definition& definition, int64_t work);

// Both ends, each dimension's top alone, and extents that no tile divides.
std::vector<Extents> probes_of(const Definition& definition);
// For the calls whose work is above `above` and at most `up_to`: those of the same, the first and
// the last such call, and one between them that no tile divides.
std::vector<Extents> probes_of(const Definition& definition, int64_t above, int64_t up_to);

}  // namespace opsmith
