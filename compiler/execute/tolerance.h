#pragma once

#include "compiler/ir/definition.h"
#include "compiler/ir/target.h"

namespace opsmith {

// How far two right answers may lie apart. docs/library.md gives the figures and their reasons.
struct Tolerance {
  // For a float result, as a share of its largest finite magnitude.
  double error = 0;
  // Stands in for that magnitude when a few sums all happen to cancel.
  double least_magnitude = 0;
  // Rounding a computed float is a step, and a value at the edge can fall on either side of it.
  // That lets some elements be off by one unit of an integer result, or by `step_error` of a float
  // result's largest magnitude.
  bool integer_steps = false;
  double step_error = 0;
  // A step that later arithmetic can magnify lets a rare element be further off.
  bool jumps = false;
};

// `winograd_tile` is the schedule's.
Tolerance tolerance_for(const Definition& definition, const Target& target, int winograd_tile);

// The gap between neighbouring values of a float type, relative to the value, at its largest.
double epsilon_of(DType type);

}  // namespace opsmith
