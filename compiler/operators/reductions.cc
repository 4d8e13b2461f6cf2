// Pools, and reductions over whole axes.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/operators/expressions.h"
#include "compiler/operators/families.h"
#include "compiler/operators/rows.h"
#include "compiler/operators/window.h"

namespace opsmith {
namespace {

struct Pool {
  const Operand& x;
  SlidingWindow window;
  Layout layout;
  ImageAxes<Size> input;
  Axes axes;

  explicit Pool(Builder& op) : x(op[0]) {
    const int rank = require_spatial_axes(x);
    const Shape kernel = op.attributes.integers("kernel_shape", rank, {}, {1, kMaxWindowStep});
    window = read_window(op.attributes, rank);
    window.kernel = kernel;
    const bool ceil_mode = op.attributes.flag("ceil_mode");
    layout = read_layout(op.attributes);
    input = layout.split(x.shape);
    axes = layout.axes(input.batch, {"c", input.channel}, window.output(input.spatial, ceil_mode));
  }

  Axes taps() const { return spatial_axes(window.kernel, "k"); }
  Point source(const Point& point, const Point& tap) const {
    const auto [n, c, position] = layout.split(point);
    return layout.join(n, c, window.source(position, tap));
  }
  Expr read_or(const Point& point, const Point& tap, Reducer reducer) const {
    return widened(x.read_or(source(point, tap), identity_of(reducer, x.dtype)));
  }
};

// A row-major position in `spatial`, and in what precedes it, with the spatial axes reversed.
Expr column_major(const Expr& position, const Shape& spatial) {
  const auto number = [](const Size& value) { return index_value(DType::i64, value); };
  Expr rest = position;
  Expr within = number(0);
  for (auto extent = spatial.rbegin(); extent != spatial.rend(); ++extent) {
    within = within * number(*extent) + binary(Op::mod, rest, number(*extent));
    rest = rest / number(*extent);
  }
  return rest * number(element_count(spatial)) + within;
}

// The position in NCHW order of each window's first maximum.
Operand argmax(Builder& op, const Pool& pool, const Operand& largest, bool reversed) {
  const Expr nowhere = identity_of(Reducer::min, DType::i64);
  const Shape shape = Layout().join(pool.input.batch, pool.input.channel, pool.input.spatial);
  const auto body = [&](const Point& point, const Point& tap) {
    const Point source = pool.source(point, tap);
    const auto [n, c, position] = pool.layout.split(source);
    const Expr value = pool.x[source];
    Expr found = binary(Op::equal, value, largest[point]);
    if (is_float(value->type)) found = binary(Op::logical_or, found, unary(Op::is_nan, value));
    const Expr here = index_value(DType::i64, flatten(Layout().join(n, c, position), shape));
    return guard(bounds_inside(source, pool.x.shape), select(found, here, nowhere), nowhere);
  };
  return op.reduce("Indices", pool.axes, Reducer::min, pool.taps(), body,
                   [&](const Point&, const Expr& first) {
                     return reversed ? column_major(first, pool.input.spatial) : first;
                   });
}

void define_max_pool(Builder& op) {
  const Pool pool(op);
  require_numbers(pool.x);
  const bool indices = op.attributes.flag("indices");
  const bool reversed = op.attributes.flag("storage_order");
  const Operand largest = op.reduce(
      indices ? "largest" : "y", pool.axes, Reducer::max, pool.taps(),
      [&](const Point& point, const Point& tap) { return pool.read_or(point, tap, Reducer::max); },
      [&](const Point&, const Expr& value) { return cast(pool.x.dtype, value); });
  if (!indices) return op.result(largest);
  op.result(op.map("y", pool.axes, [&](const Point& point) { return largest[point]; }));
  op.result(argmax(op, pool, largest, reversed));
}

// How many taps of the window at `position` count towards its average.
Expr counted_taps(const Pool& pool, const Point& position, bool count_padding) {
  const SlidingWindow& window = pool.window;
  const Point start = window.source(position, Point(position.size()));
  const auto at_least_0 = [](const Index& index) {
    return binary(Op::max, index_value(DType::f32, index), real(0));
  };
  int64_t whole_axes = 1;
  Expr clipped_axes;
  for (size_t axis = 0; axis < position.size(); ++axis) {
    const Size low = count_padding ? -window.pads[axis] : Size();
    const Size high = pool.input.spatial[axis] + (count_padding ? window.pad_after(axis) : Size());
    const int64_t step = window.dilations[axis];
    const Index before = (Index(low + step - 1) - start[axis]) / step;
    const Index after = (start[axis] + (window.reach(axis) - high + step - 1)) / step;
    if (before.range().max <= 0 && after.range().max <= 0) {
      whole_axes *= window.kernel[axis];
      continue;
    }
    const Expr count =
        integer_constant(DType::f32, window.kernel[axis]) - at_least_0(before) - at_least_0(after);
    clipped_axes = clipped_axes ? clipped_axes * count : count;
  }
  const Expr full = integer_constant(DType::f32, whole_axes);
  return clipped_axes ? binary(Op::max, clipped_axes * full, real(1)) : full;
}

void define_average_pool(Builder& op) {
  const Pool pool(op);
  require_float(pool.x);
  const bool count_padding = op.attributes.flag("count_include_pad");
  op.result(op.reduce(
      "y", pool.axes, Reducer::sum, pool.taps(),
      [&](const Point& point, const Point& tap) { return pool.read_or(point, tap, Reducer::sum); },
      [&](const Point& point, const Expr& total) {
        const Point position = pool.layout.split(point).spatial;
        return cast(pool.x.dtype, total / counted_taps(pool, position, count_padding));
      }));
}

void define_lp_pool(Builder& op) {
  const Pool pool(op);
  require_float(pool.x);
  const Expr p = op.attributes.number("p", 2);
  require(p->real > 0 && std::isfinite(p->real), "p must be positive and finite");
  const auto raised = [](const Expr& x, double power) {
    if (power == 1) return x;
    return power == 0.5 ? unary(Op::sqrt, x) : binary(Op::pow, x, real(power));
  };
  op.result(op.reduce(
      "y", pool.axes, Reducer::sum, pool.taps(),
      [&](const Point& point, const Point& tap) {
        return raised(absolute(pool.read_or(point, tap, Reducer::sum)), p->real);
      },
      [&](const Point&, const Expr& total) {
        return cast(pool.x.dtype, raised(total, 1 / p->real));
      }));
}

// Each output covers its share of the input, rounded outwards.
void define_adaptive_pool(Builder& op, Reducer reducer) {
  const Operand& x = op[0];
  reducer == Reducer::sum ? require_float(x) : require_numbers(x);
  const int rank = require_spatial_axes(x);
  const Shape output = op.attributes.integers("output_size", rank, {}, {1, kMaxWindowStep});
  const Layout layout = read_layout(op.attributes);
  const ImageAxes<Size> input = layout.split(x.shape);
  Shape longest;
  for (int axis = 0; axis < rank; ++axis) {
    const Size& from = input.spatial[axis];
    const int64_t to = output[axis];
    require((from.most() + 1) * (to + 1) <= INT32_MAX, "the extents {} and {} are too large", from,
            to);
    longest.push_back((from + 2 * to - std::gcd(from.common_factor(), to) - 1) / to);
  }
  const auto start = [&](const Point& at, int axis) {
    return at[axis] * input.spatial[axis] / output[axis];
  };
  const auto length = [&](const Point& at, int axis) {
    return ((at[axis] + 1) * input.spatial[axis] + (output[axis] - 1)) / output[axis] -
           start(at, axis);
  };
  op.result(op.reduce(
      "y", layout.axes(input.batch, {"c", input.channel}, output), reducer,
      spatial_axes(longest, "k"),
      [&](const Point& point, const Point& tap) {
        const auto [n, c, at] = layout.split(point);
        Point source;
        std::vector<Bound> bounds;
        for (int axis = 0; axis < rank; ++axis) {
          source.push_back(start(at, axis) + tap[axis]);
          bounds.push_back({length(at, axis) - tap[axis] - 1, longest[axis]});
          bounds.push_back({source.back(), input.spatial[axis]});
        }
        return widened(guard(bounds, x[layout.join(n, c, source)], identity_of(reducer, x.dtype)));
      },
      [&](const Point& point, const Expr& total) {
        if (reducer != Reducer::sum) return cast(x.dtype, total);
        const Point at = layout.split(point).spatial;
        Expr count = index_value(DType::f32, length(at, 0));
        for (int axis = 1; axis < rank; ++axis)
          count = count * index_value(DType::f32, length(at, axis));
        return cast(x.dtype, total / count);
      }));
}

void define_lrn(Builder& op) {
  const Operand& x = op[0];
  require_float(x);
  require(x.rank() > 2, "{}, with no spatial axis", x.described());
  const int64_t size = op.attributes.integer("size", {}, {1, kMaxWindowStep});
  const Expr alpha = op.attributes.number("alpha", 1e-4);
  const Expr beta = op.attributes.number("beta", 0.75);
  const Expr bias = op.attributes.number("bias", 1);
  const int channels = read_layout(op.attributes).channels_last ? x.rank() - 1 : 1;
  op.result(op.reduce(
      "y", axes_of(x.shape), Reducer::sum, {{"k", size}},
      [&](Point point, const Point& tap) {
        point[channels] = point[channels] + tap[0] - (size - 1) / 2;
        const Expr value = widened(x.read_or(point, constant(x.dtype, 0)));
        return value * value;
      },
      [&](const Point& point, const Expr& squares) {
        const Expr base = bias + real(alpha->real / static_cast<double>(size)) * squares;
        const Expr root = unary(Op::sqrt, base);
        const Expr divisor =
            is_constant(beta, 0.75) ? root * unary(Op::sqrt, root) : binary(Op::pow, base, beta);
        return cast(x.dtype, widened(x[point]) / divisor);
      }));
}

void define_log_sum_exp(Builder& op) {
  const Operand& x = op[0];
  require_float(x);
  const Shape axes = read_reduced_axes(op);
  const bool keep = op.attributes.flag("keepdims", true);
  const Rows rows(x.shape, axes);
  const Operand shift = rows.reduce(
      op, "shift", Reducer::max, [&](const Point& at) { return widened(x[at]); },
      [](const Expr& largest) { return select(is_finite(largest), largest, real(0)); });
  const Operand total = rows.reduce(op, "total", Reducer::sum, [&](const Point& at) {
    return unary(Op::exp, widened(x[at]) - shift[rows.row_of(at)]);
  });
  op.result(op.map("y", keep ? axes_of(collapsed(x.shape, axes)) : rows.kept, [&](const Point& at) {
    const Point row = keep ? rows.row_of(at) : at;
    return cast(x.dtype, shift[row] + unary(Op::log, total[row]));
  }));
}

void reduce_axes(Builder& op, const Shape& axes, bool keep, Reducer reducer, bool average) {
  const Operand& x = op[0];
  require(reducer != Reducer::sum || x.dtype != DType::boolean, "needs numbers, but {}",
          x.described());
  const Rows rows(x.shape, axes);
  DType type = is_float(x.dtype) ? DType::f32 : x.dtype;
  if (x.dtype == DType::boolean || (is_8_bit(type) && reducer == Reducer::sum)) type = DType::i32;
  // A sum may wrap, but a mean lies among its terms.
  if (average && type == DType::i32 &&
      (x.dtype == type || rows.length.most() * UINT8_MAX > INT32_MAX)) {
    type = DType::i64;
  }
  op.result(op.reduce(
      "y", keep ? axes_of(collapsed(x.shape, axes)) : rows.kept, reducer, rows.reducing,
      [&](const Point& point, const Point& within) {
        return cast(type, x[rows.join(keep ? rows.row_of(point) : point, within)]);
      },
      [&](const Point&, const Expr& total) {
        return cast(x.dtype, average ? total / index_value(type, rows.length) : total);
      }));
}

void define_global_average_pool(Builder& op) {
  require_float(op[0]);
  require(op[0].rank() > 2, "{}, with no spatial axis", op[0].described());
  const Shape spatial = read_layout(op.attributes).split(axis_range(0, op[0].rank())).spatial;
  reduce_axes(op, spatial, true, Reducer::sum, true);
}

Operator reduction(std::string name, Reducer reducer, bool average = false) {
  return {std::move(name),
          {"x"},
          1,
          [=](Builder& op) {
            const Shape axes = read_reduced_axes(op);
            reduce_axes(op, axes, op.attributes.flag("keepdims", true), reducer, average);
          },
          {Trait::reduction}};
}

}  // namespace

Shape read_reduced_axes(Builder& op) {
  const Shape all = axis_range(0, op[0].rank());
  Shape axes = op.attributes.axes("axes", op[0].rank(), all);
  std::sort(axes.begin(), axes.end());
  op.attributes.record("axes", axes, all);
  return axes;
}

std::vector<Operator> reduction_operators() {
  const auto adaptive = [](Reducer reducer) {
    return [reducer](Builder& op) { define_adaptive_pool(op, reducer); };
  };
  return {{"max_pool", {"x"}, 1, define_max_pool, {Trait::image}},
          {"average_pool", {"x"}, 1, define_average_pool, {Trait::image}},
          {"global_average_pool", {"x"}, 1, define_global_average_pool, {Trait::image}},
          {"lp_pool", {"x"}, 1, define_lp_pool, {Trait::image}},
          {"adaptive_average_pool", {"x"}, 1, adaptive(Reducer::sum), {Trait::image}},
          {"adaptive_max_pool", {"x"}, 1, adaptive(Reducer::max), {Trait::image}},
          {"lrn", {"x"}, 1, define_lrn, {Trait::image}},
          {"reduce_log_sum_exp", {"x"}, 1, define_log_sum_exp, {Trait::reduction}},
          reduction("reduce_sum", Reducer::sum),
          reduction("reduce_mean", Reducer::sum, true),
          reduction("reduce_max", Reducer::max),
          reduction("reduce_min", Reducer::min)};
}

}  // namespace opsmith
