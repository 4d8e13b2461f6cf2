#include "compiler/algorithms/narrow_layout.h"

#include <algorithm>
#include <bit>

#include "compiler/algorithms/safeguard.h"
#include "compiler/base/arithmetic.h"
#include "compiler/ir/value_range.h"

namespace opsmith {
namespace {

// The bits that hold each value of `expr`: 1, 2, 4, 8, or else those of its type.
int bits_of(const Expr& expr) {
  if (is_float(expr->type)) return bit_size(expr->type);
  const Range range = value_range(expr);
  const uint64_t span = static_cast<uint64_t>(range.max) - static_cast<uint64_t>(range.min);
  return span > UINT8_MAX ? bit_size(expr->type)
                          : static_cast<int>(std::bit_ceil<unsigned>(std::bit_width(span)));
}

}  // namespace

Expr finite_or_nan(const Expr& scale) { return scale + constant(scale->type, 0) * scale; }

// Whether a copy would be no larger than what it is made from. What a block shares is too small to
// matter, and is not mixed into its codes.
bool NarrowLayout::fits(const Expr& expr, int bits) const {
  if (!uses(expr, product_.last())) return true;
  double size = bits;
  for (int axis = 0; axis <= product_.last(); ++axis)
    size *= uses(expr, axis) ? product_.kernel.axes[axis].extent.most() : 1;
  for (const Bound& bound : product_.inside)
    size = size * bound.extent / (bound.index.range().max + 1);
  double source = 0;
  bool mixes = false;
  visit(expr, [&](const Expr& node) {
    if (node->op != Op::read) return;
    mixes = mixes || !uses(node, product_.last());
    source += 8.0 * definition_.buffers[node->buffer].type.bytes();
  });
  return !mixes && size <= source;
}

bool NarrowLayout::is_code(const Expr& expr) const {
  return !is_float(expr->type) && bits_of(expr) <= 8 && uses(expr, product_.column) &&
         fits(expr, bits_of(expr));
}

// Returns the read of the word that holds `value`, in which the first of `per_word` is lowest.
Expr NarrowLayout::copy(const Expr& value, DType word, int64_t per_word, int64_t depth) {
  const Kernel& product = product_.kernel;
  const int column = product_.column;
  const int last = product_.last();
  const bool in_block = uses(value, last);
  const std::vector<Bound> tail = in_block ? product_.inside : std::vector<Bound>();
  Kernel packing;
  std::vector<Index> place;
  Substitution at;
  const auto add = [&](int axis, int64_t extent, int64_t stride) {
    packing.axes.push_back({product.axes[axis].name, extent});
    at[axis] = at[axis] + packing.variable(static_cast<int>(place.size())) * stride;
    place.push_back(product.variable(axis) / stride % extent);
  };
  const auto add_whole = [&](bool reduces) {
    for (int axis = 0; axis < last; ++axis) {
      const bool ends = !tail.empty() && tail[0].index.uses(axis);
      if (product.axes[axis].reduces == reduces && axis != column && (uses(value, axis) || ends))
        add(axis, product.axes[axis].extent, 1);
    }
  };
  const int64_t columns = product.axes[column].extent;
  const int64_t width = std::min<int64_t>(interleave_, std::bit_ceil<uint64_t>(columns));
  const int64_t steps = in_block ? product.axes[last].extent.most() : 1;
  add_whole(false);
  add(column, ceil_div(columns, width), width);
  add_whole(true);
  add(last, ceil_div(steps, depth * per_word), depth * per_word);
  add(column, width, 1);
  add(last, depth, 1);

  for (int64_t slot = 0; slot < per_word; ++slot) {
    std::vector<Bound> inside = {{at[column], columns}, {at[last], steps}};
    for (const Bound& bound : tail) inside.push_back({bound.index.substitute(at), bound.extent});
    Expr part = guard(inside, cast(word, substitute(value, at)), constant(word, 0));
    if (slot > 0) {
      part = binary(Op::shift_left, part, integer_constant(word, slot * bit_size(word) / per_word));
      part = binary(Op::bit_or, packing.epilogue, part);
    }
    packing.epilogue = part;
    at[last] = at[last] + depth;
  }
  give_output(definition_, packing, is_float(word) && !in_block ? "scales" : "codes",
              Role::prepared);
  definition_.kernels.push_back(packing);
  return definition_.read(packing.output, place);
}

NarrowLayout::Code NarrowLayout::packed_code(const Expr& code, bool is_signed, DType word,
                                             int64_t depth) {
  const int bits = uses(code, product_.last()) ? bits_of(code) : 8;
  const Range range = value_range(code);
  const int64_t count = int64_t{1} << bits;
  const int64_t least = is_signed ? -count / 2 : 0;
  const int64_t offset = range.min >= least && range.max < least + count ? 0 : range.min - least;
  Expr value = cast(DType::i32, code);
  if (offset != 0) value = value - integer_constant(DType::i32, offset);
  if (bits == 8) return {copy(value, is_signed ? DType::i8 : DType::u8, 1, depth), offset};

  const int64_t per_word = bit_size(word) / bits;
  const Expr stored = copy(binary(Op::bit_and, value, integer_constant(DType::i32, count - 1)),
                           word, per_word, depth);
  const Index below = product_.kernel.variable(product_.last()) / depth % per_word * bits;
  if (!is_signed) {
    const Expr lowest = binary(Op::shift_right, stored, index_value(word, below));
    return {binary(Op::bit_and, lowest, integer_constant(word, count - 1)), offset};
  }
  const int64_t spare = bit_size(word) - bits;
  const Expr highest = binary(Op::shift_left, stored, index_value(word, Index(spare) - below));
  return {binary(Op::shift_right, highest, integer_constant(word, spare)), offset};
}

NarrowLayout::Code NarrowLayout::packed_for_dot(const Expr& code, DType type, int64_t depth) {
  const auto [stored, offset] =
      packed_code(code, type == DType::i8 && bits_of(code) == 8, DType::u8, depth);
  return {cast(type, stored), offset};
}

Expr NarrowLayout::packed(const Expr& expr, bool is_scale, std::map<Expr, Expr>& done) {
  if (!uses(expr, product_.column)) return expr;
  if (const auto found = done.find(expr); found != done.end()) return found->second;
  Expr result;
  if (is_code(expr)) {
    const auto [stored, offset] = packed_code(expr, value_range(expr).min < 0, DType::i32, 1);
    result = cast(expr->type, stored);
    if (offset != 0) result = result + integer_constant(expr->type, offset);
  } else if (expr->op == Op::read || expr->op == Op::guard) {
    // What is under a guard cannot be read without it.
    const Expr value = is_scale && is_float(expr->type) ? finite_or_nan(expr) : expr;
    const bool copies = !is_4_bit(expr->type) && fits(expr, bit_size(expr->type));
    result = copies ? copy(value, expr->type, 1, 1) : value;
  } else {
    ExprNode node = *expr;
    for (Expr& arg : node.args) arg = packed(arg, is_scale, done);
    result = std::make_shared<const ExprNode>(std::move(node));
  }
  return done[expr] = result;
}

Expr NarrowLayout::packed(const Expr& expr) {
  std::map<Expr, Expr> done;
  return packed(expr, false, done);
}

Expr NarrowLayout::packed_scale(const Expr& expr) {
  std::map<Expr, Expr> done;
  return packed(expr, true, done);
}

}  // namespace opsmith
