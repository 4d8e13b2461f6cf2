#include "compiler/algorithms/safeguard.h"

#include <algorithm>
#include <utility>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

constexpr int64_t kScannedPerStep = 16384;

const Expr& zero() {
  static const Expr value = constant(DType::f32, 0);
  return value;
}

// Zero, or NaN if `value` is not finite.
Expr zeroed(const Expr& value) { return zero() * cast(DType::f32, value); }

Role role_for(const Definition& definition, const Expr& source) {
  return is_known_at_load(definition, source) ? Role::prepared : Role::temporary;
}

// A factor's values, over as few points as hold them all.
Kernel values_of(const Definition& definition, const Kernel& kernel, const Expr& factor) {
  const Expr source = without_zero_guard(factor);
  Kernel values{.axes = kernel.axes, .body = factor};
  if (source->op != Op::read) {
    for (int axis = 0; axis < values.axes.size(); ++axis) {
      if (!uses(factor, axis)) values.axes[axis].extent = 1;
    }
    return values;
  }
  values.axes.clear();
  std::vector<Index> point;
  for (const Size& extent : definition.buffers[source->buffer].type.shape) {
    values.axes.push_back({"i", extent});
    point.push_back(values.variable(static_cast<int>(point.size())));
  }
  values.body = definition.read(source->buffer, point);
  return values;
}

// Appends the search for a value of `factor` that is not finite, and returns whether there is one.
Expr find_non_finite(Definition& definition, const Kernel& kernel, const Expr& factor,
                     std::vector<Safeguard>& safeguards) {
  const Role role = role_for(definition, factor);
  const Kernel values = values_of(definition, kernel, factor);
  Shape shape;
  for (const Axis& axis : values.axes) shape.push_back(axis.extent);
  const Size count = element_count(shape);
  const Size steps = ceil_div(count, kScannedPerStep);
  Kernel scan{.axes = {{"step", steps}, {"i", std::min(count.most(), kScannedPerStep), true}},
              .reducer = Reducer::sum,
              .epilogue = reduced(DType::f32)};
  const Index position = scan.variable(0) * kScannedPerStep + scan.variable(1);
  Substitution at;
  for (const Index& index : unflatten(position, shape)) at.emplace(at.size(), index);
  scan.body = guard({{position, count}}, zeroed(substitute(values.body, at)), zero());
  give_output(definition, scan, "scanned", role);

  Kernel any{
      .axes = {{"step", steps, true}}, .reducer = Reducer::sum, .epilogue = reduced(DType::f32)};
  any.body = definition.read(scan.output, {any.variable(0)});
  give_output(definition, any, "non_finite", role);
  safeguards.push_back({{{scan}}, true});
  safeguards.push_back({{{any}}});
  return unary(Op::is_nan, definition.read(any.output, {}));
}

// Appends the kernel to the last safeguard, if both run at the same time.
void add_last(const Definition& definition, ConditionalKernel kernel,
              std::vector<Safeguard>& safeguards) {
  const auto at_load = [&](const ConditionalKernel& any) {
    return definition.buffers[any.kernel.output].role == Role::prepared;
  };
  if (at_load(safeguards.back().kernels[0]) != at_load(kernel)) safeguards.emplace_back();
  safeguards.back().kernels.push_back(std::move(kernel));
}

// The bounds of one factor's padding, but for those outside which the term is zero in any case.
std::vector<Bound> padding_of(const Kernel& kernel, int operand) {
  const std::vector<Expr> factors = operands_of(kernel);
  if (factors.empty() || !is_float(kernel.body->type)) return {};
  std::vector<Bound> padding = zero_guard_of(factors[operand]);
  for (const Expr& vanishing : {kernel.body, factors[1 - operand]}) {
    for (const Bound& bound : zero_guard_of(vanishing)) std::erase(padding, bound);
  }
  return padding;
}

}  // namespace

void give_output(Definition& definition, Kernel& kernel, std::string name, Role role) {
  Shape shape;
  for (int axis = 0; axis < kernel.axes.size() && !kernel.axes[axis].reduces; ++axis) {
    shape.push_back(kernel.axes[axis].extent);
    kernel.store.push_back(kernel.variable(axis));
  }
  kernel.output = definition.add_buffer({std::move(name), {kernel.epilogue->type, shape}, role});
}

std::vector<Safeguard> missing_term_safeguards(Definition& definition, const Kernel& kernel) {
  const std::vector<Expr> factors = operands_of(kernel);
  if (factors.empty() || !is_float(kernel.body->type)) return {};
  const std::vector<Bound> present = zero_guard_of(kernel.body);
  std::vector<Safeguard> safeguards;
  Expr found;
  Expr product;
  for (const Expr& factor : factors) {
    const Expr vanishing =
        cast(kernel.body->type, guard(present, factor, constant(factor->type, 0)));
    product = product ? product * vanishing : vanishing;
    const std::vector<Bound> own = zero_guard_of(factor);
    const auto is_own = [&](const Bound& bound) { return std::ranges::count(own, bound) != 0; };
    if (std::ranges::all_of(present, is_own)) continue;
    const Expr here = find_non_finite(definition, kernel, factor, safeguards);
    found = found ? binary(Op::logical_or, found, here) : here;
  }
  if (!found) return {};
  ConditionalKernel again{kernel, {found}};
  // Adding it to zero keeps lowering from taking the product apart once more.
  again.kernel.body = zero() + product;
  if (kernel.epilogue->op == Op::reduced)
    again.when.push_back(unary(Op::is_nan, definition.read(kernel.output, kernel.store)));
  add_last(definition, std::move(again), safeguards);
  return safeguards;
}

std::vector<Safeguard> dropped_term_safeguards(Definition& definition, const Kernel& kernel,
                                               const std::vector<Expr>& unseen) {
  if (!is_float(kernel.body->type)) return {};
  std::vector<Safeguard> safeguards;
  for (const Expr& factor : unseen) {
    ConditionalKernel again{kernel, {find_non_finite(definition, kernel, factor, safeguards)}};
    again.kernel.body = zero() + kernel.body;
    add_last(definition, std::move(again), safeguards);
  }
  return safeguards;
}

std::vector<Safeguard> skipped_padding_safeguards(Definition& definition, const Kernel& kernel,
                                                  int operand) {
  const std::vector<Bound> padding = padding_of(kernel, operand);
  if (padding.empty()) return {};
  const Expr other = operands_of(kernel)[1 - operand];
  std::vector<Safeguard> safeguards;
  const Expr found = find_non_finite(definition, kernel, other, safeguards);

  // What a skipped term would add, summed over the axes that have no say in the padding. It is so
  // much smaller than the weights that those need not outlive their packing.
  const std::vector<Bound> present = zero_guard_of(kernel.body);
  Kernel skipped{.axes = kernel.axes, .reducer = Reducer::sum, .epilogue = reduced(DType::f32)};
  Kernel restore = kernel;
  std::vector<int> order;
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    const auto tests = [&](const Bound& bound) { return bound.index.uses(axis); };
    if (std::ranges::any_of(padding, tests)) skipped.axes[axis].reduces = false;
    if (!uses(other, axis) && std::ranges::none_of(present, tests)) skipped.axes[axis].extent = 1;
    if (skipped.axes[axis].reduces) restore.axes[axis].extent = 1;
    order.push_back(axis);
  }
  std::ranges::stable_partition(order, [&](int axis) { return !skipped.axes[axis].reduces; });
  Substitution moved;
  std::vector<Index> entry;
  const std::vector<Axis> unordered = std::exchange(skipped.axes, {});
  for (const int axis : order) {
    skipped.axes.push_back(unordered[axis]);
    moved[axis] = skipped.variable(static_cast<int>(moved.size()));
    if (!unordered[axis].reduces) entry.push_back(Index::variable(axis, unordered[axis].extent));
  }
  skipped.body = substitute(guard(present, zeroed(other), zero()), moved);
  give_output(definition, skipped, "skipped", role_for(definition, other));
  safeguards.back().kernels.push_back({skipped, {found}});

  restore.body = guard(padding, zero(), definition.read(skipped.output, entry));
  restore.epilogue = select(unary(Op::is_nan, reduced(DType::f32)), kernel.epilogue,
                            definition.read(kernel.output, kernel.store));
  add_last(definition, {restore, {found}}, safeguards);
  safeguards.back().pointwise = is_known_at_load(definition, other);
  return safeguards;
}

bool has_padding(const Kernel& kernel) {
  return !padding_of(kernel, 0).empty() || !padding_of(kernel, 1).empty();
}

bool can_share_loops(const Definition& definition, const Kernel& kernel) {
  const std::vector<Expr> factors = operands_of(kernel);
  if (factors.empty() || !is_float(kernel.body->type)) return true;
  const auto is_settled_at_load = [&](int operand) {
    return padding_of(kernel, operand).empty() ||
           is_known_at_load(definition, factors[1 - operand]);
  };
  return zero_guard_of(kernel.body).empty() && is_settled_at_load(0) && is_settled_at_load(1);
}

}  // namespace opsmith
