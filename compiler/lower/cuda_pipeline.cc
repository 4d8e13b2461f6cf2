#include "compiler/lower/cuda_pipeline.h"

#include <algorithm>

#include "compiler/codegen/cuda_calls.h"

namespace opsmith::cuda {

Pipeline::Pipeline(Builder& builder, std::vector<const TileCopy*> copies, int64_t lead, Index first,
                   Index end)
    : copies_(std::move(copies)),
      lead_(lead),
      first_(std::move(first)),
      end_(std::move(end)),
      ahead_(builder.counter("ahead", copies_[0]->tile().step.extent)),
      barrier_(builder.barrier()) {}

Bound Pipeline::has_step(const Index& step) const {
  return end_.terms().empty() ? Bound{step, end_.constant()}
                              : Bound{end_ - 1 - step, ahead_.extent};
}

Block Pipeline::if_asynchronous(Block block) const {
  return std::ranges::any_of(copies_, &TileCopy::is_asynchronous) ? std::move(block) : Block{};
}

Block Pipeline::fill(Block await) const {
  Block weights;
  for (int64_t step = 0; step < lead_; ++step) {
    for (const TileCopy* copy : copies_) {
      if (has_step(first_ + step).never()) continue;
      const bool known = first_.is_constant();
      Block whole = copy->whole(known ? first_ + step : ahead_.value());
      append(copy->tile().packed ? weights : await,
             only_if({has_step(first_ + step)},
                     known ? std::move(whole) : let(ahead_, first_ + step, std::move(whole))));
    }
    append(await, if_asynchronous(call(cuda_call::kCommitCopies)));
  }
  append(weights, std::move(await));
  return weights;
}

// One barrier a step: it publishes this step's tiles, and frees the last step's for the next copy.
Block Pipeline::step(const Index& step, Block use) const {
  TileCopy::Halves next;
  for (const TileCopy* copy : copies_) {
    TileCopy::Halves own = copy->halves(ahead_.value());
    append(next.start, std::move(own.start));
    append(next.finish, std::move(own.finish));
  }
  const auto ahead = [&](Block body) {
    return only_if({has_step(step + lead_)}, let(ahead_, step + lead_, std::move(body)));
  };
  const bool in_groups = copies_[0]->tile().swizzled();
  Block block = if_asynchronous(call(cuda_call::kWaitCopies, {}, {lead_ - 1}));
  if (in_groups) append(block, call(cuda_call::kPublishTiles));
  append(block, barrier_);
  Block starts = ahead(std::move(next.start));
  append(starts, if_asynchronous(call(cuda_call::kCommitCopies)));
  // A group's products only start here, so they go first.
  append(block, std::move(in_groups ? use : starts));
  append(block, std::move(in_groups ? starts : use));
  append(block, ahead(std::move(next.finish)));
  if (in_groups) append(block, call(cuda_call::kWaitProducts, {}, {1}));
  return block;
}

}  // namespace opsmith::cuda
