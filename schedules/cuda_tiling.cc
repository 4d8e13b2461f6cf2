#include "schedules/cuda_tiling.h"

#include <algorithm>
#include <cmath>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/costs.h"
#include "schedules/cuda_axes.h"

namespace opsmith::cuda {
namespace {

// The model is too rough to justify leaving multiprocessors idle for a small gain.
constexpr double kIdlePenalty = 1.2;

struct Units {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int64_t threads = 1;
};

Units units_of(const ProductSize& size) {
  if (!size.instruction) return {};
  const Instruction& unit = *size.instruction;
  return {unit.rows, unit.columns, unit.depth, unit.rows * unit.columns / unit.sums.size()};
}

// Completes the tiling with a depth and stages, and gives infinity if it does not fit.
double estimate_cycles(const ProductSize& size, const TilingChoices& choices, const Target& target,
                       Tiling& tiling) {
  const GpuCosts& costs = *target.gpu_costs;
  const Units unit = units_of(size);
  const int64_t threads = tiling.workers_m * tiling.workers_n * tiling.workers_k * unit.threads;
  const int64_t sums = tiling.tile_m * tiling.tile_n * unit.m * unit.n / unit.threads;
  if (threads > (size.has_producers ? 2 * kGroup : 512) ||
      sums * size.sum_bytes > (size.instruction && threads <= 256 ? 512 : 256)) {
    return HUGE_VAL;
  }
  const int64_t m = tiling.workers_m * tiling.tile_m * unit.m;
  const int64_t n = tiling.workers_n * tiling.tile_n * unit.n;
  const int64_t row_bytes = m * size.bytes[0] + n * size.bytes[1];
  // Steps of 128 bytes, in a reduction that has several of them.
  tiling.tile_k = choices.tile_k[0];
  for (int64_t deeper : choices.tile_k) {
    const int64_t k = deeper * tiling.workers_k * unit.k;
    if ((k * size.bytes[0] <= 128 || deeper * unit.k <= 8) && 2 * k <= size.k)
      tiling.tile_k = deeper;
  }
  const int64_t k = tiling.tile_k * tiling.workers_k * unit.k;
  const int64_t steps = ceil_div(size.k, k);
  const bool in_groups = size.instruction && size.instruction->in_groups();
  const int64_t stage_bytes = k * row_bytes + (in_groups ? 0 : 16 * (m + n + 2 * k) + 256);
  tiling.stages =
      choices.stages[choices.stages[1] * stage_bytes <= target.shared_bytes_per_block ? 1 : 0];
  if (size.has_producers) {
    for (const int64_t stages : choices.stages) {
      if (stages * stage_bytes < target.shared_bytes_per_block) tiling.stages = stages;
    }
  }
  const int64_t result_bytes = tiling.workers_k * m * (n + 16) * size.sum_bytes;
  if (std::max(tiling.stages * stage_bytes, result_bytes + 128) > target.shared_bytes_per_block ||
      k * std::max(m, n) > 64 * threads * (size.instruction ? 4 : 1)) {
    return HUGE_VAL;
  }

  const int64_t blocks = size.batch * ceil_div(size.m, m) * ceil_div(size.n, n);
  const double in_turn = static_cast<double>(ceil_div(blocks, target.multiprocessors));
  const double warps = in_turn * static_cast<double>(ceil_div(threads, kWarp));
  const double products = tiling.tile_m * tiling.tile_n * tiling.tile_k;
  // Instructions that read shared memory, and the cycles that each keeps it busy.
  const double reads = tiling.tile_k * (size.instruction ? tiling.tile_m + tiling.tile_n / 2.0
                                                         : (tiling.tile_m + tiling.tile_n) / 4.0);
  const double read_cycles = in_groups ? 1.5 : size.instruction ? 4 : 2.5;
  const double copies =
      k * (m * size.bytes[0] * size.copy_cost[0] + n * size.bytes[1] * size.copy_cost[1]) /
      static_cast<double>(kVectorBytes * threads);
  const double issue = products * (size.instruction ? size.instruction->cost : 1) + costs.step / 4 +
                       (size.has_producers ? 0 : reads + copies);
  // A scheduler needs a few warps to hide latencies.
  const double compute = issue * (std::ceil(warps / costs.schedulers) + 0.4) + costs.step;
  const double shared = warps * reads * read_cycles + in_turn * k * row_bytes / 128;
  const double fetch = in_turn * k * row_bytes / costs.l2_bytes_per_cycle;
  const double step = std::max({compute, shared, fetch}) + 0.1 * (compute + shared + fetch);
  const double finish = in_turn * m * n * (tiling.workers_k + 2.0) / 16;
  return (steps * step + finish + costs.latency) *
         (blocks < target.multiprocessors ? kIdlePenalty : 1);
}

}  // namespace

TilingChoices tiling_choices(const ProductSize& size) {
  const Units unit = units_of(size);
  const int64_t m = ceil_div(size.m, unit.m);
  const int64_t n = ceil_div(size.n, unit.n);
  const int64_t k = ceil_div(size.k, unit.k);
  if (size.has_producers) {
    return {up_to(m, {1, 2}),
            up_to(n / 8, {1, 2}),
            {1},
            up_to(m, {1, 2}),
            n < 8 ? std::vector{power_above(n)} : up_to(n, {8, 16, 32}),
            {4},
            {3, 4, 5, 6, 8}};
  }
  if (size.instruction && size.instruction->in_groups()) {
    return {up_to(m, {1, 2, 4}), up_to(n / 8, {1, 2}),  {1},
            up_to(m, {1, 2}),    up_to(n, {8, 16, 32}), {4},
            {3, 4, 6, 8}};
  }
  if (size.instruction) {
    return {
        up_to(m, {1, 2, 4, 8}), up_to(n, {1, 2, 4}),    up_to(k, {1, 2, 4}), up_to(m, {1, 2, 4}),
        up_to(n, {1, 2, 4, 8}), up_to(k, {1, 2, 3, 4}), {2, 3, 4, 6}};
  }
  return {up_to(m / 2, {4, 8, 16, 32}),
          up_to(n / 4, {2, 4, 8, 16, 32}),
          up_to(k / 8, {1, 2, 4, 8}),
          up_to(m / 4, {2, 4, 7, 8, 16}),
          up_to(n / 2, {2, 4, 8}),
          up_to(k, {4, 8, 16, 32}),
          {2, 3, 4, 6}};
}

Estimate best_tiling(const ProductSize& size, const Target& target) {
  const TilingChoices choices = tiling_choices(size);
  Estimate best{.cycles = HUGE_VAL};
  for (int64_t workers_m : choices.workers_m) {
    for (int64_t workers_n : choices.workers_n) {
      for (int64_t workers_k : choices.workers_k) {
        for (int64_t tile_m : choices.tile_m) {
          for (int64_t tile_n : choices.tile_n) {
            Tiling tiling{workers_m, workers_n, workers_k, tile_m, tile_n};
            const double cycles = estimate_cycles(size, choices, target, tiling);
            if (cycles < best.cycles) best = {tiling, cycles};
          }
        }
      }
    }
  }
  return best;
}

}  // namespace opsmith::cuda
