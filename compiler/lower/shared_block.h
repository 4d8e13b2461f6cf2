#pragma once

#include <optional>

#include "compiler/ir/definition.h"

namespace opsmith {

// Lengthens a temporary's rows if they are a power of two apart, and so would compete for a few
// cache sets.
void pad_rows(TensorType& type);

// The definition with its temporaries cut down to `block` steps of the kernels' first axis, and
// made local. Nothing unless there are several call-time kernels, with first axes of one extent,
// and each step of that axis uses only the temporaries' elements of the same step.
std::optional<Definition> share_outer_loop(const Definition& definition, int64_t block);

}  // namespace opsmith
