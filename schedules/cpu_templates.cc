#include "schedules/cpu_templates.h"

#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/lower/shared_block.h"
#include "compiler/schedule/algorithms.h"
#include "compiler/schedule/operands.h"
#include "schedules/cpu_axes.h"
#include "schedules/cpu_kernel.h"

namespace opsmith {
namespace {

// What the temporaries of one shared block may take.
constexpr int64_t kSharedBytes = 512 * 1024;

int64_t bytes_in(const Definition& definition, Role role) {
  int64_t bytes = 0;
  for (const Buffer& buffer : definition.buffers)
    bytes += buffer.role == role ? buffer.type.bytes() : 0;
  return bytes;
}

// How many steps of their first axis the kernels take together, or 0 if they run one after another.
int64_t choose_shared_block(const Definition& definition, const Target& target, Knobs& knobs) {
  const std::optional<Definition> one_step = share_outer_loop(definition, 1);
  if (!one_step) return 0;
  const int64_t steps = definition.kernels.back().axes[0].extent;
  const int64_t step_bytes = std::max<int64_t>(1, bytes_in(*one_step, Role::local));
  // Every block reads the prepared weights again, so those favour large blocks; else small ones
  // win.
  const int64_t weight_bytes = bytes_in(definition, Role::prepared);
  const int64_t ideal =
      weight_bytes > 0 ? kSharedBytes / step_bytes : std::clamp<int64_t>(8192 / step_bytes, 1, 8);
  std::vector<int64_t> blocks = {0};
  int64_t preferred = 0;
  for (const int64_t block : {1, 2, 4, 6, 7, 8, 12, 14, 16, 18, 24, 28, 36, 48, 56}) {
    if (block > steps || block * step_bytes > 4 * kSharedBytes) break;
    blocks.push_back(block);
    const int64_t count = ceil_div(steps, block);
    const bool balanced = round_up(count, target.threads) * block <= steps + steps / 4;
    if (block <= ideal && balanced && (weight_bytes == 0 || block >= 6)) preferred = block;
  }
  if (preferred < steps && weight_bytes > 4 * kSharedBytes && preferred < 24) preferred = 0;
  return knobs.variant("shared_block", blocks, preferred);
}

Schedule schedule_kernels(const Definition& definition, Schedule schedule, const Target& target,
                          Knobs& knobs) {
  Definition applied = apply_algorithm(definition, schedule);
  std::vector<std::vector<std::vector<int>>> fused;
  for (Kernel& kernel : applied.kernels) {
    fused.push_back(contiguous_groups(applied, kernel));
    kernel = fuse_axes(kernel, fused.back());
  }
  schedule.shared_block = choose_shared_block(applied, target, knobs);
  // The kernel that does most of the work has the plain knob names; the others' are numbered.
  const int main = std::max(heaviest_reduction(applied), 0);
  for (int id = 0; id < applied.kernels.size(); ++id) {
    const Kernel& kernel = applied.kernels[id];
    const bool at_load = applied.buffers[kernel.output].role == Role::prepared;
    const Config none;
    Knobs defaults(none);
    knobs.set_prefix(id == main ? "" : "k" + std::to_string(id) + "_");
    schedule.kernels.push_back(schedule_cpu_kernel(
        applied, kernel, target, at_load ? 0 : schedule.shared_block, at_load ? defaults : knobs));
    schedule.kernels.back().fused = fused[id];
  }
  return schedule;
}

// Larger tiles save more products but have larger weights, which few tiles cannot amortise.
int preferred_winograd_tile(const Definition& definition) {
  constexpr int64_t kLeastPixels = 100;
  const Kernel& kernel = definition.kernels[0];
  const std::vector<Expr> operands = operands_of(kernel);
  const Expr& weights = operands[is_known_at_load(definition, operands[1]) ? 1 : 0];
  int64_t pixels = 1;
  for (int axis = 0; axis < kernel.axes.size(); ++axis)
    pixels *= uses(weights, axis) ? 1 : kernel.axes[axis].extent;
  return pixels >= kLeastPixels ? 4 : 2;
}

}  // namespace

Schedule cpu_direct(const Definition& definition, const Target& target, Knobs& knobs) {
  const int kernel = heaviest_reduction(definition);
  const bool unsigned_factor =
      target.has_int8_dot && kernel >= 0 && with_unsigned_factor(definition, kernel);
  return schedule_kernels(definition, {.unsigned_factor = unsigned_factor}, target, knobs);
}

Schedule cpu_winograd(const Definition& definition, const Target& target, Knobs& knobs) {
  const int64_t tile =
      knobs.variant(kWinogradTileKnob, {2, 4}, preferred_winograd_tile(definition));
  return schedule_kernels(definition, {.winograd_tile = static_cast<int>(tile)}, target, knobs);
}

bool cpu_favours_winograd(const Definition& definition) {
  // Thinner products leave most of the time to the transforms, or to reading the larger weights.
  constexpr int64_t kLeastChannels = 32;
  constexpr int64_t kLeastTiles = 9;
  constexpr double kMostWork = 0.7;
  const Definition rewritten = *winograd(definition, preferred_winograd_tile(definition));
  const Kernel& product = rewritten.kernels[heaviest_reduction(rewritten)];
  // Its axes are the tiles, a tile's two sides, the filters and the channels.
  const std::vector<Axis>& axes = product.axes;
  return axes[0].extent >= kLeastTiles &&
         std::min(axes[3].extent, axes[4].extent) >= kLeastChannels &&
         operation_count({rewritten.buffers, {product}}) <= kMostWork * operation_count(definition);
}

}  // namespace opsmith
