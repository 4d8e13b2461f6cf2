#include "compiler/graph/scope.h"

#include <algorithm>

#include "compiler/graph/user_operator.h"
#include "compiler/operators/formula.h"
#include "compiler/operators/functions.h"
#include "compiler/operators/rounding.h"

namespace opsmith {
namespace {

using Kind = Syntax::Kind;

int add_number(Graph& graph, const Syntax& number, DType type) {
  if (number.integer.varies()) return add_sizes(graph, {type, {}}, {number.integer});
  if (is_float(type) || number.kind == Kind::real) return add_scalar(graph, type, real_of(number));
  if (wrap_to(type, number.integer) != number.integer) {
    fail_at(number.span, "{} is not a value of {}", number.integer, name_of(type));
  }
  const int value = add_scalar(graph, type, 0);
  graph.values[value].data->set_int(0, number.integer);
  return value;
}

// Whether the nearest operator at or above `value` that knows of channels has them last.
bool has_channels_last(const Graph& graph, int value) {
  const auto last = std::ssize(graph.values[value].type.shape) - 1;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!node->applied || (node->outputs[0] != value && node->input(0) != value)) continue;
    if (node->is(Trait::image)) return node->attributes.at("layout") == Attribute("NHWC");
    if (node->op == "batch_norm" || node->op == "bias_add") return node->integer("axis") == last;
    value = node->input(0);
  }
  return false;
}

// A vector of channels broadcasts along the width whenever the two happen to be equal.
void warn_of_wrong_axis(Graph& graph, const Node& node, const Span& span) {
  const Operator* op = node.applied ? find_operator(node.op) : nullptr;
  if (op == nullptr || !op->is(Trait::elementwise) || node.inputs.size() != 2) return;
  for (const int side : {0, 1}) {
    if (node.inputs[side] < 0 || node.inputs[1 - side] < 0) return;
    const Shape& image = graph.values[node.inputs[side]].type.shape;
    const Shape& vector = graph.values[node.inputs[1 - side]].type.shape;
    if (image.size() < 4 || vector != Shape{image[1]} || image[1] != image.back() ||
        image[1] == 1 || has_channels_last(graph, node.inputs[side])) {
      continue;
    }
    add_notice(graph, fmt::format("warning: {}: {} broadcasts {} along the last axis of {}, not "
                                  "along axis 1; for the channels of NCHW data use {}",
                                  place_of(span), node.op, to_string(vector), to_string(image),
                                  node.op == "add" ? "bias_add(x, b, axis=1)" : "reshape"));
  }
}

std::vector<int> add_written_node(Scope& scope, Node node, const Span& span) {
  const std::string op = node.op;
  const bool is_call = !node.formula;
  try {
    scope.graph.add_node(std::move(node));
  } catch (const SourceError& error) {
    if (!is_call) throw;
    throw SourceError("{}\n  in the call of {} at {}", error.what(), op, place_of(span));
  } catch (const InputError& error) {
    fail_at(span, error.what());
  }
  Node& added = scope.graph.nodes.back();
  added.place = scope.place.empty() ? place_of(span) : scope.place;
  warn_of_wrong_axis(scope.graph, added, span);
  return added.outputs;
}

// A tensor's name hides a number's.
std::optional<Syntax> number_in(const Scope& scope, const Syntax& syntax) {
  const auto names_tensor = [&](const auto& self, const Syntax& part) -> bool {
    if (part.kind == Kind::name) return scope.tensors.contains(part.text);
    return std::any_of(part.args.begin(), part.args.end(),
                       [&](const Syntax& arg) { return self(self, arg); });
  };
  if (syntax.kind == Kind::call || names_tensor(names_tensor, syntax)) return std::nullopt;
  return evaluate_number(syntax, scope.known);
}

// A bare number takes the type of the first tensor beside it, if it can.
void add_numbers(Graph& graph, Node& node, const std::map<size_t, Syntax>& numbers) {
  const Function* function = node.declaration ? nullptr : find_function(node.op);
  const size_t leading = function != nullptr ? function->leading() : 0;
  DType beside = DType::f32;
  for (size_t slot = node.inputs.size(); slot-- > leading;) {
    if (node.inputs[slot] >= 0) beside = graph.values[node.inputs[slot]].type.dtype;
  }
  for (const auto& [slot, number] : numbers) {
    const DType type = number.kind == Kind::real && !is_float(beside) ? DType::f32 : beside;
    if (slot >= leading && is_narrow(type) &&
        (number.integer.varies() || is_out_of_range(type, real_of(number)))) {
      const int wide = add_number(graph, number, DType::f32);
      node.inputs[slot] =
          graph.add_node({"demote", {wide}, {{"to", std::string(name_of(type))}}})[0];
    } else {
      node.inputs[slot] = add_number(graph, number, slot < leading ? DType::boolean : type);
    }
  }
}

std::vector<int> evaluate_cast(Scope& scope, const Syntax& call, DType type) {
  if (call.args.size() != 1) fail_at(call.span, "a cast takes one value");
  if (const std::optional<Syntax> number = number_in(scope, call.args[0])) {
    return {add_number(scope.graph, *number, type)};
  }
  const int operand = scope.evaluate(call.args[0])[0];
  return add_written_node(scope, {"cast", {operand}, {{"to", call.text}}}, call.span);
}

std::vector<int> evaluate_call(Scope& scope, const Syntax& call) {
  Node node{operator_of(call)};
  if (const std::optional<DType> type = parse_dtype(node.op))
    return evaluate_cast(scope, call, *type);
  if (call.kind == Kind::call && scope.graph.operators.contains(node.op)) {
    node.declaration = scope.graph.operators.at(node.op);
  }
  const std::vector<std::string> parameters = parameters_of(scope.graph, node.op, call.span);
  std::map<size_t, Syntax> numbers;
  for (const auto& [slot, operand] : operands_of(call, parameters)) {
    node.inputs.resize(std::max(node.inputs.size(), slot + 1), -1);
    if (std::optional<Syntax> number = number_in(scope, *operand)) {
      numbers[slot] = *std::move(number);
    } else {
      node.inputs[slot] =
          scope.evaluate(*operand, slot < parameters.size() ? parameters[slot] : "x")[0];
    }
  }
  add_numbers(scope.graph, node, numbers);
  for (const Syntax& arg : call.args) {
    if (!is_attribute(arg, parameters)) continue;
    if (!node.attributes.emplace(arg.text, evaluate_attribute(arg.args[0], scope.known)).second) {
      fail_at(arg.span, "{} is given twice", arg.text);
    }
  }
  return add_written_node(scope, std::move(node), call.span);
}

void run_formula(Scope& scope, const Statement& statement) {
  const auto is_tensor = [&](const std::string& name) { return scope.tensors.contains(name); };
  Node node{"formula"};
  node.formula =
      std::make_shared<const Formula>(resolve_formula(statement, scope.known, is_tensor));
  for (const std::string& name : node.formula->operands)
    node.inputs.push_back(scope.tensors.at(name));
  scope.bind(statement.name, add_written_node(scope, std::move(node), statement.name.span)[0]);
}

void require_new(const Scope& scope, const Syntax& name) {
  if (scope.tensors.contains(name.text) || scope.known.contains(name.text)) {
    fail_at(name.span, "'{}' is already defined", name.text);
  }
}

}  // namespace

void Scope::bind(const Syntax& name, int value) {
  require_new(*this, name);
  tensors[name.text] = value;
  if (graph.values[value].name.empty()) graph.values[value].name = name.text;
}

int Scope::declare(const Syntax& type) {
  if (!unnamed) fail_at(type.span, "a new input cannot be declared in an op or a rule");
  const bool constant = type.kind == Kind::constant;
  const Syntax& written = constant ? type.args[0] : type;
  if (written.kind != Kind::type) fail_at(type.span, "expected a type such as f32[4,4]");
  Value value{.type = {*parse_constant_dtype(written.text)},
              .source = constant ? Value::Source::declared : Value::Source::input};
  for (const Syntax& extent : written.args) {
    if (extent.kind == Kind::name && !known.contains(extent.text)) {
      fail_at(extent.span,
              "the dimension '{0}' has no value; give it one with --dim "
              "{0}=NUMBER",
              extent.text);
    }
    value.type.shape.push_back(evaluate_integer(extent, known));
    if (constant && value.type.shape.back().varies())
      fail_at(extent.span, "the shape of a const cannot vary, but {} does",
              value.type.shape.back());
  }
  try {
    return graph.add_value(std::move(value));
  } catch (const InputError& error) {
    fail_at(type.span, error.what());
  }
}

std::vector<int> Scope::evaluate(const Syntax& syntax, const std::string& parameter) {
  if (number_in(*this, syntax)) fail_at(syntax.span, "expected a tensor, but this is a number");
  switch (syntax.kind) {
    case Kind::name: {
      if (tensors.contains(syntax.text)) return {tensors.at(syntax.text)};
      std::vector<std::string> names;
      for (const auto& [name, value] : tensors) names.push_back(name);
      fail_at(syntax.span, "there is no tensor '{}'{}", syntax.text,
              suggestion(syntax.text, names));
    }
    case Kind::type:
    case Kind::constant: {
      const int value = declare(syntax);
      unnamed->emplace_back(value, parameter);
      return {value};
    }
    case Kind::labelled:
      bind(syntax, declare(syntax.args[0]));
      return {tensors.at(syntax.text)};
    case Kind::call:
    case Kind::prefix:
    case Kind::infix:
      return evaluate_call(*this, syntax);
    case Kind::read:
      if (!tensors.contains(syntax.text)) {
        fail_at(syntax.span,
                "'{}' is not a type; the types are f32, f16, bf16, i8, u8, "
                "i32, i64 and bool; a const may also be i4 or u4",
                syntax.text);
      }
      [[fallthrough]];
    case Kind::otherwise:
    case Kind::reduction:
      fail_at(syntax.span, "index notation needs indices on the left: y[i:4] = ..., or y[] = ...");
    default:
      fail_at(syntax.span, "expected a tensor");
  }
}

void Scope::run(const Statement& statement) {
  if (statement.kind == Statement::Kind::formula) return run_formula(*this, statement);
  if (statement.kind != Statement::Kind::assignment) {
    fail_at(statement.span, "this result is not used; give it a name: y = ...");
  }
  const std::vector<Syntax>& names = statement.items;
  if (names.size() == 1 && number_in(*this, statement.value)) {
    require_new(*this, names[0]);
    known[names[0].text] = evaluate_attribute(statement.value, known);
    return;
  }
  const std::vector<int> results = evaluate(statement.value);
  if (names.size() > results.size()) {
    fail_at(names[results.size()].span, "there are {} names for {} result(s)", names.size(),
            results.size());
  }
  for (size_t i = 0; i < names.size(); ++i) bind(names[i], results[i]);
}

std::vector<std::string> parameters_of(const Graph& graph, const std::string& op,
                                       const Span& span) {
  if (graph.operators.contains(op)) return graph.operators.at(op)->operands;
  if (const Operator* built_in = find_operator(op)) return built_in->operands;
  std::vector<std::string> names;
  for (const auto& [name, declaration] : graph.operators) names.push_back(name);
  for (const Operator& each : all_operators()) names.push_back(each.name);
  fail_at(span, "there is no operator '{}'{}", op, suggestion(op, names));
}

std::string operator_of(const Syntax& syntax) {
  return syntax.kind == Kind::call ? syntax.text : function_for(syntax);
}

bool is_attribute(const Syntax& arg, const std::vector<std::string>& parameters) {
  return arg.kind == Kind::keyword &&
         std::count(parameters.begin(), parameters.end(), arg.text) == 0;
}

std::vector<std::pair<size_t, const Syntax*>> operands_of(
    const Syntax& call, const std::vector<std::string>& parameters) {
  std::vector<std::pair<size_t, const Syntax*>> operands;
  bool after_keyword = false;
  for (const Syntax& arg : call.args) {
    if (arg.kind != Kind::keyword) {
      if (after_keyword) fail_at(arg.span, "operands without a keyword must come first");
      operands.emplace_back(operands.size(), &arg);
      continue;
    }
    after_keyword = true;
    if (is_attribute(arg, parameters)) continue;
    const size_t slot =
        std::find(parameters.begin(), parameters.end(), arg.text) - parameters.begin();
    for (const auto& [taken, other] : operands) {
      if (taken == slot) fail_at(arg.span, "{} is given twice", arg.text);
    }
    operands.emplace_back(slot, &arg.args[0]);
  }
  return operands;
}

void add_notice(Graph& graph, const std::string& notice) {
  if (std::count(graph.notices.begin(), graph.notices.end(), notice) == 0) {
    graph.notices.push_back(notice);
  }
}

}  // namespace opsmith
