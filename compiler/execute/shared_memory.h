#pragma once

#include <deque>
#include <mutex>

#include "compiler/execute/runner.h"

namespace opsmith {

// Memory that all of a process's benches on one device share, because fresh memory costs more than
// most trials do. It goes when the last of its users does. Safe to use from several threads.
class SharedMemory : public std::enable_shared_from_this<SharedMemory> {
 public:
  static std::shared_ptr<SharedMemory> of(const Device& device);

  // As `Runner::allocate`, but it may be a block of the same size that was given up lately, with
  // its contents and page protection.
  DeviceMemory recycled(const Runner& runner, int64_t bytes);

  // Stand-ins for weights, which are in no cache: the next part of a region much larger than the
  // last-level cache. They are only for reading.
  DeviceMemory cold(const Runner& runner, int64_t bytes);

 private:
  struct Spare {
    DeviceMemory memory;
    int64_t bytes = 0;
  };

  void keep(Spare spare);

  std::mutex mutex_;
  // Oldest first.
  std::deque<Spare> spares_;
  int64_t spare_bytes_ = 0;
  DeviceMemory cold_;
  int64_t cold_bytes_ = 0;
  int64_t cold_position_ = 0;
};

}  // namespace opsmith
