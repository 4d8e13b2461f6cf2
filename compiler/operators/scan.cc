// Running sums and products, and the product of whole axes.
#include "compiler/operators/scan.h"

#include <cmath>
#include <numbers>

#include "compiler/base/arithmetic.h"
#include "compiler/operators/families.h"
#include "compiler/operators/functions.h"
#include "compiler/operators/rows.h"

namespace opsmith {

Field Scan::of(Builder& op, Field terms) const {
  for (int64_t step = 1; step < shape[axis].most(); step *= radix) {
    const Operand stored = op.map("partial", axes_of(shape), terms);
    terms = [scan = *this, stored, step](const Point& point) {
      const auto segment_of = [&](const Point& at) {
        return scan.segments.read_or({at.begin(), at.begin() + scan.axis + 1}, whole(-1));
      };
      Expr result = stored[point];
      for (int count = 1; count < scan.radix && count * step < scan.shape[scan.axis].most();
           ++count) {
        const Point earlier = scan.before(point, count * step);
        Expr term = stored.read_or(earlier, scan.nothing);
        if (scan.segments)
          term = select(equal(segment_of(earlier), segment_of(point)), term, scan.nothing);
        result = scan.combine(term, result);
      }
      return result;
    };
  }
  return terms;
}

namespace {

// x * 2^exponent, for an i32 exponent. One past 253 in size counts as 253.
Expr times_power_of_2(Expr x, const Expr& exponent) {
  const Expr down = less(exponent, whole(0));
  Expr rest = absolute(exponent);
  for (const int step : {126, 64, 32, 16, 8, 4, 2, 1}) {
    const Expr fits = at_most(whole(step), rest);
    x = x * select(fits, select(down, real(std::exp2(-step)), real(std::exp2(step))), real(1));
    rest = rest - select(fits, whole(step), whole(0));
  }
  return x;
}

// The product of some neighbours can overflow though no running product does, as after a zero. So
// each factor gives up a power of two, such that every running product stays near 1.
Field running_product_of_floats(Builder& op, const Scan& scan, const Field& factors) {
  constexpr double kUnit = 1 << 20;
  const auto wide = [](double number) { return constant(DType::i64, number); };
  Scan sums = scan;
  sums.combine = std::plus();
  sums.nothing = wide(0);
  const Field logarithms = sums.of(op, [&](const Point& point) {
    const Expr size = absolute(factors(point));
    const Expr ordinary = select(both(less(real(0), size), is_finite(size)), size, real(1));
    const Expr scaled = unary(Op::log, ordinary) * real(kUnit * std::numbers::log2e);
    return cast(DType::i64, cast(DType::i32, scaled));
  });
  const Operand exponents = op.map("exponents", axes_of(scan.shape), [&](const Point& point) {
    return logarithms(point) / wide(kUnit);
  });
  const Field products = scan.of(op, [=](const Point& point) {
    const Expr change = exponents.read_or(scan.before(point, 1), wide(0)) - exponents[point];
    return times_power_of_2(factors(point), cast(DType::i32, change));
  });
  return [=](const Point& point) {
    const Expr exponent = smaller(larger(exponents[point], wide(-256)), wide(256));
    return times_power_of_2(products(point), cast(DType::i32, exponent));
  };
}

Expr log_of_sum(const Expr& a, const Expr& b) {
  const Expr top = larger(a, b);
  const Expr gap = select(is_finite(top), smaller(a, b) - top, real(0));
  return top + log_of_1_plus(unary(Op::exp, gap));
}

enum class Running { sum, product, log_sum_exp };

void define_running(Builder& op, Running kind) {
  const Operand& x = op[0];
  kind == Running::log_sum_exp ? require_float(x) : require_numbers(x);
  const DType type = is_float(x.dtype) ? DType::f32 : x.dtype;
  Scan scan{x.shape, op.attributes.axis("axis", x.rank(), -1), std::plus(), constant(type, 0)};
  const bool exclusive = op.attributes.flag("exclusive");
  if (op.attributes.flag("reverse")) scan.direction = -1;
  if (kind == Running::product) {
    scan.combine = std::multiplies();
    scan.nothing = constant(type, 1);
  } else if (kind == Running::log_sum_exp) {
    scan.combine = log_of_sum;
    scan.nothing = real(-HUGE_VAL);
    scan.radix = 2;
  }
  const Field terms = [&](const Point& point) {
    return widened(x.read_or(scan.before(point, exclusive ? 1 : 0), cast(x.dtype, scan.nothing)));
  };
  const Field totals = kind == Running::product && is_float(type)
                           ? running_product_of_floats(op, scan, terms)
                           : scan.of(op, terms);
  op.result(
      op.map("y", axes_of(x.shape), [&](const Point& at) { return cast(x.dtype, totals(at)); }));
}

// Kernels have no such reducer, so each pass multiplies a few slices of an axis.
void define_reduce_prod(Builder& op) {
  constexpr int64_t kSlices = 16;
  const Operand& x = op[0];
  require_numbers(x);
  const Shape axes = read_reduced_axes(op);
  const bool keep = op.attributes.flag("keepdims", true);
  Operand factors = x;
  for (const int64_t axis : axes) {
    while (factors.shape[axis] != 1) {
      Shape shape = factors.shape;
      const int64_t length = shape[axis].most();
      shape[axis] = ceil_div(length, kSlices);
      factors = op.map("partial", axes_of(shape), [&](Point point) {
        Expr product = widened(factors.read_or(point, constant(factors.dtype, 1)));
        for (int64_t start = shape[axis]; start < length; start += shape[axis]) {
          point[axis] = point[axis] + shape[axis];
          product = product * widened(factors.read_or(point, constant(factors.dtype, 1)));
        }
        return product;
      });
    }
  }
  const Rows rows(x.shape, axes);
  op.result(op.map("y", keep ? axes_of(factors.shape) : rows.kept, [&](const Point& point) {
    return cast(x.dtype, factors[keep ? point : rows.join(point, Point(axes.size()))]);
  }));
}

}  // namespace

std::vector<Operator> scan_operators() {
  const auto running = [](const char* name, Running kind) {
    return Operator{name, {"x"}, 1, [kind](Builder& op) { define_running(op, kind); }};
  };
  return {running("cumsum", Running::sum),
          running("cumprod", Running::product),
          running("log_cumsum_exp", Running::log_sum_exp),
          {"reduce_prod", {"x"}, 1, define_reduce_prod, {Trait::reduction}}};
}

}  // namespace opsmith
