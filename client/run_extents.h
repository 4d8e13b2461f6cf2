#pragma once

#include "compiler/plan/plan.h"

// The --dim options of `run` that choose an extent inside a range. Every function throws
// InputError.
namespace opsmith {

// Takes NAME=N out of `dims` where another of them gives NAME a range.
Extents take_extents_in_ranges(std::vector<std::string>& dims);
// Each of `dims` must be NAME=N for a dimension of the library.
Extents extents_for_library(std::vector<std::string> dims, const Signature& signature);

void check_ranges(const Extents& chosen, const Signature& signature);
void check_agreement(const Extents& chosen, const Extents& of_files);

}  // namespace opsmith
