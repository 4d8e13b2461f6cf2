#pragma once

#include "compiler/lower/cuda_copy.h"

namespace opsmith::cuda {

// One step's products, from tiles in shared memory into a thread's `sums`, which the spatial levels
// of `inner` index.
struct StepProducts {
  std::array<const SharedTile*, 2> tiles;
  Levels threads;
  Levels inner;
  Index step;
  Address sums;
};

// With the instruction of the tiles, if they have one. A group's products only start.
Block multiply(Builder& builder, const StepProducts& products);

// The same for a warp or a group, without a left tile. Its left factors are in the registers
// `left`, laid out as the sums of a product whose columns are this one's depth.
Block multiply_from_registers(Builder& builder, const StepProducts& products, int left);

}  // namespace opsmith::cuda
