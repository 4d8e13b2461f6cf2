#include <algorithm>

#include "compiler/graph/passes.h"
#include "compiler/graph/rewriter.h"
#include "compiler/operators/formula.h"
#include "compiler/operators/rows.h"

namespace opsmith {
namespace {

// The axes of a transpose's operand that have more than one element, in the result's order, in
// runs that are contiguous on both sides. A run is its first axis and its number of elements.
std::vector<std::pair<int64_t, Size>> runs_of(const Shape& source, const Shape& order) {
  std::vector<std::pair<int64_t, Size>> runs;
  int64_t next = -1;
  for (const int64_t axis : order) {
    if (source[axis] == 1) continue;
    if (axis != next) runs.emplace_back(axis, 1);
    runs.back().second *= source[axis];
    for (next = axis + 1; next < source.size() && source[next] == 1;) ++next;
  }
  return runs;
}

// If reshaping a transpose's result to `shape` splits and joins axes only within its runs: the
// order of a transpose that can follow the reshape instead.
std::optional<Shape> order_after_reshape(const Shape& source, const Shape& order,
                                         const Shape& shape) {
  // Each axis of `shape`, keyed by where it lies in the source. Leading units stay first.
  std::vector<std::pair<int64_t, int64_t>> places;
  const auto take_units = [&](int64_t start) {
    while (places.size() < shape.size() && shape[places.size()] == 1)
      places.emplace_back(start, places.size());
  };
  take_units(-1);
  for (auto [start, elements] : runs_of(source, order)) {
    while (elements != 1) {
      if (places.size() == shape.size() || !elements.over(shape[places.size()]))
        return std::nullopt;
      elements /= shape[places.size()];
      places.emplace_back(start, places.size());
    }
    take_units(start);
  }
  std::sort(places.begin(), places.end());
  Shape inverse;
  for (const auto& [start, axis] : places) inverse.push_back(axis);
  return inverse_of(inverse);
}

// A transpose that moves only axes of one element is a reshape, which is free.
int transpose(Rewriter& rewriter, int value, Shape order) {
  if (const Node* above = rewriter.producer(value, "transpose")) {
    order = permuted(above->integers("perm"), order);
    value = above->inputs[0];
  }
  const Shape source = rewriter.shape(value);
  if (runs_of(source, order).size() > 1) return rewriter.transpose(value, order);
  return rewriter.reshape(value, permuted(source, order));
}

// Goes above a transpose where it can, so that transposes meet each other and their users.
int reshape(Rewriter& rewriter, int value, const Shape& shape) {
  if (const Node* above = rewriter.producer(value, "reshape")) value = above->inputs[0];
  const Node* above = rewriter.producer(value, "transpose");
  if (above == nullptr || rewriter.shape(value) == shape) return rewriter.reshape(value, shape);
  const int source = above->inputs[0];
  const std::optional<Shape> order =
      order_after_reshape(rewriter.shape(source), above->integers("perm"), shape);
  if (!order) return rewriter.reshape(value, shape);
  return transpose(rewriter, rewriter.reshape(source, permuted(shape, inverse_of(*order))), *order);
}

bool copies_its_operand(const Rewriter& rewriter, const Node& node) {
  const std::vector<Kernel>& kernels = definition_of(node).kernels;
  return node.inputs.size() == 1 && kernels.size() == 1 && kernels[0].epilogue->op == Op::read &&
         kernels[0].epilogue->indices == kernels[0].store &&
         rewriter.shape(node.inputs[0]) == rewriter.shape(node.outputs[0]);
}

// Gathering at one known index is a slice, which can be inlined.
std::optional<int> gather_as_slice(Rewriter& rewriter, const Node& node) {
  if (!is_known_scalar(rewriter.graph.values[node.inputs[1]])) return std::nullopt;
  const int64_t axis = node.integer("axis");
  const Size extent = rewriter.shape(node.inputs[0])[axis];
  Size index = rewriter.graph.values[node.inputs[1]].data->get_int(0);
  if (index < -extent.least() || index >= extent.least()) return std::nullopt;
  if (index < 0) index += extent;
  const int slice = extent == 1
                        ? node.inputs[0]
                        : rewriter.add("slice", {node.inputs[0]},
                                       {{"starts", index}, {"ends", index + 1}, {"axes", axis}});
  return reshape(rewriter, slice, rewriter.shape(node.outputs[0]));
}

// Known operands of one element get rank 0, so that tasks can have them as numbers.
bool lower_scalars(Rewriter& rewriter, Node& node) {
  const int rank = rewriter.rank(node.outputs[0]);
  const auto is_scalar = [&](int input) {
    return input >= 0 && is_known_scalar(rewriter.graph.values[input]);
  };
  const auto keeps_rank = [&](int input) {
    return input >= 0 && !is_scalar(input) && rewriter.rank(input) == rank;
  };
  if (std::ranges::none_of(node.inputs, keeps_rank)) return false;
  bool changed = false;
  for (int& input : node.inputs) {
    if (!is_scalar(input) || rewriter.rank(input) == 0) continue;
    const Tensor data = rewriter.graph.values[input].data->reshaped({});
    input = rewriter.graph.add_value({"", data.type(), Value::Source::weight, data});
    changed = true;
  }
  return changed;
}

// The reshape or transpose, of the result's shape, above the operand that is computed last.
const Node* movement_above(Rewriter& rewriter, const Node& node) {
  const Node* movement = nullptr;
  int latest = -2;
  for (const int input : node.inputs) {
    if (rewriter.is_constant(input) || rewriter.shape(input) != rewriter.shape(node.outputs[0]))
      continue;
    const Node* above = rewriter.producer(input);
    if (above != nullptr && above->op != "reshape" && above->op != "transpose") above = nullptr;
    const int position = rewriter.position(above != nullptr ? above->inputs[0] : input);
    if (position > latest) std::tie(latest, movement) = std::pair(position, above);
  }
  return movement;
}

// What `input` must be for an elementwise operator to run above `movement`, if that costs nothing.
std::optional<int> undo(Rewriter& rewriter, const Node& movement, int input) {
  if (input < 0 || rewriter.rank(input) == 0) return input;
  Shape shape = rewriter.shape(input);
  const Shape source = rewriter.shape(movement.inputs[0]);
  if (element_count(shape) == 1) return rewriter.reshape(input, {});
  if (movement.op == "reshape") {
    if (shape == rewriter.shape(movement.outputs[0])) return reshape(rewriter, input, source);
    const Shape target = rewriter.shape(movement.outputs[0]);
    const auto ends_with_shape = [&](const Shape& whole) {
      return whole.size() >= shape.size() &&
             std::equal(shape.rbegin(), shape.rend(), whole.rbegin());
    };
    return ends_with_shape(source) && ends_with_shape(target) ? std::optional(input) : std::nullopt;
  }
  const Shape& order = movement.integers("perm");
  const Node* above = rewriter.producer(input, "transpose");
  if (above != nullptr && above->integers("perm") == order) return above->inputs[0];
  if (!rewriter.is_constant(input)) return std::nullopt;
  shape.insert(shape.begin(), order.size() - shape.size(), 1);
  return transpose(rewriter, reshape(rewriter, input, shape), inverse_of(order));
}

// Lifts an elementwise operator over at most `steps` transposes and reshapes.
int sink_movement(Rewriter& rewriter, const Node& node, int steps) {
  const Node* movement = steps == 0 ? nullptr : movement_above(rewriter, node);
  if (movement == nullptr) return node.outputs[0];
  Node lifted = node;
  for (int& input : lifted.inputs) {
    const std::optional<int> undone = undo(rewriter, *movement, input);
    if (!undone) return node.outputs[0];
    input = *undone;
  }
  const int result =
      sink_movement(rewriter, *rewriter.producer(rewriter.add(std::move(lifted))), steps - 1);
  return movement->op == "reshape" ? reshape(rewriter, result, rewriter.shape(node.outputs[0]))
                                   : transpose(rewriter, result, movement->integers("perm"));
}

// A user's operator may get one tensor for two of its parameters.
int merge_repeated_operands(Rewriter& rewriter, Node node) {
  std::vector<int> distinct;
  std::vector<int> slots;
  for (const int input : node.inputs) {
    slots.push_back(static_cast<int>(std::ranges::find(distinct, input) - distinct.begin()));
    if (slots.back() == distinct.size()) distinct.push_back(input);
  }
  if (distinct == node.inputs) return node.outputs[0];
  node.inputs = distinct;
  node.formula = std::make_shared<const Formula>(merge_operands(*node.formula, slots));
  return rewriter.add(std::move(node));
}

int simplified(Rewriter& rewriter, const Node& node) {
  const int result = node.outputs[0];
  if (copies_its_operand(rewriter, node)) return node.inputs[0];
  if (node.formula) return merge_repeated_operands(rewriter, node);
  if (node.op == "transpose") return transpose(rewriter, node.inputs[0], node.integers("perm"));
  if (node.op == "reshape") return reshape(rewriter, node.inputs[0], rewriter.shape(result));
  if (node.op == "gather") return gather_as_slice(rewriter, node).value_or(result);
  const bool one_scale = node.is(Trait::quantization) && !node.attributes.contains("axis");
  if (!node.is(Trait::elementwise) && !one_scale) return result;
  Node lowered = node;
  if (!lower_scalars(rewriter, lowered)) return sink_movement(rewriter, node, 3);
  return sink_movement(rewriter, *rewriter.producer(rewriter.add(std::move(lowered))), 3);
}

}  // namespace

void simplify_movement(Graph& graph) {
  Rewriter::run(graph, [](Rewriter& rewriter, const Node& node) {
    rewriter.replace(node.outputs[0], simplified(rewriter, node));
  });
}

}  // namespace opsmith
