#include "compiler/schedule/algorithms.h"

#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/base/error.h"
#include "compiler/schedule/operands.h"
#include "compiler/schedule/schedule.h"

namespace opsmith {
namespace {

void substitute_axes(Kernel& kernel, const Substitution& values) {
  if (kernel.body) kernel.body = substitute(kernel.body, values);
  kernel.epilogue = substitute(kernel.epilogue, values);
  for (Index& index : kernel.store) index = index.substitute(values);
}

void check_groups(const Kernel& kernel, const std::vector<std::vector<int>>& groups) {
  std::vector<bool> taken(kernel.axes.size());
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

void mark_prepared(Definition& definition) {
  for (const Kernel& kernel : definition.kernels) {
    Role& role = definition.buffers[kernel.output].role;
    if (role == Role::temporary && is_known_at_load(definition, kernel.epilogue) &&
        (!kernel.body || is_known_at_load(definition, kernel.body))) {
      role = Role::prepared;
    }
  }
}

}  // namespace

int heaviest_reduction(const Definition& definition) {
  int heaviest = -1;
  double most = 0;
  for (int id = 0; id < definition.kernels.size(); ++id) {
    const Kernel& kernel = definition.kernels[id];
    double points = 1;
    for (const Axis& axis : kernel.axes) points *= axis.extent;
    if (!kernel.axes.empty() && kernel.axes.back().reduces && points >= most) {
      heaviest = id;
      most = points;
    }
  }
  return heaviest;
}

Definition split_reduction(const Definition& definition, int kernel, int64_t parts) {
  const Kernel& whole = definition.kernels[kernel];
  const int axis_count = static_cast<int>(whole.axes.size());
  int longest = axis_count - 1;
  for (int axis = 0; axis < axis_count; ++axis) {
    if (whole.axes[axis].reduces && whole.axes[axis].extent > whole.axes[longest].extent)
      longest = axis;
  }
  const int64_t length = whole.axes[longest].extent;
  if (parts > length)
    throw InputError("the schedule splits a reduction into more parts than it has terms");

  Kernel partial{.axes = whole.axes, .reducer = whole.reducer};
  partial.axes[longest].extent = ceil_div(length, parts);
  partial.axes.insert(partial.axes.begin(), {"part", parts});
  Substitution shifted;
  for (int axis = 0; axis < axis_count; ++axis) shifted[axis] = partial.variable(axis + 1);
  shifted[longest] = shifted[longest] + partial.variable(0) * ceil_div(length, parts);
  const std::vector<Bound> inside = {{shifted[longest], length}};
  const DType type = whole.body->type;
  if (const std::vector<Expr> operands = operands_of(whole); !operands.empty()) {
    // Guarding each factor keeps the body a product.
    const auto factor = [&](const Expr& operand) {
      return cast(type, guard(inside, substitute(operand, shifted), constant(operand->type, 0)));
    };
    partial.body = factor(operands[0]) * factor(operands[1]);
  } else {
    partial.body = guard(inside, substitute(whole.body, shifted), identity_of(whole.reducer, type));
  }
  partial.epilogue = reduced(type);

  Kernel combine = whole;
  std::erase_if(combine.axes, [](const Axis& axis) { return axis.reduces; });
  const int spatial = static_cast<int>(combine.axes.size());
  combine.axes.push_back({"part", parts, true});
  Shape shape;
  std::vector<Index> point;
  for (int axis = 0; axis <= spatial; ++axis) {
    shape.push_back(partial.axes[axis].extent);
    partial.store.push_back(partial.variable(axis));
    point.push_back(combine.variable(axis == 0 ? spatial : axis - 1));
  }
  Definition result = definition;
  partial.output = result.add_buffer({"parts", {type, shape}});
  combine.body = result.read(partial.output, point);
  result.kernels[kernel] = combine;
  result.kernels.insert(result.kernels.begin() + kernel, partial);
  return result;
}

std::optional<Definition> with_unsigned_factor(const Definition& definition, int kernel) {
  Kernel product = definition.kernels[kernel];
  std::vector<Expr> factors = operands_of(product);
  if (factors.empty() || factors[0]->type != DType::i8 || factors[1]->type != DType::i8 ||
      product.body->type != DType::i32) {
    return std::nullopt;
  }
  if (!is_known_at_load(definition, factors[1])) std::swap(factors[0], factors[1]);
  if (!is_known_at_load(definition, factors[1])) return std::nullopt;

  Kernel excess{.axes = product.axes,
                .reducer = Reducer::sum,
                .body = cast(DType::i32, factors[1]),
                .epilogue = reduced(DType::i32) * constant(DType::i32, 128)};
  Shape shape;
  for (int axis = 0; axis < excess.axes.size() && !excess.axes[axis].reduces; ++axis) {
    if (!uses(factors[1], axis)) excess.axes[axis].extent = 1;
    shape.push_back(excess.axes[axis].extent);
    excess.store.push_back(excess.variable(axis));
  }
  Definition result = definition;
  excess.output = result.add_buffer({"excess", {DType::i32, shape}});
  product.body =
      cast(DType::i32, cast(DType::u8, factors[0]) + constant(DType::u8, 128)) * excess.body;
  product.epilogue = rewrite(product.epilogue, [&](const Expr& node) {
    return node->op == Op::reduced ? node - result.read(excess.output, excess.store) : node;
  });
  result.kernels[kernel] = product;
  result.kernels.insert(result.kernels.begin() + kernel, excess);
  return result;
}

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

Definition apply_algorithm(const Definition& definition, const Schedule& schedule) {
  Definition result = definition;
  if (schedule.winograd_tile != 0) {
    std::optional<Definition> rewritten = winograd(definition, schedule.winograd_tile);
    if (!rewritten) throw InputError("Winograd's algorithm does not apply");
    result = std::move(*rewritten);
  }
  if (schedule.unsigned_factor) {
    const int kernel = heaviest_reduction(result);
    std::optional<Definition> rewritten =
        kernel < 0 ? std::nullopt : with_unsigned_factor(result, kernel);
    if (!rewritten) throw InputError("there is no i8 factor to make unsigned");
    result = std::move(*rewritten);
  }
  if (schedule.split_k > 1) {
    const int kernel = heaviest_reduction(result);
    if (kernel < 0) throw InputError("there is no reduction to split");
    result = split_reduction(result, kernel, schedule.split_k);
  }
  for (size_t id = 0; id < std::min(schedule.kernels.size(), result.kernels.size()); ++id) {
    result.kernels[id] = fuse_axes(result.kernels[id], schedule.kernels[id].fused);
  }
  mark_prepared(result);
  return result;
}

}  // namespace opsmith
