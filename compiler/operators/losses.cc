// Losses: a value for each element or sample, and then their mean, their sum or themselves.
#include <cmath>

#include "compiler/operators/expressions.h"
#include "compiler/operators/families.h"
#include "compiler/operators/functions.h"
#include "compiler/operators/rows.h"

namespace opsmith {
namespace {

Expr logarithm(const Expr& x) { return unary(Op::log, x); }

// A mean divides by the sum of `weight`, or without one by the count.
void give_losses(Builder& op, const Shape& shape, const Field& loss, const Field& weight = {}) {
  enum class Reduction { mean, sum, none };
  const auto reduction =
      static_cast<Reduction>(op.attributes.choice("reduction", {"mean", "sum", "none"}));
  const DType type = op[0].dtype;
  if (reduction == Reduction::none) {
    op.result(op.map("y", axes_of(shape), [&](const Point& at) { return cast(type, loss(at)); }));
    return;
  }
  const Rows all(shape, axis_range(0, std::ssize(shape)));
  Expr divisor = real_count(reduction == Reduction::mean ? all.length : Size(1));
  if (reduction == Reduction::mean && weight)
    divisor = all.reduce(op, "total_weight", Reducer::sum, weight)[{}];
  op.result(all.reduce(op, "y", Reducer::sum, loss,
                       [&](const Expr& total) { return cast(type, total / divisor); }));
}

// `x` has the classes on axis 1: their logits, or the logarithms of their probabilities.
void define_class_loss(Builder& op, bool logits) {
  const Operand &x = op[0], &target = op[1], &weight = op[2];
  require_float(x);
  require_float(weight);
  require_indices(target);
  require(x.rank() >= 2, "{}, but it needs an axis of samples and one of classes", x.described());
  Shape samples = x.shape;
  samples.erase(samples.begin() + 1);
  require_shape(target, samples);
  require_shape(weight, {x.shape[1]});
  const int64_t ignored = op.attributes.integer("ignore_index", -100, {INT64_MIN, INT64_MAX});
  const Rows rows(x.shape, {1});
  Operand largest, log_total;
  if (logits) {
    largest =
        rows.reduce(op, "largest", Reducer::max, [&](const Point& at) { return widened(x[at]); });
    log_total = log_of_exponentials(
        op, rows, [&](const Point& at) { return widened(x[at]) - largest[rows.row_of(at)]; });
  }
  const auto unless_ignored = [&](const Point& at, const Expr& value) {
    return select(equal(cast(DType::i64, target[at]), integer_constant(DType::i64, ignored)),
                  real(0), value);
  };
  const auto weight_of = [&](const Point& at) {
    return weight ? widened(gather(weight.buffer, {target[at]}, constant(weight.dtype, NAN)))
                  : real(1);
  };
  give_losses(
      op, samples,
      [&](const Point& at) {
        const Expr score =
            widened(gather_along(x, rows.join(at, {0}), 1, target[at], constant(x.dtype, NAN)));
        const Expr loss = logits ? largest[at] - score + log_total[at] : negated(score);
        return unless_ignored(at, loss * weight_of(at));
      },
      [&](const Point& at) { return unless_ignored(at, weight_of(at)); });
}

using Distance = Expr (*)(const Expr& x, const Expr& target, AttributeReader& attributes);

Operator elementwise_loss(const char* name, Distance distance) {
  return {name, {"x", "target"}, 2, [distance](Builder& op) {
            const Operand &x = op[0], &target = op[1];
            require_float(x);
            require_same_type(x, target);
            require_shape(target, x.shape);
            give_losses(op, x.shape, [&](const Point& at) {
              return distance(widened(x[at]), widened(target[at]), op.attributes);
            });
          }};
}

Expr squared_error(const Expr& x, const Expr& target, AttributeReader&) {
  const Expr error = x - target;
  return error * error;
}

Expr absolute_error(const Expr& x, const Expr& target, AttributeReader&) {
  return absolute(x - target);
}

Expr huber(const Expr& x, const Expr& target, AttributeReader& attributes) {
  const Expr delta = attributes.number("delta", 1);
  const Expr error = absolute(x - target);
  return select(less(error, delta), real(0.5) * error * error, delta * (error - real(0.5) * delta));
}

// As in PyTorch, a logarithm is at least -100.
Expr binary_entropy(const Expr& x, const Expr& target, AttributeReader& attributes) {
  const Expr of_complement = (*find_function("log1p"))({negated(x)}, attributes);
  return (target - real(1)) * larger(of_complement, real(-100)) -
         target * larger(logarithm(x), real(-100));
}

Expr binary_entropy_of_logits(const Expr& x, const Expr& target, AttributeReader&) {
  return (real(1) - target) * soft_plus(x) + target * soft_plus(negated(x));
}

Expr divergence(const Expr& x, const Expr& target, AttributeReader&) {
  return select(equal(target, real(0)), real(0), target * logarithm(target)) - target * x;
}

}  // namespace

std::vector<Operator> loss_operators() {
  const std::vector<std::string> operands = {"x", "target", "weight"};
  return {{"nll_loss", operands, 2, [](Builder& op) { define_class_loss(op, false); }},
          {"cross_entropy", operands, 2, [](Builder& op) { define_class_loss(op, true); }},
          elementwise_loss("mse_loss", squared_error),
          elementwise_loss("l1_loss", absolute_error),
          elementwise_loss("huber_loss", huber),
          elementwise_loss("binary_cross_entropy", binary_entropy),
          elementwise_loss("binary_cross_entropy_with_logits", binary_entropy_of_logits),
          elementwise_loss("kl_div", divergence)};
}

}  // namespace opsmith
