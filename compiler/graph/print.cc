// Graphs and tasks in the operator language.
#include "compiler/graph/print.h"

#include <cmath>
#include <set>
#include <span>

#include "compiler/graph/user_operator.h"
#include "compiler/language/lexer.h"
#include "compiler/operators/formula.h"
#include "compiler/operators/functions.h"

namespace opsmith {
namespace {

bool can_be_spelled(const Value& value) {
  return is_known_scalar(value) && value.type.shape.empty() &&
         (is_float(value.type.dtype) || value.data->get_int(0) != INT64_MIN);
}

std::string number_text(const Value& value) {
  if (!is_float(value.type.dtype)) return std::to_string(value.data->get_int(0));
  const auto number = static_cast<float>(value.data->get(0));
  if (std::isnan(number)) return "nan";
  return number == 0 && std::signbit(number) ? "-0.0" : fmt::format("{}", number);
}

std::string declaration_text(const Value& value, const std::string& name) {
  if (can_be_spelled(value)) {
    return fmt::format("{} = {}({})\n", name, name_of(value.type.dtype), number_text(value));
  }
  return fmt::format("{} {} = {}\n", value.source == Value::Source::input ? "input" : "const", name,
                     to_string(value.type));
}

std::string dimension_text(const Dimension& dimension) {
  return fmt::format("dim {} = {}..{}", dimension.spelling, dimension.least, dimension.most);
}

// Whether the operand is written as a number. Only functions' scalars are: the scales of a
// quantised model would make each of its layers a task of its own.
bool is_literal(const Graph& graph, const Node& node, int input) {
  return node.applied && find_function(node.op) != nullptr && can_be_spelled(graph.values[input]);
}

// With its type, unless it would take that from the tensor beside it.
std::string literal_text(const Graph& graph, const Node& node, size_t slot) {
  const Value& value = graph.values[node.inputs[slot]];
  const DType type = value.type.dtype;
  std::string text = number_text(value);
  const size_t leading = find_function(node.op)->leading();
  for (size_t other = leading; other < node.inputs.size() && slot >= leading; ++other) {
    if (node.inputs[other] < 0 || is_literal(graph, node, node.inputs[other])) continue;
    if (graph.values[node.inputs[other]].type.dtype == type) return text;
    break;
  }
  return fmt::format("{}({})", name_of(type), text);
}

std::string call_text(const Graph& graph, const Node& node,
                      const std::function<std::string(int)>& operand) {
  std::vector<std::string> args;
  bool skipped = false;
  for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
    const int input = node.inputs[slot];
    skipped = skipped || input < 0;
    if (input < 0) continue;
    const std::string keyword = skipped ? find_operator(node.op)->operands[slot] + "=" : "";
    args.push_back(keyword + (is_literal(graph, node, input) ? literal_text(graph, node, slot)
                                                             : operand(input)));
  }
  if (node.applied) {
    args.insert(args.end(), node.applied->written.begin(), node.applied->written.end());
  } else {
    for (const auto& [name, value] : node.attributes) {
      args.push_back(spelled(name) + "=" + to_string(value));
    }
  }
  return fmt::format("{}({})", spelled(node.op), joined(args));
}

// Calls nest where they can. A value has a name only if it is used twice, or by a formula.
class TaskWriter {
 public:
  TaskWriter(Step& step, const Graph& graph, const std::vector<int>& nodes,
             const std::function<bool(int)>& constant)
      : step_(step), graph_(graph), constant_(constant) {
    for (const int index : nodes) {
      const Node& node = graph.nodes[index];
      producers_[node.outputs[0]] = &node;
      if (node.formula) uses_[node.outputs[0]] += 2;
      for (const int input : node.inputs) uses_[input] += node.formula ? 2 : 1;
    }
  }

  std::string write(const Node& root) {
    std::vector<std::string> outputs = {"y"};
    const std::span others(step_.outputs.begin() + std::ssize(root.outputs), step_.outputs.end());
    for (const int value : others) uses_[value] += 2;
    define_operands(root);
    for (const int value : others) outputs.push_back(names_.at(value));
    if (!root.formula && others.empty()) {
      statements_.push_back(expression(root));
    } else {
      statements_.push_back("y" + (root.formula ? formula(root) : " = " + expression(root)));
      statements_.push_back("output " + joined(outputs));
    }
    return joined(statements_, "; ");
  }

 private:
  // Depth first, so that the text does not depend on the order of the graph's nodes.
  void define_operands(const Node& node) {
    for (const int input : node.inputs) {
      if (!producers_.contains(input) || names_.contains(input)) continue;
      const Node& producer = *producers_.at(input);
      define_operands(producer);
      if (uses_[input] < 2) continue;
      const std::string value = producer.formula ? formula(producer) : " = " + expression(producer);
      statements_.push_back(name(input, 't') + value);
    }
  }

  const std::string& name(int value, char letter) {
    return names_[value] = letter + std::to_string(counts_[letter]++);
  }

  std::string expression(const Node& node) {
    return call_text(graph_, node, [&](int value) {
      if (names_.contains(value)) return names_.at(value);
      if (producers_.contains(value)) return expression(*producers_.at(value));
      step_.inputs.push_back(value);
      const std::string label =
          uses_[value] > 1 ? name(value, constant_(value) ? 'w' : 'x') + ": " : "";
      return label + (constant_(value) ? "const " : "") + to_string(graph_.values[value].type);
    });
  }

  std::string formula(const Node& node) {
    std::vector<std::string> operands;
    for (const int value : node.inputs) {
      if (!names_.contains(value)) {
        step_.inputs.push_back(value);
        statements_.push_back(fmt::format("{} {} = {}", constant_(value) ? "const" : "input",
                                          name(value, constant_(value) ? 'w' : 'x'),
                                          to_string(graph_.values[value].type)));
      }
      operands.push_back(names_.at(value));
    }
    return to_string(*node.formula, operands, true);
  }

  Step& step_;
  const Graph& graph_;
  const std::function<bool(int)>& constant_;
  std::map<int, const Node*> producers_;
  std::map<int, int> uses_;
  std::map<int, std::string> names_;
  std::map<char, int> counts_;
  std::vector<std::string> statements_;
};

// A different name for each value. Outputs keep theirs, and so do inputs where they can.
std::vector<std::string> value_names(const Graph& graph) {
  std::vector<std::string> names(graph.values.size());
  std::set<std::string> taken;
  for (const GraphOutput& output : graph.outputs) {
    taken.insert(output.name);
    const Value& value = graph.values[output.value];
    if (names[output.value].empty() &&
        (value.source == Value::Source::computed || value.name == output.name)) {
      names[output.value] = spelled(output.name);
    }
  }
  for (size_t id = 0; id < names.size(); ++id) {
    if (!names[id].empty()) continue;
    std::string name =
        graph.values[id].name.empty() ? fmt::format("t{}", id) : graph.values[id].name;
    while (!taken.insert(name).second) name += fmt::format("_{}", id);
    names[id] = spelled(name);
  }
  return names;
}

// Callees come first.
void print_operator(const UserOperator& op, std::set<const UserOperator*>& done,
                    std::string& text) {
  if (!done.insert(&op).second) return;
  for (const auto& [name, callee] : op.callees) print_operator(*callee, done, text);
  const Span& span = op.statement.span;
  std::string source = span.source->text.substr(span.begin, span.end - span.begin);
  std::erase(source, '\r');
  text += source + "\n";
}

std::string node_text(const Graph& graph, const Node& node, const std::vector<std::string>& names) {
  std::vector<std::string> results;
  for (const int output : node.outputs) results.push_back(names[output]);
  if (!node.formula) {
    return joined(results) + " = " +
           call_text(graph, node, [&](int value) { return names[value]; });
  }
  std::vector<std::string> operands;
  for (const int input : node.inputs) operands.push_back(names[input]);
  return results[0] + to_string(*node.formula, operands, false);
}

}  // namespace

void write_task(Step& step, const Graph& graph, const std::vector<int>& nodes,
                const std::function<bool(int)>& constant) {
  std::set<Dimension> used;
  for (size_t at = 0; at < nodes.size() && !graph.dimensions.empty(); ++at) {
    std::ranges::copy(dimensions_of(definition_of(graph.nodes[nodes[at]])),
                      std::inserter(used, used.end()));
  }
  step.task.clear();
  for (const Dimension& dimension : used) step.task += dimension_text(dimension) + "; ";
  step.task += TaskWriter(step, graph, nodes, constant).write(graph.nodes[nodes.back()]);
}

std::string to_string(const Graph& graph) {
  const std::vector<std::string> names = value_names(graph);
  std::string text;
  for (const Dimension& dimension : graph.dimensions) text += dimension_text(dimension) + "\n";
  std::set<const UserOperator*> printed;
  std::vector<bool> mentioned(names.size());
  for (const GraphOutput& output : graph.outputs) mentioned[output.value] = true;
  for (const Node& node : graph.nodes) {
    if (node.declaration) print_operator(*node.declaration, printed, text);
    for (const int input : node.inputs) {
      if (input >= 0 && !is_literal(graph, node, input)) mentioned[input] = true;
    }
  }
  for (size_t id = 0; id < names.size(); ++id) {
    const Value::Source source = graph.values[id].source;
    if (source == Value::Source::computed || (source == Value::Source::weight && !mentioned[id]))
      continue;
    text += declaration_text(graph.values[id], names[id]);
  }
  for (const Node& node : graph.nodes) {
    text += fmt::format("{}  # {}{}\n", node_text(graph, node, names),
                        to_string(graph.values[node.outputs[0]].type),
                        node.origin.empty() ? "" : ", from " + spelled(node.origin));
  }
  std::vector<std::string> outputs;
  for (const GraphOutput& output : graph.outputs) {
    const std::string& name = outputs.emplace_back(spelled(output.name));
    if (name != names[output.value]) text += fmt::format("{} = {}\n", name, names[output.value]);
  }
  return text + fmt::format("output {}\n", joined(outputs));
}

}  // namespace opsmith
