#pragma once

#include <set>
#include <string_view>

#include "compiler/base/types.h"
#include "compiler/ir/index.h"

namespace opsmith {

// Integer arithmetic wraps. Floats follow IEEE 754, except that sums and products may be
// reassociated and contracted.
enum class Op {
  constant,   // `real` for a float type, else `integer`
  index,      // the value of indices[0]
  read,       // buffer[indices], which must be inside wherever it is evaluated
  gather,     // buffer[args[1], ...], or args[0] where any of those integers is outside
  guard,      // args[0] where all `bounds` hold, and evaluated only there; else args[1]
  reduced,    // in an epilogue: the result of the kernel's reduction
  block_sum,  // in a body: the sum of args[0] over the last axis, which the rest does not use
  cast,       // float to integer truncates and saturates, NaN giving 0; to bool: whether not zero
  select,     // args[0] ? args[1] : args[2], all three evaluated
  // Unary. `round` takes ties to even.
  neg,
  abs,
  exp,
  exp_or_zero,  // `exp` of a number that is at most 0; but 0 for NaN, and below -87
  log,
  sqrt,
  tanh,
  erf,
  sin,
  cos,
  floor,
  ceil,
  round,
  is_nan,
  logical_not,
  // Binary. Integer `div` truncates, integer `mod` takes the divisor's sign, and both give 0 for a
  // divisor of 0. Float `mod` is C's fmod. `pow` is for floats. `min` and `max` propagate NaN.
  add,
  sub,
  mul,
  div,
  mod,
  pow,
  min,
  max,
  less,
  less_equal,
  equal,
  logical_and,
  logical_or,
  // For integers. `shift_right` keeps the sign of a signed type. A count that is negative, or not
  // below the type's bits, shifts every bit out.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
};

struct ExprNode;
// Immutable, and may share nodes: walk it with `visit` or `rewrite`, which meet each node once.
using Expr = std::shared_ptr<const ExprNode>;

struct ExprNode {
  Op op = Op::constant;
  DType type = DType::f32;
  std::vector<Expr> args;
  int buffer = -1;
  std::vector<Index> indices;
  std::vector<Bound> bounds;
  double real = 0;
  int64_t integer = 0;  // a cast's marks one that the user wrote; see operators/rounding.h
};

Expr constant(DType type, double value);
Expr integer_constant(DType type, int64_t value);
Expr index_value(DType type, Index index);
Expr read(DType type, int buffer, std::vector<Index> indices);
Expr gather(int buffer, const std::vector<Expr>& indices, Expr otherwise);
// Drops bounds that always hold, and is `otherwise` if one never does.
Expr guard(const std::vector<Bound>& bounds, Expr value, Expr otherwise);
Expr reduced(DType type);
Expr cast(DType type, Expr value);
Expr select(Expr condition, Expr if_true, Expr if_false);
// Both operands must have one type. f16 and bf16 are computed in f32 and rounded back, so that no
// arithmetic node has those types.
Expr unary(Op op, Expr value);
Expr binary(Op op, Expr a, Expr b);

inline Expr operator+(const Expr& a, const Expr& b) { return binary(Op::add, a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return binary(Op::sub, a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return binary(Op::mul, a, b); }
inline Expr operator/(const Expr& a, const Expr& b) { return binary(Op::div, a, b); }

std::string_view name_of(Op op);
bool is_constant(const Expr& expr, double value);

// Calls `see` on every node, operands first.
void visit(const Expr& expr, const std::function<void(const Expr&)>& see);
// Rebuilds `expr` bottom-up: `edit` gets each node with its operands already rewritten, and returns
// it or its replacement.
Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& edit);
// Also resolves the guards that the new ranges decide.
Expr substitute(const Expr& expr, const Substitution& values);
bool any_node(const Expr& expr, const std::function<bool(const Expr&)>& test);
bool uses(const Expr& expr, int variable);

// Each adds the dimensions that its first argument depends on.
void add_dimensions(const Size& size, std::set<Dimension>& found);
void add_dimensions(const Index& index, std::set<Dimension>& found);
void add_dimensions(const std::vector<Bound>& bounds, std::set<Dimension>& found);
void add_dimensions(const Expr& expr, std::set<Dimension>& found);

std::string to_string(const Expr& expr, const VariableNamer& variable_name,
                      const VariableNamer& buffer_name);

}  // namespace opsmith
