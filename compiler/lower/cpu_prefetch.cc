#include "compiler/lower/cpu_prefetch.h"

#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/operands.h"
#include "compiler/lower/cpu_lower.h"
#include "compiler/lower/cpu_stage.h"

namespace opsmith {
namespace {

constexpr int64_t kLineBytes = 64;
// How far ahead to fetch an operand that is read only once.
constexpr int64_t kStreamingBytes = 4096;
// The same for each of the codes and scales of narrow weights, which read memory fastest at this.
constexpr int64_t kLaidOutBytes = 2048;
// A loop over an axis that varies may end after as little as one over this of its steps.
constexpr int64_t kShortestShare = 3;

// Fetches `count` elements, from the position `first` on.
Block prefetch(const Program& program, int buffer, const Index& first, int64_t count) {
  const TensorType& type = program.buffers[buffer].type;
  Block calls;
  for (int64_t ahead = 0; ahead < count; ahead += kLineBytes / byte_size(type.dtype)) {
    std::vector<Index> indices(type.shape.size());
    indices.back() = first + ahead;
    calls.push_back({Call{"prefetch", {{buffer, indices}}}});
  }
  return calls;
}

// For the body of the loop at `depth`: prefetches of an operand staged at load, paced so that its
// next block arrives while the present one is in use.
Block prefetch_ahead(const LoopNest& nest, size_t depth, const Stage& stage, const Expr& element,
                     const Program& program) {
  const std::vector<size_t> indexing = staged_loops(nest.kernel(), nest.schedule(), stage);
  const TensorType& type = program.buffers[element->buffer].type;
  if (indexing.empty()) return {};
  // A block is what lies inside the outermost loop that goes over the same elements again.
  size_t reuse = indexing[0];
  while (reuse <= depth &&
         (nest.loop(reuse).extent == 1 || std::count(indexing.begin(), indexing.end(), reuse) != 0))
    ++reuse;
  Substitution block_start;
  int64_t block = 1;
  for (size_t inner : indexing) {
    if (inner < reuse) continue;
    block_start[nest.id(inner)] = 0;
    block *= nest.loop(inner).extent;
  }
  Index step;
  int64_t steps = 1;
  for (size_t inner = reuse; inner <= depth; ++inner) {
    step = step * nest.loop(inner).extent + nest.variable(inner);
    const bool ends_early = nest.kernel().axes[nest.loop(inner).axis].extent.varies();
    steps *= ceil_div(nest.loop(inner).extent, ends_early ? kShortestShare : 1);
  }
  const int size = byte_size(type.dtype);
  const int64_t pace = ceil_div(block, steps);
  const Index next = flatten(element->indices, type.shape).substitute(block_start) +
                     std::max(block, kStreamingBytes / size) + step * pace;
  return prefetch(program, element->buffer, next, pace);
}

void prepend_in_loop(Block& block, int variable, const Block& calls) {
  for (Stmt& stmt : block) {
    if (auto* branch = std::get_if<If>(&stmt.node)) prepend_in_loop(branch->body, variable, calls);
    auto* loop = std::get_if<For>(&stmt.node);
    if (loop == nullptr) continue;
    if (loop->variable == variable) {
      loop->body.insert(loop->body.begin(), calls.begin(), calls.end());
    } else {
      prepend_in_loop(loop->body, variable, calls);
    }
  }
}

// An algorithm has laid the buffer out in the order of use, so the innermost serial loop that moves
// along it fetches as much as it passes.
void prefetch_stream(const LoopNest& nest, const Expr& element, const Program& program,
                     Block& tile) {
  const TensorType& type = program.buffers[element->buffer].type;
  Index position = flatten(element->indices, type.shape);
  const size_t start = tile_start(nest.kernel(), nest.schedule().loops);
  for (size_t depth = nest.size(); depth-- > start;) {
    const int64_t pace = position.stride(nest.id(depth)).value_or(0).most();
    if (nest.loop(depth).kind != LoopKind::serial || pace <= 0) {
      position = position.substitute({{nest.id(depth), 0}});
      continue;
    }
    const int64_t distance = kLaidOutBytes / byte_size(type.dtype);
    return prepend_in_loop(
        tile, nest.id(depth),
        prefetch(program, element->buffer, position + distance, std::min(pace, distance)));
  }
}

// The lines of one row of `node`, where `at` has the shared axes. None unless its other axes run
// through memory without a gap.
Block prefetch_row(const Kernel& kernel, const Expr& node, const Program& program,
                   Substitution at) {
  const Buffer& buffer = program.buffers[node->buffer];
  const Index position = flatten(node->indices, buffer.type.shape);
  int64_t length = 1;
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    if (at.contains(axis) || !position.uses(axis)) continue;
    if (position.stride(axis) != 1) return {};
    length = kernel.axes[axis].extent.most();
    at[axis] = 0;
  }
  if (length * byte_size(buffer.type.dtype) > kStreamingBytes) return {};
  return prefetch(program, node->buffer, position.substitute(at), length);
}

}  // namespace

void add_prefetches(const LoopNest& nest, const Substitution& at, const std::vector<Expr>& staged,
                    const Program& program, Block& tile) {
  const Kernel& kernel = nest.kernel();
  std::optional<size_t> innermost;
  for (size_t depth = tile_start(kernel, nest.schedule().loops); depth < nest.size(); ++depth) {
    if (nest.loop(depth).kind == LoopKind::serial) innermost = depth;
  }
  if (!innermost) return;
  std::vector<Expr> copied;
  for (const Stage& stage : nest.schedule().stages) {
    visit(operands_of(kernel)[stage.operand], [&](const Expr& node) { copied.push_back(node); });
    if (stage.depth != Stage::kAtLoad) continue;
    prepend_in_loop(tile, nest.id(*innermost),
                    prefetch_ahead(nest, *innermost, stage, staged[stage.operand], program));
  }
  visit(kernel.body, [&](const Expr& node) {
    if (node->op == Op::read && program.buffers[node->buffer].role == Role::prepared &&
        std::ranges::count(copied, node) == 0)
      prefetch_stream(nest, substitute(node, at), program, tile);
  });
}

Block prefetch_next_block(const LoopNest& nest, const Program& program, Routine& routine) {
  const size_t shared = nest.place().shared;
  if (!nest.schedule().prefetch || shared == 0 || nest.loop(shared - 1).kind != LoopKind::serial)
    return {};
  const Loop& loop = nest.loop(shared - 1);
  Index tile;
  int64_t tiles = 1;
  for (size_t depth = shared; depth < tile_start(nest.kernel(), nest.schedule().loops); ++depth) {
    tile = tile * nest.loop(depth).extent + nest.variable(depth);
    tiles *= nest.loop(depth).extent;
  }
  For rows{routine.add_variable("ahead"), ceil_div(loop.stride, tiles)};
  Substitution at;
  for (size_t depth = 0; depth < shared; ++depth)
    at[nest.loop(depth).axis] = nest.offset(nest.loop(depth).axis, 0, shared);
  const Index row = tile * rows.extent + Index::variable(rows.variable, rows.extent);
  at[loop.axis] = at[loop.axis] + loop.stride + row;
  for (const Expr& operand : operands_of(nest.kernel())) {
    visit(operand, [&](const Expr& node) {
      if (node->op != Op::read || !uses(node, loop.axis)) return;
      const Role role = program.buffers[node->buffer].role;
      if (role == Role::input || role == Role::temporary)
        append(rows.body, prefetch_row(nest.kernel(), node, program, at));
    });
  }
  if (rows.body.empty()) return {};
  rows.body = only_if({{row, loop.stride}}, std::move(rows.body));
  return block_of({std::move(rows)});
}

}  // namespace opsmith
