#include "compiler/graph/user_operator.h"

#include <algorithm>
#include <set>

#include "compiler/graph/rewriter.h"
#include "compiler/graph/scope.h"
#include "compiler/language/limits.h"
#include "compiler/operators/builder.h"

namespace opsmith {
namespace {

using Kind = Syntax::Kind;

// An operator costs about as much to check as this many terms of a formula.
constexpr int64_t kTermsPerNode = 20;
constexpr int64_t kMaxExpansion = kMaxNodes * kTermsPerNode;

void measure(UserOperator& op, const Syntax& syntax, const UserOperators& earlier, int depth) {
  op.size += syntax.kind == Kind::call || syntax.kind == Kind::infix ? kTermsPerNode : 1;
  op.depth = std::max(op.depth, depth);
  if (syntax.kind == Kind::call && earlier.contains(syntax.text)) {
    const auto& callee = op.callees[syntax.text] = earlier.at(syntax.text);
    op.size += callee->size;
    op.depth = std::max(op.depth, depth + 1 + callee->depth);
  }
  for (const Syntax& arg : syntax.args) measure(op, arg, earlier, depth + 1);
}

void check_parameters(UserOperator& op) {
  std::set<std::string> names;
  for (const Syntax& parameter : op.statement.items) {
    const bool shaped = parameter.kind == Kind::labelled && (parameter.args[0].kind == Kind::list ||
                                                             parameter.args[0].kind == Kind::type);
    if (parameter.kind != Kind::name && parameter.kind != Kind::keyword && !shaped) {
      fail_at(parameter.span,
              "expected a parameter, such as x, x: [N, C], x: f32[N, C] or alpha=1.0");
    }
    if (!names.insert(parameter.text).second) {
      fail_at(parameter.span, "there is already a parameter '{}'", parameter.text);
    }
    if (parameter.kind != Kind::keyword) op.operands.push_back(parameter.text);
  }
}

// A name met for the first time takes the operand's extent. Anything else must equal it.
void bind_shape(const Syntax& parameter, const TensorType& type, Attributes& known) {
  const Syntax& pattern = parameter.args[0];
  const std::string found = fmt::format("{} is {}", parameter.text, to_string(type));
  require(pattern.kind == Kind::list || pattern.text == name_of(type.dtype), "{}, but must be {}",
          found, pattern.text);
  require(pattern.args.size() == type.shape.size(), "{}, but must have rank {}", found,
          pattern.args.size());
  for (size_t axis = 0; axis < type.shape.size(); ++axis) {
    const Syntax& extent = pattern.args[axis];
    if (extent.kind == Kind::name && extent.text == "_") continue;
    if (extent.kind == Kind::name) known.try_emplace(extent.text, type.shape[axis]);
    const Size wanted = evaluate_integer(extent, known);
    require(wanted == type.shape[axis], "{}, but its axis {} must be {}{}", found, axis,
            extent.kind == Kind::name ? extent.text + " = " : "", wanted);
  }
}

void fill_in_attributes(const UserOperator& op, Attributes& attributes) {
  std::vector<std::string> names;
  for (const Syntax& parameter : op.statement.items) {
    if (parameter.kind != Kind::keyword) continue;
    names.push_back(parameter.text);
    const Attribute fallback = evaluate_attribute(parameter.args[0], {});
    Attribute& value = attributes.try_emplace(parameter.text, fallback).first->second;
    if (std::holds_alternative<double>(fallback) && std::holds_alternative<Size>(value)) {
      value = static_cast<double>(std::get<Size>(value));
    }
  }
  for (const auto& [name, value] : attributes) {
    require(std::count(names.begin(), names.end(), name) != 0,
            "there is no attribute '{}'; it takes {}", name,
            names.empty() ? "none" : joined(names));
  }
}

// Returns the body's results.
std::vector<int> copy_body(Graph& graph, const Node& call, const std::string& origin) {
  const Graph& body = *call.body;
  std::vector<int> renumbered = call.inputs;
  for (size_t value = renumbered.size(); value < body.values.size(); ++value) {
    renumbered.push_back(graph.add_value(body.values[value]));
    graph.values.back().name.clear();
  }
  for (Node node : body.nodes) {
    for (int& input : node.inputs) input = input < 0 ? input : renumbered[input];
    node.place = call.place;
    node.origin = origin;
    if (node.body) {
      const std::vector<int> results = copy_body(graph, node, origin);
      for (size_t i = 0; i < results.size(); ++i) renumbered[node.outputs[i]] = results[i];
      continue;
    }
    for (int& output : node.outputs) output = renumbered[output];
    graph.nodes.push_back(std::move(node));
  }
  std::vector<int> results;
  for (const GraphOutput& output : body.outputs) results.push_back(renumbered[output.value]);
  return results;
}

}  // namespace

void declare_operator(UserOperators& operators, const Statement& statement) {
  const Syntax& name = statement.name;
  if (operators.contains(name.text) || parse_dtype(name.text)) {
    fail_at(name.span, "'{}' is already defined", name.text);
  }
  UserOperator op{statement};
  check_parameters(op);
  const auto returns = [](const Statement& each) { return each.kind == Statement::Kind::results; };
  const std::vector<Statement>& body = statement.body;
  if (std::count_if(body.begin(), body.end(), returns) != 1 || !returns(body.back())) {
    fail_at(name.span, "'{}' must have one 'return', as its last statement", name.text);
  }
  for (const Syntax& parameter : statement.items) measure(op, parameter, {}, 1);
  for (const Statement& each : body) {
    op.size += kTermsPerNode;
    measure(op, each.value, operators, 1);
    for (const Syntax& item : each.items) measure(op, item, operators, 1);
  }
  if (op.size > kMaxExpansion || op.depth > kMaxNesting) {
    fail_at(name.span,
            "with its calls expanded, '{}' passes the limit of {} operators "
            "nested {} deep",
            name.text, kMaxNodes, kMaxNesting);
  }
  operators[name.text] = std::make_shared<const UserOperator>(std::move(op));
}

std::shared_ptr<const Graph> instantiate(Graph& caller, const UserOperator& op,
                                         const std::vector<std::optional<TensorType>>& operands,
                                         Attributes& attributes) {
  caller.expansion += op.size;
  require(caller.expansion <= kMaxExpansion,
          "with its calls expanded, the graph passes the limit of {} operators", kMaxNodes);
  require(operands.size() == op.operands.size(), "takes {} operands ({}), not {}",
          op.operands.size(), joined(op.operands), operands.size());
  fill_in_attributes(op, attributes);
  const auto body = std::make_shared<Graph>();
  body->operators = op.callees;
  Scope scope{.graph = *body, .known = attributes};
  for (const Syntax& parameter : op.statement.items) {
    if (parameter.kind == Kind::keyword) continue;
    const std::optional<TensorType>& type = operands[body->values.size()];
    require(type.has_value(), "the operand {} is missing", parameter.text);
    if (parameter.kind == Kind::labelled) bind_shape(parameter, *type, scope.known);
    scope.tensors[parameter.text] = body->add_value({parameter.text, *type, Value::Source::input});
  }
  for (const Statement& statement : op.statement.body) {
    if (statement.kind != Statement::Kind::results) scope.run(statement);
  }
  for (const Syntax& result : op.statement.body.back().items) {
    const bool named = result.kind == Kind::name;
    body->outputs.push_back({named ? result.text : "y", scope.evaluate(result)[0]});
  }
  for (const std::string& notice : body->notices) add_notice(caller, notice);
  return body;
}

void expand_user_operators(Graph& graph) {
  Rewriter::run(graph, [](Rewriter& rewriter, const Node& node) {
    if (!node.body) return;
    const std::vector<int> results = copy_body(rewriter.graph, node, node.op);
    for (size_t i = 0; i < results.size(); ++i) rewriter.replace(node.outputs[i], results[i]);
  });
}

}  // namespace opsmith
