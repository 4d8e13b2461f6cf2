#include "compiler/graph/rewriter.h"

#include <algorithm>
#include <utility>

#include "compiler/operators/formula.h"

namespace opsmith {

void Rewriter::run(Graph& graph, const std::function<void(Rewriter&, const Node&)>& pass) {
  Rewriter rewriter(graph);
  rewriter.users_.resize(graph.values.size());
  for (const GraphOutput& output : graph.outputs) ++rewriter.users_[output.value];
  for (const Node& node : graph.nodes) {
    for (const int input : node.inputs) {
      if (input >= 0) ++rewriter.users_[input];
    }
  }
  const auto follow = [&](int& value) {
    const auto found = rewriter.replacements_.find(value);
    if (found != rewriter.replacements_.end()) value = found->second;
  };
  for (Node& node : std::exchange(graph.nodes, {})) {
    std::for_each(node.inputs.begin(), node.inputs.end(), follow);
    graph.nodes.push_back(node);
    rewriter.place_ = node.place;
    rewriter.origin = node.origin;
    pass(rewriter, node);
  }
  for (GraphOutput& output : graph.outputs) follow(output.value);
  remove_unused(graph);
}

void Rewriter::replace(int result, int by) {
  if (graph.values[result].type != graph.values[by].type) {
    throw std::logic_error("a rewrite changed the type of the result of " + place_);
  }
  if (by == result) return;
  replacements_[result] = by;
  users_.resize(graph.values.size());
  users_[by] += users_[result];
  if (graph.values[by].name.empty()) graph.values[by].name = graph.values[result].name;
}

int Rewriter::add(const std::string& op, std::vector<int> inputs, Attributes attributes) {
  return add({op, std::move(inputs), std::move(attributes)});
}

int Rewriter::add(Node node) {
  if (node.place.empty()) node.place = place_;
  if (node.origin.empty()) node.origin = origin;
  std::string name = node.outputs.empty() ? "" : graph.values[node.outputs[0]].name;
  const int result = graph.add_node(std::move(node))[0];
  graph.values[result].name = std::move(name);
  return result;
}

void Rewriter::catch_up() {
  positions_.resize(graph.values.size(), -1);
  while (constant_.size() < graph.values.size()) {
    constant_.push_back(graph.values[constant_.size()].source != Value::Source::input);
  }
  while (nodes_.size() < graph.nodes.size()) {
    const Node& node = nodes_.emplace_back(graph.nodes[nodes_.size()]);
    const bool constant = std::all_of(node.inputs.begin(), node.inputs.end(),
                                      [&](int input) { return input < 0 || constant_[input]; }) &&
                          (graph.dimensions.empty() || !depends_on_dimensions(node));
    for (const int output : node.outputs) {
      positions_[output] = static_cast<int>(nodes_.size()) - 1;
      constant_[output] = constant;
    }
  }
}

int Rewriter::position(int value) {
  catch_up();
  return value < 0 ? -1 : positions_[value];
}

const Node* Rewriter::producer(int value) {
  const int at = position(value);
  return at >= 0 && nodes_[at].outputs[0] == value ? &nodes_[at] : nullptr;
}

const Node* Rewriter::producer(int value, std::string_view op) {
  const Node* node = producer(value);
  return node != nullptr && node->op == op && node->applied ? node : nullptr;
}

bool Rewriter::is_constant(int value) {
  catch_up();
  return value < 0 || constant_[value];
}

int Rewriter::reshape(int value, const Shape& shape) {
  if (const Node* above = producer(value, "reshape")) value = above->inputs[0];
  return this->shape(value) == shape ? value : add("reshape", {value}, {{"shape", shape}});
}

int Rewriter::transpose(int value, Shape order) {
  while (const Node* above = producer(value, "transpose")) {
    order = permuted(above->integers("perm"), order);
    value = above->inputs[0];
  }
  if (std::is_sorted(order.begin(), order.end())) return value;
  const auto [entry, added] = transposes_.try_emplace({value, order});
  if (added) entry->second = add("transpose", {value}, {{"perm", order}});
  return entry->second;
}

int Rewriter::cast(int value, DType type) {
  return dtype(value) == type ? value : add("cast", {value}, {{"to", std::string(name_of(type))}});
}

int Rewriter::demote(int value, DType type) {
  return type == DType::f32 ? value : add("demote", {value}, {{"to", std::string(name_of(type))}});
}

Shape inverse_of(const Shape& order) {
  Shape inverse(order.size());
  for (int64_t axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

}  // namespace opsmith
