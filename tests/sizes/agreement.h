#pragma once

#include <fmt/ranges.h>

#include <cmath>

#include "compiler/execute/inputs.h"
#include "compiler/workload/workload.h"
#include "tests/support/execution.h"

namespace opsmith {

// Integers are 0 or 1, which suits indices and masks.
inline NamedTensors seeded_inputs(const Graph& graph) {
  NamedTensors operands;
  for (const Value& value : graph.values) {
    if (value.source != Value::Source::input && value.source != Value::Source::declared) continue;
    const bool is_index = value.type.dtype == DType::i64 || value.type.dtype == DType::boolean;
    const double low = is_float(value.type.dtype) ? -1 : 0;
    const double high = is_float(value.type.dtype) || is_index ? 1 : 7;
    operands[value.name] = random_tensor(value.type, low, high, operands.size());
  }
  return operands;
}

// Whether each way to compile the workload's ranges gives, at all the extents, what the workload
// gives when it is read with those as fixed numbers.
inline testing::AssertionResult agrees_with_fixed_shapes(
    const Workload& workload, const std::vector<Extents>& points, const Device& device,
    const std::vector<ScheduleChooser>& choosers) {
  const Partition parts = partition(load_graph(workload));
  std::vector<std::unique_ptr<Session>> sessions(choosers.size());
  std::vector<Executable> executables;
  for (const ScheduleChooser& choose : choosers)
    executables.push_back(executable_of(make_plan(parts, device.target, choose)));
  for (const Extents& extents : points) {
    Workload fixed = workload;
    fixed.ranges.clear();
    fixed.dims = extents;
    const Graph graph = load_graph(fixed);
    const NamedTensors operands = seeded_inputs(graph);
    const NamedTensors expected = run_untuned(graph, operands, device);
    for (size_t way = 0; way < choosers.size(); ++way) {
      if (!sessions[way])
        sessions[way] =
            std::make_unique<Session>(executables[way], device.target, device, operands);
      sessions[way]->set_inputs(operands);
      const std::vector<Tensor> results = sessions[way]->run();
      for (size_t at = 0; at < results.size(); ++at) {
        const Tensor& wanted = expected.at(graph.outputs[at].name);
        const std::string place = fmt::format("way {} at {}, output {}: ", way, extents, at);
        if (results[at].type() != wanted.type())
          return testing::AssertionFailure() << place << to_string(results[at].type());
        for (int64_t element = 0, count = wanted.type().elements(); element < count; ++element) {
          const double right = wanted.get(element);
          const double got = results[at].get(element);
          if (got == right || std::abs(got - right) <= 1e-3 * (1 + std::abs(right))) continue;
          return testing::AssertionFailure()
                 << place << "element " << element << " is " << got << ", not " << right;
        }
      }
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace opsmith
