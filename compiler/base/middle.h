#pragma once

#include <algorithm>
#include <cmath>

#include "compiler/base/size.h"

namespace opsmith {

// The geometric middle of each range, where choices that hold for all of it are made.
inline Extents middle_of(const std::vector<Dimension>& dimensions) {
  Extents middle;
  for (const Dimension& each : dimensions) {
    middle[each.name] =
        std::llround(std::sqrt(static_cast<double>(std::max<int64_t>(each.least, 1) * each.most)));
  }
  return middle;
}

}  // namespace opsmith
