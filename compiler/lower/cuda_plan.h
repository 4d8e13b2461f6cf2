#pragma once

#include <array>

#include "compiler/ir/instruction.h"
#include "compiler/ir/schedule.h"

// How CUDA reads a KernelSchedule. Its loops come in five runs:
//   blocks   parallel loops over spatial axes
//   rounds   serial loops over spatial axes, for a block that does several tiles in turn
//   steps    if operands are staged, one serial loop over the reduction, with the copies inside it
//   threads  the last varies fastest; at most one reduces
//   inner    what a thread does: serial loops, then unrolled ones, then at most one vector loop
// With `prefetch`, a further group of warps, the producers, makes the copies ahead of the threads,
// and either operand may give the instruction's rows.
namespace opsmith::cuda {

constexpr int64_t kWarp = 32;
constexpr int64_t kGroup = 4 * kWarp;
// The widest load, store or copy.
constexpr int64_t kVectorBytes = 16;
// The 16-bit elements in a row of a swizzled tile.
constexpr int64_t kPanel = 64;

// One operand's tile in shared memory: `rows` of `columns` elements, `pitch` apart. For groups of
// warps it is instead cut into panels of `pitch` columns, in whose rows the 16-byte chunks are
// swizzled.
struct Tile {
  Expr value;
  // The tiled spatial axis that this operand uses and the other does not, and the reduction's.
  int axis = 0;
  int depth_axis = 0;
  // The loop that moves the tile, and how many of its steps have a tile at once.
  Loop step;
  int64_t slots = 1;
  // Whether the operand is packed at load.
  bool packed = false;
  // What reads it, if not plain threads.
  const Instruction* instruction = nullptr;
  bool has_producers = false;

  // Whether a row runs along the reduction rather than along `axis`.
  bool along_reduction = false;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t pitch = 1;

  bool swizzled() const { return instruction && instruction->in_groups(); }
  int64_t panels() const { return (columns + pitch - 1) / pitch; }
  int64_t span() const { return along_reduction ? rows : columns; }
  TensorType type() const { return {value->type, {slots, panels() * rows, pitch}}; }
  // Sets the sizes, for the extents along `axis` and `depth_axis`.
  void lay_out(int64_t span, int64_t depth);
};

// The bits of constants that `operand` reads for each of its points.
double bits_per_point(const Definition& definition, const Kernel& kernel, const Expr& operand);
// Whether an operand is the same at every call, with the zeros that follow the reduction.
bool can_pack(const Definition& definition, const Kernel& kernel, int operand);
// Whether `operand` is computed from constants that take less memory than its values would.
bool stays_narrow(const Definition& definition, const Kernel& kernel, const Expr& operand);
// Which way a tile's rows should run.
bool lies_along_reduction(const Definition& definition, const Kernel& kernel, const Tile& tile);
// The shared memory that a buffer takes.
int64_t shared_bytes_of(const TensorType& type);
// The same for the phase barriers of so many slots.
int64_t barrier_bytes(int64_t slots);

// A sum of products whose operands pass through shared memory.
struct Staging {
  Loop step;
  std::array<Tile, 2> tiles;
  int64_t buffers = 2;
  const Instruction* instruction = nullptr;
  // Without producers the sums leave through shared memory, in rows along the second tile's axis.
  int64_t result_pitch = 1;

  bool has_producers() const { return tiles[0].has_producers; }
  bool in_groups() const { return instruction && instruction->in_groups(); }
  // How many steps the copies run ahead. A group's products hold their buffer for one step more.
  int64_t lead() const { return buffers - (in_groups() ? 2 : 1); }
};

// The loops of the threads that work together, and those of each one.
struct WorkerLoops {
  std::vector<Loop> threads;
  std::vector<Loop> inner;
};

// How a warp, or a group, spreads `counts` of an instruction's fragments. `axes` and `counts` are
// in the order of Instruction::Dim. The first three inner loops count depth, rows and columns.
WorkerLoops fragment_loops(const Instruction& instruction, std::array<int, 3> axes,
                           std::array<int64_t, 3> counts);

struct KernelPlan {
  std::vector<Loop> blocks;
  std::vector<Loop> rounds;
  std::vector<Loop> threads;
  std::vector<Loop> inner;
  // Whether each operand is packed at load.
  std::array<bool, 2> packed = {false, false};
  std::optional<Staging> staging;
  // The threads that share one reduction, and how many of them can exchange values by shuffles.
  int64_t sharers = 1;
  int64_t shufflers = 1;
  // The distance in thread numbers between sharers.
  int64_t sharer_stride = 1;
  int64_t accumulators = 1;
  int64_t shared_bytes = 0;

  bool has_producers() const { return staging && staging->has_producers(); }
  int64_t block_threads() const;
};

// These throw InputError where a schedule does not fit.
KernelPlan plan_kernel(const Definition& definition, const Kernel& kernel,
                       const KernelSchedule& schedule, const Target& target);
void require_at_most(int64_t needed, int64_t limit, const char* what);
void require_threads(int64_t threads, int64_t accumulators);
void require_copyable(const Tile& tile, int64_t threads);
// The extent of `axis` that the loops cover.
int64_t tile_extent(std::vector<Loop> enclosed, int axis);

// How many of a loop's iterations reach its axis, where that is fewer at some extents. That holds
// for the outermost of blocks or serial loops, unless a shared loop cuts the axis.
Size steps_of(const Kernel& kernel, const Loop& loop);
int64_t iterations_of(const std::vector<Loop>& loops);
std::vector<Loop> joined(const std::vector<std::vector<Loop>>& runs);
// How far `position` moves when `axis` goes from 0 to 1, with the other axes at 0 and the
// extents at their largest.
int64_t first_step(const Kernel& kernel, const Index& position, int axis);
// Whether some read of `expr` moves to the next element when `axis` does.
bool runs_along(const Definition& definition, const Kernel& kernel, const Expr& expr, int axis);
// Whether each read of `expr` that moves with `lane` is one aligned vector of `lanes` elements.
bool reads_whole_vectors(const std::vector<Buffer>& buffers, const Expr& expr, int lane,
                         int64_t lanes);

}  // namespace opsmith::cuda
