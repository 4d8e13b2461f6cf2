#include "compiler/lower/cpu_lower.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "compiler/ir/operands.h"
#include "compiler/ir/substitution.h"
#include "compiler/lower/cpu_live_range.h"
#include "compiler/lower/cpu_prefetch.h"
#include "compiler/lower/cpu_stage.h"
#include "compiler/lower/cpu_tile.h"
#include "compiler/lower/dependences.h"
#include "compiler/lower/plain_schedule.h"

namespace opsmith {
namespace {

// Sets the first `count` loops' variables from the work item.
Block spread_over_items(const LoopNest& nest, size_t count, Routine& routine, Block body) {
  Shape extents;
  std::vector<Bound> inside;
  for (size_t depth = 0; depth < count; ++depth) {
    const int axis = nest.loop(depth).axis;
    const Size& length = nest.kernel().axes[axis].extent;
    const Size steps = ceil_div(length, nest.loop(depth).stride);
    const bool can_end_early = steps.varies() && steps.most() <= nest.loop(depth).extent;
    extents.push_back(can_end_early ? steps : Size(nest.loop(depth).extent));
    inside.push_back({nest.offset(axis, 0, count), nest.kernel().axes[axis].extent});
  }
  routine.items = element_count(extents);
  const std::vector<Index> values =
      unflatten(Index::variable(Routine::kItem, routine.items), extents);
  body = only_if(inside, std::move(body));
  for (size_t depth = count; depth-- > 0;)
    body = block_of({Let{nest.id(depth), values[depth], std::move(body)}});
  return body;
}

// `body` under the conditions that can be tested inside `depth` loops and no sooner. Takes them off
// `when`.
Block test_conditions(const LoopNest& nest, size_t depth, bool outermost, std::vector<Expr>& when,
                      Block body) {
  const auto waits = [&](const Expr& condition) {
    return uses(condition, nest.loop(depth - 1).axis);
  };
  for (; !when.empty() && (outermost || std::ranges::any_of(when, waits)); when.pop_back()) {
    Substitution at;
    for (int axis = 0; axis < nest.kernel().axes.size(); ++axis)
      at[axis] = nest.offset(axis, 0, depth);
    body = block_of({If{.body = std::move(body), .condition = substitute(when.back(), at)}});
  }
  return body;
}

// The last kernel ends the shared loops, and at some extents an earlier one may have fewer steps.
std::vector<Bound> block_is_inside(const LoopNest& nest, size_t depth) {
  std::vector<Bound> bounds;
  for (size_t shared = 0; shared < depth && nest.schedule().inside > 0; ++shared) {
    const int axis = nest.loop(shared).axis;
    const Size& extent = nest.kernel().axes[axis].extent;
    if (extent.varies() && std::ranges::count(nest.place().halos, axis) == 0)
      bounds.push_back({nest.offset(axis, 0, depth), extent});
  }
  return bounds;
}

// Builds one routine from kernels that share their outer loops, or from one kernel.
class RoutineLowering {
 public:
  RoutineLowering(const Target& target, Routine& routine, Program& program)
      : target_(target), routine_(routine), program_(program) {}

  // Keeps references to the kernel and its schedule.
  void add(const Kernel& kernel, const KernelSchedule& schedule, const Place& place = {},
           std::vector<Expr> when = {}) {
    const LoopNest* before = members_.empty() ? nullptr : &members_.back().nest;
    Member& member = members_.emplace_back(
        Member{LoopNest(kernel, schedule, routine_, place, before), std::move(when)});
    member.staged.resize(operands_of(kernel).size());
    for (const Stage& stage : schedule.stages) {
      StagedOperand copy = stage_operand(member.nest, stage, target_, routine_, program_);
      member.staged[stage.operand] = copy.element;
      append(member.fills[stage.depth], std::move(copy.fill));
    }
  }

  Block build() {
    const size_t parallel =
        std::ranges::count(members_.back().nest.schedule().loops, LoopKind::parallel, &Loop::kind);
    return spread_over_items(members_.back().nest, parallel, routine_,
                             lower_inside(0, members_.size(), parallel));
  }

 private:
  struct Member {
    LoopNest nest;
    std::vector<Expr> when;
    std::vector<Expr> staged;
    // By depth.
    std::map<int, Block> fills;
  };

  // What the members in [first, end) do inside their first `depth` loops.
  Block lower_inside(size_t first, size_t end, size_t depth) {
    Block block;
    for (size_t next = first; first < end; first = ++next) {
      while (next + 1 < end && members_[next].nest.schedule().inside > depth) ++next;
      append(block, next == first ? with_running_maximum(members_[first], depth)
                                  : lower_shared_loop(first, next + 1, depth));
    }
    return block;
  }

  Block lower_shared_loop(size_t first, size_t end, size_t depth) {
    Block block;
    std::vector<LoopNest*> nests;
    for (size_t id = first; id < end; ++id) {
      append(block, std::move(members_[id].fills[depth]));
      nests.push_back(&members_[id].nest);
    }
    const auto body = [&] { return lower_inside(first, end, depth + 1); };
    append(block, skips_dead_steps(nests, depth)
                      ? over_live_range(nests, depth, body, routine_, program_)
                      : block_of(nests.back()->around(depth, body())));
    return block;
  }

  // The kernel's own loops, from `outer` on.
  Block lower_member(Member& member, size_t outer) {
    const LoopNest& nest = member.nest;
    Block body = prefetch_next_block(nest, program_, routine_);
    append(body, lower_tile(nest, member.staged, target_, routine_, program_));
    for (size_t depth = tile_start(nest.kernel(), nest.schedule().loops);; --depth) {
      Block& fill = member.fills[depth];
      append(fill, std::move(body));
      body = test_conditions(nest, depth, depth == outer, member.when, std::move(fill));
      if (depth == outer) return only_if(block_is_inside(nest, outer), std::move(body));
      const int axis = nest.loop(depth - 1).axis;
      if (std::ranges::count(nest.place().halos, axis) != 0) {
        body = only_if({{nest.offset(axis, 0, depth), nest.kernel().axes[axis].extent}},
                       std::move(body));
      }
      body = block_of(nest.around(depth - 1, std::move(body)));
    }
  }

  // Stores `value` at each point of the member's block of `output`.
  Block over_block(const LoopNest& nest, int output, const Expr& value) {
    Kernel kernel{.output = output};
    Substitution at;
    for (int axis = 0; axis < nest.kernel().axes.size(); ++axis) {
      if (nest.kernel().axes[axis].reduces) break;
      kernel.axes.push_back({nest.kernel().axes[axis].name, nest.place().span(axis)});
      at[axis] = kernel.variable(axis);
    }
    kernel.epilogue = substitute(value, at);
    for (const Index& index : nest.kernel().store) kernel.store.push_back(index.substitute(at));
    Safeguard pass{{{kernel}}};
    const KernelSchedule schedule = schedule_plainly({program_.buffers}, pass, target_)[0];
    RoutineLowering lowering(target_, routine_, program_);
    lowering.add(kernel, schedule);
    return lowering.lower_member(lowering.members_[0], 0);
  }

  // Adds the steps of online softmax; see OnlineSoftmax.
  Block with_running_maximum(Member& member, size_t depth) {
    const LoopNest& nest = member.nest;
    const Kernel& kernel = nest.kernel();
    const auto after_first_step = [&](Block body) {
      return only_if({{nest.variable(depth - 1) - 1, nest.loop(depth - 1).extent}},
                     std::move(body));
    };
    const auto follows = [&](const Member& other) {
      return other.nest.place().maximum && other.nest.place().maximum->buffer == kernel.output;
    };
    const Expr so_far = read(kernel.epilogue->type, kernel.output, kernel.store);
    Block block;
    if (const Expr& maximum = nest.place().maximum) {
      block = after_first_step(
          over_block(nest, kernel.output, so_far * read(DType::f32, decay_, maximum->indices)));
    } else if (std::ranges::any_of(members_, follows)) {
      decay_ = static_cast<int>(program_.buffers.size());
      program_.buffers.push_back({"decay", program_.buffers[kernel.output].type, Role::local});
      block = after_first_step(over_block(nest, decay_, so_far));
      append(block, lower_member(member, depth));
      const Expr rise = read(DType::f32, decay_, kernel.store) - so_far;
      append(block, after_first_step(over_block(nest, decay_, unary(Op::exp_or_zero, rise))));
      return block;
    }
    append(block, lower_member(member, depth));
    return block;
  }

  const Target& target_;
  Routine& routine_;
  Program& program_;
  std::deque<Member> members_;
  int decay_ = -1;
};

void lower_safeguards(std::vector<Safeguard> safeguards, const Target& target, Program& program) {
  for (Safeguard& safeguard : safeguards) {
    const std::vector<KernelSchedule> schedules =
        schedule_plainly({program.buffers}, safeguard, target);
    Routine routine{.at_load =
                        program.buffers[safeguard.kernels[0].kernel.output].role == Role::prepared};
    for (size_t id = 0; id < schedules.size(); ++id) {
      RoutineLowering lowering(target, routine, program);
      lowering.add(safeguard.kernels[id].kernel, schedules[id], {}, safeguard.kernels[id].when);
      append(routine.body, lowering.build());
    }
    program.routines.push_back(std::move(routine));
  }
}

// The kernels in order, each with what it needs to run.
struct Sequence {
  Definition definition;
  std::vector<KernelSchedule> schedules;
  std::vector<std::vector<Expr>> conditions;
  Safeguards safeguards;
  // The kernels that have only their shared loops.
  std::vector<int> corrections;

  void add(const Kernel& kernel, KernelSchedule schedule, std::vector<Expr> when,
           std::vector<Safeguard> after) {
    definition.kernels.push_back(kernel);
    schedules.push_back(std::move(schedule));
    conditions.push_back(std::move(when));
    safeguards.push_back(std::move(after));
  }
};

// A kernel that shares loops is corrected inside them, by its safeguards' last kernel.
Sequence with_corrections(const Definition& definition, const Schedule& schedule,
                          Safeguards safeguards) {
  const std::vector<Place> places = place_kernels(definition, schedule.kernels);
  Sequence sequence{{definition.buffers}};
  for (size_t id = 0; id < places.size(); ++id) {
    KernelSchedule own = schedule.kernels[id];
    if (places[id].shared == 0 || safeguards[id].empty() || !safeguards[id].back().pointwise) {
      sequence.add(definition.kernels[id], own, {}, safeguards[id]);
      continue;
    }
    const ConditionalKernel correction = safeguards[id].back().kernels.at(0);
    safeguards[id].pop_back();
    KernelSchedule beside{.loops = own.loops, .inside = own.inside};
    beside.loops.resize(places[id].shared);
    own.inside = static_cast<int>(places[id].shared);
    sequence.add(definition.kernels[id], own, {}, safeguards[id]);
    sequence.corrections.push_back(static_cast<int>(sequence.schedules.size()));
    sequence.add(correction.kernel, beside, correction.when, {});
  }
  return sequence;
}

// A transform by a table reaches all the planes of a temporary at once. An odd number of rows keeps
// them in different cache sets, and a fixed number makes their distances constants.
void spread_planes(const Definition& definition, std::vector<Buffer>& buffers) {
  for (int id = 0; id < buffers.size(); ++id) {
    Shape& shape = buffers[id].type.shape;
    const auto spans_planes = [&](const Buffer& table) {
      return table.role == Role::table && shape.size() == 4 &&
             table.type.shape.back() == shape[0] && shape[0] == shape[1];
    };
    // A gather takes its bounds from the shape.
    const auto gathers = [&](const Kernel& kernel) {
      return access_of(definition, kernel, id).gathered;
    };
    if ((buffers[id].role == Role::temporary || buffers[id].role == Role::local) &&
        std::ranges::any_of(definition.buffers, spans_planes) &&
        std::ranges::none_of(definition.kernels, gathers)) {
      pad_rows(buffers[id].type);
      shape[2] = shape[2].most() | 1;
    }
  }
}

}  // namespace

Program lower_cpu(const Definition& definition, const Schedule& schedule,
                  const Safeguards& safeguards, const Target& target) {
  Sequence sequence = with_corrections(definition, schedule, safeguards);
  std::vector<Place> places = place_kernels(sequence.definition, sequence.schedules);
  const Definition lowered = shrink_temporaries(sequence.definition, sequence.schedules, places);
  for (const int id : sequence.corrections) {
    for (int axis = 0; axis < places[id].region.size(); ++axis)
      sequence.schedules[id].loops.push_back({axis, places[id].span(axis)});
  }
  Program program{lowered.buffers};
  spread_planes(lowered, program.buffers);
  std::vector<size_t> waiting;
  for (size_t id = 0; id < lowered.kernels.size(); ++id) {
    const bool at_load = runs_at_load(lowered, lowered.kernels[id]);
    if (!at_load) waiting.push_back(id);
    if (at_load || sequence.schedules[id].inside == 0) {
      Routine routine{.at_load = at_load};
      RoutineLowering lowering(target, routine, program);
      for (const size_t each : at_load ? std::vector{id} : std::exchange(waiting, {})) {
        lowering.add(lowered.kernels[each], sequence.schedules[each], places[each],
                     sequence.conditions[each]);
      }
      routine.body = lowering.build();
      program.routines.push_back(std::move(routine));
    }
    lower_safeguards(sequence.safeguards[id], target, program);
  }
  for (Routine& routine : program.routines) finish_routine(routine, program.buffers);
  return program;
}

}  // namespace opsmith
