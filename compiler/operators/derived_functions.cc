// Trigonometry and activations that are written in terms of exp, log, sin and cos.
#include <cmath>
#include <numbers>

#include "compiler/operators/expressions.h"
#include "compiler/operators/functions.h"

namespace opsmith {
namespace {

using Args = const std::vector<Expr>&;
using Reader = AttributeReader&;
using std::numbers::pi;
using std::numbers::sqrt2;

// Past this, the square root of x * x + 1 or of x * x - 1 rounds to x.
constexpr double kFarFromOne = 4096;

Expr root(const Expr& x) { return unary(Op::sqrt, x); }

// An odd function's value, from its value at the magnitude of `x`.
Expr odd(const Expr& x, const Expr& at_magnitude) {
  return select(less(real(0), x), at_magnitude, select(less(x, real(0)), negated(at_magnitude), x));
}

Expr has_minus_sign(const Expr& x) { return either(less(x, real(0)), less(real(1) / x, real(0))); }

// Written as a sum, since fusion would treat the difference in the same way again.
Expr exp_minus_1(const Expr& x) { return without_cancellation(unary(Op::exp, x) + real(-1), x); }

Expr log_1_plus(const Expr& x) {
  const Expr sum = real(1) + x;
  const Expr rounded_away = (x - (sum - real(1))) / sum;
  const Expr series = x * (real(1) - x * (real(0.5) - x * real(1.0 / 3)));
  return select(less(absolute(x), real(0x1p-7)), series,
                unary(Op::log, sum) +
                    select(both(less(real(0), sum), is_finite(sum)), rounded_away, real(0)));
}

// For a slope that is not negative: the nearest multiple of pi / 4, and a series for the rest.
Expr angle_of(const Expr& slope) {
  const Expr steep = less(real(sqrt2 + 1), slope);
  const Expr flat = less(slope, real(sqrt2 - 1));
  const auto by_octant = [&](const Expr& first, const Expr& second, const Expr& third) {
    return select(flat, first, select(steep, third, second));
  };
  const Expr rest =
      by_octant(slope, slope - real(1), real(-1)) / by_octant(real(1), slope + real(1), slope);
  const Expr square = rest * rest;
  Expr series = real(1.0 / 17);
  for (int power = 15; power >= 3; power -= 2) series = real(1.0 / power) - square * series;
  return by_octant(real(0), real(pi / 4), real(pi / 2)) + (rest - rest * square * series);
}

Expr arc_tangent_2(Args args, Reader) {
  const Expr rise = absolute(args[0]);
  const Expr run = absolute(args[1]);
  // Both may be zero, or infinite.
  const Expr slope = select(equal(rise, run), cast(DType::f32, less(real(0), rise)), rise / run);
  const Expr acute = angle_of(slope);
  const Expr angle = select(has_minus_sign(args[1]), real(pi) - acute, acute);
  return select(has_minus_sign(args[0]), negated(angle), angle);
}

Expr arc_sine(const Expr& x) {
  return odd(x, angle_of(absolute(x) / root((real(1) - x) * (real(1) + x))));
}

Expr arc_cosine(const Expr& x) { return real(2) * angle_of(root((real(1) - x) / (real(1) + x))); }

// exp(x) overflows a little before its half does, so a large one is the square of exp(x / 2).
template <bool sine>
Expr hyperbolic(const Expr& x) {
  const Expr size = absolute(x);
  const Expr large = less(real(80), size);
  const Expr power = unary(Op::exp, select(large, size * real(0.5), size));
  const Expr rise = without_cancellation(power + real(-1), size);
  const Expr twice = sine ? rise + rise / power : power + real(1) / power;
  const Expr value = select(large, real(0.5) * power * power, real(0.5) * twice);
  return sine ? odd(x, value) : value;
}

// log(1 + near), or log(2 * x) for a large x, from which `near` may have overflowed.
Expr area(const Expr& x, const Expr& near) {
  const Expr far = less(real(kFarFromOne), x);
  return log_1_plus(select(far, x - real(1), near)) + select(far, real(std::numbers::ln2), real(0));
}

Expr area_sine(const Expr& x) {
  const Expr size = absolute(x);
  return odd(x, area(size, size + x * x / (real(1) + root(real(1) + x * x))));
}

Expr area_cosine(const Expr& x) {
  const Expr excess = x - real(1);
  return area(x, excess + root(excess) * root(x + real(1)));
}

Expr area_tangent(const Expr& x) {
  const Expr size = absolute(x);
  return odd(x, real(0.5) * log_1_plus(real(2) * size / (real(1) - size)));
}

Expr exponential_unit(const Expr& x, const Expr& alpha, const Expr& exponent) {
  return select(less(x, real(0)), alpha * exp_minus_1(exponent), x);
}

Expr elu(Args x, Reader attributes) {
  return exponential_unit(x[0], attributes.number("alpha", 1), x[0]);
}

Expr selu(Args x, Reader attributes) {
  const Expr alpha = attributes.number("alpha", 1.6732632423543772);
  return attributes.number("gamma", 1.0507009873554805) * exponential_unit(x[0], alpha, x[0]);
}

Expr celu(Args x, Reader attributes) {
  const Expr alpha = attributes.number("alpha", 1);
  require(!is_constant(alpha, 0), "alpha must not be 0");
  return exponential_unit(x[0], alpha, x[0] / alpha);
}

// tanh(log(1 + e)) is n / (n + 2), where n is e * (e + 2). From 20 on that rounds to 1.
Expr mish(Args x, Reader) {
  const Expr e = unary(Op::exp, smaller(x[0], real(20)));
  const Expr n = e * (e + real(2));
  return x[0] * (n / (n + real(2)));
}

Expr shrink(Args args, Reader attributes) {
  const Expr& x = args[0];
  const Expr threshold = attributes.number("lambd", 0.5);
  const Expr bias = attributes.number("bias", 0);
  return select(less(x, negated(threshold)), x + bias,
                select(at_most(x, threshold), real(0), x - bias));
}

template <Expr (*function)(const Expr&)>
Expr of_one(Args x, Reader) {
  return function(x[0]);
}

}  // namespace

Expr without_cancellation(const Expr& difference, const Expr& x) {
  Expr series = real(1.0 / 5040);
  for (const double factorial : {720, 120, 24, 6, 2, 1}) series = series * x + real(1 / factorial);
  return select(less(absolute(x), real(0.375)), series * x, difference);
}

std::vector<Function> derived_functions() {
  const auto one = [](const char* name, decltype(Function::compute) compute) {
    return Function{name, {"x"}, Function::Domain::floats, compute};
  };
  return {one("expm1", of_one<exp_minus_1>),
          one("log1p", of_one<log_1_plus>),
          one("tan", [](Args x, Reader) { return unary(Op::sin, x[0]) / unary(Op::cos, x[0]); }),
          one("asin", of_one<arc_sine>),
          one("acos", of_one<arc_cosine>),
          one("atan", [](Args x, Reader) { return odd(x[0], angle_of(absolute(x[0]))); }),
          {"atan2", {"x", "b"}, Function::Domain::floats, arc_tangent_2},
          one("sinh", of_one<hyperbolic<true>>),
          one("cosh", of_one<hyperbolic<false>>),
          one("asinh", of_one<area_sine>),
          one("acosh", of_one<area_cosine>),
          one("atanh", of_one<area_tangent>),
          one("is_inf", [](Args x, Reader) { return equal(absolute(x[0]), real(HUGE_VAL)); }),
          one("softsign", [](Args x, Reader) { return x[0] / (real(1) + absolute(x[0])); }),
          one("log_sigmoid", [](Args x, Reader) { return negated(soft_plus(negated(x[0]))); }),
          one("mish", mish),
          one("elu", elu),
          one("selu", selu),
          one("celu", celu),
          one("shrink", shrink),
          one("thresholded_relu", [](Args x, Reader attributes) {
            return select(at_most(x[0], attributes.number("alpha", 1)), real(0), x[0]);
          })};
}

}  // namespace opsmith
