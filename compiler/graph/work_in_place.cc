#include "compiler/graph/work_in_place.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "compiler/ir/overwrite.h"

namespace opsmith {

void work_in_place(Partition& partition) {
  const auto& [graph, steps, windows] = partition;
  // A value's memory is that of the value that it is a view of.
  std::vector<int> memory(graph.values.size());
  std::iota(memory.begin(), memory.end(), 0);
  // The memories that a call may overwrite, once nothing needs them.
  std::set<int> free;
  for (const int value : memory) {
    if (graph.values[value].source == Value::Source::input) free.insert(value);
  }
  for (const Step& step : steps) {
    if (step.task.empty() && step.inputs.size() == 1)
      memory[step.outputs[0]] = memory[step.inputs[0]];
    if (!step.task.empty() && !step.at_load) free.insert(step.outputs.begin(), step.outputs.end());
  }
  for (const auto& [value, window] : windows) free.erase(memory[value]);
  std::set<int> ends_in_output;
  for (const GraphOutput& output : graph.outputs) {
    if (free.erase(memory[output.value]) != 0) ends_in_output.insert(memory[output.value]);
  }

  for (Step& step : partition.steps | std::views::reverse) {
    if (step.task.empty()) continue;
    const auto can_go = [&](int value) {
      const auto is_same = [&](int other) { return memory[other] == memory[value]; };
      return graph.values[value].type == graph.values[step.outputs[0]].type &&
             free.contains(memory[value]) && std::ranges::count_if(step.inputs, is_same) == 1;
    };
    if (ends_in_output.contains(step.outputs[0]) && std::ranges::any_of(step.inputs, can_go)) {
      const Task task = parse_task(step.task);
      const std::optional<Overwrite> changes = find_overwrite(task.plain);
      const std::optional<int> kept = changes ? changes->kept : kept_operand(task.definition);
      if (kept && can_go(step.inputs[*kept])) {
        step.replaces = *kept;
        step.writes_only_changes = changes.has_value();
        ends_in_output.insert(memory[step.inputs[*kept]]);
      }
    }
    for (const int input : step.inputs) free.erase(memory[input]);
  }
}

}  // namespace opsmith
