#pragma once

#include "schedules/nest.h"

namespace opsmith {

// Roughly the cycles that a scheduled kernel takes on a GPU: the busiest multiprocessor's
// instructions and bytes, and the latencies that its resident blocks and pipeline do not hide.
double estimate_cuda_cycles(const Nest& nest, const Target& target);

// The same for all that a task launches at each call. Of a safeguard, only the launch counts.
double estimate_cuda_cycles(const Definition& definition, const Schedule& schedule,
                            const Target& target);

}  // namespace opsmith
