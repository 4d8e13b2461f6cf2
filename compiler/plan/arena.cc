#include "compiler/plan/arena.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/base/arithmetic.h"

namespace opsmith {

// Largest first, each into the lowest gap that holds it.
ArenaLayout lay_out_arena(const std::vector<Lifetime>& blocks) {
  constexpr int64_t kAlignment = 256;
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return blocks[a].bytes > blocks[b].bytes; });

  ArenaLayout layout{std::vector<int64_t>(blocks.size())};
  std::multimap<int64_t, Lifetime> placed;
  for (int index : order) {
    const Lifetime& block = blocks[index];
    int64_t offset = 0;
    for (const auto& [start, other] : placed) {
      if (start >= offset + block.bytes) break;
      if (other.first <= block.last && block.first <= other.last)
        offset = std::max(offset, round_up(start + other.bytes, kAlignment));
    }
    placed.emplace(offset, block);
    layout.offsets[index] = offset;
    layout.bytes = std::max(layout.bytes, offset + block.bytes);
  }
  return layout;
}

}  // namespace opsmith
