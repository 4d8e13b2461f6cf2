#pragma once

#include "schedules/knobs.h"

// The templates whose threads read straight from global memory: elementwise kernels, windows such
// as pooling and depthwise convolution, row reductions, and Winograd's transforms.
namespace opsmith::cuda {

// Takes any kernel.
KernelSchedule schedule_streaming(const Definition& definition, const Kernel& kernel,
                                  const Target& target, Knobs& knobs);

// Kernels that reduce rows and then use the results, as softmax's do, can be one launch. This is
// the number of leading axes that make up the rows, or 0 if the definition is not like that.
int row_axis_count(const Definition& definition);
Schedule schedule_rows(const Definition& definition, int row_axes, const Target& target,
                       Knobs& knobs);

}  // namespace opsmith::cuda
