#include "schedules/cuda_product.h"

#include <algorithm>
#include <numeric>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/operands.h"
#include "schedules/cuda_axes.h"

namespace opsmith::cuda {
namespace {

using enum LoopKind;

// Positions in Grouped::axes.
enum Part { kBatch, kM, kN, kK };

// The blocks of this many rows run together, so that they share the right operand in L2.
constexpr int64_t kRowsTogether = 8;

// The spatial axes that only operand `left` has, those of the other, and so on for each Part.
std::vector<std::vector<int>> parts_of(const Definition& definition, const Kernel& kernel,
                                       int left) {
  std::vector<std::vector<int>> groups(4);
  const std::vector<Expr> operands = operands_of(kernel);
  if (operands.empty() || !table_axes(definition, kernel).empty()) return groups;
  for (int axis : spatial_axes(definition, kernel)) {
    const bool is_left = uses(operands[left], axis);
    groups[is_left == uses(operands[1 - left], axis) ? kBatch : is_left ? kM : kN].push_back(axis);
  }
  groups[kK] = reduction_axes(definition, kernel);
  return groups;
}

std::optional<Grouped> grouped_into(const Kernel& kernel,
                                    const std::vector<std::vector<int>>& parts) {
  if (parts[kM].empty() || parts[kN].empty() || parts[kK].empty()) return std::nullopt;
  return group_axes(kernel, parts);
}

std::optional<Grouped> as_product(const Definition& definition, const Kernel& kernel) {
  return grouped_into(kernel, parts_of(definition, kernel, 0));
}

int weights_of(const Definition& definition, const Kernel& kernel) {
  return is_known_at_load(definition, operands_of(kernel)[1]) ? 1 : 0;
}

// With the weights on the left. A single row is an axis that nothing uses.
std::optional<Grouped> as_few_rows(const Definition& definition, const Kernel& kernel) {
  std::vector<std::vector<int>> parts =
      parts_of(definition, kernel, weights_of(definition, kernel));
  if (parts[kN].empty()) {
    std::ranges::copy_if(parts[kBatch], std::back_inserter(parts[kN]),
                         [&](int axis) { return kernel.axes[axis].extent == 1; });
    std::erase_if(parts[kBatch], [&](int axis) { return kernel.axes[axis].extent == 1; });
  }
  return grouped_into(kernel, parts);
}

bool is_packed(const std::vector<Stage>& stages, int operand) {
  return std::ranges::count(stages, operand, &Stage::operand) != 0;
}

double copy_cost(const Definition& definition, const Grouped& product, int operand, int side) {
  const Expr value = operands_of(product.kernel)[operand];
  double nodes = 0;
  visit(value, [&](const Expr& node) { nodes += node->op == Op::guard ? 3 : 1; });
  const auto in_vectors = [&](int axis) {
    return runs_along(definition, product.kernel, value, axis) &&
           is_whole_vectors(definition, product.kernel, value, axis,
                            kVectorBytes / byte_size(value->type));
  };
  const bool wide = in_vectors(product.axes[kK]) || in_vectors(product.axes[kM + side]);
  return (2 + nodes) * (wide ? 1 : static_cast<double>(kVectorBytes) / byte_size(value->type));
}

ProductSize size_of(const Definition& definition, const Grouped& product, const Target& target,
                    int left = 0) {
  const std::vector<Stage> packing = packing_stages(definition, product.kernel);
  const auto extent = [&](Part part) { return product.extent(product.axes[part]); };
  ProductSize size{
      .batch = extent(kBatch),
      .m = extent(kM),
      .n = extent(kN),
      .k = extent(kK),
      .sum_bytes = byte_size(product.kernel.body->type),
      .instruction = instruction_for(product.kernel, target, Instruction::Scope::warp)};
  for (int operand : {0, 1}) {
    const int side = operand ^ left;
    size.bytes[side] = byte_size(operands_of(product.kernel)[operand]->type);
    size.copy_cost[side] =
        is_packed(packing, operand) ? 2 : copy_cost(definition, product, operand, side);
  }
  return size;
}

Tiling choose_tiling(const ProductSize& size, const Target& target, Knobs& knobs) {
  const TilingChoices choices = tiling_choices(size);
  const Tiling preferred = best_tiling(size, target).tiling;
  const std::string workers = size.instruction ? "warps" : "threads";
  return {knobs.number(workers + "_m", choices.workers_m, preferred.workers_m),
          knobs.number(workers + "_n", choices.workers_n, preferred.workers_n),
          knobs.number(workers + "_k", choices.workers_k, preferred.workers_k),
          knobs.number("tile_m", choices.tile_m, preferred.tile_m),
          knobs.number("tile_n", choices.tile_n, preferred.tile_n),
          knobs.number("tile_k", choices.tile_k, preferred.tile_k),
          knobs.number("stages", choices.stages, preferred.stages)};
}

// The cutters' remainders are left for blocks and steps.
struct Cutters {
  Cutter m;
  Cutter n;
  Cutter k;
};

std::vector<Loop> warp_loops(const Tiling& tiling, const Instruction& instruction, Cutters& cut) {
  const auto whole = [](Cutter& cutter, int64_t extent) {
    return cutter.take(extent, unroll).axis;
  };
  const WorkerLoops own = fragment_loops(instruction,
                                         {whole(cut.m, tiling.tile_m * instruction.rows),
                                          whole(cut.n, tiling.tile_n * instruction.columns),
                                          whole(cut.k, tiling.tile_k * instruction.depth)},
                                         {tiling.tile_m, tiling.tile_n, tiling.tile_k});
  return joined({{cut.k.take(tiling.workers_k, thread), cut.m.take(tiling.workers_m, thread),
                  cut.n.take(tiling.workers_n, thread)},
                 own.threads,
                 own.inner});
}

// `across` says of each operand whether the rows of its tile run across the reduction; a thread
// then takes runs of four from a row, and otherwise it takes interleaved rows.
std::vector<Loop> thread_loops(const Tiling& tiling, std::array<bool, 2> across, bool unrolled,
                               Cutters& cut) {
  const Loop run_m = cut.m.take(across[0] ? std::gcd(tiling.tile_m, 4) : 1, unroll);
  const Loop run_n = cut.n.take(across[1] ? std::gcd(tiling.tile_n, 4) : 1, vector);
  const Loop run_k = cut.k.take(4, unroll);
  // When each lane shares its reads of one operand with a neighbour, and of the other with the next
  // but one, shared memory serves 16-byte reads twice as fast.
  const Loop pair = cut.m.take(2, thread);
  const Loop threads_m = cut.m.take(tiling.workers_m / 2, thread);
  const Loop threads_n = cut.n.take(tiling.workers_n, thread);
  const Loop runs_k = cut.k.take(tiling.tile_k / 4, unrolled ? unroll : serial);
  return {cut.k.take(tiling.workers_k, thread),
          threads_m,
          threads_n,
          pair,
          runs_k,
          run_k,
          cut.m.take(tiling.tile_m / run_m.extent, unroll),
          run_m,
          cut.n.take(tiling.tile_n / run_n.extent, unroll),
          run_n};
}

// A block for each tile.
std::vector<Loop> block_loops(Cutter batch, Cutters& cut) {
  const Loop together = cut.m.take(
      cut.n.remaining() > kRowsTogether ? std::gcd(cut.m.remaining(), kRowsTogether) : 1, parallel);
  return {batch.take_rest(parallel), cut.m.take_rest(parallel), cut.n.take_rest(parallel),
          together};
}

// At most a block for each multiprocessor, over the patch of tiles that needs the fewest rounds.
// Of those patches the squarest reads least, since its blocks share their operands in L2.
std::vector<Loop> persistent_loops(Cutter batch, Cutters& cut, const Tiling& tiling,
                                   const Instruction& unit, int64_t most) {
  std::array<int64_t, 3> patch = {1, 1, 1};
  std::pair<int64_t, int64_t> least = {INT64_MAX, 0};
  for (int64_t m = 1; m <= std::min(most, cut.m.remaining()); ++m) {
    for (int64_t n = 1; n <= std::min(most / m, cut.n.remaining()); ++n) {
      const int64_t turns = ceil_div(batch.remaining(), most / m / n);
      const int64_t products = ceil_div(batch.remaining(), turns);
      const std::pair cost = {
          turns * ceil_div(cut.m.remaining(), m) * ceil_div(cut.n.remaining(), n),
          products * (m * tiling.workers_m * tiling.tile_m * unit.rows +
                      n * tiling.workers_n * tiling.tile_n * unit.columns)};
      if (cost < least) std::tie(least, patch) = std::pair(cost, std::array{products, m, n});
    }
  }
  return {batch.take(patch[0], parallel), cut.m.take(patch[1], parallel),
          cut.n.take(patch[2], parallel), batch.take_rest(serial),
          cut.m.take_rest(serial),        cut.n.take_rest(serial)};
}

// Whether the reduction has enough steps for groups.
bool is_deep(const ProductSize& size, const Instruction& in_groups) {
  return size.k >= std::min<int64_t>(256, 16 * in_groups.depth);
}

ProductSize few_rows_size_of(const Definition& definition, const Grouped& product,
                             const Target& target) {
  ProductSize size = size_of(definition, product, target, weights_of(definition, product.kernel));
  size.instruction = instruction_for(product.kernel, target, Instruction::Scope::group);
  size.has_producers = true;
  return size;
}

KernelSchedule schedule_tiles(const Definition& definition, const Grouped& product,
                              const ProductSize& size, const Target& target, Knobs& knobs) {
  const Tiling tiling = choose_tiling(size, target, knobs);
  KernelSchedule schedule{.stages = packing_stages(definition, product.kernel),
                          .fused = product.fused,
                          .prefetch = size.has_producers};
  Cutters cut{
      {product, product.axes[kM]}, {product, product.axes[kN]}, {product, product.axes[kK]}};
  std::vector<Loop> enclosed;
  if (size.instruction) {
    schedule.instruction = size.instruction->name;
    enclosed = warp_loops(tiling, *size.instruction, cut);
  } else {
    const auto across = [&](int operand) {
      return !lies_along_reduction(definition, product.kernel,
                                   {.value = operands_of(product.kernel)[operand],
                                    .depth_axis = product.axes[kK],
                                    .packed = is_packed(schedule.stages, operand)});
    };
    enclosed = thread_loops(tiling, {across(0), across(1)}, knobs.flag("unroll", true), cut);
  }
  const Cutter batch(product, product.axes[kBatch]);
  schedule.loops = without_absent(
      size.has_producers && knobs.flag("persistent", size.n >= size.instruction->rows)
          ? persistent_loops(batch, cut, tiling, *size.instruction, target.multiprocessors)
          : block_loops(batch, cut));
  schedule.loops.push_back(cut.k.take_rest(serial));
  for (int operand : {0, 1}) {
    schedule.stages.push_back(
        {operand, static_cast<int>(schedule.loops.size()), static_cast<int>(tiling.stages)});
  }
  schedule.loops.insert(schedule.loops.end(), enclosed.begin(), enclosed.end());
  return schedule;
}

}  // namespace

std::optional<ProductSize> product_size(const Definition& definition, const Kernel& kernel,
                                        const Target& target) {
  const std::optional<Grouped> product = as_product(definition, kernel);
  return product ? std::optional(size_of(definition, *product, target)) : std::nullopt;
}

KernelSchedule schedule_product(const Definition& definition, const Kernel& kernel,
                                const Target& target, Knobs& knobs) {
  const Grouped product = as_product(definition, kernel).value();
  ProductSize size = size_of(definition, product, target);
  // Not the default, because its code runs on no later generation.
  const Instruction* in_groups = instruction_for(product.kernel, target, Instruction::Scope::group);
  if (in_groups && std::min(size.m, size.n) >= 64 && is_deep(size, *in_groups)) {
    const int64_t form = knobs.variant("wgmma", {0, 1, 2}, 0);
    if (form != 0) size.instruction = in_groups;
    size.has_producers = form == 2;
  }
  return schedule_tiles(definition, product, size, target, knobs);
}

std::optional<ProductSize> few_rows_size(const Definition& definition, const Kernel& kernel,
                                         const Target& target) {
  const Instruction* in_groups = instruction_for(kernel, target, Instruction::Scope::group);
  if (!in_groups) return std::nullopt;
  const Expr weights = operands_of(kernel)[weights_of(definition, kernel)];
  const std::optional<Grouped> product = as_few_rows(definition, kernel);
  if (!product || !stays_narrow(definition, kernel, weights)) return std::nullopt;
  const ProductSize size = few_rows_size_of(definition, *product, target);
  return size.m >= in_groups->rows && size.n < in_groups->rows && is_deep(size, *in_groups)
             ? std::optional(size)
             : std::nullopt;
}

KernelSchedule schedule_few_rows(const Definition& definition, const Kernel& kernel,
                                 const Target& target, Knobs& knobs) {
  const Grouped product = as_few_rows(definition, kernel).value();
  return schedule_tiles(definition, product, few_rows_size_of(definition, product, target), target,
                        knobs);
}

}  // namespace opsmith::cuda
