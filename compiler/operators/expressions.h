#pragma once

#include <limits>

#include "compiler/operators/builder.h"

// Short names for the expressions that operators are written in.
namespace opsmith {

// A tensor that need not be stored.
using Field = std::function<Expr(const Point&)>;

inline Expr like(const Expr& value, double number) { return constant(value->type, number); }
inline Expr whole(int64_t number) { return integer_constant(DType::i32, number); }
inline Expr whole(const Index& index) { return index_value(DType::i32, index); }

inline Expr less(const Expr& a, const Expr& b) { return binary(Op::less, a, b); }
inline Expr at_most(const Expr& a, const Expr& b) { return binary(Op::less_equal, a, b); }
inline Expr equal(const Expr& a, const Expr& b) { return binary(Op::equal, a, b); }
inline Expr differ(const Expr& a, const Expr& b) { return unary(Op::logical_not, equal(a, b)); }
inline Expr both(const Expr& a, const Expr& b) { return binary(Op::logical_and, a, b); }
inline Expr either(const Expr& a, const Expr& b) { return binary(Op::logical_or, a, b); }

inline Expr larger(const Expr& a, const Expr& b) { return binary(Op::max, a, b); }
inline Expr smaller(const Expr& a, const Expr& b) { return binary(Op::min, a, b); }
inline Expr negated(const Expr& x) { return unary(Op::neg, x); }
inline Expr absolute(const Expr& x) { return unary(Op::abs, x); }
inline Expr inverted(const Expr& x) {
  return binary(Op::bit_xor, x, integer_constant(x->type, -1));
}
inline Expr is_finite(const Expr& x) {
  return less(absolute(x), like(x, std::numeric_limits<double>::infinity()));
}

// A position that counts from the end of `extent` if it is negative.
inline Expr wrapped(const Expr& position, const Size& extent) {
  return select(less(position, like(position, 0)), position + index_value(position->type, extent),
                position);
}

// `operand` at `point`, but at `position` along `axis`; `otherwise` if that is outside.
inline Expr gather_along(const Operand& operand, const Point& point, int axis, const Expr& position,
                         const Expr& otherwise) {
  std::vector<Expr> source;
  for (const Index& index : point) source.push_back(index_value(position->type, index));
  source[axis] = position;
  return gather(operand.buffer, source, otherwise);
}

inline void require_numbers(const Operand& operand) {
  require(operand.dtype != DType::boolean, "needs numbers, but {}", operand.described());
}

inline void require_indices(const Operand& operand) {
  require(operand.dtype == DType::i32 || operand.dtype == DType::i64,
          "{}, but it must be i32 or i64", operand.described());
}

}  // namespace opsmith
