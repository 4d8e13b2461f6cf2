#include "compiler/lower/lower_overwrite.h"

#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/codegen/cuda_calls.h"
#include "compiler/lower/cpu_nest.h"

namespace opsmith {
namespace {

constexpr int64_t kWarpThreads = 32;
constexpr int64_t kMostThreads = 256;
constexpr int64_t kMostBlocks = 64;

Block repeated(int variable, const Size& count, Block body) {
  For loop{variable, count.most(), For::Kind::serial, std::move(body)};
  if (count.varies()) loop.limit = count;
  return block_of({std::move(loop)});
}

// Writes one row, `width` columns at a time: in a vector's lanes, or in a block's threads.
Block write_row(const Overwrite& overwrite, int result, int64_t width, bool in_lanes,
                Routine& routine) {
  const int turn = routine.add_variable("turn");
  const int lane = in_lanes ? routine.add_variable("lane") : Routine::kThread;
  const Size turns = ceil_div(overwrite.columns, width);
  const Index column = Index::variable(turn, turns) * width + Index::variable(lane, width);
  const Substitution at = {{Overwrite::kColumn, column}};
  Address to{result};
  for (const Index& index : overwrite.store) to.indices.push_back(index.substitute(at));
  Block body = only_if({{column, overwrite.columns}},
                       block_of({Store{std::move(to), substitute(overwrite.value, at)}}));
  if (in_lanes) body = block_of({For{lane, width, For::Kind::vector, std::move(body)}});
  return repeated(turn, turns, std::move(body));
}

}  // namespace

Program lower_overwrite(const Definition& definition, const Target& target) {
  const Overwrite overwrite = find_overwrite(definition).value();
  const bool cpu = target.backend == Backend::cpu;
  const int64_t columns = overwrite.columns.most();
  Routine routine{.variables = {"item", "thread", "row", "column", "slot"}};
  if (!cpu) {
    routine.block_threads = std::min(round_up(columns, kWarpThreads), kMostThreads);
    routine.items =
        overwrite.collides ? Size(std::min(overwrite.rows.most(), kMostBlocks)) : overwrite.rows;
  }
  const int64_t width =
      cpu ? std::min<int64_t>(columns, target.vector_bytes / 4) : routine.block_threads;
  const Index item = Index::variable(Routine::kItem, routine.items);
  Block body = write_row(overwrite, definition.results()[0], width, cpu, routine);
  // Rows that collide fall to one block, which takes them in order.
  if (overwrite.collides) {
    const Index slot = Index::variable(Overwrite::kSlot, overwrite.slots);
    body = only_if({{slot % routine.items - item, 1}}, std::move(body));
  }
  const Expr& position = overwrite.position;
  const Expr inside =
      binary(Op::logical_and, binary(Op::less_equal, constant(position->type, 0), position),
             binary(Op::less, position, index_value(position->type, overwrite.slots)));
  body = block_of({Let{Overwrite::kSlot, 0, std::move(body), cast(DType::i32, position)}});
  body = block_of({If{.body = std::move(body), .condition = inside}});
  if (!cpu) routine.body = block_of({Call{cuda_call::kAwaitInputs}});
  append(routine.body, cpu || overwrite.collides
                           ? repeated(Overwrite::kRow, overwrite.rows, std::move(body))
                           : block_of({Let{Overwrite::kRow, item, std::move(body)}}));
  Program program{definition.buffers};
  finish_routine(routine, program.buffers);
  program.routines.push_back(std::move(routine));
  return program;
}

}  // namespace opsmith
