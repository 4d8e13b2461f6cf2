#pragma once

#include <cstdint>
#include <vector>

namespace opsmith {

// Memory that is in use from one moment to another, both included.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct ArenaLayout {
  // Each a multiple of 256.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// Gives blocks that are in use together different addresses, and lets the others share.
ArenaLayout lay_out_arena(const std::vector<Lifetime>& blocks);

}  // namespace opsmith
