#include <fmt/format.h>

#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/operands.h"
#include "compiler/lower/cpu_instruction.h"
#include "compiler/lower/cpu_lower.h"
#include "compiler/lower/cpu_stage.h"
#include "compiler/lower/dependences.h"
#include "compiler/lower/long_sum.h"
#include "compiler/lower/placement.h"

namespace opsmith {
namespace {

constexpr int64_t kMostLanes = 128;
constexpr double kMostUnrolled = 1024;
constexpr double kMostLocalElements = 1 << 22;
constexpr double kMostPackedElements = 1LL << 32;

bool is_inner(const Loop& loop) {
  return loop.kind == LoopKind::unroll || loop.kind == LoopKind::vector;
}

std::optional<std::string> check_order(const Definition& definition, const Kernel& kernel,
                                       const std::vector<Loop>& loops, const Place& place) {
  const size_t tile = tile_start(kernel, loops);
  std::vector<const Loop*> latest(kernel.axes.size());
  for (size_t depth = 0; depth < loops.size(); ++depth) {
    const Loop& loop = loops[depth];
    const bool reduces = kernel.axes[loop.axis].reduces;
    if (loop.kind == LoopKind::thread) return "a CPU has no thread loops";
    if (loop.kind == LoopKind::parallel &&
        (reduces || (depth > 0 && loops[depth - 1].kind != loop.kind))) {
      return "parallel loops must come first and be spatial";
    }
    if (loop.kind == LoopKind::vector && (depth + 1 != loops.size() || loop.extent > kMostLanes)) {
      return fmt::format("a vector loop must come last and have at most {} lanes", kMostLanes);
    }
    if (loop.kind == LoopKind::vector && reduces && block_sum_of(kernel))
      return "a block's sum cannot run across lanes";
    if (depth < tile && is_inner(loop)) return "only the tile's loops can be unrolled";
    if (depth < tile && reduces &&
        definition.buffers[kernel.output].type.dtype != kernel.body->type) {
      return "partial results need an output of the accumulator's type";
    }
    if (depth < tile && reduces && kernel.axes[loop.axis].extent.least() == 0)
      return "a reduction that may be empty must be inside the tile";
    if (depth >= tile && depth < place.shared) return "a shared loop cannot be in the tile";
    if (std::ranges::count(place.halos, loop.axis) != 0) continue;
    const Loop*& outer = latest[loop.axis];
    if (outer != nullptr ? outer->stride != loop.stride * loop.extent
                         : loop.stride * loop.extent < kernel.axes[loop.axis].extent.most()) {
      return "an axis's loops must come in order of falling stride";
    }
    outer = &loop;
  }
  for (int axis = 0; axis < latest.size(); ++axis) {
    const auto outermost = std::ranges::find(loops, axis, &Loop::axis);
    if (kernel.axes[axis].extent.varies() && (outermost == loops.end() || is_inner(*outermost)))
      return "an axis that varies needs a loop that can end early";
  }
  return std::nullopt;
}

// The tile has serial loops over blocks, then the last axis's loops, then the spatial ones.
std::optional<std::string> check_blocks(const Kernel& kernel, const std::vector<Loop>& loops) {
  if (!block_sum_of(kernel)) return std::nullopt;
  const int last = static_cast<int>(kernel.axes.size()) - 1;
  const auto tile = loops.begin() + static_cast<ptrdiff_t>(tile_start(kernel, loops));
  const auto block = std::ranges::find(loops, last, &Loop::axis);
  const auto is_outer = [](const Loop& loop) { return loop.kind == LoopKind::serial; };
  const auto is_own = [&](const Loop& loop) {
    return loop.axis == last || !kernel.axes[loop.axis].reduces;
  };
  if (block >= tile && block != loops.end() && std::all_of(tile, block, is_outer) &&
      std::all_of(block, loops.end(), is_own))
    return std::nullopt;
  return "a block's loops must follow the tile's other reduction loops, which are serial";
}

std::optional<std::string> check_registers(const Kernel& kernel, const std::vector<Loop>& loops,
                                           const Target& target) {
  double unrolled = 1;
  double accumulators = 1;
  for (const Loop& loop : loops) {
    if (loop.kind == LoopKind::unroll) {
      unrolled *= loop.extent;
      if (!kernel.axes[loop.axis].reduces) accumulators *= loop.extent;
    } else if (loop.kind == LoopKind::vector && kernel.body) {
      accumulators *= ceil_div(loop.extent * 4, target.vector_bytes);
    }
  }
  if (unrolled > kMostUnrolled) return fmt::format("the tile is unrolled {} times", unrolled);
  if (!kernel.body) return std::nullopt;
  // A tile of several rows keeps a row of vectors and one broadcast value beside its accumulators.
  double operands = 2;
  if (loops.size() > 1 && operands_of(kernel).size() == 2) {
    const Loop& across = loops[loops.size() - 2];
    if (across.kind == LoopKind::unroll && across.axis == loops.back().axis &&
        across.extent < accumulators) {
      operands = across.extent + 1;
    }
  }
  if (accumulators + operands <= target.vector_registers) return std::nullopt;
  return fmt::format("the tile needs {} of {} vector registers", accumulators + operands,
                     target.vector_registers);
}

std::optional<std::string> check_stages(const Kernel& kernel, const KernelSchedule& schedule) {
  for (const Stage& stage : schedule.stages) {
    const bool at_load = stage.depth == Stage::kAtLoad;
    if (stage.buffers != 1) return "a CPU stage has one buffer";
    if (!at_load && (stage.depth > tile_start(kernel, schedule.loops) ||
                     (stage.depth < schedule.loops.size() &&
                      schedule.loops[stage.depth].kind == LoopKind::parallel))) {
      return "a stage must be inside the parallel loops and outside the tile";
    }
    double elements = 1;
    for (size_t depth : staged_loops(kernel, schedule, stage))
      elements *= schedule.loops[depth].extent;
    if (elements > (at_load ? kMostPackedElements : kMostLocalElements))
      return "a staged operand is too large";
  }
  return std::nullopt;
}

// A copy outside a shared loop is made before the kernels in that loop have run.
bool is_staged_early(const Definition& definition, const Schedule& schedule, int id,
                     const Place& place) {
  return std::ranges::any_of(schedule.kernels[id].stages, [&](const Stage& stage) {
    if (stage.depth >= static_cast<int>(place.shared)) return false;
    const Expr operand = operands_of(definition.kernels[id])[stage.operand];
    bool early = std::ranges::any_of(place.halos, [&](int axis) { return uses(operand, axis); });
    for (int other = id; stage.depth != Stage::kAtLoad && other-- > 0;) {
      if (runs_at_load(definition, definition.kernels[other])) continue;
      if (schedule.kernels[other].inside <= stage.depth) break;
      visit(operand, [&](const Expr& node) {
        early = early || node->buffer == definition.kernels[other].output;
      });
    }
    return early;
  });
}

std::optional<std::string> check_sharing(const Definition& definition, const Schedule& schedule,
                                         std::vector<Place> places) {
  const auto has_halo = [](const Place& place) { return !place.halos.empty(); };
  for (int id = 0; id < places.size(); ++id) {
    const Kernel& kernel = definition.kernels[id];
    const KernelSchedule& own = schedule.kernels[id];
    if (!can_share_loops(definition, kernel) && std::ranges::any_of(places, has_halo))
      return "a safeguard needs whole temporaries, which a halo rules out";
    if (places[id].shared == 0) continue;
    if (is_staged_early(definition, schedule, id, places[id]))
      return "an operand is staged outside a loop that makes it";
    double passes = 1;
    for (size_t depth = 0; depth < tile_start(kernel, own.loops); ++depth)
      passes *= kernel.axes[own.loops[depth].axis].reduces ? own.loops[depth].extent : 1;
    if (places[id].maximum && passes > kLongestRun) return "a running sum has too many passes";
  }
  if (std::ranges::count(places, 0, &Place::shared) == places.size()) return std::nullopt;
  double elements = 0;
  for (const Buffer& buffer : shrink_temporaries(definition, schedule.kernels, places).buffers) {
    double own = buffer.role == Role::local ? 1 : 0;
    for (const int64_t extent : largest(buffer.type.shape)) own *= extent;
    elements += own;
  }
  if (elements > kMostLocalElements) return "the shared block is too large";
  return std::nullopt;
}

}  // namespace

size_t tile_start(const Kernel& kernel, const std::vector<Loop>& loops) {
  size_t start = loops.size();
  while (start > 0 && (is_inner(loops[start - 1]) || kernel.axes[loops[start - 1].axis].reduces))
    --start;
  return start;
}

std::optional<std::string> check_cpu(const Definition& definition, const Schedule& schedule,
                                     const Target& target) {
  const std::vector<Place> places = place_kernels(definition, schedule.kernels);
  for (size_t id = 0; id < definition.kernels.size(); ++id) {
    const Kernel& kernel = definition.kernels[id];
    const KernelSchedule& plan = schedule.kernels[id];
    std::vector<Loop> loops = plan.loops;
    if (auto reason = check_blocks(kernel, loops)) return reason;
    if (!plan.instruction.empty()) {
      if (auto reason = check_instruction(kernel, plan, target)) return reason;
      // The instruction's own loop costs no code and no register.
      loops.pop_back();
    }
    if (auto reason = check_order(definition, kernel, loops, places[id])) return reason;
    if (auto reason = check_registers(kernel, loops, target)) return reason;
    if (auto reason = check_stages(kernel, plan)) return reason;
  }
  return check_sharing(definition, schedule, places);
}

}  // namespace opsmith
