#pragma once

#include "compiler/lower/cuda_copy.h"

namespace opsmith::cuda {

// One step's products, from the tiles in shared memory into a thread's `sums`, which the spatial
// levels of `inner` index.
struct StepProducts {
  const Launch& launch;
  const std::array<TileCopy, 2>& copies;
  const Levels& inner;
  Index step;
  Address sums;
};

Block multiply_in_threads(Builder& builder, const StepProducts& products);
Block multiply_in_warps(Builder& builder, const StepProducts& products);
// Only starts the products.
Block multiply_in_groups(const StepProducts& products);

}  // namespace opsmith::cuda
