#pragma once

#include <cstdint>

namespace opsmith {

// Every divisor here must be positive.
constexpr int64_t floor_mod(int64_t value, int64_t by) {
  const int64_t remainder = value % by;
  return remainder < 0 ? remainder + by : remainder;
}
constexpr int64_t floor_div(int64_t value, int64_t by) {
  return (value - floor_mod(value, by)) / by;
}
constexpr int64_t ceil_div(int64_t value, int64_t by) { return floor_div(value + by - 1, by); }
constexpr int64_t round_up(int64_t value, int64_t to) { return ceil_div(value, to) * to; }

}  // namespace opsmith
