#pragma once

#include "compiler/ir/definition.h"

namespace opsmith {

// A tensor with more elements is data, and not a shape.
constexpr int64_t kMostSizes = 64;

// The elements of each result, from those of each operand, which may vary. Nothing unless the
// definition is small, works on integers, and takes the same branches at every extent.
std::optional<std::vector<Shape>> evaluate_sizes(const Definition& definition,
                                                 std::vector<Shape> operands);

}  // namespace opsmith
