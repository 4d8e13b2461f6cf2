#include "compiler/execute/tolerance.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace opsmith {
namespace {

bool contains(const Expr& expr, const Expr& part) {
  bool found = false;
  visit(expr, [&](const Expr& node) { found |= node == part; });
  return found;
}

// Finds where a definition rounds or compares a float whose last bits depend on the schedule.
class Steps {
 public:
  explicit Steps(const Definition& definition) {
    for (const Kernel& kernel : definition.kernels) {
      const auto see = [&](const Expr& node) { classify(definition, kernel, node); };
      if (kernel.body) visit(kernel.body, see);
      visit(kernel.epilogue, see);
      if (inexact_.contains(kernel.epilogue)) inexact_buffers_.insert(kernel.output);
    }
  }

  // Roundings to whole numbers, and comparisons.
  size_t hard_steps() const { return hard_steps_.size(); }
  // Of the narrowest float type that a value is rounded to before it is used again.
  double inner_epsilon() const { return inner_epsilon_; }

 private:
  void classify(const Definition& definition, const Kernel& kernel, const Expr& node) {
    const bool from_inexact = std::any_of(node->args.begin(), node->args.end(),
                                          [&](const Expr& arg) { return inexact_.contains(arg); });
    if (node->op == Op::select) excuse_activation(node);
    if (!is_float(node->type) || node->op == Op::floor || node->op == Op::ceil ||
        node->op == Op::round) {
      if (from_inexact && node->op != Op::is_nan) hard_steps_.insert(node);
      return;
    }
    if (from_inexact || inexact_buffers_.contains(node->buffer) || rounds(kernel, node))
      inexact_.insert(node);
    const bool is_result =
        node == kernel.epilogue && definition.buffers[kernel.output].role == Role::output;
    if (node->op == Op::cast && node->type != DType::f32 && from_inexact && !is_result)
      inner_epsilon_ = std::max(inner_epsilon_, epsilon_of(node->type));
  }

  static bool rounds(const Kernel& kernel, const Expr& node) {
    if (node->op == Op::reduced) return kernel.reducer != Reducer::none;
    for (Op op : {Op::mul, Op::div, Op::pow, Op::exp, Op::log, Op::sqrt, Op::tanh, Op::erf, Op::sin,
                  Op::cos}) {
      if (node->op == op) return true;
    }
    return false;
  }

  // A choice between two functions of the compared value, as in leaky ReLU, is taken to be
  // continuous.
  void excuse_activation(const Expr& choice) {
    const Expr& condition = choice->args[0];
    for (const Expr& compared : condition->args) {
      if (inexact_.contains(compared) &&
          (contains(choice->args[1], compared) || contains(choice->args[2], compared)))
        hard_steps_.erase(condition);
    }
  }

  std::set<Expr> inexact_;
  std::set<int> inexact_buffers_;
  std::set<Expr> hard_steps_;
  double inner_epsilon_ = 0;
};

// 0 if it has no float sum.
double longest_float_sum(const Definition& definition) {
  double longest = 0;
  for (const Kernel& kernel : definition.kernels) {
    if (kernel.reducer != Reducer::sum || !is_float(kernel.body->type)) continue;
    double terms = 1;
    for (const Axis& axis : kernel.axes) terms *= axis.reduces ? axis.extent : 1;
    longest = std::max(longest, terms);
  }
  return longest;
}

}  // namespace

double epsilon_of(DType type) {
  return type == DType::f16 ? 0x1p-10 : type == DType::bf16 ? 0x1p-7 : 0x1p-23;
}

Tolerance tolerance_for(const Definition& definition, const Target& target, int winograd_tile) {
  const double terms = longest_float_sum(definition);
  double error = winograd_tile > 2 ? 2e-4 : 2e-5;
  error *= std::max(1.0, std::sqrt(terms / 4096));
  if (target.allow_tf32 && target.backend == Backend::cuda && terms > 0)
    error = std::max(error, winograd_tile > 2 ? 3e-2 : 3e-3);

  const Steps steps(definition);
  const std::vector<int> results = definition.results();
  const bool all_numbers_whole = std::all_of(results.begin(), results.end(), [&](int result) {
    const DType type = definition.buffers[result].type.dtype;
    return !is_float(type) && type != DType::boolean;
  });
  return {.error = error,
          .least_magnitude = terms > 0 ? 0.25 : 0,
          .integer_steps = steps.hard_steps() > 0,
          .step_error = 2 * steps.inner_epsilon(),
          .jumps = steps.hard_steps() > (all_numbers_whole ? 1 : 0)};
}

}  // namespace opsmith
