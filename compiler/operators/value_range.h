#pragma once

#include "compiler/ir/expr.h"

namespace opsmith {

// Contains every value of an integer expression, whatever the data.
Range value_range(const Expr& expr);

// At least the size of `index`, and of every partial sum in working it out.
double magnitude_of(const Index& index);
// Whether `index` has few enough divisions to work with quickly.
bool is_simple(const Index& index);

}  // namespace opsmith
