// A staged product with producers, which run on into the next round during an epilogue.

#include <algorithm>

#include "compiler/codegen/cuda_calls.h"
#include "compiler/ir/operands.h"
#include "compiler/lower/cuda_loads.h"
#include "compiler/lower/cuda_multiply.h"
#include "compiler/lower/cuda_ring.h"

namespace opsmith::cuda {
namespace {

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
        step_(builder.counter("step", launch.steps(staging_.step))),
        earlier_(flatten(values_of(rounds_), extents_of(rounds_)) * step_.extent),
        copies_{TileCopy(producers_, launch, staging_.tiles[0], "left", earlier_),
                TileCopy(producers_, launch, staging_.tiles[1], "right", earlier_)},
        ring_(builder, producers_, {&copies_[0], &copies_[1]}, step_.value(), earlier_) {}

  Block lower() {
    Block block = Ring::start({&ring_});
    append(block,
           Ring::in_roles({&ring_}, producer_,
                          let_digits(launch_.threads, builder_.thread(), nest(rounds_, consume())),
                          nest(rounds_, repeat(step_, For::Kind::serial, ring_.fill()))));
    return block;
  }

 private:
  Block release(const Index& step) const {
    return only_if({{step, step_.extent}}, ring_.release(step));
  }

  // One round. A step's products run on during the next, which then frees their slot.
  Block consume() {
    const Levels inner = builder_.levels(kernel_, launch_.plan.inner, "");
    const Levels tile =
        filter(inner, [&](const Loop& loop) { return loop.axis != staging_.step.axis; });
    const Address sums{
        builder_.buffer("sums", Role::registers, {kernel_.body->type, extents_of(tile)}),
        values_of(tile)};
    Block step = ring_.await();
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
  Ring ring_;
};

}  // namespace

Block lower_in_roles(Builder& builder, const Launch& launch) {
  return Roles(builder, launch).lower();
}

}  // namespace opsmith::cuda
