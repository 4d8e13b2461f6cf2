#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/codegen/cuda_calls.h"
#include "compiler/ir/operands.h"
#include "compiler/lower/cuda_loads.h"
#include "compiler/lower/cuda_multiply.h"
#include "compiler/lower/cuda_pipeline.h"
#include "compiler/lower/cuda_ring.h"
#include "compiler/lower/long_sum.h"

namespace opsmith::cuda {
namespace {

using Part = Attention::Part;

Expr index(const Index& value) { return index_value(DType::i32, value); }

class AttentionLauncher {
 public:
  AttentionLauncher(Builder& builder, const Site& site, const AttentionPlan& plan)
      : builder_(builder),
        plan_(plan),
        attention_(plan.attention),
        query_(attention_.query),
        scores_(site),
        sums_{site.definition, kernel(attention_.sums), site.target, site.blocks, site.threads},
        first_inner_(builder.levels(scores_.kernel, plan.scores.inner, "")),
        second_inner_(builder.levels(sums_.kernel, plan.sums.inner, "")),
        step_{plan.step, builder.counter("step", plan.step.extent)},
        turn_{plan.step, builder.counter("turn", plan.step.extent)},
        skips_(skips_keys(site.definition, attention_)),
        first_step_(builder.counter("first", plan.step.extent + 1)),
        end_step_(builder.counter("end", plan.step.extent + 1)),
        first_(skips_ ? first_step_.value() : 0),
        end_(skips_ ? end_step_.value() : Index(site.steps(plan.step))) {
    // A thread has the same queries in both products.
    for (size_t at = 0; at < sums_.threads.size(); ++at)
      sums_.threads[at].loop = plan.sums.threads[at];
    for (size_t at = 0; at < second_inner_.size(); ++at) {
      if (second_inner_[at].loop.axis == query_) second_inner_[at] = first_inner_[at];
    }
    const auto is_spatial = [&](const Loop& loop) { return loop.axis != query_ + 2; };
    score_tile_ = filter(first_inner_, is_spatial);
    sum_tile_ = filter(second_inner_, is_spatial);
    rows_ = filter(score_tile_, [&](const Loop& loop) { return loop.axis == query_; });
    score_point_ = scores_.point(concat(concat({step_}, scores_.threads), score_tile_));
  }

  Block lower() { return plan_.tiling.in_groups() ? lower_with_producers() : lower_alone(); }

 private:
  Block lower_alone() {
    const TileCopy queries(builder_, scores_, plan_.queries, "queries");
    const TileCopy keys(builder_, scores_, plan_.keys, "keys");
    const TileCopy values(builder_, sums_, plan_.values, "values");
    Block block = call(cuda_call::kAwaitInputs);
    append(block, queries.whole(0));
    const Block wait = queries.is_asynchronous() ? call(cuda_call::kWaitCopies, {}, {0}) : Block{};
    if (!wait.empty()) append(block, call(cuda_call::kCommitCopies));

    append(block, start_sums());
    const Pipeline pipeline(builder_, {&keys, &values}, plan_.tiling.stages - 1, first_, end_);
    Block steps =
        pipeline.fill(keys.is_asynchronous() || values.is_asynchronous() ? Block{} : wait);
    append(steps, run_steps(queries, keys, values,
                            [&](Block use) { return pipeline.step(step(), std::move(use)); }));
    append(block, with_live_steps(std::move(steps)));
    append(block, wait);
    append(block, finish());
    return block;
  }

  // Keys and values have a ring each, so that the next keys can land during a softmax.
  Block lower_with_producers() {
    const Counter producer = builder_.counter("producer", kGroup);
    Builder producers = builder_.with_threads(producer);
    const Index earlier = first_ * -1;
    const TileCopy queries(producers, scores_, plan_.queries, "queries");
    const TileCopy keys(producers, scores_, plan_.keys, "keys", earlier);
    const TileCopy values(producers, sums_, plan_.values, "values", earlier);
    const Ring once(builder_, producers, {&queries}, 0);
    keys_ring_.emplace(builder_, producers, std::vector{&keys}, step(), earlier);
    values_ring_.emplace(builder_, producers, std::vector{&values}, step(), earlier);

    Block consume = start_sums();
    append(consume, once.await());
    append(consume, run_steps(queries, keys, values, std::identity()));
    append(consume, finish());
    Block fills = keys_ring_->fill();
    append(fills, values_ring_->fill());
    Block produce = once.fill();
    append(produce, each_step(std::move(fills)));
    const Rings rings = {&once, &*keys_ring_, &*values_ring_};
    Block block = Ring::start(rings);
    append(block, with_live_steps(
                      Ring::in_roles(rings, producer, std::move(consume), std::move(produce))));
    return block;
  }

  Block start_sums() {
    Block block;
    for (int id = attention_.first; id <= attention_.sums; ++id) {
      const Kernel& own = kernel(id);
      if (attention_.part_of(id) != Part::per_row && id != attention_.sums) continue;
      const Levels& tile = id == attention_.sums ? sum_tile_ : rows_;
      reduced_[id] = registers(name_of(own), DType::f32, tile);
      append(block, nest(tile, assign(reduced_[id], identity_of(own.reducer, DType::f32))));
    }
    return block;
  }

  Index step() const { return step_.counter.value(); }
  const Kernel& kernel(int id) const { return scores_.definition.kernels[id]; }
  const std::string& name_of(const Kernel& own) const {
    return scores_.definition.buffers[own.output].name;
  }

  Address registers(const std::string& name, DType type, const Levels& levels) {
    return {builder_.buffer(name, Role::registers, {type, extents_of(levels)}), values_of(levels)};
  }

  // `expr` at `point`, with the results of the run's kernels taken from `values_`.
  Expr value_at(const Expr& expr, const Substitution& point, const Expr& reduced = nullptr) const {
    return rewrite(substitute(expr, point), [&](const Expr& node) {
      if (node->op == Op::reduced) return reduced;
      const auto found = values_.find(node->buffer);
      return found == values_.end() ? node : found->second;
    });
  }

  // The same for a term of a reduction whose axis is `key`, which is `neutral` past the last key.
  Expr term_at(const Expr& term, int key, const Expr& neutral) const {
    Substitution point = score_point_;
    point[key] = point[query_ + 1];
    return guard({{point[key], scores_.kernel.axes[query_ + 1].extent}}, value_at(term, point),
                 neutral);
  }

  // Assigns for each of the thread's scores, with the loads of masks and biases first.
  Block each_score(const Address& to, const Expr& value, Reducer reducer = Reducer::none) {
    const Counter& lane = score_tile_.back().counter;
    const bool in_vectors = std::ranges::count(to.indices, lane.value()) != 0;
    Loads loads(builder_, lane);
    Block block;
    Block stores;
    for (const Substitution& iteration : iterations({score_tile_.begin(), score_tile_.end() - 1})) {
      const Expr lifted = loads.lift(substitute(value, iteration), block);
      append(stores, repeat(lane, in_vectors ? For::Kind::vector : For::Kind::unroll,
                            assign(at_iteration(to, iteration), lifted, reducer)));
    }
    append(block, std::move(stores));
    return block;
  }

  Block share_rows(const Address& rows, Reducer reducer) {
    return builder_.shuffle(rows_, rows, reducer, plan_.tiling.sharers);
  }

  // The sums so far follow the maximum as it grows.
  Block raise_maximum(const Expr& term, const std::vector<Totals>& rescaled) {
    const Address& largest = reduced_[attention_.maximum];
    const Address before = registers("before", DType::f32, rows_);
    const Address factor = registers("factor", DType::f32, rows_);
    Block block = nest(rows_, assign(before, builder_.read(largest)));
    append(block, each_score(largest, term, Reducer::max));
    append(block, share_rows(largest, Reducer::max));
    append(block, nest(rows_, assign(factor, unary(Op::exp_or_zero, builder_.read(before) -
                                                                        builder_.read(largest)))));
    for (const auto& [tile, sums] : rescaled)
      append(block, nest(tile, assign(sums, builder_.read(sums) * builder_.read(factor))));
    return block;
  }

  // Runs the kernels from the scores' epilogue to the sums' factor.
  Block weigh(const Address& products, const std::vector<Totals>& rescaled) {
    Block block;
    for (int id = attention_.first; id < attention_.sums; ++id) {
      const Kernel& own = kernel(id);
      if (attention_.part_of(id) != Part::per_row) {
        const Address held = registers(name_of(own), own.epilogue->type, score_tile_);
        append(block,
               each_score(held, value_at(own.epilogue, score_point_, builder_.read(products))));
        values_[own.output] = builder_.read(held);
        continue;
      }
      const Expr neutral = identity_of(own.reducer, DType::f32);
      const Expr term = term_at(own.body, query_ + 1, neutral);
      if (id == attention_.maximum) {
        append(block, raise_maximum(term, rescaled));
        values_[own.output] = builder_.read(reduced_[id]);
        continue;
      }
      // A step adds one term to the total.
      const Address part = registers("part", DType::f32, rows_);
      append(block, nest(rows_, assign(part, neutral)));
      append(block, each_score(part, term, own.reducer));
      append(block, nest(rows_, assign(reduced_[id], builder_.read(part), own.reducer)));
    }
    return block;
  }

  // A group's `products` wait for the ring's tile, and end before they release it. They use the
  // registers `used`.
  Block when_filled(const std::optional<Ring>& ring, Block products,
                    const std::vector<Address>& used) const {
    if (!ring) return products;
    Block pins;
    for (const Address& address : used) {
      const TensorType& type = builder_.program().buffers[address.buffer].type;
      append(pins,
             call(cuda_call::kPinRegisters,
                  {{address.buffer, std::vector<Index>(type.shape.size())}}, {type.bytes() / 4}));
    }
    Block block = ring->await();
    append(block, pins);
    append(block, std::move(products));
    append(block, call(cuda_call::kWaitProducts, {}, {0}));
    append(block, pins);
    append(block, ring->release(step()));
    return block;
  }

  Block add_values(const TileCopy& values) {
    const Expr& operand = plan_.weights.value;
    const Expr weight = term_at(operand, query_ + 2, constant(operand->type, 0));
    StepProducts products{{nullptr, &values},
                          sums_.threads,
                          second_inner_,
                          step_.counter.value(),
                          reduced_[attention_.sums]};
    if (plan_.tiling.instruction) {
      const Address held = registers("factors", operand->type, score_tile_);
      Block block = each_score(held, weight);
      append(block,
             when_filled(values_ring_, multiply_from_registers(builder_, products, held.buffer),
                         {products.sums, held}));
      return block;
    }
    const SharedTile weights(builder_, plan_.weights, "weights");
    products.tiles[0] = &weights;
    const Levels place = concat(scores_.threads, score_tile_);
    Block block = each_score(
        weights.at(0, offset_along(place, query_), offset_along(place, query_ + 1)), weight);
    append(block, builder_.barrier());
    append(block, multiply(builder_, products));
    return block;
  }

  Block each_step(Block body) const {
    For loop{turn_.counter.id, plan_.step.extent, For::Kind::serial,
             let(step_.counter, first_ + turn_.counter.value(), std::move(body))};
    if (!end_.is_constant()) loop.limit = end_ - first_;
    return {{std::move(loop)}};
  }

  // `with_copies` makes a step of what uses its tiles.
  Block run_steps(const TileCopy& queries, const TileCopy& keys, const TileCopy& values,
                  const std::function<Block(Block)>& with_copies) {
    // The rows' totals take a term a step, and are banked with the sums.
    const int64_t additions =
        plan_.step.stride / (plan_.tiling.instruction ? plan_.tiling.instruction->depth : 1);
    LongSums long_sums(builder_, sums_.kernel, {turn_},
                       std::max(additions, kLongestRunOfProducts / kLongestRun));
    std::vector<Totals> rescaled;
    for (const auto& [id, address] : reduced_) {
      if (kernel(id).reducer != Reducer::sum) continue;
      const std::vector<Totals> parts =
          long_sums.add({id == attention_.sums ? sum_tile_ : rows_, address});
      if (std::ranges::count(attention_.rescaled, id) != 0)
        rescaled.insert(rescaled.end(), parts.begin(), parts.end());
    }

    const Address products = registers("products", DType::f32, score_tile_);
    Block use = nest(score_tile_, assign(products, constant(DType::f32, 0)));
    const StepProducts scores{{&queries, &keys}, scores_.threads, first_inner_, step(), products};
    append(use, when_filled(keys_ring_, multiply(builder_, scores), {products}));
    append(use, weigh(products, rescaled));
    append(use, add_values(values));
    return long_sums.around(each_step(with_copies(std::move(use))));
  }

  // Each warp finds the first and the last step in which any of the block's queries has a live key.
  Block with_live_steps(Block body) {
    if (!skips_) return body;
    const LiveRange& live = *sums_.kernel.live;
    const Size keys = scores_.kernel.axes[query_ + 1].extent;
    const Counter round = builder_.counter("round", ceil_div(plan_.queries.span(), kWarp));
    const Index row = round.value() * kWarp + builder_.thread() % kWarp;
    Substitution point = sums_.point({});
    point[query_] = point[query_] + row;
    const std::vector<Bound> exists = {{row, plan_.queries.span()},
                                       {point[query_], sums_.kernel.axes[query_].extent}};
    Block block;
    const auto extreme = [&](const Expr& key, Reducer reducer, const Index& neutral) {
      const Address held = registers("live", DType::i32, {});
      append(block, assign(held, index(neutral)));
      append(block,
             repeat(round, For::Kind::unroll,
                    assign(held, guard(exists, substitute(key, point), index(neutral)), reducer)));
      append(block, builder_.shuffle({}, held, reducer, kWarp));
      return binary(Op::min, binary(Op::max, builder_.read(held), index(0)), index(keys));
    };
    const Expr stride = index(plan_.step.stride);
    const Expr first_step = extreme(live.begin, Reducer::min, keys) / stride;
    const Expr end_step =
        (extreme(live.end, Reducer::max, 0) + index(plan_.step.stride - 1)) / stride;
    Block steps = {{Let{end_step_.id, 0, std::move(body), end_step}}};
    block.push_back({Let{first_step_.id, 0, std::move(steps), first_step}});
    return block;
  }

  Block finish() {
    Block block;
    for (int id = attention_.first; id < attention_.end(); ++id) {
      const Part part = attention_.part_of(id);
      const bool per_row = part == Part::per_row || part == Part::row_value;
      if (!per_row && id < attention_.sums) continue;
      Kernel own = kernel(id);
      if (part == Part::per_row && id != attention_.maximum)
        append(block, share_rows(reduced_[id], own.reducer));
      const Levels& tile = per_row ? rows_ : sum_tile_;
      const Substitution point = sums_.point(concat(sums_.threads, tile));
      const Expr value =
          value_at(own.epilogue, point, own.body ? builder_.read(reduced_[id]) : nullptr);
      values_[own.output] = value;
      if (!is_needed_outside(scores_.definition, attention_, id)) continue;
      own.epilogue = reduced(value->type);
      // The first of a row's sharers stores for them all.
      const std::vector<Bound> stores = {{per_row ? sums_.threads.back().counter.value() : 0, 1}};
      const Counter lane = per_row ? builder_.counter("lane", 1) : tile.back().counter;
      std::vector<Result> results;
      for (const Substitution& iteration :
           iterations({tile.begin(), tile.end() - (per_row ? 0 : 1)})) {
        results.push_back({at_iteration(point, iteration), substitute(value, iteration), stores});
        std::erase_if(results.back().point,
                      [&](const auto& axis) { return axis.first >= std::ssize(own.axes); });
      }
      append(block,
             store_results(builder_, {scores_.definition, own, scores_.target}, results, lane));
    }
    return block;
  }

  Builder& builder_;
  const AttentionPlan& plan_;
  const Attention& attention_;
  int query_;
  const Site& scores_;
  Site sums_;
  Levels first_inner_;
  Levels second_inner_;
  Level step_;
  // The block runs the steps in [first_, end_), which `turn_` counts from 0. If it skips keys,
  // those two are variables.
  Level turn_;
  bool skips_;
  Counter first_step_;
  Counter end_step_;
  Index first_;
  Index end_;
  std::optional<Ring> keys_ring_;
  std::optional<Ring> values_ring_;
  // The loops over a thread's scores, its sums, and the queries of either.
  Levels score_tile_;
  Levels sum_tile_;
  Levels rows_;
  Substitution score_point_;
  // The registers of each kernel that reduces the keys, by its position.
  std::map<int, Address> reduced_;
  // What the kernels so far give at the thread's point, by their outputs.
  std::map<int, Expr> values_;
};

}  // namespace

Block lower_attention(Builder& builder, const Site& site, const AttentionPlan& plan) {
  return AttentionLauncher(builder, site, plan).lower();
}

}  // namespace opsmith::cuda
