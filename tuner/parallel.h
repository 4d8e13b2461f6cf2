#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

namespace opsmith {

// Calls `work` for each number below `count`, on at most `threads` threads with the caller's.
template <typename Work>
void parallel_for(size_t count, size_t threads, const Work& work) {
  std::atomic<size_t> next = 0;
  const auto drain = [&] {
    for (size_t at = next++; at < count; at = next++) work(at);
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min(count, threads)) {
    helpers.push_back(std::async(std::launch::async, drain));
  }
  drain();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace opsmith
