#pragma once

#include "schedules/nest.h"

namespace opsmith {

// Roughly the cycles that a scheduled kernel takes on a CPU, from counts of its instructions and
// cache misses. It ranks schedules before any is timed; the cost model learns where it errs.
// With `cold_weights`, packed constants come from main memory.
double estimate_cpu_cycles(const Nest& nest, const Target& target, bool cold_weights);

}  // namespace opsmith
