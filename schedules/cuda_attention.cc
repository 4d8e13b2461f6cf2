#include "schedules/cuda_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "compiler/base/arithmetic.h"
#include "compiler/base/error.h"
#include "compiler/ir/operands.h"
#include "schedules/cuda_axes.h"

namespace opsmith::cuda {
namespace {

// Warps, the threads that share a query, tile_m, tile_n and stages.
using Sizes = std::array<int64_t, 5>;

std::vector<int> from_to(size_t first, size_t end) {
  std::vector<int> axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

size_t spatial_count(const Kernel& kernel) {
  return std::ranges::count(kernel.axes, false, &Axis::reduces);
}

AttentionTiling tiling_of(const Instruction* instruction, const Sizes& sizes) {
  const auto [warps, sharers, tile_m, tile_n, stages] = sizes;
  return {instruction, instruction ? warps : warps * kWarp / sharers, sharers, tile_m, tile_n,
          stages};
}

std::array<std::vector<int64_t>, 5> choices_of(const AttentionRun& run,
                                               const Instruction* instruction) {
  const std::vector<Axis>& axes = run.definition.kernels[run.attention.first].axes;
  const int64_t keys = ceil_div(axes[run.attention.query + 1].extent, 8);
  const int64_t rows =
      ceil_div(axes[run.attention.query].extent, instruction ? instruction->rows : 1);
  if (!instruction)
    return {up_to(rows, {1, 2, 4, 8}),
            {8, 16, 32},
            up_to(rows, {1, 2, 4, 8}),
            up_to(keys, {1, 2, 4, 8}),
            {2, 3, 4}};
  const int64_t sharers = instruction->sums.threads.back().extent;
  if (instruction->in_groups())
    return {up_to(rows, {1, 2}), {sharers}, {1}, up_to(keys, {8, 16}), {2, 3, 4}};
  return {up_to(rows, {1, 2, 4, 8}),
          {sharers},
          up_to(rows, {1, 2}),
          up_to(keys, {2, 4, 8, 16}),
          {2, 3, 4}};
}

// Blocks of 64 or 128 queries take 32 or 64 keys a step. With few queries the time goes to reading
// the keys, for which many small blocks are better.
Sizes ideal_sizes(const AttentionRun& run, const Instruction* instruction, const Target& target) {
  const int query = run.attention.query;
  const Kernel& sums = run.definition.kernels[run.attention.sums];
  const int64_t rows = sums.axes[query].extent;
  const int64_t columns = sums.axes[query + 1].extent;
  Sizes sizes = instruction  ? Sizes{4, 4, columns <= 64 ? 2 : 1, 4, 2}
                : rows >= 16 ? Sizes{8, 16, columns <= 128 ? 4 : 2, 4, 2}
                             : Sizes{8, 32, 2, 1, 2};
  if (instruction && instruction->in_groups()) sizes = {2, 4, 1, 16, 2};
  const auto span = [&] {
    return tiling_of(instruction, sizes).workers * sizes[2] * (instruction ? instruction->rows : 1);
  };
  const auto is_idle = [&] {
    return points_in(sums, from_to(0, query)) * ceil_div(rows, span()) < target.multiprocessors;
  };
  while (sizes[2] > 1 && (span() >= 2 * rows || is_idle())) sizes[2] /= 2;
  while (sizes[0] > 1 && (span() >= 2 * rows || (span() > 32 && is_idle()))) sizes[0] /= 2;
  // More than 32 scores a thread would spill.
  if (instruction && sizes[2] == 1 && rows > 16 && columns <= 128)
    sizes[3] = std::max<int64_t>(sizes[3], 8);
  return sizes;
}

// The nearest to the ideal that fits.
std::optional<AttentionRun::Form> form_for(const AttentionRun& run, const Instruction* instruction,
                                           const Target& target) {
  const Sizes ideal = ideal_sizes(run, instruction, target);
  const auto choices = choices_of(run, instruction);
  std::vector<std::pair<double, Sizes>> all = {{0, ideal}};
  // More stages never fit where fewer do not.
  for (size_t knob = 0; knob + 1 < choices.size(); ++knob) {
    for (auto [distance, sizes] : std::exchange(all, {})) {
      for (const int64_t value : choices[knob]) {
        sizes[knob] = value;
        all.emplace_back(distance + std::pow(std::log2(1.0 * value / ideal[knob]), 2), sizes);
      }
    }
  }
  std::ranges::sort(all);
  for (const auto& [distance, sizes] : all) {
    try {
      check_fits(plan_attention(run.definition, run.attention, tiling_of(instruction, sizes)),
                 target);
      return AttentionRun::Form{instruction, sizes};
    } catch (const InputError&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<AttentionRun> attention_at(const Definition& definition, int first,
                                         const Target& target) {
  const std::vector<Kernel>& kernels = definition.kernels;
  const auto is_product = [&](const Kernel& kernel) {
    const std::vector<Expr> operands = operands_of(kernel);
    return !operands.empty() && !is_known_at_load(definition, operands[1]) &&
           spatial_count(kernel) >= 2;
  };
  const auto sums = std::find_if(kernels.begin() + first + 1, kernels.end(), is_product);
  if (!is_product(kernels[first]) || sums == kernels.end()) return std::nullopt;
  // The queries' axes are the last of the rows', which neither keys nor values use.
  const size_t rows = spatial_count(kernels[first]) - 1;
  size_t batch = rows;
  const auto is_query = [&](int axis) {
    return !uses(operands_of(kernels[first])[1], axis) && !uses(operands_of(*sums)[1], axis);
  };
  while (batch > 0 && is_query(static_cast<int>(batch) - 1)) --batch;

  AttentionRun run{definition};
  int end = first;
  for (; end < kernels.size() && spatial_count(kernels[end]) >= rows; ++end) {
    const size_t spatial = spatial_count(kernels[end]);
    const Grouped grouped = group_axes(kernels[end], {from_to(batch, rows), from_to(rows, spatial),
                                                      from_to(spatial, kernels[end].axes.size())});
    run.definition.kernels[end] = grouped.kernel;
    run.fused.push_back(grouped.fused);
  }
  const std::optional<Attention> attention = find_attention(run.definition, first, end);
  if (!attention) return std::nullopt;
  run.attention = *attention;
  const auto in_scope = [&](Instruction::Scope scope) {
    return instruction_for(run.definition, run.attention, target, scope);
  };
  const auto portable = form_for(run, in_scope(Instruction::Scope::warp), target);
  if (!portable) return std::nullopt;
  run.portable = *portable;
  const Instruction* in_groups = in_scope(Instruction::Scope::group);
  if (in_groups && run.definition.kernels[first].axes[attention->query].extent >= in_groups->rows)
    run.with_producers = form_for(run, in_groups, target);
  return run;
}

std::vector<KernelSchedule> schedule_attention(const AttentionRun& run, Knobs& knobs) {
  constexpr std::array kNames = {"warps_m", "threads_n", "tile_m", "tile_n", "stages"};
  // Not the default, because its code runs on no later generation.
  const auto& [instruction, preferred] =
      run.with_producers && knobs.variant("wgmma", {0, 2}, 0) != 0 ? *run.with_producers
                                                                   : run.portable;
  const auto choices = choices_of(run, instruction);
  Sizes sizes{};
  for (size_t knob = 0; knob < sizes.size(); ++knob)
    sizes[knob] = knobs.number(kNames[knob], choices[knob], preferred[knob]);
  std::vector<KernelSchedule> schedules =
      plan_attention(run.definition, run.attention, tiling_of(instruction, sizes)).schedules();
  for (size_t at = 0; at < schedules.size(); ++at) schedules[at].fused = run.fused[at];
  return schedules;
}

}  // namespace opsmith::cuda
