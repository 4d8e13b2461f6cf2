#include "schedules/cpu_register_tile.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/algorithms/narrow_layout.h"
#include "compiler/base/arithmetic.h"
#include "compiler/ir/costs.h"
#include "compiler/ir/operands.h"
#include "schedules/cpu_axes.h"

namespace opsmith {
namespace {

// The spatial axis whose steps share an operand, or else the innermost that is free.
void choose_row_axis(const Kernel& kernel, RegisterTile& tile) {
  const std::vector<Expr> operands = operands_of(kernel);
  int64_t best = 0;
  for (int axis = 0; axis < kernel.axes.size() && !kernel.axes[axis].reduces; ++axis) {
    const int64_t extent = kernel.axes[axis].extent;
    if (axis == tile.vector_axis || extent == 1) continue;
    int panel = -1;
    for (int i = 0; i < operands.size(); ++i) {
      if (uses(operands[i], tile.vector_axis) && !uses(operands[i], axis)) panel = i;
    }
    const int64_t merit = std::min<int64_t>(extent, 4) + (panel >= 0 ? 4 : 0);
    if (merit < best) continue;
    best = merit;
    tile.row_axis = axis;
    tile.panel_operand = panel;
  }
  // A vector times a matrix has a panel too, of which each element is used once.
  if (tile.row_axis < 0 && !operands.empty() &&
      uses(operands[0], tile.vector_axis) != uses(operands[1], tile.vector_axis)) {
    tile.panel_operand = uses(operands[0], tile.vector_axis) ? 0 : 1;
  }
}

// Estimated cycles for one step of the reduction over `height` rows and `width` vectors.
double sweep_cost(const Kernel& kernel, const RegisterTile& tile, int64_t height, int64_t width,
                  const CpuCosts& costs) {
  const std::vector<Expr> operands = operands_of(kernel);
  const auto tile_cost = [&](int64_t rows, int64_t vectors) {
    // With nothing to reuse, a wide tile wins by reading memory in order.
    double loads =
        operands.empty() ? rows * (vectors + (kernel.axes[tile.vector_axis].reduces ? 0 : 1)) : 0;
    for (const Expr& operand : operands) {
      // A vector takes more of the caches' bandwidth than a broadcast element.
      loads += (uses(operand, tile.row_axis) ? rows : 1) *
               (uses(operand, tile.vector_axis) ? 1.5 * vectors : 1);
    }
    if (tile.narrow && !tile.widened_once) loads += 6 * vectors;
    return rows * vectors == 0
               ? 0
               : std::max<double>(rows * vectors, costs.pipeline_depth()) + loads / 4;
  };
  const auto column_cost = [&](int64_t vectors) {
    const int64_t whole = height / tile.rows;
    return whole * tile_cost(tile.rows, vectors) + tile_cost(height % tile.rows, vectors);
  };
  const int64_t whole = width / tile.vectors;
  return whole * column_cost(tile.vectors) + column_cost(width % tile.vectors);
}

bool has_window(const Kernel& kernel, int spatial) {
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    if (kernel.axes[axis].reduces && share_an_index(kernel.body, axis, spatial)) return true;
  }
  return false;
}

// Whether a window slides along the tile's rows with a vector in each factor, as a depthwise one
// does.
bool slides_vectors(const Kernel& kernel, const RegisterTile& tile) {
  const auto broadcasts = [&](const Expr& operand) { return !uses(operand, tile.vector_axis); };
  return tile.panel_operand >= 0 && tile.row_axis >= 0 &&
         std::ranges::none_of(operands_of(kernel), broadcasts) && has_window(kernel, tile.row_axis);
}

int64_t registers_of(const Kernel& kernel, const RegisterTile& tile) {
  // Without a shared panel, every product needs registers for its own operands too.
  if (tile.panel_operand < 0) return 2 * (tile.rows + 1) * tile.vectors + 1;
  // Each vector's next codes wait in a register, beside a mask and a product.
  if (tile.narrow && !tile.widened_once) return (tile.rows + 2) * tile.vectors + 3;
  // The next tap reuses all but one row of what this one loads.
  const int64_t kept = slides_vectors(kernel, tile) ? std::max<int64_t>(tile.rows - 1, 1) : 1;
  return (tile.rows + kept) * tile.vectors + 1;
}

std::vector<int64_t> up_to(int64_t limit, std::vector<int64_t> values) {
  values.push_back(std::min(limit, values.back()));
  std::erase_if(values, [&](int64_t value) { return value > limit; });
  return values;
}

void choose_stack(const Kernel& kernel, bool must_divide, Knobs& knobs, RegisterTile& tile) {
  const int axis = tile.row_axis - 1;
  if (!slides_vectors(kernel, tile) || axis < 0 || axis == tile.vector_axis ||
      !has_window(kernel, axis))
    return;
  tile.stack_axis = axis;
  const int64_t lines = kernel.axes[axis].extent;
  std::vector<int64_t> stacks = up_to(lines, {1, 2, 3, 4});
  std::erase_if(stacks, [&](int64_t stack) { return must_divide && lines % stack != 0; });
  tile.stack = knobs.number("stack", stacks, 1);
}

}  // namespace

RegisterTile choose_register_tile(const Definition& definition, const Kernel& kernel,
                                  const Target& target, const std::vector<int>& cut, Knobs& knobs) {
  RegisterTile tile;
  const int64_t widest = target.vector_bytes / 4;
  std::vector<int> axes = vector_axes(definition, kernel, widest);
  const auto is_cut = [&](int axis) { return std::ranges::count(cut, axis) != 0; };
  const auto fitting_lanes = [&](int axis) {
    return std::min<int64_t>(widest, std::bit_ceil<uint64_t>(kernel.axes[axis].extent));
  };
  std::erase_if(axes, [&](int axis) {
    return is_cut(axis) && kernel.axes[axis].extent % fitting_lanes(axis) != 0;
  });
  if (axes.empty()) return tile;
  tile.vector_axis =
      static_cast<int>(knobs.variant("vector_axis", {axes.begin(), axes.end()}, axes[0]));
  const Axis& across = kernel.axes[tile.vector_axis];
  const bool across_block = is_cut(tile.vector_axis);
  const int64_t fitting = fitting_lanes(tile.vector_axis);
  const std::vector<int64_t> lanes =
      fitting > 8 ? std::vector{fitting / 2, fitting} : std::vector{fitting};
  tile.lanes = knobs.number(
      "lanes", lanes,
      favours_half_vectors(definition, kernel, tile.vector_axis, fitting) ? fitting / 2 : fitting);
  if (!table_axes(definition, kernel).empty()) return tile;

  const int64_t width = ceil_div(across.extent, tile.lanes);
  std::vector<int64_t> vectors = up_to(ceil_div(across.extent, lanes[0]), {1, 2, 3, 4, 6, 8});
  if (across.reduces)
    std::erase_if(vectors, [](uint64_t count) { return !std::has_single_bit(count); });
  if (across_block) std::erase_if(vectors, [&](int64_t count) { return width % count != 0; });
  // More vectors than the axis has would repeat a schedule under another name.
  const auto choose_vectors = [&](int64_t preferred) {
    return std::min<int64_t>(across.reduces ? std::bit_ceil<uint64_t>(width) : width,
                             knobs.number("vectors", vectors, preferred));
  };
  if (!kernel.body) {
    // With at most two tiles along the axis, each has its own code, in which guards are constants.
    const bool guarded = share_a_bound(kernel.epilogue, tile.vector_axis, tile.vector_axis);
    tile.vectors = choose_vectors(width <= (guarded ? 16 : 4) ? width : 2);
    return tile;
  }

  choose_row_axis(kernel, tile);
  const int64_t height = tile.row_axis < 0 ? Size(1) : kernel.axes[tile.row_axis].extent;
  if (tile.panel_operand >= 0) {
    const Expr panel = operands_of(kernel)[tile.panel_operand];
    tile.narrow = is_interleaved(definition, kernel, panel, tile.vector_axis);
    int64_t reuse = 1;
    for (int axis = 0; !kernel.axes[axis].reduces && tile.narrow; ++axis)
      reuse *= uses(panel, axis) ? Size(1) : kernel.axes[axis].extent;
    tile.widened_once = is_float(panel->type) && reuse >= kRowsToWidenOnce;
  }
  std::vector<int64_t> rows = up_to(std::min<int64_t>(height, target.vector_registers - 2),
                                    {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16});
  if (is_cut(tile.row_axis))
    std::erase_if(rows, [&](int64_t count) { return height % count != 0; });
  // Products that are added by a second instruction wait in a register.
  const Instruction* dot = instruction_for(kernel, target, Instruction::Scope::vector);
  const int64_t registers =
      target.vector_registers - (dot && dot->result != Instruction::Result::sums ? 1 : 0);
  const auto cheapest = [&](const std::vector<int64_t>& vector_counts) {
    RegisterTile best = tile;
    best.vectors = vector_counts[0];
    double lowest = HUGE_VAL;
    for (RegisterTile trial = tile; int64_t vector_count : vector_counts) {
      for (int64_t row_count : rows) {
        trial.vectors = vector_count;
        trial.rows = row_count;
        const double cost = sweep_cost(kernel, trial, height, width, *target.cpu_costs);
        if (registers_of(kernel, trial) > registers || cost >= lowest) continue;
        lowest = cost;
        best = trial;
      }
    }
    return best;
  };
  // Nothing else hides a window's loads, so its tile takes whole cache lines.
  std::vector<int64_t> favoured = vectors;
  if (slides_vectors(kernel, tile)) {
    std::erase_if(favoured, [&](int64_t count) {
      return count * tile.lanes * 4 < target.cpu_costs->line_bytes && count < vectors.back();
    });
  }
  if (tile.narrow) {
    // A narrower tile would spend its loads on broadcasts, and read a part of each line.
    std::erase_if(favoured, [](int64_t count) { return kInterleavedVectors % count != 0; });
    while (favoured.size() > 1 && 8 * favoured[0] < target.vector_registers)
      favoured.erase(favoured.begin());
  }
  tile.vectors = choose_vectors(cheapest(favoured).vectors);
  tile.rows = knobs.number("rows", rows, cheapest({tile.vectors}).rows);
  choose_stack(kernel, is_cut(tile.row_axis - 1), knobs, tile);
  return tile;
}

}  // namespace opsmith
