#include "schedules/ranges.h"

#include <algorithm>

#include "compiler/algorithms/algorithm.h"
#include "compiler/base/arithmetic.h"
#include "compiler/base/error.h"
#include "compiler/base/middle.h"
#include "compiler/ir/operands.h"
#include "compiler/lower/cpu_lower.h"
#include "compiler/lower/cuda_plan.h"
#include "compiler/lower/dependences.h"
#include "compiler/lower/lower.h"
#include "schedules/knobs.h"

namespace opsmith {
namespace {

// A template takes an axis of one step for none at all, so such extents are raised.
Definition sample_of(const Definition& definition, Extents sample) {
  const std::vector<Dimension> dimensions = dimensions_of(definition);
  sample.merge(middle_of(dimensions));
  for (const Dimension& each : dimensions)
    sample[each.name] = std::clamp(sample[each.name], each.least, each.most);
  for (const Kernel& kernel : definition.kernels) {
    for (const Axis& axis : kernel.axes) {
      for (bool rose = true; rose && axis.extent.at(sample) < 2;) {
        rose = false;
        for (const Dimension& dimension : axis.extent.dimensions()) {
          int64_t& extent = sample[dimension.name];
          rose = rose || extent < dimension.most;
          extent = std::min(std::max(extent + 1, extent + extent / 8), dimension.most);
        }
      }
    }
  }
  return definition_at(definition, sample);
}

// A copy stays outside the new loop if it can.
void insert_loop(const Kernel& kernel, KernelSchedule& schedule, size_t depth, const Loop& loop) {
  schedule.loops.insert(schedule.loops.begin() + static_cast<ptrdiff_t>(depth), loop);
  for (Stage& stage : schedule.stages) {
    const bool follows =
        loop.kind == LoopKind::parallel ||
        (!kernel.axes[loop.axis].reduces && uses(operands_of(kernel)[stage.operand], loop.axis));
    if (stage.depth >= static_cast<int>(depth) + (follows ? 0 : 1)) ++stage.depth;
  }
}

// A spatial loop that lies inside others keeps its length, and with it the sample's use of the
// caches. A new one goes around them all.
void stretch_on_cpu(const Kernel& kernel, int axis, size_t shared, KernelSchedule& schedule) {
  std::vector<Loop>& loops = schedule.loops;
  const int64_t most = kernel.axes[axis].extent.most();
  const bool reduces = kernel.axes[axis].reduces;
  const auto outermost = std::ranges::find(loops, axis, &Loop::axis);
  const bool has_loop = outermost != loops.end();
  const int64_t covered = has_loop ? outermost->extent * outermost->stride : 1;
  if (has_loop && (outermost->kind == LoopKind::parallel ||
                   (outermost->kind == LoopKind::serial &&
                    (reduces || shared > 0 || outermost == loops.begin() || covered >= most)))) {
    outermost->extent = ceil_div(most, outermost->stride);
    return;
  }
  const bool parallel =
      !reduces && shared == 0 && !loops.empty() && loops[0].kind == LoopKind::parallel;
  insert_loop(
      kernel, schedule, reduces ? std::max(shared, tile_start(kernel, loops)) : shared,
      {axis, ceil_div(most, covered), covered, parallel ? LoopKind::parallel : LoopKind::serial});
}

// The loop that reaches furthest goes on, if it is over blocks or serial. Threads may come before
// it.
void stretch_on_cuda(const Kernel& kernel, int axis, size_t shared, KernelSchedule& schedule) {
  std::vector<Loop>& loops = schedule.loops;
  const int64_t most = kernel.axes[axis].extent.most();
  int64_t covered = 1;
  for (const Loop& loop : loops) {
    if (loop.axis == axis) covered = std::max(covered, loop.extent * loop.stride);
  }
  for (size_t depth = 0; depth < loops.size(); ++depth) {
    Loop& loop = loops[depth];
    const bool can_vary = loop.kind == LoopKind::parallel || loop.kind == LoopKind::serial;
    if (loop.axis == axis && can_vary && (depth < shared || loop.extent * loop.stride == covered)) {
      loop.extent = ceil_div(most, loop.stride);
      return;
    }
  }
  require(covered >= most, "axis {} has no loop that could be longer", kernel.axes[axis].name);
}

Schedule stretched(const Definition& definition, const Target& target, Schedule schedule) {
  const Definition applied = apply_algorithms(definition, schedule);
  require(applied.kernels.size() == schedule.kernels.size(), "the range has other kernels");
  std::vector<int> called;
  for (int id = 0; id < applied.kernels.size(); ++id) {
    const Kernel& kernel = applied.kernels[id];
    if (runs_at_load(applied, kernel)) continue;
    KernelSchedule& own = schedule.kernels[id];
    const int shared =
        std::max(own.inside, called.empty() ? 0 : schedule.kernels[called.back()].inside);
    called.push_back(id);
    std::erase_if(own.stages, [&](const Stage& stage) {
      return stage.depth == Stage::kAtLoad &&
             !(target.backend == Backend::cpu
                   ? is_known_at_load(applied, operands_of(kernel).at(stage.operand))
                   : cuda::can_pack(applied, kernel, stage.operand));
    });
    for (int axis = static_cast<int>(kernel.axes.size()); axis-- > 0;) {
      if (!kernel.axes[axis].extent.varies()) continue;
      if (target.backend == Backend::cpu) {
        stretch_on_cpu(kernel, axis, shared, own);
      } else {
        stretch_on_cuda(kernel, axis, shared, own);
      }
    }
  }
  // The last kernel in a shared loop decides its length.
  for (size_t at = called.size(); at-- > 1;) {
    KernelSchedule& own = schedule.kernels[called[at - 1]];
    const std::vector<Loop>& next = schedule.kernels[called[at]].loops;
    // A kernel that reads only a dimension runs at load in the sample.
    require(own.inside <= std::ssize(next), "the range has another kernel inside a shared loop");
    for (int depth = 0; depth < own.inside; ++depth) own.loops[depth].extent = next[depth].extent;
  }
  return schedule;
}

Candidate for_range(const Definition& definition, const Target& target, Candidate candidate) {
  if (candidate.rejection) return candidate;
  try {
    candidate.schedule = stretched(definition, target, std::move(candidate.schedule));
    lower(definition, candidate.schedule, target);
  } catch (const InputError& error) {
    candidate.rejection = error.what();
  }
  return candidate;
}

}  // namespace

Candidate range_schedule(const Definition& definition, const Target& target, const Extents& sample,
                         const std::string& template_name, const Config& config) {
  const std::vector<Space> spaces = spaces_for(sample_of(definition, sample), target);
  const auto space = std::ranges::find(spaces, template_name, &Space::name);
  if (space == spaces.end()) return {.rejection = "the template does not apply to this range"};
  return for_range(definition, target, space->candidate(config));
}

Candidate default_for_range(const Definition& definition, const Target& target,
                            const Extents& sample) {
  Extents smallest;
  for (const Dimension& dimension : dimensions_of(definition))
    smallest[dimension.name] = dimension.least;
  std::optional<std::string> first_reason;
  for (const Extents& extents : {sample, smallest}) {
    for (const Space& space : spaces_for(sample_of(definition, extents), target)) {
      for (const Config& config : {Config(), Config{{kSharedBlockKnob, "0"}}}) {
        Candidate candidate = for_range(definition, target, space.candidate(config));
        if (!candidate.rejection) return candidate;
        if (!first_reason) first_reason = candidate.rejection;
      }
    }
  }
  throw InputError("no schedule fits the whole range: " + *first_reason);
}

}  // namespace opsmith
