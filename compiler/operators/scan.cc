// Running sums and products, and the product of whole axes.
#include "compiler/operators/scan.h"

#include <cmath>
#include <numbers>

#include "compiler/base/arithmetic.h"
#include "compiler/operators/families.h"
#include "compiler/operators/functions.h"
#include "compiler/operators/rows.h"

namespace opsmith {
namespace {

Point moved(Point point, int axis, Index position) {
  point[axis] = std::move(position);
  return point;
}

Operand stored(Builder& op, const Scan& scan, const Field& field) {
  return op.map("partial", axes_of(scan.shape), field);
}

Expr segment_of(const Scan& scan, const Point& point) {
  return scan.segments.read_or({point.begin(), point.begin() + scan.axis + 1}, whole(-1));
}

// `term`, which stands at `position`, if it counts for `point`.
Expr if_in_segment(const Scan& scan, const Point& point, const Index& position, const Expr& term) {
  if (!scan.segments) return term;
  const Expr own = segment_of(scan, point);
  return select(equal(segment_of(scan, moved(point, scan.axis, position)), own), term,
                scan.nothing);
}

// Running results that start afresh in each block.
Operand within_blocks(Builder& op, const Scan& scan, const Field& field) {
  const Operand terms = stored(op, scan, field);
  return stored(op, scan, [&](const Point& point) {
    const Index& position = point[scan.axis];
    const auto term = [&](int64_t step) {
      const Index source = position / scan.block * scan.block + step;
      return if_in_segment(scan, point, source,
                           terms.read_or(moved(point, scan.axis, source), scan.nothing));
    };
    Expr result = term(0);
    for (int64_t step = 1; step < std::min(scan.block, scan.shape[scan.axis].most()); ++step) {
      const Expr counts = at_most(whole(step), whole(position % scan.block));
      result = scan.combine(result, select(counts, term(step), scan.nothing));
    }
    return result;
  });
}

bool is_one_block(const Scan& scan) { return scan.shape[scan.axis].most() <= scan.block; }

// Nothing comes after the last block, so its value does not matter.
Field ends_of_blocks(const Scan& scan, const Operand& operand) {
  return [=](const Point& block) {
    return operand.read_or(
        moved(block, scan.axis, block[scan.axis] * scan.block + (scan.block - 1)),
        constant(operand.dtype, 1));
  };
}

Scan over_blocks(Builder& op, Scan scan) {
  scan.shape[scan.axis] = ceil_div(scan.shape[scan.axis], scan.block);
  if (scan.segments) {
    const Shape shape(scan.shape.begin(), scan.shape.begin() + scan.axis + 1);
    scan.segments = op.map("segments", axes_of(shape), ends_of_blocks(scan, scan.segments));
  }
  return scan;
}

// `carries` are the running results at the blocks' ends.
Field with_carries(const Scan& scan, const Operand& within, const Operand& carries) {
  return [=](const Point& point) {
    const Index block = point[scan.axis] / scan.block;
    const Expr carry = carries.read_or(moved(point, scan.axis, block - 1), scan.nothing);
    return scan.combine(if_in_segment(scan, point, block * scan.block - 1, carry), within[point]);
  };
}

Field reading(const Operand& operand) {
  return [=](const Point& point) { return operand[point]; };
}

// factor * 256^exponent. The product of some neighbours can overflow though no running product
// does, as after a zero, so products are taken in this form.
struct Scaled {
  Field factor;
  Field exponent;
};

// Exact, for an i32 exponent. One past 30 in size counts as 30.
Expr times_power_of_256(const Expr& x, const Expr& exponent) {
  const Expr shift = smaller(absolute(exponent), whole(30));
  const Expr down = less(exponent, whole(0));
  const Expr bits = binary(Op::shift_left, whole(1), select(down, whole(30) - shift, shift));
  const Expr two = cast(DType::f32, bits) * select(down, real(0x1p-30), real(1));
  const Expr four = two * two;
  const Expr sixteen = four * four;
  return x * sixteen * sixteen;
}

// With factors from 1/16 to 16, so that a block's product is far from overflowing.
Scaled normalised(Builder& op, const Scan& scan, const Scaled& number) {
  const Operand factors = stored(op, scan, number.factor);
  const Operand shifts = stored(op, scan, [&](const Point& point) {
    const Expr size = absolute(factors[point]);
    const Expr ordinary = select(both(less(real(0), size), is_finite(size)), size, real(1));
    const Expr logarithm = unary(Op::log, ordinary) * real(std::numbers::log2e / 8);
    return cast(DType::i32, unary(Op::round, logarithm));
  });
  return {[=](const Point& at) { return times_power_of_256(factors[at], negated(shifts[at])); },
          [=](const Point& at) {
            // A block's sum of these cannot wrap.
            constexpr int64_t kLimit = 1 << 26;
            return smaller(larger(number.exponent(at) + shifts[at], whole(-kLimit)), whole(kLimit));
          }};
}

Scaled running_product(Builder& op, const Scan& products, const Scaled& given) {
  const Scan sums{products.shape, products.axis, std::plus(), whole(0)};
  const Scaled terms = normalised(op, products, given);
  const Operand factors = within_blocks(op, products, terms.factor);
  const Operand exponents = within_blocks(op, sums, terms.exponent);
  if (is_one_block(products)) return {reading(factors), reading(exponents)};
  const Scan blocks = over_blocks(op, products);
  const Scaled ends{ends_of_blocks(products, factors), ends_of_blocks(sums, exponents)};
  const Scaled carries = normalised(op, blocks, running_product(op, blocks, ends));
  return {with_carries(products, factors, stored(op, blocks, carries.factor)),
          with_carries(sums, exponents, stored(op, blocks, carries.exponent))};
}

Field running_product_of_floats(Builder& op, const Scan& scan, const Field& factors) {
  const Scaled result = running_product(op, scan, {factors, [](const Point&) { return whole(0); }});
  return
      [=](const Point& at) { return times_power_of_256(result.factor(at), result.exponent(at)); };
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
  const bool reverse = op.attributes.flag("reverse");
  const auto mirrored = [&](const Point& at) {
    return reverse ? moved(at, scan.axis, Index(x.shape[scan.axis] - 1) - at[scan.axis]) : at;
  };
  if (kind == Running::product) {
    scan.combine = std::multiplies();
    scan.nothing = constant(type, 1);
  } else if (kind == Running::log_sum_exp) {
    scan.combine = log_of_sum;
    scan.nothing = real(-HUGE_VAL);
    scan.block = 2;
  }
  const Field terms = [&](const Point& point) {
    const Point source = moved(point, scan.axis, point[scan.axis] - (exclusive ? 1 : 0));
    return widened(x.read_or(mirrored(source), cast(x.dtype, scan.nothing)));
  };
  const Field totals = kind == Running::product && is_float(type)
                           ? running_product_of_floats(op, scan, terms)
                           : scan.of(op, terms);
  op.result(op.map("y", axes_of(x.shape),
                   [&](const Point& at) { return cast(x.dtype, totals(mirrored(at))); }));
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

Field Scan::of(Builder& op, const Field& terms) const {
  const Operand within = within_blocks(op, *this, terms);
  if (is_one_block(*this)) return reading(within);
  const Scan blocks = over_blocks(op, *this);
  const Field carries = blocks.of(op, ends_of_blocks(*this, within));
  return with_carries(*this, within, stored(op, blocks, carries));
}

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
