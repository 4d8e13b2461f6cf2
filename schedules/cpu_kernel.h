#pragma once

#include "schedules/knobs.h"

namespace opsmith {

// Loops and stages for one kernel whose axes are already fused. With a `shared_block`, the first
// loop takes that many steps of the first axis at a time and is the only parallel one.
KernelSchedule schedule_cpu_kernel(const Definition& definition, const Kernel& kernel,
                                   const Target& target, int64_t shared_block, Knobs& knobs);

}  // namespace opsmith
