#pragma once

#include <span>

#include "compiler/lower/cuda_plan.h"

// Kernels that run as one launch, which steps through the keys of a block of queries and keeps all
// that lies between two products in registers. They have the same leading axes, of which the last
// is the query's:
//   scores      key, and a sum of products over the depth
//   per_score   key
//   per_row     a reduction over the keys
//   sums        column, and a sum of products over the keys
//   row_value   no more axes
//   per_output  column
// There is one of `scores` and of `sums`. The others are optional, and only the last two follow
// `sums`.
namespace opsmith::cuda {

struct Attention {
  enum class Part { scores, per_score, per_row, sums, row_value, per_output };

  // The position of the scores' kernel, and the part of each kernel from there on.
  int first = 0;
  std::vector<Part> parts;
  int sums = 0;
  // The query's axis. The key's or the column's follows, and then the one that a product reduces.
  int query = 0;
  // Which operand of the scores has the keys, and which of the sums the values.
  int keys_operand = 1;
  int values_operand = 1;
  // The kernel of the running maximum or -1, and the kernels whose sums are relative to it.
  int maximum = -1;
  std::vector<int> rescaled;

  int end() const { return first + static_cast<int>(parts.size()); }
  Part part_of(int kernel) const { return parts[kernel - first]; }
};

// The longest such run of the kernels in [first, end).
std::optional<Attention> find_attention(const Definition& definition, int first, int end);

// Whether a kernel outside the run, or the task's caller, needs the output of one inside it.
bool is_needed_outside(const Definition& definition, const Attention& attention, int kernel);

// Whether the run may leave out the keys that the sums' LiveRange does.
bool skips_keys(const Definition& definition, const Attention& attention);

// A worker is the warp or the group that runs the instruction, and otherwise `sharers` threads.
// Groups have producers.
struct AttentionTiling {
  const Instruction* instruction = nullptr;
  int64_t workers = 1;
  // The neighbouring threads that share a query.
  int64_t sharers = 4;
  // What a thread or a warp takes of the queries, and of the keys in a step: elements or fragments.
  int64_t tile_m = 1;
  int64_t tile_n = 1;
  int64_t stages = 2;

  bool in_groups() const { return instruction && instruction->in_groups(); }
};

// The instruction that suits both products, or null.
const Instruction* instruction_for(const Definition& definition, const Attention& attention,
                                   const Target& target, Instruction::Scope scope);

struct AttentionPlan {
  Attention attention;
  AttentionTiling tiling;
  std::vector<Loop> blocks;
  // Over the scores' key axis.
  Loop step;
  // For the two products.
  WorkerLoops scores;
  WorkerLoops sums;
  // Without an instruction, the weights pass through shared memory too.
  Tile queries, keys, weights, values;

  int64_t block_threads() const;
  // The only ones that give this plan, but for `fused`.
  std::vector<KernelSchedule> schedules() const;
};

// The tiling must be of a sensible size.
AttentionPlan plan_attention(const Definition& definition, const Attention& attention,
                             const AttentionTiling& tiling);
// Throws InputError if the plan passes the target's limits.
void check_fits(const AttentionPlan& plan, const Target& target);
// The plan for the schedules of the kernels from `first` on. Throws InputError if there is none, or
// if it does not fit.
AttentionPlan read_attention(const Definition& definition, int first,
                             std::span<const KernelSchedule> schedules, const Target& target);

}  // namespace opsmith::cuda
