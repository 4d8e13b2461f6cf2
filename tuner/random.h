#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace opsmith {

// The standard's distributions differ between libraries, and a seed must repeat its search.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  size_t below(size_t limit) { return engine_() % limit; }
  // In [0, 1).
  double fraction() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }
  bool chance(double probability) { return fraction() < probability; }
  // Below `limit`, and mostly near 0.
  size_t favouring_first(size_t limit) {
    const double draw = fraction();
    return static_cast<size_t>(draw * draw * draw * static_cast<double>(limit));
  }
  template <typename T>
  const T& pick(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace opsmith
