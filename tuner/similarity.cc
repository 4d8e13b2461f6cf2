#include "tuner/similarity.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

// In doublings of an extent, summed over the axes.
constexpr double kFarthest = 12;

struct Outline {
  // What must be equal: the kernels' number, the reducer, types, and which operands use each axis.
  std::vector<int> structure;
  std::vector<double> log_extents;
};

Outline outline_of(const Definition& definition) {
  Outline outline;
  if (definition.kernels.empty()) return outline;
  const int heaviest = heaviest_reduction(definition);
  const Kernel& kernel = heaviest < 0 ? definition.kernels.back() : definition.kernels[heaviest];
  const std::vector<Expr> operands = operands_of(kernel);
  outline.structure = {static_cast<int>(definition.kernels.size()),
                       static_cast<int>(kernel.reducer), static_cast<int>(kernel.epilogue->type)};
  for (const Expr& operand : operands) {
    outline.structure.push_back(static_cast<int>(operand->type));
    outline.structure.push_back(is_known_at_load(definition, operand));
  }
  // Axes are pooled by role, so that one of extent 1, which no operand uses, changes nothing.
  std::map<int, double> by_role;
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    if (kernel.axes[axis].extent == 1) continue;
    int role = kernel.axes[axis].reduces;
    for (const Expr& operand : operands) role = 2 * role + uses(operand, axis);
    by_role[role] += std::log2(int64_t{kernel.axes[axis].extent});
  }
  for (const auto& [role, log_extent] : by_role) {
    outline.structure.push_back(role);
    outline.log_extents.push_back(log_extent);
  }
  // The layouts, and a convolution's window and stride, show in the operands' shapes.
  for (const int buffer : {0, kernel.output}) {
    const Shape& shape = definition.buffers[buffer].type.shape;
    outline.structure.push_back(static_cast<int>(shape.size()));
    for (const int64_t extent : shape) outline.log_extents.push_back(std::log2(extent) / 2);
  }
  return outline;
}

}  // namespace

std::vector<size_t> similar_tasks(const Definition& definition,
                                  const std::vector<const Definition*>& others) {
  const Outline own = outline_of(definition);
  std::vector<std::pair<double, size_t>> distances;
  for (size_t at = 0; at < others.size(); ++at) {
    const Outline other = outline_of(*others[at]);
    if (other.structure != own.structure) continue;
    double distance = 0;
    for (size_t axis = 0; axis < own.log_extents.size(); ++axis) {
      distance += std::abs(own.log_extents[axis] - other.log_extents[axis]);
    }
    if (distance <= kFarthest) distances.emplace_back(distance, at);
  }
  std::ranges::sort(distances);
  std::vector<size_t> nearest;
  for (const auto& [distance, at] : distances) nearest.push_back(at);
  return nearest;
}

}  // namespace opsmith
