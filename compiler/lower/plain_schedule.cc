#include "compiler/lower/plain_schedule.h"

#include <algorithm>
#include <bit>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/fuse_axes.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

// Enough independent sums to hide an addition's latency.
constexpr int64_t kVectorsAtOnce = 4;
constexpr int64_t kShortReduction = 8;
constexpr int64_t kMostThreads = 128;

// The position of the access that matters most: a product's last factor, or else the first read.
Index leading_position(const Definition& definition, const Kernel& kernel) {
  const std::vector<Expr> operands = operands_of(kernel);
  const Expr& source = operands.empty() ? kernel.body : operands[1];
  const std::vector<Index> positions =
      source ? read_positions(definition, source) : std::vector<Index>();
  return positions.empty() ? store_position(definition, kernel) : positions[0];
}

// Makes one axis of the reduction axes through which the leading access runs without a gap.
Kernel with_long_runs(const Definition& definition, const Kernel& kernel) {
  const Index position = leading_position(definition, kernel);
  std::vector<int> group;
  for (Size reach = 1, before = 0; reach != before;) {
    before = reach;
    for (int axis = 0; axis < kernel.axes.size() && reach == before; ++axis) {
      if (!kernel.axes[axis].reduces || position.stride(axis) != reach) continue;
      group.insert(group.begin(), axis);
      reach *= kernel.axes[axis].extent;
    }
  }
  return group.size() > 1 ? fuse_axes(kernel, {group}) : kernel;
}

// Of the axes that `allowed` picks, the one along which `position` is contiguous, else the longest.
int axis_across(const Kernel& kernel, const Index& position,
                const std::function<bool(int)>& allowed) {
  int best = -1;
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    if (kernel.axes[axis].extent == 1 || !allowed(axis)) continue;
    if (position.stride(axis) == 1) return axis;
    if (best < 0 || kernel.axes[axis].extent.most() > kernel.axes[best].extent.most()) best = axis;
  }
  return best;
}

KernelSchedule for_cpu(const Definition& definition, const ConditionalKernel& conditional,
                       bool parallel, const Target& target) {
  const Kernel& kernel = conditional.kernel;
  const Index position = leading_position(definition, kernel);
  const int across = axis_across(kernel, position, [&](int axis) {
    const auto depends = [&](const Expr& condition) { return uses(condition, axis); };
    return position.stride(axis) == 1 && (!parallel || axis > 0) &&
           std::ranges::none_of(conditional.when, depends);
  });
  int64_t lanes = 1;
  if (across >= 0) {
    // A short reduction would spend more on combining several vectors than they save.
    const int64_t extent = kernel.axes[across].extent.most();
    const int64_t native = target.vector_bytes / 4;
    const bool is_short = kernel.axes[across].reduces && extent <= kShortReduction * native;
    lanes = std::min<int64_t>(native * (is_short ? 1 : kVectorsAtOnce),
                              std::bit_ceil<uint64_t>(extent));
  }
  KernelSchedule schedule;
  const std::vector<Expr> operands = operands_of(kernel);
  int staging_depth = parallel ? 1 : 0;
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    const int64_t step = axis == across ? lanes : 1;
    schedule.loops.push_back({axis, ceil_div(kernel.axes[axis].extent.most(), step), step,
                              parallel && axis == 0 ? LoopKind::parallel : LoopKind::serial});
    if (!operands.empty() && !kernel.axes[axis].reduces && uses(operands[0], axis))
      staging_depth = axis + 1;
  }
  if (across >= 0) schedule.loops.push_back({across, lanes, 1, LoopKind::vector});
  // The copy also holds the factor's padding, so no term is skipped.
  if (!operands.empty()) schedule.stages = {{0, staging_depth}};
  return schedule;
}

// Kernels that are `joined` share blocks along their first axis.
KernelSchedule for_cuda(const Definition& definition, const ConditionalKernel& conditional,
                        bool joined) {
  const Kernel& kernel = conditional.kernel;
  // Threads that share a sum meet at barriers, which no condition may stand in the way of.
  const bool can_share = !joined && conditional.when.empty();
  const int across = axis_across(kernel, leading_position(definition, kernel), [&](int axis) {
    return kernel.axes[axis].reduces ? can_share : !joined || axis > 0;
  });
  const int64_t threads =
      across < 0 ? 1
                 : std::min<int64_t>(kMostThreads,
                                     std::bit_ceil<uint64_t>(kernel.axes[across].extent.most()));
  KernelSchedule schedule;
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    const int64_t step = axis == across ? threads : 1;
    const bool spread = joined ? axis == 0 : !kernel.axes[axis].reduces;
    schedule.loops.push_back({axis, ceil_div(kernel.axes[axis].extent.most(), step), step,
                              spread ? LoopKind::parallel : LoopKind::serial});
  }
  const auto inner = std::ranges::find(schedule.loops, LoopKind::serial, &Loop::kind);
  if (across >= 0) schedule.loops.insert(inner, {across, threads, 1, LoopKind::thread});
  return schedule;
}

}  // namespace

std::vector<KernelSchedule> schedule_plainly(const Definition& definition, Safeguard& safeguard,
                                             const Target& target) {
  std::vector<KernelSchedule> schedules;
  for (ConditionalKernel& conditional : safeguard.kernels) {
    conditional.kernel = with_long_runs(definition, conditional.kernel);
    schedules.push_back(target.backend == Backend::cpu
                            ? for_cpu(definition, conditional, safeguard.parallel, target)
                            : for_cuda(definition, conditional,
                                       safeguard.parallel && safeguard.kernels.size() > 1));
  }
  return schedules;
}

}  // namespace opsmith
