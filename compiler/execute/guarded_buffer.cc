#include "compiler/execute/guarded_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/execute/shared_memory.h"

namespace opsmith {
namespace {

constexpr int64_t kMargin = 4096;
// Rounding sizes up lets more buffers reuse an earlier one.
constexpr int64_t kGpuGranule = 1 << 20;
constexpr uint8_t kFiller = 0xff;

}  // namespace

GuardedBuffer::GuardedBuffer(const Runner& runner, int64_t bytes, int64_t alignment)
    : runner_(&runner), bytes_(bytes) {
  const auto shared = SharedMemory::of(runner.device());
  if (runner.device().is_gpu()) {
    memory_ = shared->recycled(runner, round_up(bytes + 2 * kMargin, kGpuGranule));
    data_ = memory_.get() + kMargin;
    margin_after_ = kMargin;
  } else {
    const int64_t padded = round_up(bytes, alignment);
    // Ending on a boundary of the executor's pages leaves a huge page whole.
    const int64_t end = round_up(kMargin + padded, opsmith_cpu_page_bytes(kMargin + padded));
    const int64_t guard = sysconf(_SC_PAGESIZE);
    memory_ = shared->recycled(runner, end + guard);
    if (mprotect(memory_.get() + end, guard, PROT_NONE) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot make a guard page");
    data_ = memory_.get() + end - padded;
    margin_after_ = padded - bytes;
  }
  runner.fill(data_ - kMargin, kFiller, kMargin + bytes + margin_after_);
}

bool GuardedBuffer::margins_intact() const {
  std::vector<uint8_t> margins(kMargin + margin_after_);
  runner_->copy(margins.data(), data_ - kMargin, kMargin);
  runner_->copy(margins.data() + kMargin, data_ + bytes_, margin_after_);
  return std::count(margins.begin(), margins.end(), kFiller) == margins.size();
}

}  // namespace opsmith
