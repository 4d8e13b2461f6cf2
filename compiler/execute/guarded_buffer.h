#pragma once

#include "compiler/execute/runner.h"

namespace opsmith {

// Device memory that shows stray accesses. It lies between two margins, and on the host it ends
// where a page that cannot be touched begins. All of it starts as 0xff, a NaN of every float type.
class GuardedBuffer {
 public:
  // The start is aligned to `alignment` and no better, unless the size makes it so.
  GuardedBuffer(const Runner& runner, int64_t bytes, int64_t alignment);

  std::byte* data() const { return data_; }
  bool margins_intact() const;

 private:
  const Runner* runner_;
  DeviceMemory memory_;
  std::byte* data_;
  int64_t bytes_;
  int64_t margin_after_;
};

}  // namespace opsmith
