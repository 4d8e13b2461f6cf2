#include "compiler/lower/cpu_stage.h"

#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

// One dimension of a copy: neighbouring loops of one axis.
struct Dim {
  int axis = 0;
  int64_t extent = 1;
  int64_t stride = 1;
  Index index;
};

// The copy is laid out in the order of use. An operand that is broadcast can be read in any order,
// so there the axis along which it is contiguous goes last, and the copy moves whole vectors.
std::vector<Dim> layout_of(const LoopNest& nest, const Stage& stage, const Expr& operand,
                           const Program& program) {
  std::vector<size_t> depths = staged_loops(nest.kernel(), nest.schedule(), stage);
  const bool has_dot = !nest.schedule().instruction.empty();
  const auto across_lanes = [&](size_t depth) {
    return nest.loop(depth).kind == LoopKind::vector && !(has_dot && nest.reduces(depth));
  };
  if (stage.depth != Stage::kAtLoad && std::none_of(depths.begin(), depths.end(), across_lanes)) {
    const std::vector<Index> positions = read_positions({program.buffers}, operand);
    std::stable_partition(depths.begin(), depths.end(), [&](size_t depth) {
      const int axis = nest.loop(depth).axis;
      if (has_dot) return axis != nest.loop(nest.size() - 1).axis;
      return positions.empty() || positions[0].stride(axis) != 1;
    });
  }
  std::vector<Dim> dims;
  for (size_t depth : depths) {
    const Loop& loop = nest.loop(depth);
    if (dims.empty() || dims.back().axis != loop.axis) dims.push_back({loop.axis});
    Dim& dim = dims.back();
    dim = {loop.axis, dim.extent * loop.extent, loop.stride,
           dim.index * loop.extent + nest.variable(depth)};
  }
  return dims;
}

// `value` less the bounds that can hold throughout the loops. `interior` gains the conditions for
// that, which do not depend on those loops.
Expr without_guards(const Expr& value, const std::vector<For>& loops,
                    std::vector<Bound>& interior) {
  Substitution start;
  for (const For& loop : loops) start[loop.variable] = 0;
  const auto hoist = [&](const Bound& bound) {
    const auto is_linear = [&](const For& loop) {
      return bound.index.stride(loop.variable).has_value();
    };
    if (!std::all_of(loops.begin(), loops.end(), is_linear)) return false;
    const Index base = bound.index.substitute(start);
    const Range reach = (bound.index - base).range();
    const Size room = bound.extent - (reach.max - reach.min);
    if (room.most() <= 0 || (base.is_constant() && !room.varies())) return false;
    interior.push_back({base + reach.min, room});
    return true;
  };
  return rewrite(value, [&](const Expr& node) {
    if (node->op != Op::guard) return node;
    std::vector<Bound> kept = node->bounds;
    std::erase_if(kept, hoist);
    return guard(kept, node->args[0], node->args[1]);
  });
}

// Loops over `dims` that copy the operand with its axes starting at `origin`. The last dimension
// goes in vectors; if the copy `interleaves`, the last two are one vector.
Block copy_loops(const Kernel& kernel, const Expr& operand, const std::vector<Dim>& dims,
                 Substitution origin, int buffer, int64_t lanes, bool interleaves,
                 Routine& routine) {
  std::vector<For> loops;
  std::vector<Index> indices;
  const auto add_loop = [&](const Dim& dim, int64_t extent, For::Kind kind) {
    if (extent == 1) return Index();
    loops.push_back(
        {routine.add_variable(kernel.axes[dim.axis].name + "'" + std::to_string(loops.size())),
         extent, kind});
    return Index::variable(loops.back().variable, extent);
  };
  const size_t looped = dims.size() - (interleaves ? 2 : 0);
  for (size_t i = 0; i < looped; ++i) {
    const Dim& dim = dims[i];
    const int64_t width = i + 1 == dims.size() ? std::min(lanes, dim.extent) : 1;
    const int64_t steps = ceil_div(dim.extent, width);
    const Index step =
        add_loop(dim, steps, width > 1 && steps <= 4 ? For::Kind::unroll : For::Kind::serial);
    if (const Size& end = kernel.axes[dim.axis].extent;
        end.varies() && steps > 1 && loops.back().kind == For::Kind::serial) {
      const int64_t stride = dim.stride * width;
      loops.back().limit = (Index(end + stride - 1) - origin[dim.axis]) / stride;
    }
    indices.push_back(step * width + add_loop(dim, width, For::Kind::vector));
  }
  if (interleaves) {
    const int64_t depth = dims.back().extent;
    const Index lane = add_loop(dims[looped], dims[looped].extent * depth, For::Kind::vector);
    indices.insert(indices.end(), {lane / depth, lane % depth});
  }
  for (size_t i = 0; i < dims.size(); ++i)
    origin[dims[i].axis] = origin[dims[i].axis] + indices[i] * dims[i].stride;
  std::vector<Bound> inside;
  for (const auto& [axis, value] : origin) inside.push_back({value, kernel.axes[axis].extent});
  const auto copy = [&](const Expr& value) {
    Block body = block_of({Store{{buffer, indices}, value}});
    if (!dims.empty()) body = only_if({{indices.back(), dims.back().extent}}, std::move(body));
    for (For loop : std::vector(loops.rbegin(), loops.rend())) {
      loop.body = std::move(body);
      body = block_of({std::move(loop)});
    }
    return body;
  };
  const Expr value = guard(inside, substitute(operand, origin), constant(operand->type, 0));
  // What runs once is not worth a second copy of its code.
  if (routine.at_load) return copy(value);
  std::vector<Bound> interior;
  const Expr unguarded = without_guards(value, loops, interior);
  if (interior.empty()) return copy(value);
  return block_of({If{interior, copy(unguarded), copy(value)}});
}

std::string source_name(const Expr& operand, const Program& program) {
  std::string name;
  visit(operand, [&](const Expr& node) {
    if (node->buffer >= 0) name = program.buffers[node->buffer].name;
  });
  return name;
}

}  // namespace

std::vector<size_t> staged_loops(const Kernel& kernel, const KernelSchedule& schedule,
                                 const Stage& stage) {
  const Expr operand = operands_of(kernel)[stage.operand];
  std::vector<size_t> depths;
  for (size_t depth = std::max(stage.depth, 0); depth < schedule.loops.size(); ++depth) {
    const Loop& loop = schedule.loops[depth];
    if (loop.extent > 1 && uses(operand, loop.axis)) depths.push_back(depth);
  }
  return depths;
}

StagedOperand stage_operand(const LoopNest& nest, const Stage& stage, const Target& target,
                            Routine& routine, Program& program) {
  const Kernel& kernel = nest.kernel();
  const bool at_load = stage.depth == Stage::kAtLoad;
  Expr operand = operands_of(kernel)[stage.operand];
  // A local copy is widened as it is made, unless the instruction takes narrow factors.
  if (!at_load && nest.schedule().instruction.empty())
    operand = cast(term_of(kernel)->type, operand);
  const std::vector<Dim> dims = layout_of(nest, stage, operand, program);

  Buffer copy{source_name(operand, program) + (at_load ? ".packed" : ".staged"),
              {operand->type},
              at_load ? Role::prepared : Role::local};
  std::vector<Index> indices;
  for (const Dim& dim : dims) {
    copy.type.shape.push_back(dim.extent);
    indices.push_back(dim.index);
  }
  const int buffer = static_cast<int>(program.buffers.size());
  program.buffers.push_back(std::move(copy));

  Substitution origin;
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    if (uses(operand, axis)) origin[axis] = nest.offset(axis, 0, std::max(stage.depth, 0));
  }
  const int64_t lanes = target.vector_bytes / std::min(4, byte_size(operand->type));
  // A dot instruction's panel interleaves a few rows, each contiguous in the source.
  const std::vector<Index> positions = read_positions({program.buffers}, operand);
  const bool interleaves =
      !nest.schedule().instruction.empty() && dims.size() >= 2 && positions.size() == 1 &&
      dims.back().axis == nest.loop(nest.size() - 1).axis && dims.back().extent <= 4 &&
      dims[dims.size() - 2].extent <= 16 && positions[0].stride(dims[dims.size() - 2].axis) == 1;
  StagedOperand staged{read(operand->type, buffer, indices)};
  if (at_load) {
    Routine packing{.at_load = true};
    packing.body = copy_loops(kernel, operand, dims, origin, buffer, lanes, interleaves, packing);
    program.routines.push_back(std::move(packing));
  } else {
    staged.fill = copy_loops(kernel, operand, dims, origin, buffer, lanes, interleaves, routine);
  }
  return staged;
}

}  // namespace opsmith
