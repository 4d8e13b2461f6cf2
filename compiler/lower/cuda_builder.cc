#include "compiler/lower/cuda_builder.h"

#include <algorithm>
#include <numeric>

#include "compiler/codegen/cuda_calls.h"
#include "compiler/ir/operands.h"
#include "compiler/lower/long_sum.h"

namespace opsmith::cuda {
namespace {

// Turns 0 <= whole + x / d < n into 0 <= whole * d + x < n * d, where x uses the lane.
Bound without_quotient(const Bound& bound, int lane) {
  for (const auto& [atom, coefficient] : bound.index.terms()) {
    if (atom.kind != Atom::Kind::quotient || coefficient != 1 || !atom.operand->uses(lane))
      continue;
    const Index whole = bound.index - *atom.operand / atom.size;
    if (whole.uses(lane)) break;
    return without_quotient({whole * atom.size + *atom.operand, bound.extent * atom.size}, lane);
  }
  return bound;
}

}  // namespace

void Builder::start_kernel(int64_t threads) {
  threads_ = threads;
  earlier_phases_ += 2;
}

Builder Builder::with_threads(const Counter& thread) const {
  Builder other = *this;
  other.thread_ = thread.id;
  other.threads_ = thread.extent;
  return other;
}

Counter Builder::counter(std::string name, Size extent) {
  return {routine_.add_variable(std::move(name)), std::move(extent)};
}

Levels Builder::levels(const Kernel& kernel, const std::vector<Loop>& loops,
                       const std::string& suffix) {
  Levels levels;
  std::map<int, int> seen;
  for (const Loop& loop : loops) {
    const int earlier = loop.extent > 1 ? seen[loop.axis]++ : 0;
    const std::string name =
        kernel.axes[loop.axis].name + suffix + (earlier > 0 ? std::to_string(earlier + 1) : "");
    levels.push_back({loop, counter(name, loop.extent)});
  }
  return levels;
}

int Builder::buffer(std::string name, Role role, TensorType type, int phase) {
  program_.buffers.push_back({.name = std::move(name),
                              .type = std::move(type),
                              .role = role,
                              .phase = phase == 0 ? 0 : earlier_phases_ + phase});
  return static_cast<int>(program_.buffers.size()) - 1;
}

Expr Builder::read(const Address& address) const {
  return opsmith::read(program_.buffers[address.buffer].type.dtype, address.buffer,
                       address.indices);
}

Block Builder::barrier() const {
  return threads_ == routine_.block_threads ? call(cuda_call::kBarrier)
                                            : call(cuda_call::kBarrier, {}, {threads_});
}

Block Builder::shuffle(Levels tile, const Address& registers, Reducer reducer, int64_t count,
                       int64_t stride) {
  if (count == 1) return {};
  const Address other{buffer("other", Role::registers, {read(registers)->type, {1}}), {0}};
  for (Level& level : tile) level.loop.kind = LoopKind::unroll;
  Block block;
  for (int64_t distance = 1; distance < count; distance *= 2) {
    Block exchange = call(cuda_call::kShuffleXor, {other, registers}, {distance * stride});
    append(exchange, assign(registers, read(other), reducer));
    append(block, nest(tile, std::move(exchange)));
  }
  return block;
}

LongSums::LongSums(Builder& builder, const Kernel& kernel, const Levels& chain, int64_t terms)
    : builder_(builder) {
  std::vector<Loop> adding;
  for (const Level& level : chain) adding.push_back(level.loop);
  if (const std::optional<Runs> runs = runs_of(kernel, adding, terms)) {
    variable_ = chain[runs->loop].counter.id;
    steps_ = runs->steps;
  }
}

std::vector<Totals> LongSums::add(const Totals& totals) {
  if (steps_ == 0) return {totals};
  const auto& [tile, sums] = totals;
  const TensorType type{DType::f32, extents_of(tile)};
  const Address banked{builder_.buffer("banked", Role::registers, type), sums.indices};
  const Address spare{builder_.buffer("spare", Role::registers, type), sums.indices};
  append(before_, nest(tile, assign(banked, constant(DType::f32, 0))));
  append(banking_, nest(tile, bank(banked, sums, spare)));
  append(after_, nest(tile, assign(sums, builder_.read(banked), Reducer::sum)));
  return {totals, {tile, banked}};
}

Block LongSums::around(Block loops, Block wait) const {
  if (steps_ == 0) return loops;
  append(wait, banking_);
  bank_every(loops, variable_, steps_, wait, builder_.routine());
  Block block = before_;
  append(block, std::move(loops));
  append(block, after_);
  return block;
}

void append(Block& block, Block more) { std::ranges::move(more, std::back_inserter(block)); }

Block repeat(const Counter& counter, For::Kind kind, Block body) {
  if (counter.extent == 1 || body.empty()) return body;
  For loop{counter.id, counter.extent.most(), kind, std::move(body)};
  if (counter.extent.varies()) loop.limit = counter.extent;
  Block block;
  block.push_back({std::move(loop)});
  return block;
}

Block only_if(std::vector<Bound> bounds, Block body) {
  if (body.empty() || std::ranges::any_of(bounds, &Bound::never)) return {};
  std::erase_if(bounds, [](const Bound& bound) { return bound.always(); });
  if (bounds.empty()) return body;
  Block block;
  block.push_back({If{std::move(bounds), std::move(body)}});
  return block;
}

Block let(const Counter& counter, const Index& value, Block body) {
  if (counter.extent == 1 || body.empty()) return body;
  Block block;
  block.push_back({Let{counter.id, value, std::move(body)}});
  return block;
}

Block let_digits(const Levels& levels, const Index& number, Block body) {
  const std::vector<Index> digits = unflatten(number, extents_of(levels));
  for (size_t i = levels.size(); i-- > 0;)
    body = let(levels[i].counter, digits[i], std::move(body));
  return body;
}

Block nest(const Levels& levels, Block body) {
  for (size_t i = levels.size(); i-- > 0;) {
    const LoopKind kind = levels[i].loop.kind;
    body = repeat(levels[i].counter,
                  kind == LoopKind::serial   ? For::Kind::serial
                  : kind == LoopKind::vector ? For::Kind::vector
                                             : For::Kind::unroll,
                  std::move(body));
  }
  return body;
}

Block assign(Address to, Expr value, Reducer reducer) {
  return {{Store{std::move(to), std::move(value), reducer}}};
}

Block call(const char* name, std::vector<Address> addresses, std::vector<int64_t> immediates,
           std::vector<Bound> bounds) {
  return {{Call{name, std::move(addresses), std::move(immediates), std::move(bounds)}}};
}

Levels concat(Levels first, const Levels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Levels filter(Levels levels, const std::function<bool(const Loop&)>& keep) {
  std::erase_if(levels, [&](const Level& level) { return !keep(level.loop); });
  return levels;
}

Shape extents_of(const Levels& levels) {
  Shape extents;
  for (const Level& level : levels) extents.push_back(level.counter.extent);
  return extents;
}

std::vector<Index> values_of(const Levels& levels) {
  std::vector<Index> values;
  for (const Level& level : levels) values.push_back(level.counter.value());
  return values;
}

std::vector<Substitution> iterations(const Levels& levels) {
  std::vector<Substitution> all(element_count(extents_of(levels)));
  for (size_t number = 0; number < all.size(); ++number) {
    const std::vector<Index> digits = unflatten(static_cast<int64_t>(number), extents_of(levels));
    for (size_t i = 0; i < levels.size(); ++i) all[number][levels[i].counter.id] = digits[i];
  }
  return all;
}

Substitution at_iteration(Substitution point, const Substitution& iteration) {
  for (auto& [axis, value] : point) value = value.substitute(iteration);
  return point;
}

Address at_iteration(Address address, const Substitution& iteration) {
  for (Index& index : address.indices) index = index.substitute(iteration);
  return address;
}

Index offset_along(const Levels& levels, int axis) {
  Index offset;
  for (const auto& [loop, counter] : levels) {
    if (loop.axis == axis) offset = offset + counter.value() * loop.stride;
  }
  return offset;
}

Substitution point_of(const Kernel& kernel, const Levels& levels) {
  Substitution point;
  for (int axis = 0; axis < kernel.axes.size(); ++axis) point[axis] = offset_along(levels, axis);
  return point;
}

std::vector<Bound> inside_axes(const Kernel& kernel, const Substitution& point,
                               const std::function<bool(int)>& matters) {
  std::vector<Bound> bounds;
  for (const auto& [axis, value] : point) {
    const Bound bound{value, kernel.axes[axis].extent};
    if (!bound.always() && matters(axis)) bounds.push_back(bound);
  }
  return bounds;
}

Expr operand_at(const Kernel& kernel, const Expr& operand, const Substitution& point) {
  // Both factors vanish past the end of the reduction, so that no infinity meets a zero.
  const auto matters = [&](int axis) { return kernel.axes[axis].reduces || uses(operand, axis); };
  std::vector<Bound> bounds = inside_axes(kernel, point, matters);
  const Expr value = substitute(operand, point);
  std::ranges::copy(zero_guard_of(value), std::back_inserter(bounds));
  return guard(bounds, without_zero_guard(value), constant(operand->type, 0));
}

std::vector<Bound> across_lanes(std::vector<Bound> bounds, const Counter& lane) {
  for (Bound& bound : bounds) {
    if (!bound.index.uses(lane.id)) continue;
    const Bound linear = without_quotient(bound, lane.id);
    if (linear.index.stride(lane.id) != 1) continue;
    const Index first = linear.index.substitute({{lane.id, 0}});
    const bool uniform =
        std::gcd(first.common_factor(), linear.extent.common_factor()) % lane.extent == 0;
    bound = {uniform ? first : linear.index, linear.extent};
  }
  return bounds;
}

Expr across_lanes(const Expr& expr, const Counter& lane) {
  return rewrite(expr, [&](const Expr& node) {
    if (node->op != Op::guard) return node;
    return guard(across_lanes(node->bounds, lane), node->args[0], node->args[1]);
  });
}

}  // namespace opsmith::cuda
