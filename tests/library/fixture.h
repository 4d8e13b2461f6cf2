#pragma once

#include <dlfcn.h>
#include <gmock/gmock.h>

#include "compiler/base/temporary_folder.h"
#include "compiler/execute/inputs.h"
#include "compiler/graph/parse_graph.h"
#include "compiler/library/library.h"
#include "compiler/reference/evaluate.h"
#include "tests/support/execution.h"

namespace opsmith {

inline Graph graph_of(const std::string& text) { return parse_graph("test.op", text); }

inline Plan plan_of(Graph graph, const Target& target) {
  return make_plan(partition(std::move(graph)), target, default_schedules(target));
}

// The library stays loaded.
inline const opsmith_library& table_of(const std::filesystem::path& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW);
  return *static_cast<const opsmith_library*>(dlsym(handle, "opsmith_library_table"));
}

// Two layers, with a constant that is computed at load, and two outputs.
constexpr const char* kNetwork = R"(
  input x = f32[5, 24]
  const w1 = f32[24, 40]
  const w2 = f32[7, 40]
  hidden = relu(matmul(x, w1))
  y = softmax(matmul(hidden, tanh(transpose(w2))), axis=1)
  output hidden
  output y)";

inline NamedTensors random_operands(const Graph& graph) {
  NamedTensors operands;
  for (const Value& value : graph.values) {
    if (value.source == Value::Source::input || value.source == Value::Source::declared)
      operands[value.name] = random_tensor(value.type, -1, 1, operands.size());
  }
  return operands;
}

// Makes a declared constant part of the model.
inline void embed(Graph& graph, const std::string& name, const Tensor& data) {
  for (Value& value : graph.values) {
    if (value.name != name) continue;
    value.source = Value::Source::weight;
    value.data = data;
  }
}

// Compares a graph's outputs with the reference's, for the same text as one task.
inline void expect_right(const std::vector<Tensor>& outputs, const std::string& text,
                         const std::vector<Tensor>& operands) {
  const std::vector<Evaluated> expected = evaluate(parse_task(text).plain, operands);
  ASSERT_EQ(outputs.size(), expected.size());
  for (size_t output = 0; output < outputs.size(); ++output) {
    const auto& [positions, values, integers] = expected[output];
    for (size_t index = 0; index < positions.size(); ++index)
      ASSERT_NEAR(outputs[output].get(positions[index]), values[index], 1e-4) << output;
  }
}

inline void expect_network(const std::vector<Tensor>& outputs, const NamedTensors& operands) {
  expect_right(outputs, kNetwork, {operands.at("x"), operands.at("w1"), operands.at("w2")});
}

}  // namespace opsmith
