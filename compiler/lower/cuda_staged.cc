#include <numeric>

#include "compiler/base/arithmetic.h"
#include "compiler/codegen/cuda_calls.h"
#include "compiler/ir/operands.h"
#include "compiler/lower/cuda_loads.h"
#include "compiler/lower/cuda_multiply.h"
#include "compiler/lower/cuda_pipeline.h"

namespace opsmith::cuda {
namespace {

// The sums take the place of the operands' tiles.
constexpr int kResultPhase = 2;
// How many vectors of results a thread has in flight.
constexpr int64_t kResultsAtOnce = 4;

class Staged {
 public:
  Staged(Builder& builder, const Launch& launch)
      : builder_(builder),
        launch_(launch),
        kernel_(launch.kernel),
        staging_(*launch.plan.staging),
        copies_{TileCopy(builder, launch, staging_.tiles[0], "left"),
                TileCopy(builder, launch, staging_.tiles[1], "right")},
        inner_(builder.levels(kernel_, launch.plan.inner, "")),
        tile_(filter(inner_, [&](const Loop& loop) { return loop.axis != staging_.step.axis; })),
        sums_{builder.buffer("sums", Role::registers, {kernel_.body->type, extents_of(tile_)}),
              values_of(tile_)} {}

  Block lower() {
    const Pipeline pipeline(builder_, {&copies_[0], &copies_[1]}, staging_.lead(), 0,
                            launch_.steps(staging_.step));
    Block block = pipeline.fill(launch_.place ? Block{} : call(cuda_call::kAwaitInputs));
    append(block, nest(tile_, assign(sums_, constant(kernel_.body->type, 0))));
    append(block, run_steps(pipeline));
    append(block, finish_products());
    append(block, builder_.barrier());
    const int results = share_sums(block);
    append(block, builder_.barrier());
    append(block, finish(results));
    return block;
  }

 private:
  Block finish_products() const {
    return staging_.in_groups() ? call(cuda_call::kWaitProducts, {}, {0}) : Block{};
  }

  Block run_steps(const Pipeline& pipeline) {
    const Counter step = builder_.counter("step", launch_.steps(staging_.step));
    Block body = pipeline.step(
        step.value(),
        multiply(builder_,
                 {{&copies_[0], &copies_[1]}, launch_.threads, inner_, step.value(), sums_}));
    const Levels adding =
        filter(inner_, [&](const Loop& loop) { return loop.axis == staging_.step.axis; });
    const int64_t additions = element_count(extents_of(adding)) /
                              (staging_.instruction ? staging_.instruction->depth : 1);
    LongSums long_sums(builder_, kernel_, {{staging_.step, step}}, additions);
    long_sums.add({tile_, sums_});
    return long_sums.around(repeat(step, For::Kind::serial, std::move(body)), finish_products());
  }

  // Puts every thread's sums in shared memory, and returns the buffer.
  int share_sums(Block& block) {
    const auto& [left, right] = staging_.tiles;
    const int results = builder_.buffer(
        "results", Role::local,
        {kernel_.body->type, {launch_.plan.sharers, left.span(), staging_.result_pitch}},
        kResultPhase);
    const Levels sharers =
        filter(launch_.threads, [&](const Loop& loop) { return loop.axis == staging_.step.axis; });
    const Levels place = concat(launch_.threads, tile_);
    const Address to{results,
                     {flatten(values_of(sharers), extents_of(sharers)),
                      offset_along(place, left.axis), offset_along(place, right.axis)}};
    append(block, nest(tile_, assign(to, builder_.read(sums_))));
    return results;
  }

  // The widest vector along the right operand's axis that the output takes whole.
  int64_t result_width() const {
    const Tile& tile = staging_.tiles[1];
    const Index position = store_position(launch_.definition, kernel_);
    if (position.stride(tile.axis) != 1) return 1;
    const int64_t widest = kVectorBytes / std::max(byte_size(kernel_.epilogue->type), 2);
    return std::gcd(std::gcd(widest, tile.span()),
                    position.substitute({{tile.axis, 0}}).common_factor());
  }

  // Neighbouring threads take neighbouring outputs, add up the sharers' parts, and store.
  Block finish(int results) {
    const auto& [left, right] = staging_.tiles;
    const bool down_columns =
        first_step(kernel_, store_position(launch_.definition, kernel_), left.axis) == 1;
    const Counter lane = builder_.counter("lane", down_columns ? 1 : result_width());
    const int64_t per_row = right.span() / lane.extent;
    const int64_t pieces = left.span() * per_row;
    const int64_t rounds = ceil_div(pieces, builder_.threads());
    const Counter batch = builder_.counter("batch", ceil_div(rounds, kResultsAtOnce));
    const int64_t at_once = ceil_div(rounds, batch.extent);
    std::vector<Result> finished;
    for (int64_t round = 0; round < at_once; ++round) {
      const Index number =
          (batch.value() * at_once + round) * builder_.threads() + builder_.thread();
      const Index row = down_columns ? number % left.span() : number / per_row;
      const Index column =
          (down_columns ? number / left.span() % per_row : number % per_row) * lane.extent +
          lane.value();
      Result result{.point = launch_.point({}), .bounds = {{number, pieces}}};
      result.point[left.axis] = result.point[left.axis] + row;
      result.point[right.axis] = result.point[right.axis] + column;
      for (int64_t sharer = 0; sharer < launch_.plan.sharers; ++sharer) {
        const Expr part = builder_.read({results, {sharer, row, column}});
        result.reduced = result.reduced ? result.reduced + part : part;
      }
      finished.push_back(std::move(result));
    }
    return repeat(batch, For::Kind::serial, store_results(builder_, launch_, finished, lane));
  }

  Builder& builder_;
  const Launch& launch_;
  const Kernel& kernel_;
  const Staging& staging_;
  std::array<TileCopy, 2> copies_;
  Levels inner_;
  // The loops that index the sums.
  Levels tile_;
  Address sums_;
};

}  // namespace

Block lower_staged(Builder& builder, const Launch& launch) {
  return Staged(builder, launch).lower();
}

}  // namespace opsmith::cuda
