#pragma once

#include "compiler/operators/expressions.h"

namespace opsmith {

// Running results along one axis, in linear work and from kernels whose points are independent.
// Each point combines the terms of its own short block, and then the running result of the blocks
// before it, which is a shorter scan.
struct Scan {
  Shape shape;
  int axis = 0;
  std::function<Expr(const Expr&, const Expr&)> combine;
  // What `combine` ignores.
  Expr nothing;
  // If given, over the axes up to `axis`: sorted i32 numbers, from 0. Each change starts afresh.
  Operand segments;
  // A point combines this many terms, so a costly `combine` wants few.
  int64_t block = 8;

  // Adds all kernels but the last, which it returns.
  Field of(Builder& op, const Field& terms) const;
};

}  // namespace opsmith
