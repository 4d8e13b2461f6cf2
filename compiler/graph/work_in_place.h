#pragma once

#include "compiler/graph/partition.h"

namespace opsmith {

// Sets Step::replaces along each chain of steps that change some elements of a tensor and end in an
// output, for as long as nothing else reads the old contents afterwards.
void work_in_place(Partition& partition);

}  // namespace opsmith
