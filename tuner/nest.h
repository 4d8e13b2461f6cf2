#pragma once

#include <array>

#include "compiler/schedule/schedule.h"

namespace opsmith {

// How a scheduled kernel's loops move through memory. A depth counts the loops that are outside.
class Nest {
 public:
  // The first and second operand (or the two largest tensors read), and the output.
  static constexpr int kAccesses = 3;

  // Keeps references to all three.
  Nest(const Definition& definition, const Kernel& kernel, const KernelSchedule& schedule);

  const Kernel& kernel() const { return kernel_; }
  const KernelSchedule& schedule() const { return schedule_; }
  int depth() const { return static_cast<int>(schedule_.loops.size()); }
  bool reduces(const Loop& loop) const { return kernel_.axes[loop.axis].reduces; }
  double points() const;
  // The product of the extents of the loops of one kind.
  double extent_of(LoopKind kind) const;
  // How often the loops inside `depth` start.
  double trips(int depth) const;
  // What the loops inside `depth` touch of an access; 0 if the kernel has no such access.
  double bytes(int access, int depth) const { return bytes_[depth][access]; }
  double total_bytes(int depth) const;
  // How many elements an access moves for a step of the loop.
  double step(int access, const Loop& loop) const;

 private:
  struct Access {
    const Buffer* buffer = nullptr;
    std::vector<Index> indices;
  };
  void find_accesses(const Definition& definition);
  double footprint(const Access& access, const std::vector<int64_t>& tile) const;

  const Kernel& kernel_;
  const KernelSchedule& schedule_;
  std::array<Access, kAccesses> accesses_;
  std::vector<std::array<double, kAccesses>> bytes_;
};

}  // namespace opsmith
