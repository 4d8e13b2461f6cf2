// A staged product whose warps have roles. A group of producers copies the tiles, and the kernel's
// own threads consume them. Each slot has two phase barriers, `full` and `empty`, so nobody waits
// for the whole block, and the producers run on into the next round during an epilogue.

#include <algorithm>

#include "compiler/codegen/cuda_calls.h"
#include "compiler/ir/operands.h"
#include "compiler/lower/cuda_loads.h"
#include "compiler/lower/cuda_multiply.h"

namespace opsmith::cuda {
namespace {

// A thread's registers where there are two groups of consumers. All three start with 168.
struct Registers {
  int64_t producer;
  int64_t consumer;
};
constexpr Registers kWithBoxes = {40, 232};
constexpr Registers kWithThreads = {120, 192};
// How many pairs of results a thread has in flight.
constexpr size_t kResultsAtOnce = 8;

class Roles {
 public:
  Roles(Builder& builder, const Launch& launch)
      : builder_(builder),
        launch_(launch),
        kernel_(launch.kernel),
        staging_(*launch.plan.staging),
        producer_(builder.counter("producer", kGroup)),
        producers_(builder.with_threads(producer_)),
        rounds_(launch.blocks.begin() + std::ssize(launch.plan.blocks), launch.blocks.end()),
        step_(builder.counter("step", staging_.step.extent)),
        earlier_(flatten(values_of(rounds_), extents_of(rounds_)) * step_.extent),
        copies_{TileCopy(producers_, launch, staging_.tiles[0], "left", earlier_),
                TileCopy(producers_, launch, staging_.tiles[1], "right", earlier_)},
        slots_(staging_.tiles[0].slots),
        // These follow the tiles, which need the start's alignment.
        barriers_(builder.buffer("barriers", Role::local, {DType::i64, {2, slots_}}, kTilePhase)) {
    for (const TileCopy& copy : copies_) {
      Block boxes = copy.in_boxes(step_.value(), full(step_.value()));
      box_bytes_ += boxes.empty() ? Size() : copy.tile().type().bytes() / slots_;
      append(copy.is_asynchronous() ? started_ : stored_,
             boxes.empty() ? copy.whole(step_.value()) : Block{});
      append(boxes_, std::move(boxes));
    }
  }

  Block lower() {
    const int64_t consumers = builder_.threads();
    const Index thread = Index::variable(Routine::kThread, consumers + kGroup);
    If roles{{{thread, consumers}},
             let_digits(launch_.threads, builder_.thread(), nest(rounds_, consume())),
             let(producer_, thread - consumers, produce())};
    if (consumers > kGroup) {
      const Registers registers = threads_copy() ? kWithThreads : kWithBoxes;
      roles.body.insert(roles.body.begin(),
                        call(cuda_call::kTakeRegisters, {}, {registers.consumer})[0]);
      roles.otherwise.insert(roles.otherwise.begin(),
                             call(cuda_call::kGiveRegisters, {}, {registers.producer})[0]);
    }
    Block block = only_if({{thread, 1}}, start_barriers());
    append(block, call(cuda_call::kBarrier));
    append(block, call(cuda_call::kAwaitInputs));
    block.push_back({std::move(roles)});
    return block;
  }

 private:
  bool threads_copy() const { return !started_.empty() || !stored_.empty(); }
  Address full(const Index& step) const { return {barriers_, {0, (earlier_ + step) % slots_}}; }
  Address empty(const Index& step) const { return {barriers_, {1, (earlier_ + step) % slots_}}; }

  // A slot's barriers go through one phase each time that it is used.
  Block await(const Address& barrier, int64_t uses_ago) const {
    const Index use = (earlier_ + step_.value()) / slots_;
    return call(cuda_call::kAwaitPhase, {barrier}, {}, {{(use + uses_ago) % 2, 1}});
  }

  Block start_barriers() const {
    const int64_t producing =
        (boxes_.empty() ? 0 : 1) + (started_.empty() ? 0 : kGroup) + (stored_.empty() ? 0 : kGroup);
    const Counter slot = builder_.counter("slot", slots_);
    Block each = call(cuda_call::kStartPhases, {{barriers_, {0, slot.value()}}}, {producing});
    append(each, call(cuda_call::kStartPhases, {{barriers_, {1, slot.value()}}},
                      {builder_.threads() / kWarp}));
    Block block = repeat(slot, For::Kind::unroll, std::move(each));
    if (!boxes_.empty()) append(block, call(cuda_call::kPublishTiles));
    return block;
  }

  Block produce() const {
    const Address filled = full(step_.value());
    const Bound is_first{producer_.value(), 1};
    Block step = await(empty(step_.value()), 1);
    if (!boxes_.empty()) {
      Block first = call(cuda_call::kArriveExpecting, {filled}, {box_bytes_});
      append(first, boxes_);
      append(step, threads_copy() ? only_if({is_first}, std::move(first)) : std::move(first));
    }
    if (!started_.empty()) {
      append(step, started_);
      append(step, call(cuda_call::kArriveAfterCopies, {filled}));
    }
    if (!stored_.empty()) {
      append(step, stored_);
      append(step, call(cuda_call::kPublishTiles));
      append(step, call(cuda_call::kArrive, {filled}));
    }
    Block block = nest(rounds_, repeat(step_, For::Kind::serial, std::move(step)));
    if (!started_.empty()) {
      // A thread outlasts its copies.
      append(block, call(cuda_call::kCommitCopies));
      append(block, call(cuda_call::kWaitCopies, {}, {0}));
    }
    return threads_copy() ? block : only_if({is_first}, std::move(block));
  }

  Block release(const Index& step) const {
    return only_if({{builder_.thread() % kWarp, 1}, {step, step_.extent}},
                   call(cuda_call::kArrive, {empty(step)}));
  }

  // One round. A step's products run on during the next, which then frees their slot.
  Block consume() {
    const Levels inner = builder_.levels(kernel_, launch_.plan.inner, "");
    const Levels tile =
        filter(inner, [&](const Loop& loop) { return loop.axis != staging_.step.axis; });
    const Address sums{
        builder_.buffer("sums", Role::registers, {kernel_.body->type, extents_of(tile)}),
        values_of(tile)};
    Block step = await(full(step_.value()), 0);
    // The thread that started such a copy has moved on before it lands.
    if (!started_.empty()) append(step, call(cuda_call::kPublishTiles));
    append(step,
           multiply(builder_,
                    {{&copies_[0], &copies_[1]}, launch_.threads, inner, step_.value(), sums}));
    append(step, call(cuda_call::kWaitProducts, {}, {1}));
    append(step, release(step_.value() - 1));

    const Block finish = call(cuda_call::kWaitProducts, {}, {0});
    LongSums long_sums(builder_, kernel_, {{staging_.step, step_}}, inner[0].counter.extent);
    long_sums.add({tile, sums});
    Block block = nest(tile, assign(sums, constant(kernel_.body->type, 0)));
    append(block, long_sums.around(repeat(step_, For::Kind::serial, std::move(step)), finish));
    append(block, finish);
    append(block, release(step_.extent - 1));
    append(block, store(tile, sums));
    return block;
  }

  // Straight from the registers, since the tiles' memory is already filling again.
  Block store(Levels tile, const Address& sums) const {
    const Substitution point = launch_.point(concat(launch_.threads, tile));
    const Index position = store_position(launch_.definition, kernel_);
    const int across = staging_.tiles[1].axis;
    Counter lane;
    if (position.stride(across) == 1 &&
        position.substitute({{across, 0}}).common_factor() % tile.back().counter.extent == 0) {
      lane = tile.back().counter;
      tile.pop_back();
    }
    Block block;
    std::vector<Result> results;
    const std::vector<Substitution> all = iterations(tile);
    for (const Substitution& each : all) {
      results.push_back({at_iteration(point, each), builder_.read(at_iteration(sums, each))});
      if (results.size() < kResultsAtOnce && &each != &all.back()) continue;
      append(block, store_results(builder_, launch_, results, lane));
      results.clear();
    }
    return block;
  }

  Builder& builder_;
  const Launch& launch_;
  const Kernel& kernel_;
  const Staging& staging_;
  Counter producer_;
  Builder producers_;
  Levels rounds_;
  Counter step_;
  // The steps of the rounds before this one.
  Index earlier_;
  std::array<TileCopy, 2> copies_;
  int64_t slots_;
  int barriers_;
  // A step's copies: by the copy engine, started by threads, and stored by threads.
  Block boxes_;
  Block started_;
  Block stored_;
  int64_t box_bytes_ = 0;
};

}  // namespace

Block lower_in_roles(Builder& builder, const Launch& launch) {
  return Roles(builder, launch).lower();
}

}  // namespace opsmith::cuda
