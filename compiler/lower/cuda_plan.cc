#include "compiler/lower/cuda_plan.h"

#include <algorithm>
#include <bit>

#include "compiler/base/arithmetic.h"
#include "compiler/base/error.h"
#include "compiler/ir/operands.h"

namespace opsmith::cuda {
namespace {

constexpr int64_t kMaxThreads = 1024;
constexpr int64_t kMaxBlocks = INT32_MAX;
constexpr int64_t kRegistersPerBlock = 65536;
constexpr int64_t kRegistersPerThread = 255;
// Addresses, counters and operands in flight.
constexpr int64_t kWorkingRegisters = 40;
// Sixteen bytes of 4-bit weights.
constexpr int64_t kMostLanes = 32;
// These two bound the size of the code.
constexpr int64_t kMaxUnrolledPoints = 8192;
constexpr int64_t kMaxCopiedPerThread = 256;

bool is_power_of_two(int64_t value) { return std::has_single_bit(static_cast<uint64_t>(value)); }

// Cuts the loops into their runs, and returns the steps.
std::vector<Loop> read_loops(const Kernel& kernel, const KernelSchedule& schedule,
                             KernelPlan& plan) {
  auto next = schedule.loops.begin();
  const auto take = [&](LoopKind kind) {
    std::vector<Loop> run;
    while (next != schedule.loops.end() && next->kind == kind) run.push_back(*next++);
    return run;
  };
  const bool staged = std::ranges::any_of(
      schedule.stages, [](const Stage& stage) { return stage.depth != Stage::kAtLoad; });
  plan.blocks = take(LoopKind::parallel);
  const auto is_thread = [](const Loop& loop) { return loop.kind == LoopKind::thread; };
  while (std::any_of(next, schedule.loops.end(), is_thread) && next->kind == LoopKind::serial &&
         !kernel.axes[next->axis].reduces) {
    plan.rounds.push_back(*next++);
  }
  const std::vector<Loop> steps = staged ? take(LoopKind::serial) : std::vector<Loop>{};
  plan.threads = take(LoopKind::thread);
  plan.inner.assign(next, schedule.loops.end());
  take(LoopKind::serial);
  take(LoopKind::unroll);
  require(take(LoopKind::vector).size() <= 1 && next == schedule.loops.end(),
          "loops must run from blocks to threads to serial, unrolled and vector loops");
  for (const Loop& loop : plan.blocks) {
    require(!kernel.axes[loop.axis].reduces, "blocks cannot share a reduction");
  }
  require_at_most(iterations_of(plan.blocks), kMaxBlocks, "blocks");
  require_at_most(iterations_of(plan.threads), kMaxThreads, "threads in a block");
  return steps;
}

void find_sharers(const Kernel& kernel, KernelPlan& plan) {
  int64_t stride = iterations_of(plan.threads);
  const bool whole_warps = stride % kWarp == 0;
  for (const Loop& loop : plan.threads) {
    stride /= loop.extent;
    if (!kernel.axes[loop.axis].reduces || loop.extent == 1) continue;
    require(plan.sharers == 1, "only one thread loop can reduce");
    plan.sharers = loop.extent;
    plan.sharer_stride = stride;
    if (whole_warps && is_power_of_two(loop.extent * stride) && stride < kWarp &&
        byte_size(kernel.body->type) == 4) {
      plan.shufflers = std::min(loop.extent, kWarp / stride);
    }
  }
}

// Checks a thread's loops, and returns the number of its accumulators.
int64_t check_inner(const Kernel& kernel, const KernelPlan& plan) {
  int64_t accumulators = 1;
  int64_t unrolled = 1;
  bool reducing = plan.sharers > 1;
  for (const Loop& loop : plan.inner) {
    const bool reduces = kernel.axes[loop.axis].reduces;
    if (loop.kind == LoopKind::serial) {
      require(reduces || !(reducing || plan.staging),
              "a serial spatial loop must be outside the reduction");
      reducing = reducing || reduces;
    } else {
      unrolled *= loop.extent;
      accumulators *= reduces ? 1 : loop.extent;
      if (loop.kind == LoopKind::vector) require_at_most(loop.extent, kMostLanes, "lanes");
    }
  }
  if (!plan.staging || !plan.staging->instruction) {
    require_at_most(unrolled, kMaxUnrolledPoints, "unrolled points");
  }
  require_threads(plan.block_threads(), accumulators);
  return accumulators;
}

// The loops must end as the instruction spreads its fragments over a warp.
void check_fragments(const KernelPlan& plan) {
  const Staging& staging = *plan.staging;
  const Instruction& instruction = *staging.instruction;
  const std::vector<Loop>& inner = plan.inner;
  constexpr const char* kReason = "the loops do not match the matrix instruction";
  require(inner.size() >= 3, kReason);
  const WorkerLoops own =
      fragment_loops(instruction, {staging.tiles[0].axis, staging.tiles[1].axis, staging.step.axis},
                     {inner[1].extent, inner[2].extent, inner[0].extent});
  require(inner == own.inner && plan.threads.size() >= own.threads.size() &&
              std::equal(own.threads.rbegin(), own.threads.rend(), plan.threads.rbegin()),
          kReason);
  require_at_most(inner[0].extent * inner[1].extent * inner[2].extent, 512,
                  "unrolled matrix instructions");
  require(!staging.in_groups() ||
              ((inner[2].extent % 8 == 0 || is_power_of_two(inner[2].extent)) &&
               inner[2].extent <= 32 && inner[0].extent == 4 && staging.lead() >= 1),
          kReason);
}

void plan_staging(const Definition& definition, const Kernel& kernel,
                  const KernelSchedule& schedule, const std::vector<Loop>& steps,
                  const Target& target, KernelPlan& plan) {
  const std::vector<Expr> operands = operands_of(kernel);
  require(steps.size() == 1 && kernel.axes[steps[0].axis].reduces &&
              std::ranges::count(kernel.axes, true, &Axis::reduces) == 1,
          "staging needs one reduction axis, and one loop over its steps");
  require(table_axes(definition, kernel).empty(), "a kernel that reads tables cannot be staged");
  Staging& staging = plan.staging.emplace(Staging{.step = steps[0]});
  std::array<int64_t, 2> buffers = {0, 0};
  for (const Stage& stage : schedule.stages) {
    if (stage.depth == plan.blocks.size() + plan.rounds.size() + 1)
      buffers[stage.operand] = stage.buffers;
  }
  require(buffers[0] == buffers[1] && buffers[0] >= 2 && buffers[0] <= 8,
          "both operands must be staged at each step, with the same 2 to 8 buffers");
  staging.buffers = buffers[0];
  if (!schedule.instruction.empty()) {
    const Instruction* named = instruction_named(target, schedule.instruction);
    staging.instruction = named ? instruction_for(kernel, target, named->scope) : nullptr;
    require(staging.instruction && staging.instruction->name == named->name,
            "the instruction does not suit these operands on this target");
  }

  const std::vector<Loop> enclosed = joined({plan.threads, plan.inner});
  std::vector<int> tiled;
  for (const Loop& loop : enclosed) {
    if (loop.axis != staging.step.axis && std::ranges::count(tiled, loop.axis) == 0) {
      tiled.push_back(loop.axis);
    }
  }
  const auto separates = [&] {
    return !uses(operands[1], tiled[0]) && !uses(operands[0], tiled[1]);
  };
  require(tiled.size() == 2, "staging tiles two spatial axes");
  if (!separates()) std::swap(tiled[0], tiled[1]);
  require(separates(), "each tiled axis must belong to one operand");
  require(!plan.inner.empty() && plan.inner[0].axis == staging.step.axis,
          "a thread's first loop must reduce");

  const bool has_producers = schedule.prefetch;
  require(!has_producers || (staging.in_groups() && plan.sharers == 1 &&
                             iterations_of(plan.threads) <= 2 * kGroup),
          "producers serve one or two groups of warps, which do not share sums");
  const int64_t turns = staging.step.extent * (has_producers ? iterations_of(plan.rounds) : 1);
  int64_t operand_bytes = 0;
  // The instruction's rows may be the second operand's.
  const bool swaps = has_producers && plan.inner.size() > 1 && plan.inner[1].axis == tiled[1];
  for (int i : {0, 1}) {
    Tile& tile = staging.tiles[swaps ? 1 - i : i] = {.value = operands[i],
                                                     .axis = tiled[i],
                                                     .depth_axis = staging.step.axis,
                                                     .step = staging.step,
                                                     .slots = std::min(staging.buffers, turns),
                                                     .packed = plan.packed[i],
                                                     .instruction = staging.instruction,
                                                     .has_producers = has_producers};
    const int64_t span = tile_extent(enclosed, tile.axis);
    // Groups transpose only whole panels.
    tile.along_reduction =
        lies_along_reduction(definition, kernel, tile) || (tile.swizzled() && span < kPanel);
    tile.lay_out(span, tile_extent(enclosed, tile.depth_axis));
    operand_bytes += shared_bytes_of(tile.type());
    require_copyable(tile, iterations_of(plan.threads));
  }
  if (staging.instruction) {
    check_fragments(plan);
  } else {
    require(std::ranges::count(plan.inner.begin() + 1, plan.inner.end(), LoopKind::serial,
                               &Loop::kind) == 0,
            "only a thread's first loop can be serial");
  }
  const int64_t unit = staging.instruction ? staging.instruction->columns : 4;
  staging.result_pitch = (ceil_div(staging.tiles[1].span(), unit) | 1) * unit;
  const Shape results = {plan.sharers, staging.tiles[0].span(), staging.result_pitch};
  plan.shared_bytes = has_producers
                          ? operand_bytes + barrier_bytes(staging.buffers)
                          : std::max(operand_bytes, shared_bytes_of({kernel.body->type, results}));
}

void read_packing(const Definition& definition, const Kernel& kernel,
                  const KernelSchedule& schedule, KernelPlan& plan) {
  for (const Stage& stage : schedule.stages) {
    if (stage.depth != Stage::kAtLoad) continue;
    require(table_axes(definition, kernel).empty(), "a kernel that reads tables cannot be staged");
    require(definition.buffers[kernel.output].role != Role::prepared,
            "a kernel that runs at load has nothing to stage earlier");
    require(can_pack(definition, kernel, stage.operand), "what varies cannot be packed at load");
    plan.packed[stage.operand] = true;
  }
}

}  // namespace

int64_t KernelPlan::block_threads() const {
  return iterations_of(threads) + (has_producers() ? kGroup : 0);
}

void Tile::lay_out(int64_t span, int64_t depth) {
  const int64_t bytes = byte_size(value->type);
  rows = along_reduction ? span : depth;
  columns = along_reduction ? depth : span;
  // With an odd number of 16-byte chunks in a row, eight neighbouring rows use all the banks.
  const int64_t chunks = swizzled() ? 8 : ceil_div(columns * bytes, kVectorBytes) | 1;
  pitch = along_reduction || instruction ? chunks * kVectorBytes / bytes : columns;
}

double bits_per_point(const Definition& definition, const Kernel& kernel, const Expr& operand) {
  const auto points = [&](const Expr& expr) {
    double count = 1;
    for (int axis = 0; axis < kernel.axes.size(); ++axis)
      count *= uses(expr, axis) ? kernel.axes[axis].extent.most() : 1;
    return count;
  };
  double bits = 0;
  visit(operand, [&](const Expr& node) {
    if (node->buffer < 0) return;
    const TensorType& type = definition.buffers[node->buffer].type;
    bits += std::min<double>(type.elements().most(), points(node)) * bit_size(type.dtype);
  });
  return bits / points(operand);
}

bool can_pack(const Definition& definition, const Kernel& kernel, int operand) {
  const auto pads_it = [](const Axis& axis) { return axis.reduces && axis.extent.varies(); };
  return is_known_at_load(definition, operands_of(kernel)[operand]) &&
         std::ranges::none_of(kernel.axes, pads_it);
}

bool stays_narrow(const Definition& definition, const Kernel& kernel, const Expr& operand) {
  if (without_zero_guard(operand)->op == Op::read || !is_known_at_load(definition, operand))
    return false;
  const double bits = bits_per_point(definition, kernel, operand);
  return bits > 0 && bits < bit_size(operand->type);
}

bool lies_along_reduction(const Definition& definition, const Kernel& kernel, const Tile& tile) {
  // A run along the reduction shares its scale.
  if (tile.packed && stays_narrow(definition, kernel, tile.value)) return true;
  if (!tile.instruction)
    return !tile.packed && runs_along(definition, kernel, tile.value, tile.depth_axis);
  // Only 16-bit matrices can be transposed on their way to registers.
  return tile.packed || byte_size(tile.value->type) != 2 ||
         !runs_along(definition, kernel, tile.value, tile.axis);
}

int64_t shared_bytes_of(const TensorType& type) { return round_up(type.bytes().most(), 128); }

int64_t barrier_bytes(int64_t slots) { return shared_bytes_of({DType::i64, {2, slots}}); }

WorkerLoops fragment_loops(const Instruction& instruction, std::array<int, 3> axes,
                           std::array<int64_t, 3> counts) {
  const auto loop_of = [&](const Instruction::Digit& digit, LoopKind kind) {
    return Loop{axes[static_cast<int>(digit.dim)], digit.extent, digit.stride, kind};
  };
  const std::vector<Instruction::Digit>& own = instruction.sums.elements;
  WorkerLoops loops{.inner = {{axes[2], counts[2], instruction.depth, LoopKind::unroll},
                              {axes[0], counts[0], instruction.rows, LoopKind::unroll},
                              {axes[1], counts[1], instruction.columns, LoopKind::unroll},
                              loop_of(own[0], LoopKind::unroll),
                              {axes[2], instruction.depth, 1, LoopKind::unroll},
                              loop_of(own[1], LoopKind::vector)}};
  for (const Instruction::Digit& digit : instruction.sums.threads)
    loops.threads.push_back(loop_of(digit, LoopKind::thread));
  return loops;
}

void require_at_most(int64_t needed, int64_t limit, const char* what) {
  require(needed <= limit, "needs {} {}; the limit is {}", needed, what, limit);
}

int64_t tile_extent(std::vector<Loop> enclosed, int axis) {
  std::erase_if(enclosed, [&](const Loop& loop) { return loop.axis != axis || loop.extent == 1; });
  std::ranges::sort(enclosed, {}, &Loop::stride);
  int64_t extent = 1;
  for (const Loop& loop : enclosed) {
    require(loop.stride == extent, "a staged tile must be contiguous");
    extent *= loop.extent;
  }
  return extent;
}

void require_copyable(const Tile& tile, int64_t threads) {
  require_at_most(tile.rows * tile.columns / threads, kMaxCopiedPerThread,
                  "copied elements a thread");
}

void require_threads(int64_t threads, int64_t accumulators) {
  require_at_most(threads, kMaxThreads, "threads in a block");
  require_at_most(accumulators + kWorkingRegisters,
                  std::min(kRegistersPerThread, kRegistersPerBlock / round_up(threads, kGroup)),
                  "registers a thread");
}

KernelPlan plan_kernel(const Definition& definition, const Kernel& kernel,
                       const KernelSchedule& schedule, const Target& target) {
  KernelPlan plan;
  const std::vector<Loop> steps = read_loops(kernel, schedule, plan);
  find_sharers(kernel, plan);
  read_packing(definition, kernel, schedule, plan);
  if (schedule.stages.size() > plan.packed[0] + plan.packed[1]) {
    plan_staging(definition, kernel, schedule, steps, target, plan);
  }
  require(plan.staging || schedule.instruction.empty(), "an instruction needs staged operands");
  plan.accumulators = check_inner(kernel, plan);
  if (!plan.staging && plan.sharers > plan.shufflers) {
    plan.shared_bytes = shared_bytes_of(
        {kernel.body->type, {iterations_of(plan.threads) / plan.shufflers, plan.accumulators}});
  }
  require_at_most(plan.shared_bytes, target.shared_bytes_per_block, "bytes of shared memory");
  return plan;
}

Size steps_of(const Kernel& kernel, const Loop& loop) {
  const Size& extent = kernel.axes[loop.axis].extent;
  if (!extent.varies() || (loop.kind != LoopKind::parallel && loop.kind != LoopKind::serial))
    return loop.extent;
  const Size steps = ceil_div(extent, loop.stride);
  return steps.most() > 1 && steps.most() <= loop.extent ? steps : Size(loop.extent);
}

int64_t iterations_of(const std::vector<Loop>& loops) {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.extent;
  return count;
}

std::vector<Loop> joined(const std::vector<std::vector<Loop>>& runs) {
  std::vector<Loop> loops;
  for (const std::vector<Loop>& run : runs) loops.insert(loops.end(), run.begin(), run.end());
  return loops;
}

int64_t first_step(const Kernel& kernel, const Index& position, int axis) {
  std::set<Dimension> dimensions;
  add_dimensions(position, dimensions);
  Extents largest;
  for (const Dimension& dimension : dimensions) largest[dimension.name] = dimension.most;
  const Index fixed = largest.empty() ? position : position.at(largest);
  Substitution point;
  for (int other = 0; other < kernel.axes.size(); ++other) point[other] = 0;
  const int64_t start = fixed.substitute(point).constant();
  point[axis] = 1;
  return fixed.substitute(point).constant() - start;
}

bool runs_along(const Definition& definition, const Kernel& kernel, const Expr& expr, int axis) {
  return std::ranges::any_of(read_positions(definition, expr), [&](const Index& position) {
    return first_step(kernel, position, axis) == 1;
  });
}

bool reads_whole_vectors(const std::vector<Buffer>& buffers, const Expr& expr, int lane,
                         int64_t lanes) {
  bool whole = true;
  visit(expr, [&](const Expr& node) {
    whole = whole && node->op != Op::gather;
    if (node->op != Op::read) return;
    const Index position = flatten(node->indices, buffers[node->buffer].type.shape);
    if (!position.uses(lane)) return;
    whole = whole && position.stride(lane) == 1 &&
            position.substitute({{lane, 0}}).common_factor() % lanes == 0;
  });
  return whole;
}

}  // namespace opsmith::cuda
