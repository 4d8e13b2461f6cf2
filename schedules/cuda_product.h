#pragma once

#include "schedules/cuda_tiling.h"
#include "schedules/knobs.h"

// The template for sums of products in which each operand has axes of its own, so that tiles in
// shared memory are reused: matrix products and dense convolutions.
namespace opsmith::cuda {

// Nothing if the kernel is not such a product.
std::optional<ProductSize> product_size(const Definition& definition, const Kernel& kernel,
                                        const Target& target);

KernelSchedule schedule_product(const Definition& definition, const Kernel& kernel,
                                const Target& target, Knobs& knobs);

// Few rows by narrow weights, with producers. A group's instruction has 64 rows and as few as 8
// columns, so the weights take the place of its rows. Nothing if the kernel or the target is not
// so.
std::optional<ProductSize> few_rows_size(const Definition& definition, const Kernel& kernel,
                                         const Target& target);
KernelSchedule schedule_few_rows(const Definition& definition, const Kernel& kernel,
                                 const Target& target, Knobs& knobs);

}  // namespace opsmith::cuda
