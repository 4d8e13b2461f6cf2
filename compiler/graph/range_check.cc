#include "compiler/graph/range_check.h"

#include <cmath>
#include <ranges>
#include <set>

namespace opsmith {
namespace {

int add(Graph& graph, const char* op, std::vector<int> inputs, Attributes attributes = {}) {
  return graph.add_node({op, std::move(inputs), std::move(attributes)})[0];
}

int is_outside(Graph& graph, int indices, int extents) {
  const int below = add(graph, "less", {indices, add(graph, "neg", {extents})});
  return add(graph, "logical_or", {below, add(graph, "greater_equal", {indices, extents})});
}

int overflows(Graph& graph, int a, int b) {
  const auto size_is = [&](const char* comparison, int value) {
    const int size = add(graph, "abs", {value});
    return add(graph, comparison, {size, add_scalar(graph, DType::f32, HUGE_VAL)});
  };
  const int finite = add(graph, "logical_and", {size_is("less", a), size_is("less", b)});
  return add(graph, "logical_and", {finite, size_is("equal", add(graph, "mul", {a, b}))});
}

// Where the node's operands are out of range.
int faults_of(Graph& graph, const Node& node) {
  const int first = node.inputs[0];
  const int second = node.inputs[1];
  if (node.op == "mul") return overflows(graph, first, second);
  if (node.op == "mod") return is_outside(graph, first, second);
  const Size extent = graph.values[first].type.shape[node.integer("axis")];
  const DType type = graph.values[second].type.dtype;
  return is_outside(graph, second,
                    extent.varies() ? add_sizes(graph, {type, {}}, {extent})
                                    : add_scalar(graph, type, static_cast<double>(extent)));
}

}  // namespace

std::vector<int> add_range_check(Graph& graph, const std::vector<int>& group, int checked,
                                 std::vector<bool>& constant) {
  std::vector<int> nodes = group;
  const int first_added = static_cast<int>(graph.nodes.size());
  const int faults = faults_of(graph, Node(graph.nodes[checked]));
  const int flag = add(graph, "reduce_max", {add(graph, "cast", {faults}, {{"to", "i32"}})},
                       {{"keepdims", int64_t{0}}});
  constant.resize(graph.values.size(), true);
  for (int index = first_added; index < graph.nodes.size(); ++index) {
    nodes.push_back(index);
    if (depends_on_dimensions(graph.nodes[index])) constant[graph.nodes[index].outputs[0]] = false;
    for (const int input : graph.nodes[index].inputs) {
      if (!constant[input]) constant[graph.nodes[index].outputs[0]] = false;
    }
  }
  std::vector<int> kept;
  std::set<int> needed = {flag};
  for (const int index : nodes | std::views::reverse) {
    const Node& node = graph.nodes[index];
    if (!needed.contains(node.outputs[0])) continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    kept.insert(kept.begin(), index);
  }
  return kept;
}

}  // namespace opsmith
