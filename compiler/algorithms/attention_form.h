#pragma once

#include "compiler/ir/definition.h"

namespace opsmith {

// A sum of weighted values whose weights come from another sum of products, however it is spelled.
// All its expressions are over `axes`, whose positions are their variables.
struct AttentionForm {
  std::vector<Axis> axes;
  // The axes that the scores and the values both use, that only the scores use, and that the scores
  // do not use. Those of one step are left out, but there is always an axis of queries.
  std::vector<int> batch;
  std::vector<int> queries;
  std::vector<int> columns;
  int key = 0;
  // What the first product reduces.
  std::vector<int> depth;

  // The factors, before widening.
  Expr q;
  Expr k;
  Expr v;
  // If it is not null: a bool that hides a key from every query and makes its value zero. `v` and
  // `score` are those of a key for which it holds.
  Expr exists;
  // An f32, in which `reduced` stands for the first product. Without a softmax it is the weight.
  Expr score;
  bool has_softmax = false;
  // Whether the definition rounds the weights to the values' 16-bit type.
  bool rounds_weights = false;

  // The position of the second product's kernel.
  int kernel = 0;
  std::vector<Index> store;
  // The result, from the largest score, the total of exp_or_zero(score - largest), and the sum of
  // the values so weighted. Without a softmax, it needs only the last.
  std::function<Expr(const Expr& largest, const Expr& total, const Expr& sum)> finish;

  Index variable(int axis) const { return Index::variable(axis, axes[axis].extent); }
};

// Moves the factors that all of a sum's products have, such as a scale, into its epilogue.
Kernel with_scales_outside(Kernel kernel);

std::optional<AttentionForm> match_attention(Definition definition);

}  // namespace opsmith
