#include "schedules/cpu_axes.h"

#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

// Every form in the kernel: positions in memory, bounds, and indices used as values.
std::vector<Index> forms_of(const Definition& definition, const Kernel& kernel) {
  std::vector<Index> forms = {store_position(definition, kernel)};
  for (const Bound& bound :
       bounds_inside(kernel.store, definition.buffers[kernel.output].type.shape))
    forms.push_back(bound.index);
  // A constant factor is packed in whatever order the loops need, so its own layout does not count.
  std::vector<Expr> sources = operands_of(kernel);
  if (sources.empty() && kernel.body) sources = {kernel.body};
  const size_t factors = operands_of(kernel).size();
  if (block_sum_of(kernel)) sources.push_back(kernel.body);
  sources.push_back(kernel.epilogue);
  for (size_t i = 0; i < sources.size(); ++i) {
    const Expr& expr = sources[i];
    if (i < factors && expr->op == Op::read && is_known_at_load(definition, expr)) {
      // It only has to depend on all the axes of a group or on none.
      Index used;
      for (int axis = 0; axis < kernel.axes.size(); ++axis) {
        used = used * kernel.axes[axis].extent + (uses(expr, axis) ? kernel.variable(axis) : 0);
      }
      forms.push_back(used);
      continue;
    }
    visit(expr, [&](const Expr& node) {
      if (node->op == Op::read)
        forms.push_back(flatten(node->indices, definition.buffers[node->buffer].type.shape));
      if (node->op == Op::index) forms.push_back(node->indices[0]);
      for (const Bound& bound : node->bounds) forms.push_back(bound.index);
    });
  }
  return forms;
}

// Roughly how many instructions one vector access at `position` takes.
double access_cost(const Index& position, int axis, int64_t lanes) {
  if (const std::optional<int64_t> stride = position.stride(axis)) {
    return std::abs(*stride) <= 1 ? 1 : *stride == 2 ? 4 : 2.0 * lanes;
  }
  // Behind a quotient or a remainder, the first vector stands for the rest.
  const Index start = position.substitute({{axis, 0}});
  int64_t jumps = 0;
  Index previous = start;
  for (int64_t lane = 1; lane < lanes; ++lane) {
    const Index next = position.substitute({{axis, lane}});
    const Index step = next - previous;
    if (step != 0 && step != 1) ++jumps;
    previous = next;
  }
  return 1.5 + 2.0 * jumps;
}

double reads_cost(const Definition& definition, const Expr& expr, int axis, int64_t lanes) {
  double cost = 0;
  for (const Index& position : read_positions(definition, expr))
    cost += access_cost(position, axis, lanes);
  visit(expr, [&](const Expr& node) {
    if (node->op == Op::gather) cost += uses(node, axis) ? lanes : 2;
    if (node->op >= Op::neg) cost += 0.5;
  });
  return cost;
}

// Roughly the instructions for each point of the kernel, with `axis` across the lanes.
double vector_cost(const Definition& definition, const Kernel& kernel, int axis, int64_t lanes) {
  double depth = 1;
  for (const Axis& each : kernel.axes) depth *= each.reduces ? int64_t{each.extent} : 1;
  double term = kernel.body ? 1 : 0;
  const std::vector<Expr> operands = operands_of(kernel);
  for (const Expr& operand : operands) {
    // An operand can be staged, and so shared by every point that it does not depend on.
    double reuse = 1;
    for (int other = 0; other < kernel.axes.size(); ++other) {
      if (!uses(operand, other))
        reuse *= std::max<int64_t>(1, kernel.axes[other].extent / (other == axis ? lanes : 1));
    }
    const double cost =
        is_known_at_load(definition, operand) ? 1 : reads_cost(definition, operand, axis, lanes);
    term += cost / reuse;
  }
  if (operands.empty() && kernel.body) term += reads_cost(definition, kernel.body, axis, lanes);
  double finish = reads_cost(definition, kernel.epilogue, axis, lanes) +
                  access_cost(store_position(definition, kernel), axis, lanes);
  if (kernel.axes[axis].reduces) {
    // Every product loads a whole vector, and the lanes are summed at the end.
    term += 0.6;
    finish = (finish + 8) * lanes;
  }
  const int64_t extent = kernel.axes[axis].extent;
  return (term + finish / depth) * round_up(extent, lanes) / extent;
}

}  // namespace

std::vector<std::vector<int>> contiguous_groups(const Definition& definition,
                                                const Kernel& kernel) {
  const std::vector<Index> forms = forms_of(definition, kernel);
  const std::vector<int> tabled = table_axes(definition, kernel);
  const auto continues = [&](int outer, int inner) {
    if (kernel.axes[outer].reduces != kernel.axes[inner].reduces) return false;
    if (inner + 1 == kernel.axes.size() && block_sum_of(kernel)) return false;
    if (std::count(tabled.begin(), tabled.end(), outer) +
            std::count(tabled.begin(), tabled.end(), inner) !=
        0)
      return false;
    if (kernel.axes[outer].extent == 1 || kernel.axes[inner].extent == 1) return true;
    return std::all_of(forms.begin(), forms.end(), [&](const Index& form) {
      const std::optional<int64_t> step = form.stride(inner);
      return step && form.stride(outer) == *step * kernel.axes[inner].extent;
    });
  };
  std::vector<std::vector<int>> groups;
  // The group's last axis that moves at all.
  int moving = -1;
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    const bool joins = moving >= 0 && continues(moving, axis);
    if (!joins) groups.emplace_back();
    groups.back().push_back(axis);
    if (!joins || kernel.axes[axis].extent > 1) moving = axis;
  }
  std::erase_if(groups, [](const std::vector<int>& group) { return group.size() == 1; });
  return groups;
}

std::vector<int> vector_axes(const Definition& definition, const Kernel& kernel, int64_t lanes) {
  // An axis that is estimated to cost this much more than the best is not worth a trial.
  constexpr double kWorthTrying = 1.6;
  const std::vector<int> tabled = table_axes(definition, kernel);
  std::vector<std::pair<double, int>> costs;
  for (int axis = static_cast<int>(kernel.axes.size()); axis-- > 0;) {
    if (kernel.axes[axis].extent == 1 || std::count(tabled.begin(), tabled.end(), axis) != 0)
      continue;
    const auto is_laid_out = [&](const Expr& operand) {
      return is_interleaved(definition, kernel, operand, axis);
    };
    if (std::ranges::any_of(operands_of(kernel), is_laid_out)) return {axis};
    if (kernel.axes[axis].reduces && block_sum_of(kernel)) continue;
    costs.emplace_back(vector_cost(definition, kernel, axis, lanes), axis);
  }
  std::stable_sort(costs.begin(), costs.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
  std::vector<int> axes;
  for (const auto& [cost, axis] : costs) {
    if (axes.size() < 2 && cost < kWorthTrying * costs[0].first) axes.push_back(axis);
  }
  return axes;
}

bool favours_half_vectors(const Definition& definition, const Kernel& kernel, int axis,
                          int64_t lanes) {
  // Half a vector costs between half of a whole one and all of it, depending on the core.
  constexpr double kPenalty = 1.2;
  return kPenalty * vector_cost(definition, kernel, axis, lanes / 2) <
         vector_cost(definition, kernel, axis, lanes);
}

bool is_interleaved(const Definition& definition, const Kernel& kernel, const Expr& operand,
                    int axis) {
  bool found = false;
  visit(operand, [&](const Expr& node) {
    if (axis < 0 || node->op != Op::read || node->type == DType::f32 || node->indices.size() < 4)
      return;
    const Buffer& buffer = definition.buffers[node->buffer];
    const Index& innermost = node->indices.back();
    found = found || (buffer.role == Role::prepared && node->indices.end()[-2].uses(axis) &&
                      buffer.type.shape.back() <= 8 &&
                      innermost == kernel.variable(static_cast<int>(kernel.axes.size()) - 1) %
                                       buffer.type.shape.back());
  });
  return found;
}

bool is_contiguous_along(const Definition& definition, const Expr& expr, int axis) {
  const std::vector<Index> positions = read_positions(definition, expr);
  return std::all_of(positions.begin(), positions.end(), [&](const Index& position) {
    return position.stride(axis) == 0 || position.stride(axis) == 1;
  });
}

bool share_a_bound(const Expr& expr, int first, int second) {
  bool shared = false;
  visit(expr, [&](const Expr& node) {
    for (const Bound& bound : node->bounds)
      shared = shared || (bound.index.uses(first) && bound.index.uses(second));
  });
  return shared;
}

bool share_an_index(const Expr& expr, int first, int second) {
  bool shared = false;
  visit(expr, [&](const Expr& node) {
    for (const Index& index : node->indices)
      shared = shared || (index.uses(first) && index.uses(second));
  });
  return shared;
}

}  // namespace opsmith
