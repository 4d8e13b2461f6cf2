#include "compiler/ir/expr.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <unordered_map>
#include <unordered_set>

#include "compiler/base/tensor.h"

namespace opsmith {
namespace {

// In Op's order.
constexpr std::array<std::string_view, 42> kNames = {
    "constant", "index", "read", "gather",      "guard",  "reduced", "block_sum", "cast", "select",
    "neg",      "abs",   "exp",  "exp_or_zero", "log",    "sqrt",    "tanh",      "erf",  "sin",
    "cos",      "floor", "ceil", "round",       "is_nan", "not",     "+",         "-",    "*",
    "/",        "%",     "pow",  "min",         "max",    "<",       "<=",        "==",   "and",
    "or",       "&",     "|",    "^",           "<<",     ">>"};
static_assert(kNames.size() == static_cast<size_t>(Op::shift_right) + 1);

Expr make(ExprNode node) { return std::make_shared<const ExprNode>(std::move(node)); }

void require_same_type(const Expr& a, const Expr& b) {
  if (a->type == b->type) return;
  throw std::logic_error(
      fmt::format("operands of types {} and {}", name_of(a->type), name_of(b->type)));
}

Expr arithmetic(Op op, std::vector<Expr> args) {
  const DType type = args[0]->type;
  const bool tests = op == Op::is_nan || op == Op::less || op == Op::less_equal || op == Op::equal;
  if (is_float(type)) {
    for (Expr& arg : args) arg = cast(DType::f32, arg);
  }
  const DType computed = tests ? DType::boolean : args[0]->type;
  return cast(tests ? computed : type, make({.op = op, .type = computed, .args = std::move(args)}));
}

}  // namespace

Expr constant(DType type, double value) {
  if (!is_float(type)) return integer_constant(type, saturate_to(type, value));
  return make({.op = Op::constant, .type = type, .real = round_to(type, value)});
}

Expr integer_constant(DType type, int64_t value) {
  if (is_float(type)) return constant(type, static_cast<double>(value));
  return make({.op = Op::constant, .type = type, .integer = wrap_to(type, value)});
}

Expr index_value(DType type, Index index) {
  if (index.is_constant()) return integer_constant(type, index.constant());
  return make({.op = Op::index, .type = type, .indices = {std::move(index)}});
}

Expr read(DType type, int buffer, std::vector<Index> indices) {
  return make({.op = Op::read, .type = type, .buffer = buffer, .indices = std::move(indices)});
}

Expr gather(int buffer, const std::vector<Expr>& indices, Expr otherwise) {
  ExprNode node{.op = Op::gather, .type = otherwise->type, .args = {otherwise}, .buffer = buffer};
  node.args.insert(node.args.end(), indices.begin(), indices.end());
  return make(std::move(node));
}

Expr guard(const std::vector<Bound>& bounds, Expr value, Expr otherwise) {
  require_same_type(value, otherwise);
  std::vector<Bound> open;
  for (const Bound& bound : bounds) {
    if (bound.never()) return otherwise;
    if (!bound.always() && std::count(open.begin(), open.end(), bound) == 0) open.push_back(bound);
  }
  if (open.empty()) return value;
  return make({.op = Op::guard, .type = value->type, .args = {value, otherwise}, .bounds = open});
}

Expr reduced(DType type) { return make({.op = Op::reduced, .type = type}); }

Expr cast(DType type, Expr value) {
  if (value->type == type) return value;
  if (value->op == Op::constant) {
    return is_float(value->type) ? constant(type, value->real)
                                 : integer_constant(type, value->integer);
  }
  if (value->op == Op::cast && value->type == DType::i8 && is_4_bit(value->args[0]->type))
    return cast(type, value->args[0]);
  return make({.op = Op::cast, .type = type, .args = {std::move(value)}});
}

Expr select(Expr condition, Expr if_true, Expr if_false) {
  require_same_type(if_true, if_false);
  return make({.op = Op::select,
               .type = if_true->type,
               .args = {cast(DType::boolean, std::move(condition)), if_true, if_false}});
}

Expr unary(Op op, Expr value) { return arithmetic(op, {std::move(value)}); }

Expr binary(Op op, Expr a, Expr b) {
  require_same_type(a, b);
  return arithmetic(op, {std::move(a), std::move(b)});
}

std::string_view name_of(Op op) { return kNames[static_cast<size_t>(op)]; }

bool is_constant(const Expr& expr, double value) {
  return expr->op == Op::constant &&
         (is_float(expr->type) ? expr->real : static_cast<double>(expr->integer)) == value;
}

void visit(const Expr& expr, const std::function<void(const Expr&)>& see) {
  std::unordered_set<const ExprNode*> seen;
  const auto walk = [&](const auto& self, const Expr& node) -> void {
    // A node with one owner can be reached only once.
    if (node.use_count() > 1 && &node != &expr && !seen.insert(node.get()).second) return;
    for (const Expr& arg : node->args) self(self, arg);
    see(node);
  };
  walk(walk, expr);
}

Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& edit) {
  std::unordered_map<const ExprNode*, Expr> done;
  visit(expr, [&](const Expr& node) {
    std::vector<Expr> args;
    for (const Expr& arg : node->args) args.push_back(done.at(arg.get()));
    Expr rebuilt = node;
    if (args != node->args) {
      ExprNode copy = *node;
      copy.args = std::move(args);
      rebuilt = make(std::move(copy));
    }
    done[node.get()] = edit(rebuilt);
  });
  return done.at(expr.get());
}

Expr substitute(const Expr& expr, const Substitution& values) {
  return rewrite(expr, [&](const Expr& node) {
    if (node->indices.empty() && node->bounds.empty()) return node;
    ExprNode copy = *node;
    for (Index& index : copy.indices) index = index.substitute(values);
    for (Bound& bound : copy.bounds) bound.index = bound.index.substitute(values);
    return node->op == Op::guard ? guard(copy.bounds, copy.args[0], copy.args[1]) : make(copy);
  });
}

bool any_node(const Expr& expr, const std::function<bool(const Expr&)>& test) {
  bool found = false;
  visit(expr, [&](const Expr& node) { found = found || test(node); });
  return found;
}

bool uses(const Expr& expr, int variable) {
  const auto has = [&](const Index& index) { return index.uses(variable); };
  return any_node(expr, [&](const Expr& node) {
    return std::ranges::any_of(node->indices, has) ||
           std::ranges::any_of(node->bounds, has, &Bound::index);
  });
}

void add_dimensions(const Size& size, std::set<Dimension>& found) {
  if (size.varies()) std::ranges::copy(size.dimensions(), std::inserter(found, found.end()));
}

void add_dimensions(const Index& index, std::set<Dimension>& found) {
  add_dimensions(index.constant(), found);
  for (const auto& [atom, coefficient] : index.terms()) {
    add_dimensions(coefficient, found);
    add_dimensions(atom.size, found);
    if (atom.operand) add_dimensions(*atom.operand, found);
  }
}

void add_dimensions(const std::vector<Bound>& bounds, std::set<Dimension>& found) {
  for (const auto& [index, extent] : bounds) {
    add_dimensions(index, found);
    add_dimensions(extent, found);
  }
}

void add_dimensions(const Expr& expr, std::set<Dimension>& found) {
  visit(expr, [&](const Expr& node) {
    for (const Index& index : node->indices) add_dimensions(index, found);
    add_dimensions(node->bounds, found);
  });
}

}  // namespace opsmith
