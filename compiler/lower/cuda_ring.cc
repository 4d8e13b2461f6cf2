#include "compiler/lower/cuda_ring.h"

#include <algorithm>

#include "compiler/codegen/cuda_calls.h"

namespace opsmith::cuda {
namespace {

// A thread's registers where there are two groups of consumers. All three start with 168.
struct Registers {
  int64_t producer;
  int64_t consumer;
};
constexpr Registers kWithBoxes = {40, 232};
constexpr Registers kWithThreads = {120, 192};

}  // namespace

Ring::Ring(Builder& consumers, const Builder& producers, const std::vector<const TileCopy*>& copies,
           Index step, Index earlier)
    : consumers_(consumers),
      producer_(producers.thread()),
      step_(std::move(step)),
      earlier_(std::move(earlier)),
      slots_(copies[0]->tile().slots),
      barriers_(consumers.buffer("barriers", Role::local, {DType::i64, {2, slots_}}, kTilePhase)) {
  for (const TileCopy* copy : copies) {
    Block boxes = copy->in_boxes(step_, barrier(kFull, step_));
    if (boxes.empty()) {
      append(copy->is_asynchronous() ? started_ : stored_, copy->whole(step_));
    } else {
      box_bytes_ += copy->tile().type().bytes() / slots_;
      append(boxes_, std::move(boxes));
    }
  }
}

Address Ring::barrier(Barrier which, const Index& step) const {
  return {barriers_, {int64_t{which}, (earlier_ + step) % slots_}};
}

// A slot's barriers go through one phase each time that it is used.
Block Ring::await_use(Barrier which, int64_t uses_ago) const {
  const Index use = (earlier_ + step_) / slots_;
  return call(cuda_call::kAwaitPhase, {barrier(which, step_)}, {}, {{(use + uses_ago) % 2, 1}});
}

Block Ring::start_barriers() const {
  const int64_t producing =
      (boxes_.empty() ? 0 : 1) + (started_.empty() ? 0 : kGroup) + (stored_.empty() ? 0 : kGroup);
  const Counter slot = consumers_.counter("slot", slots_);
  Block each = call(cuda_call::kStartPhases, {{barriers_, {0, slot.value()}}}, {producing});
  append(each, call(cuda_call::kStartPhases, {{barriers_, {1, slot.value()}}},
                    {consumers_.threads() / kWarp}));
  Block block = repeat(slot, For::Kind::unroll, std::move(each));
  if (!boxes_.empty()) append(block, call(cuda_call::kPublishTiles));
  return block;
}

Block Ring::fill() const {
  const Address filled = barrier(kFull, step_);
  const Bound is_first{producer_, 1};
  Block block = await_use(kEmpty, 1);
  if (!boxes_.empty()) {
    Block first = call(cuda_call::kArriveExpecting, {filled}, {box_bytes_});
    append(first, boxes_);
    append(block, threads_copy() ? only_if({is_first}, std::move(first)) : std::move(first));
  }
  if (!started_.empty()) {
    append(block, started_);
    append(block, call(cuda_call::kArriveAfterCopies, {filled}));
  }
  if (!stored_.empty()) {
    append(block, stored_);
    append(block, call(cuda_call::kPublishTiles));
    append(block, call(cuda_call::kArrive, {filled}));
  }
  // A thread that no phase counts could fall two behind, and then wait for ever.
  return threads_copy() ? block : only_if({is_first}, std::move(block));
}

Block Ring::await() const {
  Block block = await_use(kFull, 0);
  // The thread that started such a copy has moved on before it lands.
  if (!started_.empty()) append(block, call(cuda_call::kPublishTiles));
  return block;
}

Block Ring::release(const Index& step) const {
  return only_if({{consumers_.thread() % kWarp, 1}},
                 call(cuda_call::kArrive, {barrier(kEmpty, step)}));
}

Block Ring::start(const Rings& rings) {
  Block barriers;
  for (const Ring* ring : rings) append(barriers, ring->start_barriers());
  Block block = only_if({{rings[0]->consumers_.thread(), 1}}, std::move(barriers));
  append(block, call(cuda_call::kBarrier));
  append(block, call(cuda_call::kAwaitInputs));
  return block;
}

Block Ring::in_roles(const Rings& rings, const Counter& producer, Block consume, Block produce) {
  const int64_t count = rings[0]->consumers_.threads();
  const Index thread = Index::variable(Routine::kThread, count + kGroup);
  const bool threads_copy = std::ranges::any_of(rings, &Ring::threads_copy);
  if (std::ranges::any_of(rings, [](const Ring* ring) { return !ring->started_.empty(); })) {
    // A thread outlasts its copies.
    append(produce, call(cuda_call::kCommitCopies));
    append(produce, call(cuda_call::kWaitCopies, {}, {0}));
  }
  if (!threads_copy) produce = only_if({{producer.value(), 1}}, std::move(produce));

  If roles{{{thread, count}}};
  if (count > kGroup) {
    const Registers registers = threads_copy ? kWithThreads : kWithBoxes;
    roles.body = call(cuda_call::kTakeRegisters, {}, {registers.consumer});
    roles.otherwise = call(cuda_call::kGiveRegisters, {}, {registers.producer});
  }
  append(roles.body, std::move(consume));
  append(roles.otherwise, let(producer, thread - count, std::move(produce)));
  return {{std::move(roles)}};
}

}  // namespace opsmith::cuda
