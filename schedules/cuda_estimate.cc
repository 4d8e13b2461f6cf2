#include "schedules/cuda_estimate.h"

#include <algorithm>
#include <cmath>

#include "compiler/algorithms/algorithm.h"
#include "compiler/ir/costs.h"
#include "compiler/ir/instruction.h"
#include "compiler/ir/operands.h"
#include "compiler/lower/cuda_plan.h"
#include "compiler/lower/dependences.h"

namespace opsmith {
namespace {

constexpr double kWarp = cuda::kWarp;
constexpr double kSharedBytesPerCycle = 128;
// Global memory moves in sectors of this size.
constexpr double kSectorBytes = 32;
// The registers of a thread that hold no sums.
constexpr double kWorkingRegisters = 40;
// The share of a matrix instruction's cost that is left when producers make the copies.
constexpr double kCostWithProducers = 0.7;

double nodes_of(const Expr& expr) {
  double nodes = 0;
  if (expr) visit(expr, [&](const Expr& node) { nodes += node->op == Op::constant ? 0 : 1; });
  return nodes;
}

// What one block does.
class BlockWork {
 public:
  BlockWork(const Nest& nest, const Target& target)
      : nest_(nest),
        costs_(*target.gpu_costs),
        instruction_(instruction_named(target, nest.schedule().instruction)),
        blocks_(nest.extent_of(LoopKind::parallel)),
        points_(nest.trips(nest.depth()) / blocks_) {
    for (const Stage& stage : nest.schedule().stages) {
      if (stage.depth > (staged_ ? staged_->depth : Stage::kAtLoad)) staged_ = &stage;
    }
    for (const Loop& loop : nest.schedule().loops) {
      if (loop.kind == LoopKind::parallel) ++block_depth_;
      if (nest.reduces(loop)) {
        sharers_ *= loop.kind == LoopKind::thread ? loop.extent : 1;
        terms_ *= loop.extent;
      } else if (loop.kind == LoopKind::unroll || loop.kind == LoopKind::vector) {
        sums_ *= loop.extent;
      }
    }
  }

  double warps() const { return std::ceil(nest_.extent_of(LoopKind::thread) / kWarp); }

  // How many such blocks a multiprocessor holds.
  double most_resident(const Target& target) const {
    const double threads = warps() * kWarp + (has_producers() ? cuda::kGroup : 0);
    const double shared = staged_ ? staged_->buffers * step_bytes() : 1;
    return std::max(1.0,
                    std::floor(std::min({costs_.threads / threads,
                                         costs_.registers / (threads * (sums_ + kWorkingRegisters)),
                                         target.shared_bytes_per_block / shared})));
  }

  // Cycles of one scheduler, over all the warps.
  double issue() const {
    const double results = points_ / terms_ * (sharers_ + nodes_of(nest_.kernel().epilogue));
    const double copies = staged_ && !has_producers() ? steps() * step_bytes() / 4 : 0;
    return arithmetic() + (results + copies) / kWarp + warps() * steps() * costs_.step / 4;
  }

  // Cycles in which shared memory or the first-level cache is busy.
  double near_reads() const {
    if (!instruction_) {
      const int depth = nest_.register_depth();
      const double tiles = nest_.trips(depth) / blocks_;
      // Neighbouring threads of a staged product share their reads.
      return tiles * (nest_.bytes(0, depth) + nest_.bytes(1, depth)) / kSharedBytesPerCycle /
             (staged_ ? 2 : 1);
    }
    // A worker reads the rows and the columns of its fragments, 32 bytes deep.
    const Loop* counts = &nest_.schedule().loops[nest_.register_depth()];
    const double rows = counts[1].extent * instruction_->rows;
    const double columns = counts[2].extent * instruction_->columns;
    return points_ / instruction_->depth * (1 / rows + 1 / columns) * 32 / kSharedBytesPerCycle;
  }

  double far_bytes() const {
    double bytes = 0;
    for (int access = 0; access < Nest::kAccesses; ++access) {
      if (nest_.level(access) > 0 || nest_.bytes(access, 0) == 0) continue;
      const int depth = staged_ && nest_.stage(access) ? staged_->depth : block_depth_;
      const bool is_packed = std::ranges::count(nest_.schedule().stages, Stage{access}) != 0;
      const double run = is_packed ? kSectorBytes : nest_.run_bytes(access, nest_.tile(depth));
      bytes += nest_.bytes(access, depth) * nest_.trips(depth) / blocks_ *
               std::max(1.0, kSectorBytes / std::max(run, 1.0));
    }
    return bytes;
  }

  // Each step waits for a load, which is half of the way through a block, unless it began earlier.
  double latency() const {
    const bool is_far = staged_ || nest_.level(0) == 0;
    const double wait = is_far ? costs_.latency / 2 / (staged_ ? staged_->buffers : 1) : 0;
    return steps() * std::max(wait, costs_.step) + std::log2(sharers_) * costs_.step;
  }

 private:
  bool has_producers() const { return nest_.schedule().prefetch; }
  double step_bytes() const {
    return nest_.bytes(0, staged_->depth) + nest_.bytes(1, staged_->depth);
  }

  double steps() const {
    return staged_ ? nest_.trips(staged_->depth) / blocks_ : nest_.extent_of(LoopKind::serial);
  }

  double arithmetic() const {
    if (!instruction_) {
      const bool is_product = !operands_of(nest_.kernel()).empty();
      return points_ / nest_.extent_of(LoopKind::thread) * warps() *
             (is_product ? 1 : nodes_of(nest_.kernel().body));
    }
    // Each warp does 16 rows.
    const double each = 16.0 * instruction_->columns * instruction_->depth;
    return points_ / each * instruction_->cost * (has_producers() ? kCostWithProducers : 1);
  }

  const Nest& nest_;
  const GpuCosts& costs_;
  const Instruction* instruction_;
  const Stage* staged_ = nullptr;
  double blocks_;
  double points_;
  int block_depth_ = 0;
  // The terms of a result, the threads that share them, and a thread's sums.
  double terms_ = 1;
  double sharers_ = 1;
  double sums_ = 1;
};

}  // namespace

double estimate_cuda_cycles(const Nest& nest, const Target& target) {
  const GpuCosts& costs = *target.gpu_costs;
  const BlockWork block(nest, target);
  const double in_turn = std::ceil(nest.extent_of(LoopKind::parallel) / target.multiprocessors);
  const double resident = std::min(in_turn, block.most_resident(target));
  const double waves = std::ceil(in_turn / resident);
  const double issue = block.issue() / std::min(costs.schedulers, resident * block.warps());
  const double busy =
      in_turn * std::hypot(issue, block.near_reads(), block.far_bytes() / costs.l2_bytes_per_cycle);
  // Kernels in one launch pay for it once.
  const double start = nest.schedule().inside > 0 ? 0 : costs.launch + waves * costs.latency / 2;
  return start + std::hypot(busy, waves * block.latency());
}

double estimate_cuda_cycles(const Definition& definition, const Schedule& schedule,
                            const Target& target) {
  Definition applied = apply_algorithms(definition, schedule);
  double cycles = 0;
  for (const Nest& nest : Nest::all_of(applied, schedule, Backend::cuda))
    cycles += estimate_cuda_cycles(nest, target);
  for (const AlgorithmStep& step : schedule.algorithms) {
    const auto safeguards_of = algorithm_of(step).safeguards;
    if (!safeguards_of) continue;
    for (const Safeguard& safeguard : safeguards_of(applied, definition, step.parameters, target)) {
      if (!runs_at_load(applied, safeguard.kernels[0].kernel)) cycles += target.gpu_costs->launch;
    }
  }
  return cycles;
}

}  // namespace opsmith
