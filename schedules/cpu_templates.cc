#include "schedules/cpu_templates.h"

#include <algorithm>

#include "compiler/algorithms/safeguard.h"
#include "compiler/base/arithmetic.h"
#include "compiler/ir/costs.h"
#include "compiler/ir/fuse_axes.h"
#include "compiler/ir/operands.h"
#include "compiler/lower/dependences.h"
#include "compiler/lower/placement.h"
#include "schedules/cpu_axes.h"
#include "schedules/cpu_kernel.h"
#include "schedules/cpu_sharing.h"

namespace opsmith {
namespace {

// Enough for a long sum's passes to need no remainder.
constexpr int64_t kMostInnerBlocks = 256;

int64_t bytes_in(const Definition& definition, Role role) {
  int64_t bytes = 0;
  for (const Buffer& buffer : definition.buffers)
    bytes += buffer.role == role ? buffer.type.bytes() : Size();
  return bytes;
}

// What one step of the blocked axis takes of the temporaries that stay inside the shared loops.
int64_t step_bytes(const Definition& definition, const Sharing& sharing) {
  const std::map<int, SharedAxis::Member>& members = sharing.outer[0].members;
  int64_t bytes = 0;
  for (const auto& [id, member] : members) {
    Buffer output = definition.buffers[definition.kernels[id].output];
    if (output.role != Role::temporary) continue;
    if (!output.type.shape.empty() && output.type.shape.back() != sharing.outer.back().steps)
      pad_rows(output.type);
    bytes += output.type.bytes();
  }
  for (const SharedAxis& axis : sharing.outer) bytes /= axis.steps;
  return std::max<int64_t>(bytes, 1);
}

// The constant factors of the kernels' products, which every block reads again.
int64_t weight_bytes(const Definition& definition, const Sharing& sharing) {
  int64_t bytes = 0;
  for (const auto& [id, member] : sharing.outer[0].members) {
    for (const Expr& operand : operands_of(definition.kernels[id])) {
      if (!is_known_at_load(definition, operand)) continue;
      visit(operand, [&](const Expr& node) {
        if (node->buffer >= 0) bytes += definition.buffers[node->buffer].type.bytes();
      });
    }
  }
  return bytes;
}

// The values up to the first that takes all the steps.
std::vector<int64_t> up_to_whole(std::vector<int64_t> values, int64_t steps) {
  const auto whole = std::ranges::lower_bound(values, steps);
  if (whole != values.end()) values.erase(whole + 1, values.end());
  return values;
}

struct Blocks {
  int64_t outer = 0;
  int64_t inner = 0;
};

class BlockChoice {
 public:
  BlockChoice(const Definition& definition, const Sharing& sharing, const Target& target)
      : definition_(definition),
        sharing_(sharing),
        axis_(sharing.outer.back()),
        target_(target),
        room_(target.cpu_costs->shared_block_bytes),
        step_bytes_(step_bytes(definition, sharing)),
        weight_bytes_(weight_bytes(definition, sharing)) {}

  Blocks choose(Knobs& knobs) const {
    // Both factors of each product change from call to call, as in attention.
    const bool streams = sharing_.feeds_product && weight_bytes_ == 0;
    std::vector<int64_t> blocks = {1, 2, 4, 6, 7, 8, 12, 14, 16, 18, 24, 28, 36, 48, 56};
    if (streams || axis_.contiguous) {
      blocks = up_to_whole({1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128}, axis_.steps);
      if (axis_.contiguous)
        std::erase_if(blocks,
                      [&](int64_t block) { return block < std::min<int64_t>(8, blocks.back()); });
    } else {
      std::erase_if(blocks, [&](int64_t block) { return block > axis_.steps; });
    }
    const bool cuts_inner = streams && sharing_.inner;
    const int64_t most = (streams ? 16 : 4) * room_ / step_bytes_ - axis_.halo;
    std::erase_if(blocks, [&](int64_t block) { return block > most && !cuts_inner; });
    const int64_t preferred = streams ? rows_to_stream() : by_cache(blocks);
    if (blocks.empty() || bytes_in(definition_, Role::temporary) <= kMostTemporaryBytes)
      blocks.push_back(0);
    const int64_t block = knobs.variant(kSharedBlockKnob, blocks, preferred);
    return {block, block > 0 && sharing_.inner ? choose_inner(streams, block, knobs) : 0};
  }

 private:
  // More rows use each key more often, but reach further past the edge of a mask.
  int64_t rows_to_stream() const {
    const bool skips = std::ranges::any_of(
        definition_.kernels, [](const Kernel& kernel) { return kernel.live.has_value(); });
    const int64_t most = axis_.steps / (skips ? 12 : 2);
    return most >= 96 ? 96 : most >= 32 ? 48 : target_.vector_bytes / 2;
  }

  // Every block reads the weights again, so those favour large blocks; else small ones win.
  int64_t by_cache(const std::vector<int64_t>& blocks) const {
    const bool transforms = bytes_in(definition_, Role::table) > 0;
    const bool stays_in_cache = bytes_in(definition_, Role::temporary) <= room_;
    if (axis_.contiguous) return stays_in_cache ? 0 : room_ / 4 / step_bytes_;
    if (weight_bytes_ > 0 && !transforms && (stays_in_cache || weight_bytes_ > room_ / 2)) return 0;
    if (axis_.halo > 0 && stays_in_cache) return 0;
    const int64_t ideal = weight_bytes_ > 0 || axis_.halo > 0
                              ? room_ / step_bytes_ - axis_.halo
                              : std::clamp<int64_t>(8192 / step_bytes_, 1, 8);
    // A halo is computed twice, and a transformed product needs rows for its tile.
    const int64_t least = axis_.halo > 0 ? 8 * axis_.halo : transforms ? 6 : 1;
    int64_t items = 1;
    for (const SharedAxis& axis : sharing_.outer) items *= &axis == &axis_ ? 1 : axis.steps;
    int64_t preferred = 0;
    for (const int64_t block : blocks) {
      const int64_t count = items * ceil_div(axis_.steps, block);
      const int64_t steps = items * axis_.steps;
      const bool balanced = round_up(count, target_.threads) * block <= steps + steps / 4;
      if (block <= ideal && balanced && block >= least) preferred = block;
    }
    return preferred < axis_.steps && weight_bytes_ > 4 * room_ && preferred < 24 ? 0 : preferred;
  }

  int64_t choose_inner(bool streams, int64_t rows, Knobs& knobs) const {
    const int64_t steps = sharing_.inner->steps;
    std::vector<int64_t> blocks = {16, 32, 48, 64, 96, 128, 192, 256, 384, 768};
    while (blocks.back() * kMostInnerBlocks < steps) blocks.push_back(2 * blocks.back());
    blocks = up_to_whole(blocks, steps);
    std::erase_if(blocks, [&](int64_t block) { return block * kMostInnerBlocks < steps; });
    if (!streams) blocks.push_back(0);
    // Few rows wait for memory, and small blocks fetch it most evenly.
    return knobs.variant("inner_block", blocks, !streams ? 0 : rows <= 8 ? 32 : 96);
  }

  const Definition& definition_;
  const Sharing& sharing_;
  const SharedAxis& axis_;
  const Target& target_;
  int64_t room_;
  int64_t step_bytes_;
  int64_t weight_bytes_;
};

// Adds the loops over one block to `schedule`, which has those that the kernel shares.
void schedule_block(const Definition& definition, Kernel kernel, const Place& place,
                    const Target& target, Knobs& knobs, KernelSchedule& schedule) {
  const Loop innermost = schedule.loops.back();
  std::vector<int> cut;
  for (const Loop& loop : schedule.loops) {
    cut.push_back(loop.axis);
    kernel.axes[loop.axis].extent = loop.stride;
  }
  for (const int axis : place.halos) {
    schedule.loops.push_back({axis, place.span(axis)});
    kernel.axes[axis].extent = 1;
  }
  const KernelSchedule own = schedule_cpu_kernel(definition, kernel, target, cut, knobs);
  // A spatial loop of one step keeps a shared reduction loop out of the tile.
  if (kernel.axes[innermost.axis].reduces && place.halos.empty())
    schedule.loops.push_back({cut[0], 1, schedule.loops[0].stride});
  for (Stage stage : own.stages) {
    const bool is_invariant = innermost.kind == LoopKind::serial && place.halos.empty() &&
                              !uses(operands_of(kernel)[stage.operand], innermost.axis);
    if (stage.depth != Stage::kAtLoad) stage.depth += static_cast<int>(schedule.loops.size());
    if (stage.depth != Stage::kAtLoad && is_invariant)
      stage.depth = static_cast<int>(place.shared) - 1;
    schedule.stages.push_back(stage);
  }
  schedule.loops.insert(schedule.loops.end(), own.loops.begin(), own.loops.end());
  schedule.instruction = own.instruction;
  const auto is_packed = [](const Stage& stage) { return stage.depth == Stage::kAtLoad; };
  const bool streams = innermost.kind == LoopKind::serial && innermost.extent > 1 &&
                       is_product(kernel) && std::ranges::none_of(own.stages, is_packed);
  schedule.prefetch = streams ? knobs.flag("prefetch", true) : own.prefetch;
}

}  // namespace

Schedule cpu_template(const Definition& definition, Schedule schedule, const Offer&,
                      const Target& target, Knobs& knobs) {
  Definition applied = apply_algorithms(definition, schedule);
  std::vector<std::vector<std::vector<int>>> groups;
  for (const Kernel& kernel : applied.kernels) {
    groups.push_back(contiguous_groups(applied, kernel));
    schedule.kernels.push_back({.fused = groups.back()});
  }
  Definition head = applied;
  head.kernels.resize(safeguarded_kernels(definition, applied, schedule));
  head.buffers[head.kernels.back().output].role = Role::output;
  const auto can_share = [&](const Kernel& kernel) { return can_share_loops(head, kernel); };
  if (const std::optional<Sharing> sharing = std::ranges::all_of(head.kernels, can_share)
                                                 ? find_sharing(head, groups)
                                                 : std::nullopt) {
    const auto [outer, inner] = BlockChoice(head, *sharing, target).choose(knobs);
    if (outer > 0) share_loops(applied, *sharing, outer, inner, schedule.kernels);
  }
  for (size_t id = 0; id < groups.size(); ++id)
    applied.kernels[id] = fuse_axes(applied.kernels[id], schedule.kernels[id].fused);
  const std::vector<Place> places = place_kernels(applied, schedule.kernels);
  // Beside several products, the other kernels' knobs would only thin out the search.
  const auto products = std::ranges::count_if(applied.kernels, is_product);
  for (int id = 0; id < applied.kernels.size(); ++id) {
    const Kernel& kernel = applied.kernels[id];
    KernelSchedule& own = schedule.kernels[id];
    knobs.set_prefix(knob_prefix(applied, id));
    const Config none;
    Knobs defaults(none);
    const bool is_minor = runs_at_load(applied, kernel) || (products > 1 && !is_product(kernel));
    if (places[id].shared > 0) {
      schedule_block(applied, kernel, places[id], target, is_minor ? defaults : knobs, own);
      continue;
    }
    const auto fused = std::move(own.fused);
    own = schedule_cpu_kernel(applied, kernel, target, {}, is_minor ? defaults : knobs);
    own.fused = fused;
  }
  return schedule;
}

}  // namespace opsmith
