#include "compiler/ir/fuse_axes.h"

#include <algorithm>

#include "compiler/base/error.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

void substitute_axes(Kernel& kernel, const Substitution& values) {
  if (kernel.body) kernel.body = substitute(kernel.body, values);
  kernel.epilogue = substitute(kernel.epilogue, values);
  for (Index& index : kernel.store) index = index.substitute(values);
  if (!kernel.live) return;
  LiveRange& live = *kernel.live;
  const Index& step = values.at(live.axis);
  live.axis = step.terms().empty() ? -1 : step.terms()[0].atom.variable;
  live.begin = substitute(live.begin, values);
  live.end = substitute(live.end, values);
  if (live.axis < 0) kernel.live.reset();
}

void check_groups(const Kernel& kernel, const std::vector<std::vector<int>>& groups) {
  std::vector<bool> taken(kernel.axes.size());
  if (block_sum_of(kernel)) taken.back() = true;
  for (const std::vector<int>& group : groups) {
    if (group.empty()) throw InputError("the schedule fuses an empty group of axes");
    for (int axis : group) {
      if (axis < 0 || axis >= taken.size() || taken[axis] ||
          kernel.axes[axis].reduces != kernel.axes[group[0]].reduces) {
        throw InputError("the schedule fuses axes that cannot be fused");
      }
      taken[axis] = true;
    }
  }
}

}  // namespace

Kernel fuse_axes(const Kernel& kernel, const std::vector<std::vector<int>>& groups) {
  if (groups.empty()) return kernel;
  check_groups(kernel, groups);
  Kernel fused = kernel;
  fused.axes.clear();
  Substitution values;
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    const auto found =
        std::find_if(groups.begin(), groups.end(), [&](const std::vector<int>& group) {
          return std::count(group.begin(), group.end(), axis) != 0;
        });
    const std::vector<int> group = found == groups.end() ? std::vector{axis} : *found;
    if (group[0] != axis) continue;
    Shape extents;
    std::string name;
    for (int member : group) {
      extents.push_back(kernel.axes[member].extent);
      name += (name.empty() ? "" : "_") + kernel.axes[member].name;
    }
    fused.axes.push_back({name, element_count(extents), kernel.axes[axis].reduces});
    const std::vector<Index> parts =
        unflatten(fused.variable(static_cast<int>(fused.axes.size()) - 1), extents);
    for (size_t i = 0; i < group.size(); ++i) values[group[i]] = parts[i];
  }
  substitute_axes(fused, values);
  return fused;
}

}  // namespace opsmith
