// Operators that compare the elements of a row: the position of its extreme, and its top k.
#include "compiler/operators/order.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "compiler/base/arithmetic.h"
#include "compiler/operators/families.h"
#include "compiler/operators/rows.h"

namespace opsmith {
namespace {

// Up to this many keys are sorted by comparing each with every other.
constexpr int64_t kRun = 256;

Expr last_key(const Operand& keys) { return identity_of(Reducer::min, keys.dtype); }

// By row, run and rank, the columns of the smallest keys of each run. Those past the row are last.
Operand sorted_runs(Builder& op, const Operand& keys, int64_t count) {
  const int64_t length = std::min<int64_t>(keys.shape[1], kRun);
  Shape shape = {keys.shape[0], ceil_div(keys.shape[1], length), length};
  const auto as_is = [](const Point&, const Expr& total) { return total; };
  const Operand ranks = op.reduce(
      "ranks", axes_of(shape), Reducer::sum, {{"k", length}},
      [&](const Point& at, const Point& other) {
        const Expr ours = keys.read_or({at[0], at[1] * length + at[2]}, last_key(keys));
        const Expr theirs = keys.read_or({at[0], at[1] * length + other[0]}, last_key(keys));
        const Expr wins_tie = both(equal(theirs, ours), less(whole(other[0]), whole(at[2])));
        return cast(DType::i32, either(less(theirs, ours), wins_tie));
      },
      as_is);
  shape[2] = std::min(length, count);
  return op.reduce(
      "runs", axes_of(shape), Reducer::sum, {{"k", length}},
      [&](const Point& at, const Point& other) {
        return select(equal(ranks[{at[0], at[1], other[0]}], whole(at[2])),
                      whole(at[1] * length + other[0]), whole(0));
      },
      as_is);
}

// Merges the runs in pairs. Each point searches for how many before it come from the left run.
Operand merged_runs(Builder& op, const Operand& keys, const Operand& runs, int64_t count) {
  const int64_t length = runs.shape[2];
  const Shape shape = {runs.shape[0], ceil_div(runs.shape[1], 2), std::min(2 * length, count)};
  const Operand sorted = op.map("keys", axes_of(runs.shape), [&](const Point& at) {
    return gather(keys.buffer, {whole(at[0]), runs[at]}, last_key(keys));
  });
  return op.map("runs", axes_of(shape), [&](const Point& at) {
    const Expr rank = whole(at[2]);
    const Index left = at[1] * 2;
    const auto key = [&](const Index& run, const Expr& place) {
      return gather(sorted.buffer, {whole(at[0]), whole(run), place}, last_key(keys));
    };
    const auto in_order = [&](const Expr& on_left, const Expr& on_right) {
      return both(less(on_left, whole(length)),
                  at_most(key(left, on_left), key(left + 1, on_right)));
    };
    const Expr taken = last_that(length, [&](const Expr& some) {
      return both(at_most(some, rank), in_order(some - whole(1), rank - some));
    });
    const Expr from_left = in_order(taken, rank - taken);
    return gather(runs.buffer,
                  {whole(at[0]), select(from_left, whole(left), whole(left + 1)),
                   select(from_left, taken, rank - taken)},
                  whole(INT32_MAX));
  });
}

Operand merge_sort(Builder& op, const Operand& keys, int64_t count) {
  Operand runs = sorted_runs(op, keys, count);
  while (runs.shape[1] > 1) runs = merged_runs(op, keys, runs, count);
  return op.map("order", axes_of({keys.shape[0], count}),
                [&](const Point& at) { return runs[{at[0], 0, at[1]}]; });
}

// A few smallest keys of a long row lie in as many blocks: those with the smallest minima.
Operand smallest_of_best_blocks(Builder& op, const Operand& keys, int64_t count) {
  const Size& rows = keys.shape[0];
  const auto size =
      static_cast<int64_t>(std::bit_floor(uint64_t(std::sqrt(int64_t{keys.shape[1]} / count))));
  const Operand minima = op.reduce(
      "minima", axes_of({rows, ceil_div(keys.shape[1], size)}), Reducer::min, {{"k", size}},
      [&](const Point& at, const Point& within) {
        return keys.read_or({at[0], at[1] * size + within[0]}, last_key(keys));
      },
      [](const Point&, const Expr& least) { return least; });
  const Operand best = smallest(op, minima, count);
  // In the row's order, which settles ties.
  const Operand blocks = reordered(op, best, merge_sort(op, best, count));
  const Operand columns = op.map("columns", axes_of({rows, count * size}), [&](const Point& at) {
    return blocks[{at[0], at[1] / size}] * whole(size) + whole(at[1] % size);
  });
  return reordered(op, columns, merge_sort(op, reordered(op, keys, columns), count));
}

// An i32 that orders as the f32 does: the bits of its magnitude, with its sign. NaN is the largest.
Expr ordinal_of(const Expr& x) {
  constexpr int64_t kOctave = 1 << 23;
  const Expr small = less(absolute(x), real(1));
  Expr fraction = absolute(x) * select(small, real(0x1p126), real(1));
  Expr bits = select(small, whole(0), whole(126 * kOctave));
  for (int step = 64; step >= 1; step /= 2) {
    const Expr fits = at_most(real(std::exp2(step)), fraction);
    fraction = fraction * select(fits, real(std::exp2(-step)), real(1));
    bits = bits + select(fits, whole(step * kOctave), whole(0));
  }
  bits = bits + cast(DType::i32, smaller(fraction, real(2)) * real(kOctave));
  return select(unary(Op::is_nan, x), whole(INT32_MAX),
                select(less(x, real(0)), negated(bits), bits));
}

Expr key_of(const Expr& value) {
  if (is_float(value->type)) return ordinal_of(widened(value));
  return value->type == DType::i64 ? value : cast(DType::i32, value);
}

void define_top_k(Builder& op) {
  const Operand& x = op[0];
  const int axis = op.attributes.axis("axis", x.rank(), -1);
  const int64_t count = op.attributes.integer("k", {}, {1, x.shape[axis]});
  const bool largest = op.attributes.flag("largest", true);
  const Shape others = collapsed(x.shape, {axis});
  const Operand keys =
      op.map("keys", axes_of({element_count(others), x.shape[axis]}), [&](const Point& at) {
        Point source = unflatten(at[0], others);
        source[axis] = at[1];
        return largest ? inverted(key_of(x[source])) : key_of(x[source]);
      });
  const Operand order = smallest(op, keys, count);
  const auto position = [&](Point point) {
    const Index rank = std::exchange(point[axis], 0);
    return order[{flatten(point, others), rank}];
  };
  Shape shape = x.shape;
  shape[axis] = count;
  op.result(op.map("y", axes_of(shape), [&](const Point& point) {
    return gather_along(x, point, axis, position(point), constant(x.dtype, 0));
  }));
  op.result(op.map("Indices", axes_of(shape),
                   [&](const Point& point) { return cast(DType::i64, position(point)); }));
}

// The reducers give NaN for a row that has one, so NaN is the extreme in both directions.
void define_position_of(Builder& op, Reducer extreme) {
  const Operand& x = op[0];
  const int axis = op.attributes.axis("axis", x.rank(), -1);
  const bool keep = op.attributes.flag("keepdims", true);
  const Reducer choice = op.attributes.flag("select_last_index") ? Reducer::max : Reducer::min;
  const Rows rows(x.shape, {axis});
  const auto value = [&](const Point& at) {
    return x.dtype == DType::boolean ? cast(DType::i32, x[at]) : widened(x[at]);
  };
  const Operand best = rows.reduce(op, "extreme", extreme, value);
  op.result(op.reduce(
      "y", keep ? axes_of(collapsed(x.shape, {axis})) : rows.kept, choice, rows.reducing,
      [&](const Point& point, const Point& within) {
        const Point row = keep ? rows.row_of(point) : point;
        const Expr here = value(rows.join(row, within));
        Expr found = equal(here, best[row]);
        if (is_float(x.dtype)) found = either(found, unary(Op::is_nan, here));
        return select(found, whole(within[0]), identity_of(choice, DType::i32));
      },
      [](const Point&, const Expr& position) { return cast(DType::i64, position); }));
}

}  // namespace

Expr last_that(int64_t limit, const std::function<Expr(const Expr&)>& holds) {
  Expr last = whole(0);
  for (auto step = static_cast<int64_t>(std::bit_floor(uint64_t(limit))); step > 0; step /= 2) {
    const Expr further = last + whole(step);
    last = select(holds(further), further, last);
  }
  return last;
}

Operand reordered(Builder& op, const Operand& matrix, const Operand& columns) {
  return op.map(matrix.name, axes_of(columns.shape), [&](const Point& at) {
    return gather_along(matrix, at, 1, columns[at], last_key(matrix));
  });
}

Operand smallest(Builder& op, const Operand& keys, int64_t count) {
  const bool few = keys.shape[1] > 64 && keys.shape[1] >= 16 * count;
  return few ? smallest_of_best_blocks(op, keys, count) : merge_sort(op, keys, count);
}

std::vector<Operator> order_operators() {
  return {{"argmax", {"x"}, 1, [](Builder& op) { define_position_of(op, Reducer::max); }},
          {"argmin", {"x"}, 1, [](Builder& op) { define_position_of(op, Reducer::min); }},
          {"top_k", {"x"}, 1, define_top_k}};
}

}  // namespace opsmith
