#include "driver/workload.h"

#include <algorithm>
#include <utility>

#include "compiler/base/error.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

constexpr double kMostUsesInAVector = 8;
// A larger cache is shared by so many cores that no program can count on more of it.
constexpr int64_t kMostCacheBytes = 64 << 20;

}  // namespace

void check_ranges(const Workload& workload) {
  for (const auto& [name, range] : workload.ranges) {
    require(0 <= range.min && range.min <= range.max,
            "--dim {}={}..{}: a range starts at 0 or above, and does not end before it starts",
            name, range.min, range.max);
  }
  for (const auto& [name, extents] : workload.typical) {
    const auto range = workload.ranges.find(name);
    require(range != workload.ranges.end(), "--typical {0} needs a range, such as --dim {0}=1..512",
            name);
    const auto [least, most] = range->second;
    for (const int64_t extent : extents) {
      require(least <= extent && extent <= most, "--typical {}={} is outside its range, {}..{}",
              name, extent, least, most);
    }
  }
}

Partition load_partition(Workload workload, const Tell& tell) {
  check_ranges(workload);
  const auto tell_notices = [&](Graph& graph) {
    for (const std::string& notice : std::exchange(graph.notices, {})) tell(notice);
  };
  Graph graph = load_graph(std::exchange(workload, {}));
  tell_notices(graph);
  Partition parts = partition(std::move(graph));
  tell_notices(parts.graph);
  return parts;
}

WorkloadTasks tasks_of(const Partition& partition, const std::vector<std::string>& ops) {
  WorkloadTasks result;
  for (const auto& [text, count] : distinct_tasks(partition, ops)) {
    result.tasks.push_back(parse_task(text));
    result.counts.push_back(count);
  }
  return result;
}

Weights weights_of(const WorkloadTasks& workload) {
  const auto& [tasks, counts] = workload;
  Weights weights;
  int steps = 0;
  for (size_t task = 0; task < tasks.size(); ++task) {
    const Definition& definition = tasks[task].definition;
    int64_t elements = 0;
    for (const Buffer& buffer : definition.buffers) {
      if (buffer.role != Role::constant) continue;
      weights.bytes += counts[task] * buffer.type.bytes();
      elements += buffer.type.elements();
    }
    const int product = heaviest_reduction(definition);
    if (elements == 0 || product < 0) continue;
    double points = 1;
    for (const Axis& axis : definition.kernels[product].axes) points *= axis.extent.most();
    steps += counts[task];
    weights.matrix_vector = steps == 1 && points <= kMostUsesInAVector * elements;
  }
  return weights;
}

bool are_cold(const Weights& weights, const Caches& caches) {
  // In use, a matrix-vector product is one layer of many, whose weights evict each other.
  if (weights.matrix_vector && weights.bytes > caches.second) return true;
  // Activations and other work take the rest.
  return weights.bytes > std::min(caches.last, kMostCacheBytes) / 2;
}

std::vector<std::vector<PinnedSpace>> spaces_of(const std::vector<Task>& tasks,
                                                const Target& target,
                                                const Restriction& restriction) {
  std::vector<std::vector<Space>> spaces;
  for (const Task& task : tasks) spaces.push_back(spaces_for(task.definition, target));
  return restricted_spaces(spaces, restriction);
}

}  // namespace opsmith
