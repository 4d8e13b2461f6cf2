#include <ranges>

#include "compiler/ir/operands.h"
#include "compiler/lower/cuda_kernels.h"
#include "compiler/lower/cuda_loads.h"
#include "compiler/lower/cuda_pack.h"

namespace opsmith::cuda {
namespace {

class Unstaged {
 public:
  Unstaged(Builder& builder, const Launch& launch)
      : builder_(builder),
        launch_(launch),
        kernel_(launch.kernel),
        inner_(launch.levels(builder, launch.plan.inner)),
        point_(launch.point(concat(launch.threads, inner_))),
        tile_(filter(inner_, [&](const Loop& loop) {
          return loop.kind != LoopKind::serial && !reduces(loop);
        })) {
    if (kernel_.body) {
      sums_ = {builder.buffer("reduced", Role::registers, {kernel_.body->type, extents_of(tile_)}),
               values_of(tile_)};
    }
  }

  Block lower() {
    Block body;
    if (kernel_.body) {
      body = nest(tile_, assign(sums_, identity_of(kernel_.reducer, kernel_.body->type)));
      const Levels unrolled = filter(
          inner_, [&](const Loop& loop) { return loop.kind != LoopKind::serial && reduces(loop); });
      LongSums long_sums(builder_, kernel_, serial_loops(true),
                         element_count(extents_of(unrolled)));
      long_sums.add({tile_, sums_});
      append(body, long_sums.around(nest(serial_loops(true), accumulate())));
      append(body, builder_.shuffle(tile_, sums_, kernel_.reducer, launch_.plan.shufflers,
                                    launch_.plan.sharer_stride));
      append(body, gather_sums());
    }
    append(body, only_if({{sharer(), 1}}, finish()));
    const std::vector<Bound> inside =
        inside_axes(kernel_, point_, [&](int axis) { return !kernel_.axes[axis].reduces; });
    for (const Expr& condition : std::views::reverse(launch_.when)) {
      const Expr holds = guard(inside, substitute(condition, point_), constant(DType::boolean, 0));
      body = {{If{.body = std::move(body), .condition = holds}}};
    }
    return nest(serial_loops(false), std::move(body));
  }

 private:
  bool reduces(const Loop& loop) const { return kernel_.axes[loop.axis].reduces; }

  Levels serial_loops(bool reducing) const {
    return filter(inner_, [&](const Loop& loop) {
      return loop.kind == LoopKind::serial && reduces(loop) == reducing;
    });
  }

  static Levels of_kind(const Levels& levels, LoopKind kind) {
    return filter(levels, [&](const Loop& loop) { return loop.kind == kind; });
  }

  Counter lane_of(const Levels& levels) {
    const Levels vector = of_kind(levels, LoopKind::vector);
    return vector.empty() ? builder_.counter("lane", 1) : vector[0].counter;
  }

  // This thread's place among those that share its reduction.
  Index sharer() const {
    const Levels levels = filter(launch_.threads, [&](const Loop& loop) { return reduces(loop); });
    return flatten(values_of(levels), extents_of(levels));
  }

  // Packs an operand so that neighbouring threads read neighbouring vectors.
  Expr packed_read(const Expr& operand) {
    Levels order = launch_.blocks;
    for (LoopKind kind : {LoopKind::serial, LoopKind::unroll, LoopKind::thread, LoopKind::vector}) {
      order = concat(order, of_kind(concat(launch_.threads, inner_), kind));
    }
    order = filter(order,
                   [&](const Loop& loop) { return loop.extent > 1 && uses(operand, loop.axis); });
    return pack_operand(builder_, launch_, operand, order);
  }

  // The body over the loops' variables, and neutral past the end of the reduction.
  Expr term() {
    const DType type = kernel_.body->type;
    Expr value = substitute(kernel_.body, point_);
    if (launch_.plan.packed[0] || launch_.plan.packed[1]) {
      std::vector<Expr> factors = operands_of(kernel_);
      for (int i : {0, 1}) {
        factors[i] =
            launch_.plan.packed[i] ? packed_read(factors[i]) : substitute(factors[i], point_);
      }
      value = cast(type, factors[0]) * cast(type, factors[1]);
    }
    return guard(inside_axes(kernel_, point_, [&](int axis) { return kernel_.axes[axis].reduces; }),
                 value, identity_of(kernel_.reducer, type));
  }

  Block accumulate() {
    const Expr value = term();
    const Counter lane = lane_of(inner_);
    // Lanes that share a sum are added one by one, which makes each a single multiply-add.
    const For::Kind lanes =
        of_kind(tile_, LoopKind::vector).empty() ? For::Kind::unroll : For::Kind::vector;
    Loads loads(builder_, lane);
    Block block;
    for (const Substitution& iteration : iterations(of_kind(inner_, LoopKind::unroll))) {
      const Expr lifted = loads.lift(substitute(value, iteration), block);
      append(block,
             repeat(lane, lanes, assign(at_iteration(sums_, iteration), lifted, kernel_.reducer)));
    }
    return block;
  }

  // The first sharer collects, through shared memory, what shuffles did not reach.
  Block gather_sums() {
    const KernelPlan& plan = launch_.plan;
    const int64_t parts = plan.sharers / plan.shufflers;
    if (parts == 1) return {};
    const Levels place =
        concat(filter(launch_.threads, [&](const Loop& loop) { return !reduces(loop); }), tile_);
    const int partial = builder_.buffer(
        "partial", Role::local, {kernel_.body->type, {parts, element_count(extents_of(place))}}, 1);
    const Index column = flatten(values_of(place), extents_of(place));
    Block block = only_if(
        {{sharer() % plan.shufflers, 1}},
        nest(tile_, assign({partial, {sharer() / plan.shufflers, column}}, builder_.read(sums_))));
    append(block, builder_.barrier());
    const Counter part = builder_.counter("part", parts - 1);
    const Expr theirs = builder_.read({partial, {part.value() + 1, column}});
    append(block, only_if({{sharer(), 1}},
                          repeat(part, parts <= kWarp ? For::Kind::unroll : For::Kind::serial,
                                 nest(tile_, assign(sums_, theirs, kernel_.reducer)))));
    return block;
  }

  Block finish() {
    std::vector<Result> results;
    for (const Substitution& iteration : iterations(of_kind(tile_, LoopKind::unroll))) {
      results.push_back({at_iteration(point_, iteration),
                         kernel_.body ? builder_.read(at_iteration(sums_, iteration)) : nullptr});
    }
    return store_results(builder_, launch_, results, lane_of(tile_));
  }

  Builder& builder_;
  const Launch& launch_;
  const Kernel& kernel_;
  Levels inner_;
  Substitution point_;
  // The loops that index the accumulators.
  Levels tile_;
  Address sums_;
};

}  // namespace

Block lower_unstaged(Builder& builder, const Launch& launch) {
  return Unstaged(builder, launch).lower();
}

}  // namespace opsmith::cuda
