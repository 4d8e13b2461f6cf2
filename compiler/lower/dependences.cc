#include "compiler/lower/dependences.h"

#include <algorithm>

#include "compiler/ir/substitution.h"

namespace opsmith {
namespace {

// Roundings, zero guards and zeros that integers choose keep a term in proportion to what is under
// them.
Expr in_proportion_to(const Expr& term) {
  const auto has_floats = [](const Expr& node) { return is_float(node->type); };
  if (term->op == Op::select && is_constant(term->args[2], 0) &&
      !any_node(term->args[0], has_floats)) {
    return in_proportion_to(term->args[1]);
  }
  const bool passes = (term->op == Op::cast && is_float(term->type)) ||
                      (term->op == Op::guard && is_constant(term->args[1], 0));
  return passes ? in_proportion_to(term->args[0]) : term;
}

bool is_plain_reduction(const Kernel& kernel, Reducer reducer) {
  return kernel.reducer == reducer && kernel.epilogue->op == Op::reduced &&
         kernel.body->type == DType::f32;
}

bool reads(const Expr& expr, int buffer) {
  return any_node(expr, [&](const Expr& node) { return node->buffer == buffer; });
}

// The maximum behind the sum's weight; null unless its terms are in proportion to that weight.
Expr maximum_for(const Definition& definition, const Kernel& weights, const Read& use) {
  const Kernel& sum = definition.kernels[use.reader];
  if (!is_plain_reduction(sum, Reducer::sum)) return nullptr;
  Expr term = in_proportion_to(sum.body);
  if (term->op == Op::mul && !reads(term->args[1], weights.output))
    term = in_proportion_to(term->args[0]);
  if (term != use.node) return nullptr;
  const Expr& maximum = weights.epilogue->args[0]->args[1];
  Substitution at;
  for (int axis = 0; axis < weights.axes.size(); ++axis) {
    if (!uses(maximum, axis)) continue;
    const std::optional<Index> position = position_along(definition, weights, axis, use.node);
    if (!position) return nullptr;
    at[axis] = *position;
  }
  Expr there = substitute(maximum, at);
  for (int axis = 0; axis < sum.axes.size(); ++axis) {
    if (sum.axes[axis].reduces && uses(there, axis)) return nullptr;
  }
  return there;
}

}  // namespace

std::vector<Read> reads_of(const Definition& definition, int writer) {
  std::vector<Read> found;
  for (int reader = writer + 1; reader < definition.kernels.size(); ++reader) {
    visit_kernel(definition.kernels[reader], [&](const Expr& node) {
      if (node->buffer == definition.kernels[writer].output) found.push_back({reader, node});
    });
  }
  return found;
}

std::optional<Dims> dims_of(const Definition& definition, const Kernel& writer, int axis) {
  const Shape& shape = definition.buffers[writer.output].type.shape;
  const auto differs = [&](const Kernel& other) {
    return other.output == writer.output && other.store != writer.store;
  };
  if (!bounds_inside(writer.store, shape).empty() ||
      std::ranges::any_of(definition.kernels, differs)) {
    return std::nullopt;
  }
  for (size_t begin = 0; begin < shape.size(); ++begin) {
    if (writer.axes[axis].extent != 1 && !writer.store[begin].uses(axis)) continue;
    for (Dims dims{begin, begin + 1}; dims.end <= shape.size(); ++dims.end) {
      if (element_count(dims.of(shape)) == writer.axes[axis].extent &&
          flatten(dims.of(writer.store), dims.of(shape)) == writer.variable(axis)) {
        return dims;
      }
    }
  }
  return std::nullopt;
}

std::optional<Index> position_along(const Definition& definition, const Kernel& writer, int axis,
                                    const Expr& node) {
  const std::optional<Dims> dims = dims_of(definition, writer, axis);
  if (!dims || node->op != Op::read) return std::nullopt;
  return flatten(dims->of(node->indices), dims->of(definition.buffers[writer.output].type.shape));
}

std::optional<OnlineSoftmax> find_online_softmax(const Definition& definition) {
  const std::vector<Kernel>& kernels = definition.kernels;
  const auto weights = std::ranges::find_if(kernels, [](const Kernel& kernel) {
    return !kernel.body && kernel.epilogue->op == Op::exp_or_zero;
  });
  if (weights == kernels.end() || weights->epilogue->args[0]->op != Op::sub) return std::nullopt;
  const std::vector<Expr>& difference = weights->epilogue->args[0]->args;
  const auto maximum = std::ranges::find(kernels, difference[1]->buffer, &Kernel::output);
  if (difference[1]->op != Op::read || maximum == kernels.end() ||
      !is_plain_reduction(*maximum, Reducer::max) || reads(difference[0], maximum->output)) {
    return std::nullopt;
  }
  OnlineSoftmax softmax{static_cast<int>(maximum - kernels.begin()),
                        static_cast<int>(weights - kernels.begin())};
  for (const Read& use : reads_of(definition, softmax.weights)) {
    softmax.sums.emplace_back(use.reader, maximum_for(definition, *weights, use));
    if (!softmax.sums.back().second) return std::nullopt;
  }
  return softmax;
}

}  // namespace opsmith
