#include "compiler/lower/cuda_lower.h"

#include <algorithm>
#include <span>

#include "compiler/algorithms/algorithm.h"
#include "compiler/base/error.h"
#include "compiler/codegen/cuda_calls.h"
#include "compiler/lower/cuda_kernels.h"
#include "compiler/lower/cuda_launches.h"
#include "compiler/lower/dependences.h"
#include "compiler/lower/plain_schedule.h"

namespace opsmith {
namespace cuda {
namespace {

// What the block does for one of its routine's kernels.
Block lower_kernel(Builder& builder, const Launch& launch) {
  const KernelPlan& plan = launch.plan;
  const auto first_round = launch.blocks.begin() + std::ssize(plan.blocks);
  const Levels blocks(launch.blocks.begin(), first_round);
  if (plan.has_producers())
    return let_digits(blocks, builder.item(), lower_in_roles(builder, launch));
  const Index thread = builder.thread();
  Block body = plan.staging ? lower_staged(builder, launch) : lower_unstaged(builder, launch);
  if (iterations_of(plan.rounds) > 1 && plan.shared_bytes > 0) append(body, builder.barrier());
  body =
      let_digits(launch.threads, thread, nest({first_round, launch.blocks.end()}, std::move(body)));
  const Index any_thread = Index::variable(Routine::kThread, builder.routine().block_threads);
  return let_digits(blocks, builder.item(),
                    only_if({{any_thread, builder.threads()}}, std::move(body)));
}

// Adds one routine that runs the planned kernels. `places` is empty, or has one for each.
void add_routine(const Definition& definition, std::span<const ConditionalKernel> kernels,
                 std::span<const KernelPlan> plans, std::span<const Place> places,
                 const Target& target, Program& program) {
  // The last kernel decides how many blocks a call has.
  Shape grid;
  for (const Loop& loop : plans.back().blocks)
    grid.push_back(steps_of(kernels.back().kernel, loop));
  Routine routine{.at_load = runs_at_load(definition, kernels[0].kernel),
                  .items = element_count(grid),
                  .block_threads = static_cast<int>(most_threads(plans)),
                  .exact_generation = plans[0].staging && plans[0].staging->in_groups()};
  Builder builder(program, routine);
  // A staged kernel that is alone has work to do first.
  if (!plans[0].staging || !places.empty()) routine.body = call(cuda_call::kAwaitInputs);
  for (size_t i = 0; i < plans.size(); ++i) {
    const Kernel& kernel = kernels[i].kernel;
    const KernelPlan& plan = plans[i];
    builder.start_kernel(iterations_of(plan.threads));
    if (i > 0) append(routine.body, call(cuda_call::kBarrier));
    Site site{definition, kernel,
              target,     builder.levels(kernel, plan.blocks, "_block"),
              {},         places.empty() ? nullptr : &places[i]};
    for (size_t depth = 0; depth < grid.size(); ++depth)
      site.blocks[depth].counter.extent = grid[depth];
    site.blocks = concat(site.blocks, site.levels(builder, plan.rounds, "_round"));
    site.threads = builder.levels(kernel, plan.threads, "_thread");
    append(routine.body, lower_kernel(builder, {site, plan, kernels[i].when}));
  }
  finish_routine(routine, program.buffers);
  program.routines.push_back(std::move(routine));
}

void add_attention(const Definition& definition, const AttentionPlan& plan, const Target& target,
                   Program& program) {
  Routine routine{.block_threads = static_cast<int>(plan.block_threads()),
                  .exact_generation = plan.tiling.in_groups()};
  Builder builder(program, routine);
  builder.start_kernel(iterations_of(plan.scores.threads));
  const Kernel& scores = definition.kernels[plan.attention.first];
  Site site{definition, scores, target};
  site.blocks = site.levels(builder, plan.blocks, "_block");
  site.threads = builder.levels(scores, plan.scores.threads, "_thread");
  routine.items = element_count(extents_of(site.blocks));
  // Under a causal mask the last queries take longest, so they start first.
  const Index item = skips_keys(definition, plan.attention)
                         ? Index(routine.items - 1) - builder.item()
                         : builder.item();
  routine.body =
      let_digits(site.blocks, item,
                 let_digits(site.threads, builder.thread(), lower_attention(builder, site, plan)));
  finish_routine(routine, program.buffers);
  program.routines.push_back(std::move(routine));
}

void add_safeguards(std::vector<Safeguard> safeguards, const Target& target, Program& program) {
  for (Safeguard& safeguard : safeguards) {
    const Definition definition{program.buffers};
    std::vector<KernelPlan> plans;
    for (const KernelSchedule& schedule : schedule_plainly(definition, safeguard, target))
      plans.push_back(
          plan_kernel(definition, safeguard.kernels[plans.size()].kernel, schedule, target));
    const size_t at_once = safeguard.parallel ? plans.size() : 1;
    for (size_t first = 0; first < plans.size(); first += at_once) {
      add_routine(definition, {&safeguard.kernels[first], at_once}, {&plans[first], at_once}, {},
                  target, program);
    }
  }
}

}  // namespace

Size Site::steps(const Loop& loop) const {
  for (size_t depth = 0; place && depth < place->shared; ++depth) {
    if (blocks[depth].loop.axis == loop.axis) return loop.extent;
  }
  return steps_of(kernel, loop);
}

Levels Site::levels(Builder& builder, const std::vector<Loop>& loops,
                    const std::string& suffix) const {
  Levels levels = builder.levels(kernel, loops, suffix);
  for (auto& [loop, counter] : levels) counter.extent = steps(loop);
  return levels;
}

Substitution Site::point(const Levels& levels) const {
  Substitution at = point_of(kernel, concat(blocks, levels));
  for (auto& [axis, value] : at) value = value + (place ? place->region[axis].min : 0);
  return at;
}

std::vector<Bound> Site::in_region(const Substitution& point) const {
  std::vector<Bound> bounds;
  for (size_t depth = 0; place && depth < place->shared; ++depth) {
    const int axis = blocks[depth].loop.axis;
    bounds.push_back(
        {point.at(axis) - offset_along({blocks[depth]}, axis) - place->region[axis].min,
         place->span(axis)});
  }
  return bounds;
}

}  // namespace cuda

std::optional<std::string> check_cuda(const Definition& definition, const Schedule& schedule,
                                      const Target& target) {
  try {
    const cuda::TaskPlan task = cuda::plan_launches(definition, schedule.kernels, target);
    // An algorithm's safeguards may read any temporary.
    const auto has_safeguards = [](const AlgorithmStep& step) {
      return algorithm_of(step).safeguards != nullptr;
    };
    require(task.launches.size() == definition.kernels.size() ||
                std::ranges::none_of(schedule.algorithms, has_safeguards),
            "the kernels of this algorithm cannot share a launch");
    return std::nullopt;
  } catch (const InputError& misfit) {
    return misfit.what();
  }
}

Program lower_cuda(const Definition& definition, const Schedule& schedule,
                   const Safeguards& safeguards, const Target& target) {
  const cuda::TaskPlan task = cuda::plan_launches(definition, schedule.kernels, target);
  Program program{.buffers = task.definition.buffers};
  for (const auto& [first, end, attention, plans] : task.launches) {
    require(end == first + 1 || std::all_of(&safeguards[first], &safeguards[end - 1] + 1,
                                            [](const auto& own) { return own.empty(); }),
            "a kernel with safeguards needs a launch of its own");
    std::vector<ConditionalKernel> kernels;
    for (int id = first; id < end; ++id) kernels.push_back({task.definition.kernels[id]});
    if (attention) {
      cuda::add_attention(task.definition, *attention, target, program);
    } else {
      const auto places =
          std::span(task.places).subspan(first, plans.size() > 1 ? plans.size() : 0);
      cuda::add_routine(task.definition, kernels, plans, places, target, program);
    }
    cuda::add_safeguards(safeguards[end - 1], target, program);
  }
  return program;
}

}  // namespace opsmith
