#pragma once

#include "compiler/base/tensor.h"
#include "compiler/graph/partition.h"

namespace opsmith {

// Seeded uniform values from `low` to `high`, both included for an integer type.
Tensor random_tensor(const TensorType& type, double low, double high, uint64_t seed);

// Seeded operands on which a wrong kernel shows and a right one does not: positive under a root, a
// logarithm or a division, in range as indices, and scaled so that sums stay near 1 and quantised
// results do not saturate.
std::vector<Tensor> seeded_operands(const Task& task, uint64_t seed = 0);

}  // namespace opsmith
