// A reshape of a slice needs the slice in memory, where a slice of a reshape can be read in place.
#include <algorithm>
#include <cmath>

#include "compiler/graph/passes.h"
#include "compiler/graph/rewriter.h"
#include "compiler/ir/operands.h"
#include "compiler/operators/rows.h"

namespace opsmith {
namespace {

// A value as elements of another, at a position that is linear in the value's own axes.
struct Strided {
  int base = -1;
  Index position;
  // The scalars that it is multiplied by on the way.
  std::vector<int> factors;
};

bool reduces(const Node& node) {
  return std::ranges::any_of(definition_of(node).kernels,
                             [](const Kernel& kernel) { return kernel.body != nullptr; });
}

// Whether it multiplies by a number that can follow a product instead, as attention's scale can,
// and so cost at most 4 of f32's 128 powers of two.
bool is_mild_scaling(const Rewriter& rewriter, const Node* node) {
  if (node == nullptr || !node->applied || node->op != "mul") return false;
  const Value& factor = rewriter.graph.values[node->inputs[1]];
  return is_known_scalar(factor) && factor.type == TensorType{DType::f32, {}} &&
         std::abs(std::log2(factor.data->get(0))) <= 4;
}

// Follows `value` up through reshapes, transposes and slices, and for a product one scaling.
// Nothing unless that passes a slice that would be copied, and ends at a value that is in memory
// anyway.
std::optional<Strided> as_strided(Rewriter& rewriter, int value, bool for_product) {
  std::vector<Index> point;
  for (const Size& extent : rewriter.shape(value))
    point.push_back(Index::variable(static_cast<int>(point.size()), extent));
  Strided view{value, flatten(point, rewriter.shape(value))};
  bool reshaped = false;
  bool copied = false;
  bool shared = false;
  const Node* above = rewriter.producer(value);
  for (;; above = rewriter.producer(view.base)) {
    if (for_product && !copied && view.factors.empty() && is_mild_scaling(rewriter, above)) {
      view.factors.push_back(above->inputs[1]);
    } else if (above == nullptr || !above->is(Trait::strided)) {
      break;
    } else if (above->op != "reshape") {
      Substitution at;
      for (const Index& index : unflatten(view.position, rewriter.shape(view.base)))
        at.emplace(at.size(), index);
      const Expr read = substitute(definition_of(*above).kernels[0].epilogue, at);
      view.position = flatten(read->indices, rewriter.shape(above->inputs[0]));
    }
    const auto ascends = [](const Term& term) {
      return !term.atom.operand && term.coefficient.least() >= 0;
    };
    if (!std::ranges::all_of(view.position.terms(), ascends)) return std::nullopt;
    view.base = above->inputs[0];
    reshaped = reshaped || above->op == "reshape";
    copied = copied || ((reshaped || !view.factors.empty()) && above->op == "slice");
    shared = shared || (copied && !rewriter.has_one_user(view.base));
  }
  if (!copied || !(shared || above == nullptr || reduces(*above))) return std::nullopt;
  return view;
}

// The same as a transpose of a slice of a reshape of the base, if each stride divides the next.
std::optional<int> slice_of_reshape(Rewriter& rewriter, const Strided& view, const Shape& shape) {
  const auto stride = [&](int64_t axis) { return *view.position.stride(static_cast<int>(axis)); };
  // The axes in the base's order. Those of one element keep their places.
  Shape order = axis_range(0, std::ssize(shape));
  Shape moving = order;
  std::erase_if(moving, [&](int64_t axis) { return shape[axis] == 1; });
  std::ranges::stable_sort(moving, std::greater(),
                           [&](int64_t axis) { return stride(axis).most(); });
  if (moving.empty() || stride(moving.back()) != 1) return std::nullopt;
  for (auto next = moving.begin(); Size & axis : order) {
    if (shape[axis] != 1) axis = *next++;
  }

  Shape whole, starts, ends;
  Size span = element_count(rewriter.shape(view.base));
  for (const int64_t axis : order) {
    const Size step = shape[axis] == 1 ? span : stride(axis);
    const Index start = Index(view.position.constant()) % span / step;
    if (!span.over(step) || !start.terms().empty()) return std::nullopt;
    whole.push_back(span / step);
    starts.push_back(start.constant());
    ends.push_back(starts.back() + shape[axis]);
    if (!is_at_most(ends.back(), whole.back())) return std::nullopt;
    span = step;
  }
  const int reshape = rewriter.reshape(view.base, whole);
  const int slice = rewriter.add("slice", {reshape}, {{"starts", starts}, {"ends", ends}});
  return rewriter.transpose(slice, inverse_of(order));
}

}  // namespace

void view_slices(Graph& graph) {
  Rewriter::run(graph, [](Rewriter& rewriter, const Node& node) {
    // Only one kernel can take a slice in, or a chain that starts with a product.
    const std::vector<Kernel>& kernels = definition_of(node).kernels;
    const bool is_chain = is_product(kernels[0]) && !node.is(Trait::image);
    if (node.is(Trait::strided) || (kernels.size() > 1 && !is_chain)) return;
    const bool is_matmul = node.applied && node.op == "matmul" && node.inputs.size() == 2 &&
                           rewriter.dtype(node.outputs[0]) == DType::f32;
    Node reader = node;
    std::vector<int> factors;
    for (int& input : reader.inputs) {
      if (rewriter.is_constant(input)) continue;
      const std::optional<Strided> view = as_strided(rewriter, input, is_matmul);
      const auto slice =
          view ? slice_of_reshape(rewriter, *view, rewriter.shape(input)) : std::nullopt;
      if (!slice) continue;
      input = *slice;
      factors.insert(factors.end(), view->factors.begin(), view->factors.end());
    }
    if (reader.inputs == node.inputs) return;
    int first = rewriter.add(std::move(reader));
    for (const int factor : factors) first = rewriter.add("mul", {first, factor});
    for (int i = 0; i < node.outputs.size(); ++i) rewriter.replace(node.outputs[i], first + i);
  });
}

}  // namespace opsmith
