#pragma once

#include "compiler/lower/cuda_copy.h"

// Warps with roles. A group of producers copies tiles, and the kernel's own threads consume them.
namespace opsmith::cuda {

class Ring;
using Rings = std::vector<const Ring*>;

// The slots through which some tiles pass. Each has two phase barriers, `full` and `empty`, so
// nobody waits for the whole block. Its tiles need the alignment of the start of shared memory, so
// every tile of the kernel is made before any ring.
class Ring {
 public:
  // `producers` made the copies, with that `earlier`. `step` is the one at hand, for both roles.
  Ring(Builder& consumers, const Builder& producers, const std::vector<const TileCopy*>& copies,
       Index step, Index earlier = 0);

  // For the producers: waits for the step's slot, and fills it.
  Block fill() const;
  // For the consumers. They release a step once its products have ended.
  Block await() const;
  Block release(const Index& step) const;

  // A kernel starts with the first of these, for all its rings, and ends with the second.
  static Block start(const Rings& rings);
  static Block in_roles(const Rings& rings, const Counter& producer, Block consume, Block produce);

 private:
  enum Barrier { kFull, kEmpty };

  bool threads_copy() const { return !started_.empty() || !stored_.empty(); }
  Address barrier(Barrier which, const Index& step) const;
  Block await_use(Barrier which, int64_t uses_ago) const;
  Block start_barriers() const;

  Builder& consumers_;
  Index producer_;
  Index step_;
  Index earlier_;
  int64_t slots_;
  int barriers_;
  // A step's copies: by the copy engine, started by threads, and stored by threads.
  Block boxes_;
  Block started_;
  Block stored_;
  int64_t box_bytes_ = 0;
};

}  // namespace opsmith::cuda
