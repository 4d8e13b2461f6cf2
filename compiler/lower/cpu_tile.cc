#include "compiler/lower/cpu_tile.h"

#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/costs.h"
#include "compiler/ir/operands.h"
#include "compiler/lower/cpu_instruction.h"
#include "compiler/lower/cpu_lower.h"
#include "compiler/lower/cpu_prefetch.h"
#include "compiler/lower/long_sum.h"

namespace opsmith {
namespace {

// These keep the code small. A tile without its own copy tests its bounds at run time.
constexpr int64_t kMostBorderTiles = 2;
constexpr int64_t kMostCopies = 12;
constexpr int64_t kMostTailLengths = 7;

class TileLowering {
 public:
  TileLowering(const LoopNest& nest, const std::vector<Expr>& staged, const Target& target,
               Routine& routine, Program& program)
      : nest_(nest),
        kernel_(nest.kernel()),
        term_(term_of(kernel_)),
        staged_(staged),
        costs_(*target.cpu_costs),
        routine_(routine),
        program_(program),
        start_(tile_start(kernel_, nest.schedule().loops)) {
    for (size_t depth = start_; depth < nest.size(); ++depth) {
      all_.push_back(depth);
      if (!nest.reduces(depth)) spatial_.push_back(depth);
      if (nest.loop(depth).kind == LoopKind::vector && nest.loop(depth).extent > 1 && !vector_)
        vector_ = depth;
    }
    if (vector_) lanes_ = {*vector_};
    if (!nest.schedule().instruction.empty()) lanes_ = instruction_.emplace(nest).depths();
    if (vector_ && !reduces_lanes()) {
      const Buffer& output = program.buffers[kernel_.output];
      const DType type = output.type.dtype;
      if (flatten(kernel_.store, output.type.shape).stride(nest.loop(*vector_).axis).value_or(1) !=
          1) {
        turned_ = add_array({"turned", {type}, Role::local}, spatial_);
      }
    }
    if (!kernel_.body) return;
    held_ = spatial_;
    if (reduces_lanes()) held_.push_back(*vector_);
    accumulator_ = add_array({"acc", {kernel_.body->type}, Role::registers}, held_);
    sums_ =
        in_blocks() ? add_array({"block", {term_->type}, Role::registers}, held_) : accumulator_;
    if (instruction_) sums_ = instruction_->in_layout(sums_);
    if (!in_blocks()) accumulator_ = sums_;
    result_ = reduces_lanes()
                  ? add_array({"total", {kernel_.body->type}, Role::registers}, spatial_)
                  : accumulator_;
    plan_long_sum();
    condition_ = shared_condition();
  }

  Block build() {
    Substitution at;
    for (int axis = 0; axis < kernel_.axes.size(); ++axis)
      at[axis] = nest_.offset(axis, 0, nest_.size());
    return specialize(0, at, 1);
  }

 private:
  bool in_blocks() const { return term_ != kernel_.body; }
  bool is_in_block(size_t depth) const {
    return in_blocks() && nest_.loop(depth).axis + 1 == kernel_.axes.size();
  }
  bool reduces_lanes() const { return vector_ && nest_.reduces(*vector_); }
  bool varies_by_lane(const Bound& bound) const {
    return std::ranges::any_of(lanes_,
                               [&](size_t depth) { return bound.index.uses(nest_.id(depth)); });
  }
  static Expr load(const Address& address, DType type) {
    return read(type, address.buffer, address.indices);
  }

  // Gives the buffer a dimension for each of the loops.
  Address add_array(Buffer buffer, const std::vector<size_t>& depths) {
    Address address{static_cast<int>(program_.buffers.size())};

    for (size_t depth : depths) {
      buffer.type.shape.push_back(nest_.loop(depth).extent);
      address.indices.push_back(nest_.variable(depth));
    }
    program_.buffers.push_back(std::move(buffer));
    return address;
  }

  // A sum can be long inside the tile, and in the passes that reduction loops make around it.
  void plan_long_sum() {
    std::vector<Loop> chain;
    std::vector<size_t> depths;
    double passes = 1;
    for (size_t depth = 0; depth < nest_.size(); ++depth) {
      const Loop& loop = nest_.loop(depth);
      if (!nest_.reduces(depth) || loop.kind == LoopKind::vector || is_in_block(depth)) continue;
      if (depth < start_) {
        passes *= loop.extent;
      } else {
        chain.push_back(loop);
        depths.push_back(depth);
      }
    }
    runs_ = runs_of(kernel_, chain);
    if (runs_) {
      runs_->loop = depths[runs_->loop];
      // In memory, where it does not compete with the accumulators.
      banked_ = add_array({"banked", {DType::f32}, Role::local}, held_);
      spare_ = add_array({"spare", {DType::f32}, Role::registers}, held_);
    }
    if (passes > kLongestRun && kernel_.reducer == Reducer::sum && is_float(kernel_.body->type)) {
      const Buffer output = program_.buffers[kernel_.output];
      lost_ = static_cast<int>(program_.buffers.size());
      program_.buffers.push_back(
          {"lost", output.type, output.role == Role::local ? Role::local : Role::temporary});
    }
  }

  // What both factors are zero without, if all the lanes agree on it.
  Expr shared_condition() const {
    const std::vector<Expr> operands = operands_of(kernel_);
    const auto vanishes = [&](const Expr& factor) {
      return factor->op == Op::select && is_constant(factor->args[2], 0) &&
             factor->args[0] == operands[0]->args[0];
    };
    if (operands.empty() || in_blocks() || reduces_lanes() || instruction_ ||
        !std::ranges::all_of(operands, vanishes)) {
      return nullptr;
    }
    const Expr& condition = operands[0]->args[0];
    return vector_ && uses(condition, nest_.loop(*vector_).axis) ? nullptr : condition;
  }

  // Tests that condition around the loops that it does not depend on, and takes those off `loops`.
  Block under_condition(const Substitution& at, Block update, std::vector<size_t>& loops,
                        std::vector<Bound>& skips) const {
    std::vector<size_t> inner;
    std::vector<Bound> tested;
    for (; !loops.empty() && !uses(condition_, nest_.loop(loops.back()).axis); loops.pop_back()) {
      inner.insert(inner.begin(), loops.back());
      const auto waits = std::ranges::stable_partition(
          skips, [&](const Bound& bound) { return !bound.index.uses(nest_.id(loops.back())); });
      tested.insert(tested.end(), waits.begin(), waits.end());
      skips.erase(waits.begin(), waits.end());
    }
    return block_of({If{.body = nest_.around(inner, tested, std::move(update)),
                        .condition = substitute(condition_, at)}});
  }

  // The bounds that depend on no spatial axis but `axis`.
  std::vector<Bound> bounds_along(int axis) const {
    std::vector<Bound> bounds;
    const auto see = [&](const Expr& node) {
      bounds.insert(bounds.end(), node->bounds.begin(), node->bounds.end());
    };
    const std::vector<Expr> operands = operands_of(kernel_);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!staged_[i]) visit(operands[i], see);
    }
    if (operands.empty() && kernel_.body) visit(kernel_.body, see);
    visit(kernel_.epilogue, see);
    std::erase_if(bounds, [&](const Bound& bound) {
      for (int other = 0; other < kernel_.axes.size(); ++other) {
        if (!kernel_.axes[other].reduces && bound.index.uses(other) != (other == axis)) return true;
      }
      return false;
    });
    return bounds;
  }

  // The run of tiles along an axis in which its bounds hold; all but a few at each end, or else
  // every whole tile.
  Range interior(int axis, int64_t width) const {
    const int64_t extent = kernel_.axes[axis].extent;
    const std::vector<Bound> bounds = bounds_along(axis);
    const auto clear = [&](int64_t tile) {
      const Substitution at = {{axis, Index::variable(axis, width) + tile * width}};
      return std::all_of(bounds.begin(), bounds.end(), [&](const Bound& bound) {
        return Bound{bound.index.substitute(at), bound.extent}.always();
      });
    };
    const Range whole{0, extent / width - 1};
    Range run = whole;
    while (run.min <= run.max && run.min <= kMostBorderTiles && !clear(run.min)) ++run.min;
    while (run.min <= run.max && whole.max - run.max <= kMostBorderTiles && !clear(run.max))
      --run.max;
    return run.min > kMostBorderTiles || whole.max - run.max > kMostBorderTiles ? whole : run;
  }

  // Branches on the position of the tile along `axis` and each later spatial axis.
  Block specialize(int axis, Substitution at, int64_t copies) {
    if (axis == kernel_.axes.size() || kernel_.axes[axis].reduces) return tile(at);
    const Index inner = nest_.offset(axis, start_, nest_.size());
    const int64_t width = inner.range().max + 1;
    if (kernel_.axes[axis].extent.varies())
      return width == 1 ? specialize(axis + 1, at, copies) : specialize_in_range(axis, at, copies);
    // A new variable would hide which step of its block this is.
    if (width == 1 && !nest_.offset(axis, 0, nest_.place().shared).is_constant())
      return specialize(axis + 1, at, copies);
    const int64_t count = ceil_div(kernel_.axes[axis].extent, width);
    const Index position = nest_.offset(axis, 0, start_) / width;
    Range run = width > 1 ? interior(axis, width) : Range{0, count - 1};
    const int64_t cases = count - std::max<int64_t>(0, run.max - run.min);
    if (copies * cases > kMostCopies) {
      run = {0, count - 1};
    } else {
      copies *= cases;
    }

    // The outer loops stop at the axis's end, which `position` does not know and a new variable
    // does.
    const auto tiles = [&](int64_t first, int64_t how_many) {
      if (how_many > 1 && position.range().max == how_many - 1)
        return specialize(axis + 1, at, copies);
      Substitution here = at;
      const int variable =
          how_many > 1 ? routine_.add_variable(kernel_.axes[axis].name + ".tile") : 0;
      here[axis] = (Index::variable(variable, how_many) + first) * width + inner;
      Block body = specialize(axis + 1, here, copies);
      return how_many > 1 ? block_of({Let{variable, position - first, std::move(body)}}) : body;
    };
    Block block = run.min <= run.max ? tiles(run.min, run.max - run.min + 1) : Block();
    for (int64_t border = 0; border < count; ++border) {
      if (border == run.min) border = std::max(border, run.max + 1);
      if (border == count) break;
      block = block.empty()
                  ? tiles(border, 1)
                  : block_of({If{{{position - border, 1}}, tiles(border, 1), std::move(block)}});
    }
    return block;
  }

  // The same for an axis that varies. Each branch says how much of the axis is left, from which
  // code generation works out the tile's tail and its padding.
  Block specialize_in_range(int axis, const Substitution& at, int64_t copies) {
    const Size& extent = kernel_.axes[axis].extent;
    const Index start = nest_.offset(axis, 0, start_);
    const Index inner = nest_.offset(axis, start_, nest_.size());
    const int64_t width = inner.range().max + 1;
    const int64_t lanes =
        vector_ && nest_.loop(*vector_).axis == axis ? nest_.loop(*vector_).extent : 1;
    const bool is_padded = !bounds_along(axis).empty();
    const int64_t room = kernel_.body ? kMostCopies / copies - (is_padded ? 2 : 1) : 1;
    if (room < 1) return specialize(axis + 1, at, copies);
    const int64_t longest_tail = is_padded ? width : width - 1;
    const int64_t step = round_up(ceil_div(longest_tail, std::min(room, kMostTailLengths)), lanes);
    copies *= ceil_div(longest_tail, step) + (is_padded ? 2 : 1);

    Block block;
    const auto add_branch = [&](std::vector<Bound> bounds, const Substitution& here) {
      block =
          block_of({If{std::move(bounds), specialize(axis + 1, here, copies), std::move(block)}});
    };
    for (int64_t left = 0; left < longest_tail; left += step) {
      const int64_t most = std::min(left + step, longest_tail);
      add_branch({{start + most - extent, most - left}}, at);
    }
    if (!is_padded) {
      add_branch({{start + (width - 1), extent}}, at);
      return block;
    }
    Substitution first = at;
    first[axis] = inner;
    add_branch({{start, 1}, {width, extent}}, first);
    add_branch({{start - width, extent - 2 * width}}, at);
    return block;
  }

  // Lanes that lie apart in the output go through a local array and leave it in a loop, which is as
  // fast as storing each lane and far less code.
  Block write_output(const Address& output, const Expr& value,
                     const std::vector<Bound>& inside) const {
    Block block =
        nest_.around(spatial_, inside, block_of({Store{turned_.value_or(output), value}}));
    if (!turned_) return block;
    const int axis = nest_.loop(*vector_).axis;
    std::vector<size_t> loops = spatial_;
    std::stable_partition(loops.begin(), loops.end(),
                          [&](size_t depth) { return nest_.loop(depth).axis == axis; });
    append(block, nest_.around(loops, inside,
                               block_of({Store{output, load(*turned_, value->type)}}), axis));
    return block;
  }

  // A large output's lines arrive while the tile is computed, instead of stalling its stores.
  Block prefetch_output(Address output) const {
    const TensorType& type = program_.buffers[kernel_.output].type;
    if (!vector_ || reduces_lanes() || type.bytes().most() < costs_.uncached_bytes) return {};
    // Lanes that lie far apart would each need their own.
    const auto stride = flatten(kernel_.store, type.shape).stride(nest_.loop(*vector_).axis);
    if (stride && stride->most() > 4) return {};
    for (Index& index : output.indices) index = index.substitute({{nest_.id(*vector_), 0}});
    std::vector<size_t> loops = spatial_;
    std::erase(loops, *vector_);
    return nest_.around(loops, {}, block_of({Call{"prefetch", {output}}}));
  }

  Block tile(const Substitution& at) {
    Address output{kernel_.output};
    for (const Index& index : kernel_.store) output.indices.push_back(index.substitute(at));
    std::vector<Bound> stored;
    for (size_t depth : spatial_) {
      const int axis = nest_.loop(depth).axis;
      stored.push_back({at.at(axis), kernel_.axes[axis].extent});
    }
    for (const Bound& bound :
         bounds_inside(kernel_.store, program_.buffers[kernel_.output].type.shape)) {
      stored.push_back({bound.index.substitute(at), bound.extent});
    }
    const auto write = [&](const Expr& value) { return write_output(output, value, stored); };
    const Expr epilogue = rewrite(substitute(kernel_.epilogue, at), [&](const Expr& node) {
      return node->op == Op::reduced ? load(result_, node->type) : node;
    });
    if (!kernel_.body) return write(epilogue);

    const DType type = kernel_.body->type;
    const Expr identity = identity_of(kernel_.reducer, type);
    Block block = prefetch_output(output);
    append(block, nest_.around(held_, {}, block_of({Store{accumulator_, identity}})));
    append(block, in_runs(accumulate(at)));
    if (reduces_lanes()) {
      append(block, nest_.around(spatial_, {}, block_of({Store{result_, identity}})));
      append(block,
             nest_.around(held_, {},
                          block_of({Store{result_, load(accumulator_, type), kernel_.reducer}})));
    }
    // With reduction loops outside the tile, every pass but the first adds what the output holds,
    // and every pass but the last leaves its result there.
    std::vector<Bound> first;
    std::vector<Bound> last;
    for (size_t depth = 0; depth < start_; ++depth) {
      if (!nest_.reduces(depth)) continue;
      const Loop& loop = nest_.loop(depth);
      first.push_back({nest_.variable(depth), 1});
      last.push_back(
          {nest_.variable(depth) - (kernel_.axes[loop.axis].extent - 1) / loop.stride % loop.extent,
           1});
    }
    if (!first.empty()) block.push_back(add_earlier_passes(output, first, stored));
    if (first.empty() || kernel_.epilogue->op == Op::reduced) {
      append(block, write(epilogue));
    } else {
      block.push_back({If{last, write(epilogue), write(load(result_, type))}});
    }
    return block;
  }

  Block in_runs(Block sums) const {
    if (!runs_) return sums;
    std::vector<size_t> inside = held_;
    std::erase_if(inside, [&](size_t depth) { return depth < runs_->loop; });
    bank_every(sums, nest_.id(runs_->loop), runs_->steps,
               nest_.around(inside, {}, bank(banked_, accumulator_, spare_)), routine_);
    Block block = nest_.around(held_, {}, block_of({Store{banked_, constant(DType::f32, 0)}}));
    append(block, std::move(sums));
    append(block,
           nest_.around(held_, {},
                        block_of({Store{accumulator_, load(banked_, DType::f32), Reducer::sum}})));
    return block;
  }

  // Many passes also hand on what adding to the output has lost.
  Stmt add_earlier_passes(const Address& output, const std::vector<Bound>& first,
                          const std::vector<Bound>& stored) const {
    const DType type = kernel_.body->type;
    Block start;
    Block add;
    if (lost_) {
      const Address lost{*lost_, output.indices};
      start = nest_.around(spatial_, stored, block_of({Store{lost, constant(type, 0)}}));
      add = {{Store{result_, load(lost, type), Reducer::sum}},
             {Store{lost, lost_in_sum(load(output, type), load(result_, type))}}};
    }
    add.push_back({Store{result_, load(output, type), kernel_.reducer}});
    return {If{first, std::move(start), nest_.around(spatial_, stored, std::move(add))}};
  }

  // Removes from a guard that gives `neutral` the bounds on which the whole update can be skipped.
  Expr peel(const Expr& value, const Expr& neutral, std::vector<Bound>& skips) const {
    if (value->op != Op::guard) return value;
    const Expr& otherwise = value->args[1];
    if (otherwise->op != Op::constant || otherwise->real != neutral->real ||
        otherwise->integer != neutral->integer)
      return value;
    std::vector<Bound> kept;
    for (const Bound& bound : value->bounds)
      (varies_by_lane(bound) ? kept : skips).push_back(bound);
    return guard(kept, peel(value->args[0], neutral, skips), value->args[1]);
  }

  // What one point adds to its accumulator. `skips` gains the bounds outside which that is
  // nothing.
  // Unless `whole`, it allows for lanes past the end of their axis.
  Expr term(const Substitution& at, bool whole, std::vector<Bound>& skips) const {
    Substitution first_lane;
    for (const size_t depth : lanes_) first_lane[nest_.id(depth)] = 0;
    std::map<int, Bound> lanes_inside;
    for (size_t depth : all_) {
      const Loop& loop = nest_.loop(depth);
      if (loop.kind == LoopKind::serial) continue;
      const Bound inside{at.at(loop.axis), kernel_.axes[loop.axis].extent};
      skips.push_back({inside.index.substitute(first_lane), inside.extent});
      if (first_lane.contains(nest_.id(depth)) && !whole) lanes_inside[loop.axis] = inside;
    }
    const auto masked = [&](const Expr& source, const Expr& neutral) {
      std::vector<Bound> inside;
      for (const auto& [axis, bound] : lanes_inside) {
        if (uses(source, axis) || kernel_.axes[axis].reduces) inside.push_back(bound);
      }
      return guard(inside, peel(substitute(source, at), neutral, skips), neutral);
    };
    const DType type = term_->type;
    const std::vector<Expr> operands = operands_of(kernel_);
    if (operands.empty()) return masked(term_, identity_of(kernel_.reducer, type));
    Expr product;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Expr& source = condition_ ? operands[i]->args[1] : operands[i];
      Expr factor = staged_[i] ? staged_[i] : masked(source, constant(source->type, 0));
      // Not `cast`, which would fold a constant: a dot instruction needs its narrow factors.
      if (factor->type != type)
        factor = std::make_shared<ExprNode>(ExprNode{Op::cast, type, {factor}});
      product = product ? product * factor : factor;
    }
    if (!reduces_lanes() || whole) return product;
    return guard({lanes_inside.begin()->second}, product, constant(type, 0));
  }

  // Masks only the last vector of a reduction. Takes the loops that it wraps off `loops`, and their
  // bounds off `skips`.
  Block update_with_tail(const Substitution& at, const Store& masked, std::vector<size_t>& loops,
                         std::vector<Bound>& skips) const {
    const Store whole{sums_, term(at, true, skips), kernel_.reducer};
    const std::vector<Bound> all_skips = skips;
    std::vector<size_t> inner;
    while (!loops.empty() && (inner.empty() || !nest_.reduces(loops.back()))) {
      inner.insert(inner.begin(), loops.back());
      std::erase_if(skips,
                    [&](const Bound& bound) { return bound.index.uses(nest_.id(loops.back())); });
      loops.pop_back();
    }
    const Loop& lanes = nest_.loop(*vector_);
    const Index last_lane = at.at(lanes.axis).substitute({{nest_.id(*vector_), lanes.extent - 1}});
    return block_of({If{{{last_lane, kernel_.axes[lanes.axis].extent}},
                        nest_.around(inner, all_skips, block_of({whole})),
                        nest_.around(inner, all_skips, block_of({masked}))}});
  }

  // Starts a block's sums at zero, and then adds what the body makes of them to the accumulators.
  Block scale_block(const Substitution& at, Block sums) const {
    std::vector<Bound> skips;
    std::vector<Bound> lanes_inside;
    for (const size_t depth : spatial_) {
      const int axis = nest_.loop(depth).axis;
      const Bound inside{at.at(axis), kernel_.axes[axis].extent};
      if (depth == vector_) lanes_inside.push_back(inside);
      skips.push_back(vector_
                          ? Bound{inside.index.substitute({{nest_.id(*vector_), 0}}), inside.extent}
                          : inside);
    }
    const DType type = term_->type;
    const Expr scaled = rewrite(substitute(kernel_.body, at), [&](const Expr& node) {
      return node->op == Op::block_sum ? load(sums_, type) : node;
    });
    Block block = nest_.around(spatial_, {}, block_of({Store{sums_, constant(type, 0)}}));
    append(block, std::move(sums));
    const Store update{accumulator_, guard(lanes_inside, scaled, constant(scaled->type, 0)),
                       Reducer::sum};
    append(block, nest_.around(spatial_, skips, block_of({update})));
    return block;
  }

  Block accumulate(const Substitution& at) {
    std::vector<Bound> skips;
    const Store update{sums_, term(at, false, skips), kernel_.reducer};
    const auto first = std::ranges::find_if(
        all_, [&](size_t depth) { return !in_blocks() || is_in_block(depth); });
    std::vector<size_t> loops(first, all_.end());
    const bool has_tail =
        reduces_lanes() &&
        kernel_.axes[nest_.loop(*vector_).axis].extent % nest_.loop(*vector_).extent != 0;
    if (instruction_) loops.resize(loops.size() - lanes_.size());
    Block block = instruction_ ? instruction_->update(update.to, update.value, routine_)
                  : has_tail   ? update_with_tail(at, update, loops, skips)
                               : block_of({update});
    if (condition_) block = under_condition(at, std::move(block), loops, skips);
    block = nest_.around(loops, skips, std::move(block));
    if (in_blocks())
      block = nest_.around({all_.begin(), first}, {}, scale_block(at, std::move(block)));
    if (nest_.schedule().prefetch) add_prefetches(nest_, at, staged_, program_, block);
    return block;
  }

  const LoopNest& nest_;
  const Kernel& kernel_;
  Expr term_;
  // If it is not null, terms are added only where it holds.
  Expr condition_;
  const std::vector<Expr>& staged_;
  const CpuCosts& costs_;
  Routine& routine_;
  Program& program_;
  size_t start_;
  // Depths: of the tile's loops, of its spatial loops, and of the loops that index the accumulator.
  std::vector<size_t> all_;
  std::vector<size_t> spatial_;
  std::vector<size_t> held_;
  // Depths of the first vector loop, and of all the loops that become lanes.
  std::optional<size_t> vector_;
  std::vector<size_t> lanes_;
  std::optional<InstructionLoops> instruction_;
  // What the terms are added to: a block's sums, or else the accumulators.
  Address sums_;
  Address accumulator_;
  Address result_;
  std::optional<Address> turned_;
  // For a long sum. The loop of `runs_` is a depth.
  std::optional<Runs> runs_;
  Address banked_;
  Address spare_;
  std::optional<int> lost_;
};

}  // namespace

Block lower_tile(const LoopNest& nest, const std::vector<Expr>& staged, const Target& target,
                 Routine& routine, Program& program) {
  return TileLowering(nest, staged, target, routine, program).build();
}

}  // namespace opsmith
