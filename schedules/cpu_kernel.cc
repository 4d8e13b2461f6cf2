#include "schedules/cpu_kernel.h"

#include <algorithm>
#include <numeric>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/costs.h"
#include "compiler/ir/operands.h"
#include "compiler/lower/cpu_instruction.h"
#include "schedules/cpu_axes.h"
#include "schedules/cpu_register_tile.h"

namespace opsmith {
namespace {

constexpr int64_t kLongestUnrolledWindow = 11;
// Enough work items for each thread that uneven ones even out.
constexpr int64_t kItemsPerThread = 12;
// Below this many points, a hand-off to other threads costs more than it saves.
constexpr double kLeastParallelPoints = 16384;
// Over this many rows, transposing a panel takes a few percent of its products' time.
constexpr int64_t kRowsForATurnedPanel = 512;

// Builds the loop list from the inside out: each loop takes the next steps of its axis.
class KernelTemplate {
 public:
  KernelTemplate(const Definition& definition, const Kernel& kernel, const Target& target,
                 const std::vector<int>& cut, Knobs& knobs)
      : definition_(definition),
        kernel_(kernel),
        target_(target),
        costs_(*target.cpu_costs),
        cut_(cut),
        knobs_(knobs),
        operands_(operands_of(kernel)),
        in_blocks_(block_sum_of(kernel) != nullptr),
        tile_(choose_register_tile(definition, kernel, target, cut, knobs)),
        covered_(kernel.axes.size(), 1) {
    for (int axis = 0; axis < kernel.axes.size(); ++axis) {
      if (kernel.axes[axis].extent > 1)
        (kernel.axes[axis].reduces ? reducing_ : spatial_).push_back(axis);
    }
  }

  KernelSchedule build() {
    add_tile();
    if (tile_.panel_operand >= 0 && !kernel_.axes[tile_.vector_axis].reduces) {
      add_product_loops();
    } else if (kernel_.body) {
      add_reduction(0);
    } else {
      add_strip();
    }
    add_rest(spatial_);
    std::reverse(schedule_.loops.begin(), schedule_.loops.end());
    for (Stage& stage : schedule_.stages)
      stage.depth = static_cast<int>(schedule_.loops.size()) - stage.depth;
    if (cut_.empty()) parallelize();
    pack_constants();
    return schedule_;
  }

 private:
  int64_t extent(int axis) const { return kernel_.axes[axis].extent; }
  int64_t remaining(int axis) const { return ceil_div(extent(axis), covered_[axis]); }

  void add(int axis, int64_t steps, LoopKind kind = LoopKind::serial) {
    if (axis < 0 || steps <= 1) return;
    schedule_.loops.push_back({axis, steps, covered_[axis], kind});
    covered_[axis] *= steps;
  }

  // `axes` is outermost first.
  void add_rest(const std::vector<int>& axes, LoopKind kind = LoopKind::serial) {
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) add(*axis, remaining(*axis), kind);
  }

  // One of `count` nearly equal blocks of what remains of the axis.
  void add_block(int axis, int64_t count) {
    const bool is_cut = std::ranges::count(cut_, axis) != 0;
    add(axis, ceil_div(remaining(axis), is_cut && remaining(axis) % count != 0 ? 1 : count));
  }

  // The fastest that the tile has room for, or null.
  const Instruction* choose_instruction() const {
    if (deepest_axis() < 0 || tile_.lanes < 4) return nullptr;
    // The operand that runs across the lanes has to be interleaved, which takes a copy.
    for (int id = 0; id < operands_.size(); ++id) {
      if (uses(operands_[id], tile_.vector_axis) && id != tile_.panel_operand &&
          !is_known_at_load(definition_, operands_[id]))
        return nullptr;
    }
    const bool must_divide = std::ranges::count(cut_, tile_.row_axis) != 0;
    for (const Instruction* found :
         instructions_for(kernel_, target_, Instruction::Scope::vector)) {
      if ((must_divide ? tile_.rows % found->rows == 0 : tile_.rows >= found->rows) &&
          suits_axes(*found, kernel_, tile_.row_axis, tile_.vector_axis))
        return found;
    }
    return nullptr;
  }

  void add_tile() {
    if (tile_.vector_axis >= 0 && kernel_.axes[tile_.vector_axis].reduces) {
      // One long vector gives the reduction independent chains.
      add(tile_.vector_axis, tile_.lanes * tile_.vectors, LoopKind::vector);
    } else {
      const Instruction* instruction = choose_instruction();
      if (instruction) {
        schedule_.instruction = instruction->name;
        add(deepest_axis(), instruction->depth, LoopKind::vector);
      }
      add(tile_.vector_axis, tile_.lanes, LoopKind::vector);
      if (instruction) add(tile_.row_axis, instruction->rows, LoopKind::unroll);
      add(tile_.vector_axis, tile_.vectors, LoopKind::unroll);
    }
    if (tile_.row_axis >= 0)
      add(tile_.row_axis, tile_.rows / covered_[tile_.row_axis], LoopKind::unroll);
    add(tile_.stack_axis, tile_.stack, LoopKind::unroll);
    add_rest(table_axes(definition_, kernel_), LoopKind::unroll);
  }

  // Where each lane reads another cache line, as in a transpose, the axis that runs along those
  // lines goes around a strip of tiles, so that the lines are used up while they are in cache.
  void add_strip() {
    constexpr int64_t kSets = 64;
    constexpr int64_t kLinesInASet = 4;
    const int across = tile_.vector_axis;
    if (across < 0 || !cut_.empty() || !table_axes(definition_, kernel_).empty()) return;
    const int64_t line = costs_.line_bytes / byte_size(kernel_.epilogue->type);
    for (const Index& position : read_positions(definition_, kernel_.epilogue)) {
      const int64_t step = position.stride(across).value_or(0);
      const auto along =
          std::ranges::find_if(spatial_, [&](int axis) { return position.stride(axis) == 1; });
      if (step < line || along == spatial_.end() || remaining(across) == 1) continue;
      const int64_t sets = kSets / (step % line == 0 ? std::gcd(step / line, kSets) : 1);
      const int64_t tiles =
          knobs_.number("strip", {1, 2, 4, 8, 16, 1024},
                        std::min<int64_t>(sets * kLinesInASet, 128) / covered_[across]);
      add_block(across, ceil_div(remaining(across), tiles));
      add_rest({*along});
      return;
    }
  }

  // Whether a factor is the same in every lane.
  bool broadcasts() const {
    return std::any_of(operands_.begin(), operands_.end(),
                       [&](const Expr& operand) { return !uses(operand, tile_.vector_axis); });
  }

  // A large panel that is read in place and hardly reused is best read in the order it lies in.
  bool streams_panel() const {
    const int deepest = deepest_axis();
    const Expr& panel = operands_[tile_.panel_operand];
    if (deepest < 0 || is_known_at_load(definition_, panel)) return false;
    double reuse = 1;
    for (int axis : spatial_) reuse *= uses(panel, axis) ? 1 : extent(axis);
    return reuse <= 2 * tile_.rows &&
           extent(deepest) * extent(tile_.vector_axis) * 4 > costs_.block_bytes;
  }

  int64_t dot_depth() const {
    return schedule_.instruction.empty() ? 1 : schedule_.loops[0].extent;
  }

  bool slides_along(int reducing, int spatial) const {
    return spatial >= 0 && share_an_index(kernel_.body, reducing, spatial);
  }

  // The longest reduction axis that is no padded window and no block, or -1.
  int longest_axis() const {
    int deepest = -1;
    for (int axis : reducing_) {
      if (in_blocks_ && axis == reducing_.back()) continue;
      const bool window = std::any_of(spatial_.begin(), spatial_.end(), [&](int other) {
        return share_a_bound(kernel_.body, axis, other);
      });
      if (!window && (deepest < 0 || extent(axis) >= extent(deepest))) deepest = axis;
    }
    return deepest;
  }

  // The axis of the innermost reduction loops.
  int deepest_axis() const {
    return (in_blocks_ || tile_.narrow) && !reducing_.empty() ? reducing_.back() : longest_axis();
  }

  // With every tap unrolled, stacked rows share their loads and weights can stay in registers.
  bool unrolls_whole_window() {
    double taps = 1;
    for (int axis : reducing_) taps *= extent(axis);
    return tile_.stack_axis >= 0 && taps <= kLongestUnrolledWindow &&
           knobs_.flag("unroll_window", false);
  }

  int64_t choose_unroll(int deepest) {
    std::vector<int64_t> factors = {1, 2, 3, 4, 5, 7, 8};
    // Unrolled, the taps of a depthwise window share their loads, and so do the codes of a word.
    // Along the lanes they share none, but a loop over so few would cost more than they do.
    const bool is_window = slides_along(deepest, tile_.row_axis) ||
                           (slides_along(deepest, tile_.vector_axis) && extent(deepest) <= 5);
    int64_t preferred = !broadcasts() && is_window ? extent(deepest) : 1;
    if (tile_.narrow) {
      factors = {1, 2, 4, 8, 16};
      preferred = dot_depth() > 1 ? 32 / dot_depth() : 8;
    }
    std::erase_if(factors, [&](int64_t factor) {
      return ceil_div(extent(deepest), dot_depth()) % factor != 0;
    });
    return knobs_.number("unroll", factors, preferred);
  }

  // Windows go outside the other reduction loops, so that a padded tap is skipped once for all
  // channels. One that slides along the tile is unrolled, which makes its guards constant.
  // `depth_block`, unless 0, limits the steps of the longest axis.
  void add_reduction(int64_t depth_block) {
    const int deepest = deepest_axis();
    const auto add_serial = [&](int axis) {
      add_block(axis, depth_block > 0 && axis == longest_axis()
                          ? ceil_div(extent(axis), depth_block)
                          : 1);
    };
    if (deepest >= 0) {
      if (deepest != tile_.vector_axis) add(deepest, choose_unroll(deepest), LoopKind::unroll);
      add_serial(deepest);
    }
    const bool whole = unrolls_whole_window();
    bool unrolled = false;
    for (auto axis = reducing_.rbegin(); axis != reducing_.rend(); ++axis) {
      if (*axis == deepest) continue;
      const bool unrolls =
          !unrolled && extent(*axis) <= kLongestUnrolledWindow && *axis != tile_.vector_axis &&
          (slides_along(*axis, tile_.row_axis) || slides_along(*axis, tile_.vector_axis));
      if ((whole || unrolls) && !in_blocks_) {
        add(*axis, remaining(*axis), LoopKind::unroll);
      } else {
        add_serial(*axis);
      }
      unrolled = unrolled || unrolls;
    }
  }

  // A narrow weight takes a byte at most, until it is widened.
  double element_bytes(int operand) const {
    const bool narrow = operand == tile_.panel_operand && tile_.narrow && !tile_.widened_once;
    return narrow ? 1 : byte_size(operands_[operand]->type);
  }

  // The bytes of an operand that the given axes span, with the reduction loops added so far.
  double span_bytes(int operand, const std::vector<int>& axes) const {
    double bytes = element_bytes(operand);
    for (int axis : axes) bytes *= extent(axis);
    for (int axis : reducing_) {
      if (uses(operands_[operand], axis) &&
          (operand == tile_.panel_operand || axis == deepest_axis() || axis == longest_axis()))
        bytes *= covered_[axis];
    }
    return bytes;
  }

  // Shared loops have cut it small enough already.
  bool is_small_block() const {
    constexpr int64_t kLongestSide = 256;
    const auto is_constant = [&](const Expr& operand) {
      return is_known_at_load(definition_, operand);
    };
    return !cut_.empty() && std::ranges::none_of(operands_, is_constant) &&
           std::ranges::max(kernel_.axes, {}, &Axis::extent).extent <= kLongestSide;
  }

  int64_t choose_depth_block() {
    const int deepest = longest_axis();
    if (deepest < 0 || is_small_block() ||
        definition_.buffers[kernel_.output].type.dtype != kernel_.body->type)
      return 0;
    double panel_bytes = element_bytes(tile_.panel_operand) * tile_.lanes * tile_.vectors;
    for (int axis : reducing_) panel_bytes *= axis == deepest ? 1 : extent(axis);
    std::vector<int64_t> blocks = {extent(deepest)};
    int64_t preferred = extent(deepest);
    for (int64_t block = 2048; block >= 8; block /= 2) {
      if (2 * block > extent(deepest)) continue;
      blocks.push_back(block);
      if (preferred * panel_bytes > costs_.block_bytes) preferred = block;
    }
    return knobs_.number("depth_block", blocks, streams_panel() ? 8 : preferred);
  }

  // A product of a panel, which spans the tile's vectors, with an operand that spans its rows. One
  // of the two stays in place while a block of the other streams past it.
  void add_product_loops() {
    add_reduction(choose_depth_block());
    const int panel = tile_.panel_operand;
    const int columns = tile_.vector_axis;
    std::vector<int> rows;
    std::copy_if(spatial_.begin(), spatial_.end(), std::back_inserter(rows),
                 [&](int axis) { return !uses(operands_[panel], axis); });
    const double panel_bytes = span_bytes(panel, {columns});
    const double rows_bytes = span_bytes(1 - panel, rows);
    const bool large_panel = 4 * panel_bytes > costs_.block_bytes && !streams_panel();
    const bool keeps_panel =
        knobs_.word("keep", {"panel", "rows"}, large_panel ? "panel" : "rows") == "panel";
    const double streamed = keeps_panel ? rows_bytes : panel_bytes;
    int64_t preferred =
        keeps_panel && streamed < panel_bytes ? 1 : 1 + streamed / costs_.block_bytes / 2;
    // Each block of rows copies the panel again, and this copy moves one element at a time.
    if (keeps_panel && !is_known_at_load(definition_, operands_[panel]) &&
        !is_contiguous_along(definition_, operands_[panel], columns)) {
      int64_t height = 1;
      for (const int axis : rows) height *= extent(axis);
      preferred = std::min(preferred, ceil_div(height, kRowsForATurnedPanel));
    }
    // Threads cannot share the loops inside a stage or a cut reduction, so they need blocks
    // outside.
    const bool in_passes = std::any_of(reducing_.begin(), reducing_.end(),
                                       [&](int axis) { return remaining(axis) > 1; });
    const bool unbatched = rows.size() + 1 == spatial_.size();
    if (unbatched && (in_passes || !is_known_at_load(definition_, operands_[panel])) &&
        (!keeps_panel || remaining(columns) < 2 * target_.threads)) {
      preferred = round_up(preferred, target_.threads);
    }
    const int64_t blocks =
        is_small_block() ? 1 : knobs_.number("blocks", {1, 2, 4, 8, 16, 32, 64}, preferred);

    if (keeps_panel) {
      for (size_t i = rows.size(); i-- > 0;) add_block(rows[i], i == 0 ? blocks : 1);
      offer_stage(panel);
      add_rest(reducing_);
      add_rest({columns});
      offer_stage(1 - panel);
      add_rest(rows);
    } else {
      add_block(columns, blocks);
      offer_stage(1 - panel);
      add_rest(rows);
      offer_stage(panel);
      add_rest(reducing_);
      add_rest({columns});
    }
  }

  // Whether using the operand in place would take more than a load, where a copy would not.
  bool is_awkward(int id, bool reused) const {
    const Expr& operand = operands_[id];
    const bool is_panel = id == tile_.panel_operand;
    if (dot_depth() > 1) {
      const int deepest = deepest_axis();
      if (is_panel || extent(deepest) % dot_depth() != 0 ||
          !is_contiguous_along(definition_, operand, deepest))
        return true;
    }
    const bool widens = dot_depth() == 1 && operand->type != term_of(kernel_)->type;
    const Expr& inner = operand->op == Op::guard ? operand->args[0] : operand;
    const bool computed = widens || inner->op != Op::read;
    // In place, a broadcast operand would be computed one element at a time.
    if (!uses(operand, tile_.vector_axis)) return computed;
    return is_panel && reused &&
           (computed || !is_contiguous_along(definition_, operand, tile_.vector_axis));
  }

  // Whether the steps of the deepest axis fall in one or two cache sets, and overfill them.
  bool shares_sets(const Expr& operand) const {
    constexpr int64_t kHalfWayBytes = 2048;
    constexpr int64_t kWays = 8;
    const int deepest = deepest_axis();
    if (deepest < 0 || covered_[deepest] <= kWays) return false;
    return std::ranges::any_of(read_positions(definition_, operand), [&](const Index& position) {
      const int64_t step = position.stride(deepest).value_or(0) * byte_size(operand->type);
      return step != 0 && step % kHalfWayBytes == 0;
    });
  }

  // Stages an operand that changes from call to call, or narrow weights, around the loops added so
  // far. Until `build` ends, a stage's depth counts from the inside.
  void offer_stage(int id) {
    const Expr& operand = operands_[id];
    const bool widens =
        id == tile_.panel_operand && tile_.narrow && is_float(operand->type) && tile_.row_axis >= 0;
    if (is_known_at_load(definition_, operand) && !widens) return;
    double bytes = byte_size(operand->type);
    double reuse = 1;
    for (const Loop& loop : schedule_.loops) {
      if (uses(operand, loop.axis)) {
        bytes *= loop.extent;
      } else if (loop.kind == LoopKind::serial) {
        reuse *= loop.extent;
      }
    }

    // A large panel's rows are far apart in its source, where they crowd the same cache sets.
    const bool crowds =
        id == tile_.panel_operand &&
        ((bytes > costs_.first_level_bytes && reuse >= 8) || (shares_sets(operand) && reuse >= 4));
    const bool preferred =
        bytes <= 4 * costs_.block_bytes &&
        (widens ? tile_.widened_once && reuse > 1 : is_awkward(id, reuse > 1) || crowds);
    if (knobs_.flag(id == tile_.panel_operand ? "stage_panel" : "stage_rows", preferred)) {
      schedule_.stages.push_back({id, static_cast<int>(schedule_.loops.size())});
    }
  }

  void parallelize() {
    double points = 1;
    for (const Axis& axis : kernel_.axes) points *= axis.extent;
    if (target_.threads == 1 ||
        !knobs_.flag("parallel", points >= kLeastParallelPoints * (kernel_.body ? 4 : 1)))
      return;
    size_t end = schedule_.loops.size();
    for (const Stage& stage : schedule_.stages) end = std::min<size_t>(end, stage.depth);
    int64_t items = 1;
    for (size_t depth = 0; depth < end && items < kItemsPerThread * target_.threads; ++depth) {
      Loop& loop = schedule_.loops[depth];
      if (loop.kind != LoopKind::serial || kernel_.axes[loop.axis].reduces) break;
      loop.kind = LoopKind::parallel;
      items *= loop.extent;
    }
  }

  void pack_constants() {
    double largest = 0;
    for (int id = 0; id < operands_.size(); ++id) {
      if (!is_known_at_load(definition_, operands_[id])) continue;
      double elements = 1;
      for (int axis = 0; axis < kernel_.axes.size(); ++axis)
        elements *= uses(operands_[id], axis) ? extent(axis) : 1;
      double source = 0;
      visit(operands_[id], [&](const Expr& node) {
        if (node->buffer >= 0) source += definition_.buffers[node->buffer].type.elements();
      });
      if (id == tile_.panel_operand && tile_.narrow) {
        largest = std::max(largest, elements);
        continue;
      }
      // A window over a constant would multiply its size.
      if (elements > source) continue;
      schedule_.stages.push_back({id, Stage::kAtLoad});
      largest = std::max(largest, elements * byte_size(operands_[id]->type));
    }
    if (largest > costs_.first_level_bytes)
      schedule_.prefetch = knobs_.flag("prefetch", largest > costs_.block_bytes);
  }

  const Definition& definition_;
  const Kernel& kernel_;
  const Target& target_;
  const CpuCosts& costs_;
  const std::vector<int>& cut_;
  Knobs& knobs_;
  std::vector<Expr> operands_;
  bool in_blocks_;
  RegisterTile tile_;
  // How many steps of each axis the loops so far span.
  std::vector<int64_t> covered_;
  // Axes of more than one step, outermost first.
  std::vector<int> spatial_;
  std::vector<int> reducing_;
  KernelSchedule schedule_;
};

}  // namespace

KernelSchedule schedule_cpu_kernel(const Definition& definition, const Kernel& kernel,
                                   const Target& target, const std::vector<int>& cut,
                                   Knobs& knobs) {
  return KernelTemplate(definition, kernel, target, cut, knobs).build();
}

}  // namespace opsmith
