#pragma once

#include "compiler/lower/cuda_attention_plan.h"
#include "compiler/lower/cuda_builder.h"
#include "compiler/lower/placement.h"

// The ways to lower kernels. Each returns what one thread does.
namespace opsmith::cuda {

// A kernel, with variables for its blocks and threads.
struct Site {
  const Definition& definition;
  const Kernel& kernel;
  const Target& target;
  // With the rounds, if it has any.
  Levels blocks = {};
  Levels threads = {};
  // Null unless it shares its blocks with other kernels.
  const Place* place = nullptr;

  // How many iterations a loop inside the blocks has in one call, and variables for such loops.
  Size steps(const Loop& loop) const;
  Levels levels(Builder& builder, const std::vector<Loop>& loops,
                const std::string& suffix = "") const;
  // The value of each axis, inside the blocks and `levels`.
  Substitution point(const Levels& levels) const;
  // The conditions for that to lie in the block's region, which tiles may overshoot.
  std::vector<Bound> in_region(const Substitution& point) const;
};

struct Launch : Site {
  const KernelPlan& plan;
  // Only for an unstaged kernel; see ConditionalKernel.
  const std::vector<Expr>& when;
};

// Each thread reads its operands straight from global memory.
Block lower_unstaged(Builder& builder, const Launch& launch);

// A block copies tiles of both operands into shared memory, some steps ahead of their use.
Block lower_staged(Builder& builder, const Launch& launch);

// The same with producers. Unlike the others it includes the rounds, and numbers the threads.
Block lower_in_roles(Builder& builder, const Launch& launch);

// `site` is that of the scores.
Block lower_attention(Builder& builder, const Site& site, const AttentionPlan& plan);

}  // namespace opsmith::cuda
