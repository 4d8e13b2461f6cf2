#include "compiler/graph/graph.h"

#include <algorithm>
#include <utility>

#include "compiler/graph/user_operator.h"
#include "compiler/language/limits.h"
#include "compiler/operators/builder.h"
#include "compiler/operators/formula.h"

namespace opsmith {
namespace {

// Completes `node`, and returns the types of its results.
std::vector<TensorType> resolve(Graph& graph, Node& node) {
  while (!node.inputs.empty() && node.inputs.back() < 0) node.inputs.pop_back();
  std::vector<std::optional<TensorType>> operands;
  std::vector<TensorType> present;
  for (const int input : node.inputs) {
    operands.push_back(input < 0 ? std::nullopt : std::optional(graph.values.at(input).type));
    if (input >= 0) check_limits(present.emplace_back(graph.values[input].type));
  }
  const Operator* op = node.declaration ? nullptr : find_operator(node.op);
  std::vector<TensorType> results;
  if (op == nullptr && !node.formula) {
    require(node.declaration || graph.knows(node.op), "there is no such operator");
    if (!node.declaration) node.declaration = graph.operators.at(node.op);
    node.body = instantiate(graph, *node.declaration, operands, node.attributes);
    for (const GraphOutput& output : node.body->outputs) {
      results.push_back(node.body->values[output.value].type);
    }
    return results;
  }
  node.applied = std::make_shared<const Application>(
      node.formula ? apply_formula(*node.formula, present)
                   : apply_operator(*op, operands, node.attributes));
  node.attributes = node.applied->attributes;
  const Definition& definition = definition_of(node);
  for (const int result : definition.results()) results.push_back(definition.buffers[result].type);
  return results;
}

// A model's scales and zero points are known by their names, not by the node that reads them.
std::string operand_names(const Graph& graph, const Node& node) {
  const Operator* op = node.declaration ? nullptr : find_operator(node.op);
  if (op == nullptr || !op->is(Trait::quantization)) return "";
  std::vector<std::string> names;
  for (size_t slot = 0; slot < op->operands.size(); ++slot) {
    if (node.input(slot) < 0 || graph.values[node.inputs[slot]].name.empty()) continue;
    names.push_back(
        fmt::format("{} is tensor '{}'", op->operands[slot], graph.values[node.inputs[slot]].name));
  }
  return names.empty() ? "" : " (" + joined(names) + ")";
}

int add_formula(Graph& graph, const std::string& text, const Attributes& known) {
  Node node{"formula"};
  node.formula = std::make_shared<const Formula>(resolve_formula(
      parse_source("", text).statements[0], known, [](const std::string&) { return false; }));
  return graph.add_node(std::move(node))[0];
}

}  // namespace

bool Node::is(Trait trait) const { return applied && !formula && find_operator(op)->is(trait); }

const Definition& definition_of(const Node& node) { return node.applied->definition; }

bool depends_on_dimensions(const Node& node) {
  if (node.body) return std::ranges::any_of(node.body->nodes, depends_on_dimensions);
  return !dimensions_of(definition_of(node)).empty();
}

bool Graph::knows(const std::string& op) const {
  return find_operator(op) != nullptr || operators.contains(op);
}

int Graph::add_value(Value value) {
  try {
    check_limits(value.type);
  } catch (const InputError& error) {
    if (value.name.empty()) throw;
    throw InputError("tensor '{}': {}", value.name, error.what());
  }
  values.push_back(std::move(value));
  return static_cast<int>(values.size()) - 1;
}

std::vector<int> Graph::add_node(Node node) {
  node.outputs.clear();
  try {
    require(nodes.size() < kMaxNodes, "the graph has more than {} operators, which is the limit",
            kMaxNodes);
    for (TensorType& type : resolve(*this, node)) {
      node.outputs.push_back(add_value({.type = std::move(type)}));
    }
  } catch (const SourceError& error) {
    if (node.place.empty()) throw;
    throw SourceError("{}: {}: {}", node.place, node.op, error.what());
  } catch (const InputError& error) {
    throw InputError("{}{}{}: {}{}", node.place, node.place.empty() ? "" : ": ", node.op,
                     error.what(), operand_names(*this, node));
  }
  nodes.push_back(std::move(node));
  return nodes.back().outputs;
}

void remove_unused(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const GraphOutput& output : graph.outputs) needed[output.value] = true;
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto is_needed = [&](int value) -> bool { return needed[value]; };
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_needed)) continue;
    for (const int output : node->outputs) needed[output] = true;
    for (const int input : node->inputs) {
      if (input >= 0) needed[input] = true;
    }
    kept.push_back(std::move(*node));
  }
  std::reverse(kept.begin(), kept.end());
  graph.nodes = std::move(kept);
  std::vector<int> renumbered;
  for (Value& value : std::exchange(graph.values, {})) {
    const bool stays = needed[renumbered.size()] || value.source == Value::Source::input ||
                       value.source == Value::Source::declared;
    renumbered.push_back(static_cast<int>(graph.values.size()));
    if (stays) graph.values.push_back(std::move(value));
  }
  for (Node& node : graph.nodes) {
    for (int& input : node.inputs) input = input < 0 ? input : renumbered[input];
    for (int& output : node.outputs) output = renumbered[output];
  }
  for (GraphOutput& output : graph.outputs) output.value = renumbered[output.value];
}

int add_scalar(Graph& graph, DType type, double number) {
  Tensor data({is_4_bit(type) ? DType::i8 : type, {}});
  data.set(0, number);
  return graph.add_value({"", data.type(), Value::Source::weight, data});
}

int add_sizes(Graph& graph, const TensorType& type, const Shape& sizes) {
  Attributes known;
  std::string value;
  for (size_t at = 0; at < sizes.size(); ++at) {
    known[fmt::format("v{}", at)] = sizes[at];
    const std::string own = fmt::format("{}(v{})", name_of(type.dtype), at);
    value = at == 0 ? own : fmt::format("select(i == {}, {}, {})", at, own, value);
  }
  const std::string axis = type.shape.empty() ? "" : fmt::format("i:{}", sizes.size());
  return add_formula(graph, fmt::format("y[{}] = {}", axis, value), known);
}

int add_ramp(Graph& graph, DType type, const Size& count, const Size& start, const Size& step) {
  const std::string text = fmt::format("y[i:count] = {}(i{}{})", name_of(type),
                                       step == 1 ? "" : " * step", start == 0 ? "" : " + start");
  return add_formula(graph, text, {{"count", count}, {"start", start}, {"step", step}});
}

bool is_known_scalar(const Value& value) {
  return value.source == Value::Source::weight && value.data && value.type.elements() == 1;
}

}  // namespace opsmith
