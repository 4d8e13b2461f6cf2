#pragma once

#include "compiler/base/size.h"

namespace opsmith {

// The elements that a slice takes along one axis.
struct Stretch {
  Size start;
  int64_t step = 1;
  Size count = 1;

  // As ONNX reads it: -1 would be the last element.
  Size end(const Size& extent) const;
};

// ONNX's rules. Throws InputError for a step of 0, and for an end that passes one of the axis's in
// only a part of a range.
Stretch clamp_slice(const Size& start, const Size& end, int64_t step, const Size& extent);

}  // namespace opsmith
