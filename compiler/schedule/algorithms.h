#pragma once

#include <optional>

#include "compiler/ir/definition.h"

// Rewrites of a definition that keep its meaning. They look at structure, never at names.
namespace opsmith {

// Winograd's F(tile, 3) in two dimensions, for a definition that is one f32 kernel summing a 3x3
// stride-1 window. Gives four kernels, where a and b run over tile + 2 and t over all tiles:
//   weights   U[a, b, c, o]   axes c, o, a, b
//   input     V[a, b, t, c]   axes t, c, a, b
//   product   M[a, b, t, o]   axes t, a, b, o; sums over c
//   output                    axes t, o, i, j; carries the epilogue
// The transforms have no reduction axes. They read tables, so their last two axes must be unrolled.
std::optional<Definition> winograd(const Definition& definition, int tile);

// Replaces a reducing kernel by two: one that gains a first spatial axis of `parts`, each part
// taking a slice of the longest reduction axis, and one that combines the parts and has the
// epilogue. Slices are of equal length, the last guarded if it overshoots.
Definition split_reduction(const Definition& definition, int kernel, int64_t parts);
// Rewrites a sum of i8 * i8 as the sum of u8(a + 128) * b, less 128 times the sum of b, which a new
// kernel before it computes. Nothing for any other kernel, or if b changes from call to call.
std::optional<Definition> with_unsigned_factor(const Definition& definition, int kernel);
// The reducing kernel with the most points, or -1.
int heaviest_reduction(const Definition& definition);

// Makes each group of axes, all spatial or all reducing, one axis in the place of the group's
// first. The first varies slowest. Where accesses are contiguous, the quotients and remainders
// cancel.
Kernel fuse_axes(const Kernel& kernel, const std::vector<std::vector<int>>& groups);

}  // namespace opsmith
