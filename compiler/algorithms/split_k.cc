// Replaces a reduction by two kernels. One gains a first spatial axis of `parts`, each
// part taking an equal slice of the longest reduction axis. The other combines the parts, and has
// the epilogue.
#include "compiler/algorithms/algorithm.h"
#include "compiler/base/arithmetic.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

std::optional<Definition> split(const Definition& definition, const Parameters& parameters) {
  const int64_t parts = parameters.at("parts");
  const int64_t kernel =
      parameters.contains("kernel") ? parameters.at("kernel") : heaviest_reduction(definition);
  if (kernel < 0 || kernel >= std::ssize(definition.kernels) || !definition.kernels[kernel].body ||
      definition.kernels[kernel].live) {
    return std::nullopt;
  }
  const Kernel& whole = definition.kernels[kernel];
  const int axis_count = static_cast<int>(whole.axes.size());
  int longest = axis_count - 1;
  for (int axis = 0; axis < axis_count; ++axis) {
    if (whole.axes[axis].reduces &&
        whole.axes[axis].extent.most() > whole.axes[longest].extent.most())
      longest = axis;
  }
  const Size length = whole.axes[longest].extent;
  if (parts < 2 || parts > length.most()) return std::nullopt;

  Kernel partial{.axes = whole.axes, .reducer = whole.reducer};
  partial.axes[longest].extent = ceil_div(length, parts);
  partial.axes.insert(partial.axes.begin(), {"part", parts});
  Substitution shifted;
  for (int axis = 0; axis < axis_count; ++axis) shifted[axis] = partial.variable(axis + 1);
  shifted[longest] = shifted[longest] + partial.variable(0) * ceil_div(length, parts);
  const std::vector<Bound> inside = {{shifted[longest], length}};
  const DType type = whole.body->type;
  if (const std::vector<Expr> operands = operands_of(whole); !operands.empty()) {
    // Guarding each factor keeps the body a product.
    const auto factor = [&](const Expr& operand) {
      return cast(type, guard(inside, substitute(operand, shifted), constant(operand->type, 0)));
    };
    partial.body = factor(operands[0]) * factor(operands[1]);
  } else {
    partial.body = guard(inside, substitute(whole.body, shifted), identity_of(whole.reducer, type));
  }
  partial.epilogue = reduced(type);

  Kernel combine = whole;
  std::erase_if(combine.axes, [](const Axis& axis) { return axis.reduces; });
  const int spatial = static_cast<int>(combine.axes.size());
  combine.axes.push_back({"part", parts, true});
  Shape shape;
  std::vector<Index> point;
  for (int axis = 0; axis <= spatial; ++axis) {
    shape.push_back(partial.axes[axis].extent);
    partial.store.push_back(partial.variable(axis));
    point.push_back(combine.variable(axis == 0 ? spatial : axis - 1));
  }
  Definition result = definition;
  partial.output = result.add_buffer({"parts", {type, shape}});
  combine.body = result.read(partial.output, point);
  result.kernels[kernel] = combine;
  result.kernels.insert(result.kernels.begin() + kernel, partial);
  return result;
}

}  // namespace

// How many parts pay depends on the tiles, so CUDA's template chooses. The first splits the
// heaviest reduction, and the second any.
extern const Algorithm kSplitK{"split_k", {"parts"}, split};
extern const Algorithm kSplitKernel{"split_kernel", {"kernel", "parts"}, split};

}  // namespace opsmith
