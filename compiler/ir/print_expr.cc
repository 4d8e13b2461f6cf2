#include <fmt/format.h>

#include <unordered_map>

#include "compiler/ir/expr.h"

namespace opsmith {
namespace {

// A shared subexpression longer than this is printed once and named, which keeps the text linear
// in the size of the expression.
constexpr size_t kLongestRepeat = 60;

std::string node_text(const ExprNode& node, const std::vector<std::string>& args,
                      const VariableNamer& variable_name, const VariableNamer& buffer_name) {
  std::vector<std::string> forms;
  for (const Index& index : node.indices) forms.push_back(to_string(index, variable_name));
  for (const Bound& bound : node.bounds) forms.push_back(to_string(bound, variable_name));
  switch (node.op) {
    case Op::constant:
      return is_float(node.type) ? fmt::format("{}", static_cast<float>(node.real))
                                 : std::to_string(node.integer);
    case Op::index:
      return fmt::format("{}({})", name_of(node.type), forms[0]);
    case Op::read:
      return fmt::format("{}[{}]", buffer_name(node.buffer), fmt::join(forms, ", "));
    case Op::gather:
      return fmt::format("({}[{}] else {})", buffer_name(node.buffer),
                         fmt::join(args.begin() + 1, args.end(), ", "), args[0]);
    case Op::guard:
      return fmt::format("({} if {} else {})", args[0], fmt::join(forms, " and "), args[1]);
    case Op::reduced:
      return "reduced";
    case Op::cast:
      return fmt::format("{}({})", name_of(node.type), args[0]);
    default:
      if (args.size() == 2 && node.op != Op::pow && node.op != Op::min && node.op != Op::max) {
        return fmt::format("({} {} {})", args[0], name_of(node.op), args[1]);
      }
      return fmt::format("{}({})", name_of(node.op), fmt::join(args, ", "));
  }
}

}  // namespace

std::string to_string(const Expr& expr, const VariableNamer& variable_name,
                      const VariableNamer& buffer_name) {
  std::unordered_map<const ExprNode*, int> users;
  visit(expr, [&](const Expr& node) {
    for (const Expr& arg : node->args) ++users[arg.get()];
  });
  std::unordered_map<const ExprNode*, std::string> texts;
  std::vector<std::string> named;
  visit(expr, [&](const Expr& node) {
    std::vector<std::string> args;
    for (const Expr& arg : node->args) args.push_back(texts.at(arg.get()));
    std::string text = node_text(*node, args, variable_name, buffer_name);
    if (users[node.get()] > 1 && text.size() > kLongestRepeat) {
      named.push_back(fmt::format("${} = {}", named.size(), text));
      text = fmt::format("${}", named.size() - 1);
    }
    texts[node.get()] = std::move(text);
  });
  const std::string& text = texts.at(expr.get());
  return named.empty() ? text : fmt::format("{} where {}", text, fmt::join(named, ", "));
}

}  // namespace opsmith
