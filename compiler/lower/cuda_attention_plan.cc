#include "compiler/lower/cuda_attention_plan.h"

#include <algorithm>
#include <bit>

#include "compiler/base/arithmetic.h"
#include "compiler/base/error.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/substitution.h"
#include "compiler/lower/dependences.h"

namespace opsmith::cuda {
namespace {

using enum LoopKind;
using Part = Attention::Part;

// The elements of a tile's row that a plain thread reads at once.
constexpr int64_t kRun = 4;
// The most columns that a group multiplies at once.
constexpr int64_t kWidestProduct = 256;
// These bound the size of the code.
constexpr int64_t kMostInATile = 64;
constexpr int64_t kDeepestProduct = 1024;

// Takes kernels into a run, one after another.
class Finder {
 public:
  Finder(const Definition& definition, int first)
      : definition_(definition),
        scores_(definition.kernels[first]),
        softmax_(find_online_softmax(definition)),
        found_{.first = first, .sums = -1, .query = static_cast<int>(scores_.axes.size()) - 3} {}

  std::optional<Attention> find(int end) && {
    if (found_.query < 0) return std::nullopt;
    while (found_.end() < end) {
      const std::optional<Part> part = next_part();
      if (!part) break;
      if (part == Part::sums) found_.sums = found_.end();
      found_.parts.push_back(*part);
    }
    if (found_.sums < 0) return std::nullopt;
    for (int id = found_.first; id < found_.sums; ++id) {
      if (found_.part_of(id) != Part::per_row && is_needed_outside(definition_, found_, id))
        return std::nullopt;
    }
    return std::move(found_);
  }

 private:
  // Whether the kernel has the rows' axes and then these; an extent of 0 is any.
  bool has_axes(const Kernel& kernel, const std::vector<std::pair<Size, bool>>& rest) const {
    std::vector<std::pair<Size, bool>> wanted;
    for (int axis = 0; axis <= found_.query; ++axis)
      wanted.emplace_back(scores_.axes[axis].extent, false);
    wanted.insert(wanted.end(), rest.begin(), rest.end());
    return std::ranges::equal(kernel.axes, wanted, [](const Axis& axis, const auto& other) {
      return axis.reduces == other.second && (other.first == 0 || axis.extent == other.first);
    });
  }

  // The factor that has the axis after the query's, if the other has the query's to itself.
  std::optional<int> right_operand(const Kernel& kernel) const {
    const std::vector<Expr> operands = operands_of(kernel);
    if (operands.empty() || kernel.body->op != Op::mul || kernel.body->type != DType::f32)
      return std::nullopt;
    for (const int right : {1, 0}) {
      if (!uses(operands[right], found_.query) && !uses(operands[1 - right], found_.query + 1) &&
          !reads_run(operands[right])) {
        return right;
      }
    }
    return std::nullopt;
  }

  int writer_of(const Expr& node) const {
    for (int id = found_.first; id < found_.end(); ++id) {
      if (definition_.kernels[id].output == node->buffer) return id;
    }
    return -1;
  }

  bool reads_run(const Expr& expr) const {
    bool found = false;
    visit(expr, [&](const Expr& node) { found = found || writer_of(node) >= 0; });
    return found;
  }

  // Whether all that `expr` reads of the run is in the thread's registers. While the keys, whose
  // axis is `key`, are stepped through, that is its scores; afterwards it is its sums.
  bool reads_own_point(const Kernel& kernel, const Expr& expr, std::optional<int> key) {
    bool holds = true;
    visit(expr, [&](const Expr& node) {
      const int id = writer_of(node);
      if (id < 0) return;
      const Kernel& writer = definition_.kernels[id];
      const Part part = found_.part_of(id);
      std::vector<Index> own = writer.store;
      for (Index& index : own) {
        if (key) index = index.substitute({{found_.query + 1, kernel.variable(*key)}});
      }
      const bool is_running =
          key && softmax_ && id == softmax_->maximum && found_.end() == softmax_->weights;
      const bool is_ready = (part == Part::scores || part == Part::per_score) == key.has_value() &&
                            (key || part == Part::per_row || found_.sums >= 0);
      holds = holds && node->op == Op::read && node->indices == own && (is_ready || is_running);
      if (!is_running) return;
      found_.maximum = id;
      found_.rescaled.clear();
      for (const auto& sum : softmax_->sums) found_.rescaled.push_back(sum.first);
    });
    return holds;
  }

  std::optional<Part> next_part() {
    const Kernel& kernel = definition_.kernels[found_.end()];
    const int next = found_.query + 1;
    const Size keys = scores_.axes[next].extent;
    const auto when = [](bool condition, Part part) {
      return condition ? std::optional(part) : std::nullopt;
    };
    if (runs_at_load(definition_, kernel) || !table_axes(definition_, kernel).empty() ||
        std::ranges::count(definition_.kernels, kernel.output, &Kernel::output) != 1) {
      return std::nullopt;
    }
    if (found_.parts.empty()) {
      const std::optional<int> right =
          has_axes(kernel, {{keys, false}, {0, true}}) ? right_operand(kernel) : std::nullopt;
      found_.keys_operand = right.value_or(1);
      return when(right.has_value(), Part::scores);
    }
    if (found_.sums >= 0 && has_axes(kernel, {}))
      return when(reads_own_point(kernel, kernel.epilogue, {}), Part::row_value);
    if (found_.sums >= 0) {
      const Size columns = definition_.kernels[found_.sums].axes[next].extent;
      return when(
          has_axes(kernel, {{columns, false}}) && reads_own_point(kernel, kernel.epilogue, {}),
          Part::per_output);
    }
    if (has_axes(kernel, {{keys, false}}))
      return when(reads_own_point(kernel, kernel.epilogue, next), Part::per_score);
    if (has_axes(kernel, {{keys, true}})) {
      return when(kernel.body->type == DType::f32 && reads_own_point(kernel, kernel.body, next) &&
                      reads_own_point(kernel, kernel.epilogue, {}),
                  Part::per_row);
    }
    const std::optional<int> right =
        has_axes(kernel, {{0, false}, {keys, true}}) ? right_operand(kernel) : std::nullopt;
    found_.values_operand = right.value_or(1);
    return when(right && reads_own_point(kernel, kernel.body, next + 1) &&
                    reads_own_point(kernel, kernel.epilogue, {}),
                Part::sums);
  }

  const Definition& definition_;
  const Kernel& scores_;
  std::optional<OnlineSoftmax> softmax_;
  Attention found_;
};

// The loops of a product whose columns the sharers take in turn, `run` at a time.
WorkerLoops thread_loops(int query, const AttentionTiling& tiling, int64_t columns, int64_t run,
                         int64_t depth) {
  const int64_t turn = tiling.sharers * run;
  return {{{query, tiling.workers, 1, thread}, {query + 1, tiling.sharers, run, thread}},
          {{query + 2, ceil_div(depth, kRun), kRun, serial},
           {query + 2, kRun, 1, unroll},
           {query, tiling.tile_m, tiling.workers, unroll},
           {query + 1, ceil_div(columns, turn), turn, unroll},
           {query + 1, run, 1, vector}}};
}

WorkerLoops warp_loops(int query, const AttentionTiling& tiling, int64_t columns, int64_t depth) {
  const Instruction& unit = *tiling.instruction;
  WorkerLoops loops =
      fragment_loops(unit, {query, query + 1, query + 2},
                     {tiling.tile_m, ceil_div(columns, unit.columns), ceil_div(depth, unit.depth)});
  loops.threads.insert(loops.threads.begin(),
                       {query, tiling.workers, tiling.tile_m * unit.rows, thread});
  return loops;
}

std::vector<Loop> without_axis(std::vector<Loop> loops, int axis) {
  std::erase_if(loops, [&](const Loop& loop) { return loop.axis == axis; });
  return loops;
}

void lay_out_tiles(const Definition& definition, AttentionPlan& plan) {
  const Attention& attention = plan.attention;
  const int query = attention.query;
  const auto tile_of = [&](int id, int operand, int axis, const Loop& step) {
    const Kernel& kernel = definition.kernels[id];
    const WorkerLoops& loops = id == attention.first ? plan.scores : plan.sums;
    Tile tile{.value = operands_of(kernel)[operand],
              .axis = axis,
              .depth_axis = query + 2,
              .step = step,
              .slots = std::min(plan.tiling.stages, step.extent),
              .instruction = plan.tiling.instruction,
              .has_producers = plan.tiling.in_groups()};
    // Threads read the values for 32-bit instructions, in either direction.
    const bool is_value = id == attention.sums && axis != query;
    tile.along_reduction =
        is_value ? !runs_along(definition, kernel, tile.value, axis)
                 : id == attention.sums || lies_along_reduction(definition, kernel, tile);
    const std::vector<Loop> enclosed = joined({loops.threads, loops.inner});
    tile.lay_out(tile_extent(enclosed, axis), tile_extent(enclosed, query + 2));
    return tile;
  };
  const Loop still{query + 2, 1};
  plan.queries = tile_of(attention.first, 1 - attention.keys_operand, query, still);
  plan.keys = tile_of(attention.first, attention.keys_operand, query + 1, plan.step);
  plan.weights = tile_of(attention.sums, 1 - attention.values_operand, query, still);
  plan.values = tile_of(attention.sums, attention.values_operand, query + 1,
                        {query + 2, plan.step.extent, plan.step.stride});
}

}  // namespace

std::optional<Attention> find_attention(const Definition& definition, int first, int end) {
  return Finder(definition, first).find(end);
}

bool is_needed_outside(const Definition& definition, const Attention& attention, int kernel) {
  const std::vector<Read> reads = reads_of(definition, kernel);
  return definition.buffers[definition.kernels[kernel].output].role == Role::output ||
         (!reads.empty() && reads.back().reader >= attention.end());
}

bool skips_keys(const Definition& definition, const Attention& attention) {
  const std::optional<LiveRange>& live = definition.kernels[attention.sums].live;
  const auto first = definition.kernels.begin() + attention.first;
  const auto has_range = [](const Kernel& kernel) { return kernel.live.has_value(); };
  const int column = attention.query + 1;
  return live && live->axis == column + 1 && !uses(live->begin, column) &&
         !uses(live->end, column) && live->kernels == attention.sums + 1 - attention.first &&
         std::all_of(first, definition.kernels.begin() + attention.sums, has_range);
}

const Instruction* instruction_for(const Definition& definition, const Attention& attention,
                                   const Target& target, Instruction::Scope scope) {
  const auto of = [&](int id) { return instruction_for(definition.kernels[id], target, scope); };
  const Instruction* instruction = of(attention.sums);
  // Only 16-bit weights lie in the registers where a group wants them.
  const bool is_wide = byte_size(operands_of(definition.kernels[attention.sums])[0]->type) != 2;
  return instruction == of(attention.first) && !(scope == Instruction::Scope::group && is_wide)
             ? instruction
             : nullptr;
}

int64_t AttentionPlan::block_threads() const {
  return iterations_of(scores.threads) + (tiling.in_groups() ? kGroup : 0);
}

std::vector<KernelSchedule> AttentionPlan::schedules() const {
  const int outside = static_cast<int>(blocks.size());
  const int buffers = static_cast<int>(tiling.stages);
  const int reduced = attention.query + 2;
  std::vector<KernelSchedule> all;
  for (const Part part : attention.parts) {
    KernelSchedule& own = all.emplace_back();
    const bool is_late = part >= Part::sums;
    own.loops = is_late ? joined({blocks, {values.step}, sums.threads, sums.inner})
                        : joined({blocks, {step}, scores.threads, scores.inner});
    own.inside = all.size() == attention.parts.size() ? 0 : outside + (is_late ? 0 : 1);
    if (part != Part::scores && part != Part::sums) {
      own.loops = without_axis(own.loops, reduced);
      if (part == Part::row_value) own.loops = without_axis(own.loops, attention.query + 1);
      continue;
    }
    if (tiling.instruction) own.instruction = tiling.instruction->name;
    own.prefetch = tiling.in_groups();
    own.stages = {
        {is_late ? attention.values_operand : attention.keys_operand, outside + 1, buffers}};
    if (!is_late) own.stages.push_back({1 - attention.keys_operand, outside});
  }
  return all;
}

AttentionPlan plan_attention(const Definition& definition, const Attention& attention,
                             const AttentionTiling& tiling) {
  const std::vector<Axis>& axes = definition.kernels[attention.first].axes;
  const int query = attention.query;
  const int64_t depth = axes[query + 2].extent;
  const int64_t columns = round_up(definition.kernels[attention.sums].axes[query + 1].extent,
                                   tiling.in_groups() ? kPanel : 1);
  const Instruction* instruction = tiling.instruction;
  const int64_t keys = tiling.tile_n * (instruction ? instruction->columns : tiling.sharers);
  AttentionPlan plan{attention, tiling};
  plan.step = {query + 1, ceil_div(axes[query + 1].extent.most(), keys), keys};
  const auto run = static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(columns, tiling.sharers)));
  plan.scores = instruction ? warp_loops(query, tiling, keys, depth)
                            : thread_loops(query, tiling, keys, 1, depth);
  plan.sums = instruction ? warp_loops(query, tiling, columns, keys)
                          : thread_loops(query, tiling, columns, std::min(run, kRun), keys);
  lay_out_tiles(definition, plan);
  for (int axis = 0; axis <= query; ++axis) {
    const int64_t stride = axis == query ? plan.queries.span() : 1;
    plan.blocks.push_back({axis, ceil_div(axes[axis].extent.most(), stride), stride, parallel});
  }
  return plan;
}

void check_fits(const AttentionPlan& plan, const Target& target) {
  const AttentionTiling& tiling = plan.tiling;
  const Instruction* instruction = tiling.instruction;
  const int query = plan.attention.query;
  require_at_most(iterations_of(plan.blocks), INT32_MAX, "blocks");
  require_at_most(plan.keys.rows * plan.keys.columns / plan.step.stride, kDeepestProduct,
                  "elements in a key");
  require(plan.step.stride % (instruction ? instruction->depth : kRun) == 0,
          "a step must be a whole depth of the second product");
  const int64_t threads = iterations_of(plan.scores.threads);
  require(threads % kWarp == 0 && kWarp % tiling.sharers == 0 &&
              plan.scores.threads.back().extent == tiling.sharers,
          "whole warps must share the queries");
  require(!tiling.in_groups() || (tiling.workers <= 2 && plan.step.stride % kPanel == 0 &&
                                  std::max(plan.step.stride, plan.values.span()) <= kWidestProduct),
          "producers serve one or two groups, which take one to four panels of keys and of values");
  require_threads(plan.block_threads(),
                  iterations_of(without_axis(plan.scores.inner, query + 2)) +
                      iterations_of(without_axis(plan.sums.inner, query + 2)));
  int64_t bytes = instruction ? 0 : shared_bytes_of(plan.weights.type());
  for (const Tile* tile : {&plan.queries, &plan.keys, &plan.values}) {
    require_copyable(*tile, threads);
    bytes += shared_bytes_of(tile->type()) + (tiling.in_groups() ? barrier_bytes(tile->slots) : 0);
  }
  require_at_most(bytes, target.shared_bytes_per_block, "bytes of shared memory");
}

AttentionPlan read_attention(const Definition& definition, int first,
                             std::span<const KernelSchedule> schedules, const Target& target) {
  const int end = first + static_cast<int>(schedules.size());
  const std::optional<Attention> attention = find_attention(definition, first, end);
  require(attention && attention->end() == end, "only attention can share a serial loop");
  constexpr const char* kReason = "the loops are not those of attention";
  const KernelSchedule& scores = schedules[0];
  const size_t own = attention->query + 2;
  // A group's threads have one more loop, over its warps.
  const size_t warps = scores.prefetch ? 1 : 0;
  require(scores.loops.size() >= own + warps + 6 && !scores.stages.empty(), kReason);
  const auto extent = [&](size_t at) { return scores.loops[own + at].extent; };
  const Instruction::Scope scope =
      scores.prefetch ? Instruction::Scope::group : Instruction::Scope::warp;
  const Instruction* instruction =
      scores.instruction.empty() ? nullptr : instruction_for(definition, *attention, target, scope);
  const AttentionTiling tiling{
      instruction,       extent(0),         extent(instruction ? warps + 2 : 1),
      extent(warps + 4), extent(warps + 5), scores.stages[0].buffers};
  require_at_most(std::max({tiling.workers, tiling.sharers, tiling.tile_m, tiling.tile_n}),
                  kMostInATile, "steps in a loop");
  require(tiling.stages >= 2 && tiling.stages <= 8, "keys and values take 2 to 8 buffers");
  AttentionPlan plan = plan_attention(definition, *attention, tiling);
  check_fits(plan, target);
  std::vector<KernelSchedule> expected = plan.schedules();
  for (size_t at = 0; at < expected.size(); ++at) expected[at].fused = schedules[at].fused;
  require(std::ranges::equal(expected, schedules), kReason);
  return plan;
}

}  // namespace opsmith::cuda
