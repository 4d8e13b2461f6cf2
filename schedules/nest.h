#pragma once

#include <array>
#include <set>

#include "compiler/ir/schedule.h"

namespace opsmith {

// How a scheduled kernel's loops move through memory. A depth counts the loops that are outside.
class Nest {
 public:
  // The first and second operand (or the two largest tensors read), and the output.
  static constexpr int kAccesses = 3;

  // Those of the call-time kernels of `applied`, which has had the schedule's algorithms, each
  // knowing of the others that share its loops. They refer to the first two arguments.
  static std::vector<Nest> all_of(const Definition& applied, const Schedule& schedule,
                                  Backend backend);

  const Kernel& kernel() const { return kernel_; }
  const KernelSchedule& schedule() const { return schedule_; }
  int depth() const { return static_cast<int>(schedule_.loops.size()); }
  bool reduces(const Loop& loop) const { return kernel_.axes[loop.axis].reduces; }
  double points() const;
  // The product of the extents of the loops of one kind.
  double extent_of(LoopKind kind) const;
  // The depth at which the innermost run of unrolled and vector loops starts.
  int register_depth() const;
  struct Accumulation {
    // The steps of the reduction that the accumulators stay in registers for.
    double life = 1;
    // How often they are stored, to be loaded again for the next steps.
    double passes = 1;
  };
  Accumulation accumulation() const;
  // How often the loops inside `depth` start.
  double trips(int depth) const;
  // What the loops inside `depth` touch of an access; 0 if the kernel has no such access.
  double bytes(int access, int depth) const { return bytes_[depth][access]; }
  // The same for all accesses, and for the other kernels inside those loops.
  double total_bytes(int depth) const;
  // How many loops it shares with a neighbour, and how often halos make it compute each point.
  int shared() const { return shared_; }
  double repeats() const { return repeats_; }
  // For a temporary that is made and used up inside shared loops, how many those are; else 0.
  int level(int access) const { return accesses_[access].level; }
  bool is_temporary(int access) const;
  // The least depth whose loops touch no more than `capacity` bytes.
  int depth_that_fits(double capacity) const;
  // The steps of each axis that the loops inside `depth` span.
  Shape tile(int depth) const;
  // How many elements of an access a tile touches, and how many bytes of them lie side by side.
  double elements(int access, const Shape& tile) const;
  double run_bytes(int access, const Shape& tile) const;
  // Null if the access is used in place.
  const Stage* stage(int access) const;
  // How many elements an access moves for a step of the loop.
  double step(int access, const Loop& loop) const;

 private:
  struct Access {
    const Buffer* buffer = nullptr;
    std::vector<Index> indices;
    int level = 0;
  };
  // `levels` is by buffer.
  Nest(const Definition& definition, const Kernel& kernel, const KernelSchedule& schedule,
       const std::vector<int>& levels);
  void find_accesses(const Definition& definition, const std::vector<int>& levels);
  // Counts what `other` touches inside their first `loops` loops.
  void add_neighbour(const Nest& other, int loops, std::set<const Buffer*>& counted);

  const Kernel& kernel_;
  const KernelSchedule& schedule_;
  std::array<Access, kAccesses> accesses_;
  std::vector<std::array<double, kAccesses>> bytes_;
  // By depth.
  std::vector<double> neighbours_bytes_;
  int shared_ = 0;
  double repeats_ = 1;
};

}  // namespace opsmith
