#pragma once

#include "compiler/ir/schedule.h"

// What the CUDA templates share: grouping a kernel's axes, and cutting them into loops.
namespace opsmith::cuda {

// A kernel whose axes have been fused into a few that each play one part.
struct Grouped {
  Kernel kernel;
  // For KernelSchedule::fused.
  std::vector<std::vector<int>> fused;
  // The axis that each group became, or -1 for an empty group.
  std::vector<int> axes;

  int64_t extent(int axis) const { return axis < 0 ? Size(1) : kernel.axes[axis].extent; }
};
Grouped group_axes(const Kernel& kernel, const std::vector<std::vector<int>>& groups);

// The axes that index no table, in the order to fuse them.
std::vector<int> spatial_axes(const Definition& definition, const Kernel& kernel);
std::vector<int> reduction_axes(const Definition& definition, const Kernel& kernel);
int64_t points_in(const Kernel& kernel, const std::vector<int>& axes);

// Whether `expr` reads aligned vectors when `axis` is cut into runs of `lanes`.
bool is_whole_vectors(const Definition& definition, const Kernel& kernel, const Expr& expr,
                      int axis, int64_t lanes);

// The operands to lay out at load: constant ones, unless that would multiply their size.
std::vector<Stage> packing_stages(const Definition& definition, const Kernel& kernel);

// Cuts one axis into loops, from the innermost out.
class Cutter {
 public:
  // With an axis of -1, the loops are dropped by `without_absent`.
  Cutter(const Grouped& grouped, int axis) : axis_(axis), extent_(grouped.extent(axis)) {}

  // How many steps of the next loop the axis needs.
  int64_t remaining() const;
  Loop take(int64_t extent, LoopKind kind);
  Loop take_at_most(int64_t extent, LoopKind kind) {
    return take(std::min(extent, remaining()), kind);
  }
  Loop take_rest(LoopKind kind) { return take(remaining(), kind); }

 private:
  int axis_;
  int64_t extent_;
  int64_t stride_ = 1;
};
std::vector<Loop> without_absent(std::vector<Loop> loops);

// Powers of two, at least 1.
int64_t power_below(int64_t value);
int64_t power_above(int64_t value);
std::vector<int64_t> powers(int64_t from, int64_t to);
// The values up to the first that covers `extent`.
std::vector<int64_t> up_to(int64_t extent, std::vector<int64_t> values);
// `values` and the divisors of `extent` up to `most`, in order.
std::vector<int64_t> with_divisors(std::vector<int64_t> values, int64_t extent, int64_t most);

}  // namespace opsmith::cuda
