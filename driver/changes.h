#pragma once

#include "tuner/point.h"

namespace opsmith {

// How `best` differs from the task's default, in a few words, the largest differences first: "fused
// 3 passes; blocks of 64 rows". Empty if it does not.
std::string changes_between(const SearchPoint& standard, const SearchPoint& best);

}  // namespace opsmith
