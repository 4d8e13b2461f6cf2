#include "compiler/operators/stretch.h"

#include <algorithm>

#include "compiler/base/error.h"

namespace opsmith {
namespace {

// Exporters write the int64 limits for "to the end", so nothing may be added to a bound unclamped.
Size place_of(const Size& given, const Size& extent, const Size& lowest, const Size& highest) {
  if (!given.varies() && given > extent.most()) return highest;
  if (!given.varies() && given < -extent.most() - 1) return lowest;
  return smaller(larger(given < 0 ? given + extent : given, lowest), highest);
}

}  // namespace

Size Stretch::end(const Size& extent) const {
  const Size past = start + (count - 1) * step + (step > 0 ? 1 : -1);
  if (step > 0) return larger(past, 0);
  return past < 0 ? -extent - 1 : past;
}

Stretch clamp_slice(const Size& start, const Size& end, int64_t step, const Size& extent) {
  require(step != 0, "a step is 0");
  if (extent == 0) return {.count = 0};
  step = std::clamp(step, -extent.most(), extent.most());
  const Size last = step > 0 ? extent : extent - 1;
  const Size first = place_of(start, extent, 0, last);
  const Size past = place_of(end, extent, step > 0 ? 0 : -1, last);
  const Size count = ceil_div(larger(step > 0 ? past - first : first - past, 0), std::abs(step));
  return {first, count == 1 ? 1 : step, count};
}

}  // namespace opsmith
