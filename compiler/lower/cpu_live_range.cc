#include "compiler/lower/cpu_live_range.h"

#include <algorithm>
#include <numeric>

#include "compiler/lower/cpu_lower.h"

namespace opsmith {
namespace {

Expr number(const Index& value) { return index_value(DType::i32, value); }

// Widens the range in `ends` to that of each point in the kernel's block.
Block find_range(const LoopNest& nest, int ends, Routine& routine) {
  const Kernel& kernel = nest.kernel();
  const LiveRange& live = *kernel.live;
  Substitution at;
  std::vector<Bound> inside;
  std::vector<For> loops;
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    if (!uses(live.begin, axis) && !uses(live.end, axis)) continue;
    const For& loop = loops.emplace_back(
        For{routine.add_variable(kernel.axes[axis].name + ".live"), nest.place().span(axis)});
    at[axis] =
        nest.offset(axis, 0, nest.place().shared) + Index::variable(loop.variable, loop.extent);
    inside.push_back({at[axis], kernel.axes[axis].extent});
  }
  Block body = only_if(inside, {{Store{{ends, {0}}, substitute(live.begin, at), Reducer::min}},
                                {Store{{ends, {1}}, substitute(live.end, at), Reducer::max}}});
  for (For& loop : loops) {
    loop.body = std::move(body);
    body = block_of({std::move(loop)});
  }
  return body;
}

// A number of steps of the live axis that is whole tiles in every kernel.
int64_t granule(const std::vector<LoopNest*>& nests) {
  int64_t steps = 1;
  for (const LoopNest* nest : nests) {
    int64_t width = 1;
    for (const Loop& loop : nest->schedule().loops) {
      const bool in_registers = loop.kind == LoopKind::unroll || loop.kind == LoopKind::vector;
      if (loop.axis == nest->kernel().live->axis && in_registers)
        width = std::max(width, loop.extent * loop.stride);
    }
    steps = std::lcm(steps, width);
  }
  return steps;
}

}  // namespace

bool skips_dead_steps(const std::vector<LoopNest*>& nests, size_t depth) {
  const auto is_live = [&](const LoopNest* nest) {
    const std::optional<LiveRange>& live = nest->kernel().live;
    return live && live->axis == nest->loop(depth).axis && live->kernels == nests.size() &&
           nest->place().shared == depth + 1 && nest->place().halos.empty();
  };
  return std::ranges::all_of(nests, is_live);
}

Block over_live_range(const std::vector<LoopNest*>& nests, size_t depth,
                      const std::function<Block()>& body, Routine& routine, Program& program) {
  const LoopNest& last = *nests.back();
  const Loop& loop = last.loop(depth);
  const Size extent = last.kernel().axes[loop.axis].extent;
  const int ends = static_cast<int>(program.buffers.size());
  program.buffers.push_back({"live", {DType::i32, {2}}, Role::registers});
  Block block = {{Store{{ends, {0}}, number(extent)}}, {Store{{ends, {1}}, number(1)}}};
  append(block, find_range(last, ends, routine));

  const int end_id = routine.add_variable("end");
  const int stop_id = routine.add_variable("stop");
  const Index end = Index::variable(end_id, extent.most() + 1);
  const Index stop = Index::variable(stop_id, extent.most() + 1);
  for (LoopNest* nest : nests) nest->stop_at(nest->kernel().live->axis, stop);

  const Expr whole = number(granule(nests));
  const Expr step = number(last.variable(depth));
  const Expr is_live = binary(Op::less, read(DType::i32, ends, {0}),
                              number((last.variable(depth) + 1) * loop.stride));
  Block iteration =
      block_of({Let{.variable = stop_id,
                    .body = body(),
                    .data = select(is_live, number(end), binary(Op::min, whole, number(end)))}});
  iteration = block_of(
      {If{.body = std::move(iteration),
          .condition = binary(Op::logical_or, is_live, binary(Op::equal, step, number(0)))}});
  const For steps{last.id(depth), loop.extent, For::Kind::serial, std::move(iteration),
                  (end + (loop.stride - 1)) / loop.stride};
  const Expr rounded = (read(DType::i32, ends, {1}) + whole - number(1)) / whole * whole;
  block.push_back({Let{.variable = end_id,
                       .body = block_of({steps}),
                       .data = binary(Op::min, rounded, number(extent))}});
  return block;
}

}  // namespace opsmith
