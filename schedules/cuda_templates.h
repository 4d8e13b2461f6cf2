#pragma once

#include "schedules/knobs.h"

namespace opsmith {

// Schedules any definition as it is written.
Schedule cuda_direct(const Definition& definition, const Target& target, Knobs& knobs);
// For a definition that `winograd` accepts.
Schedule cuda_winograd(const Definition& definition, const Target& target, Knobs& knobs);

// Every way to write `extent` as an ordered product of `factors` numbers.
std::vector<std::vector<int64_t>> exact_splits(int64_t extent, int factors);

}  // namespace opsmith
