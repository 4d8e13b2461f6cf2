#pragma once

#include "compiler/base/tensor.h"
#include "compiler/ir/definition.h"

// The meaning of a definition, computed slowly in float64. It shares no code with lowering.
namespace opsmith {

// Values at row-major positions of one result.
struct Evaluated {
  std::vector<int64_t> positions;
  // f32 arithmetic is carried in float64, unrounded; casts to narrower types round.
  std::vector<double> values;
  // For integer and bool results, the same values exactly.
  std::vector<int64_t> integers;
};

// `operands` are in the order of Definition::operands(), and the answer in that of results(). If
// the whole costs more than about `budget` operations, only seeded points are evaluated, which
// include the corners and points on every border. A read outside a buffer throws std::logic_error.
std::vector<Evaluated> evaluate(const Definition& definition, const std::vector<Tensor>& operands,
                                double budget = 1e30, uint64_t seed = 0);

}  // namespace opsmith
