#include <algorithm>
#include <cmath>

#include "compiler/graph/passes.h"
#include "compiler/graph/pattern.h"
#include "compiler/operators/rows.h"
#include "compiler/operators/window.h"

namespace opsmith {
namespace {

constexpr int kSignOffset = 128;

// The value of all its elements, if they are at hand and the same. An absent zero point is 0.
std::optional<double> uniform_value(const Rewriter& rewriter, int id) {
  if (id < 0) return 0;
  const Value& value = rewriter.graph.values[id];
  if (!value.data) return std::nullopt;
  for (int64_t at = 1; at < value.type.elements(); ++at) {
    if (value.data->get(at) != value.data->get(0)) return std::nullopt;
  }
  return value.data->get(0);
}

bool has_one_scale(const Node& node) { return !node.attributes.contains("axis"); }

bool is_conv(const Node& node) { return node.is(Trait::forward_convolution); }

// The axis of a product's weights, and of its result, that runs over the output channels.
std::pair<int64_t, int64_t> channel_axes(const Rewriter& rewriter, const Node& node) {
  const int64_t last_weight = rewriter.rank(node.inputs[1]) - 1;
  const int64_t last = rewriter.rank(node.outputs[0]) - 1;
  if (!is_conv(node)) return {last_weight, last};
  const Attribute& order = node.attributes.at("kernel_layout");
  return {order == Attribute("OIHW")   ? 0
          : order == Attribute("HWIO") ? last
                                       : last - 1,
          node.attributes.at("layout") == Attribute("NHWC") ? last : 1};
}

// i8 activations with a zero point become u8: after a ReLU the zero point is then 0, and unsigned
// by signed is what the CPUs' dot instructions take.
void prefer_unsigned(Graph& graph) {
  const Pattern pair("dequantize(quantize(x, scale, zero), _, _)");
  std::map<int, int> converted;
  Rewriter::run(graph, [&](Rewriter& rewriter, const Node& node) {
    const std::optional<Match> match = pair.match(rewriter, node);
    if (!match || rewriter.dtype(node.inputs[0]) != DType::i8 ||
        rewriter.is_constant(node.inputs[0]))
      return;
    const Node& quantize = *rewriter.producer(node.inputs[0]);
    if (!has_one_scale(quantize) || !has_one_scale(node)) return;
    const std::optional<double> zero = uniform_value(rewriter, match->tensors.at("zero"));
    if (!zero || zero == 0 || zero != uniform_value(rewriter, node.input(2))) return;
    const int shifted = add_scalar(graph, DType::u8, *zero + kSignOffset);
    const auto [entry, added] = converted.try_emplace(node.inputs[0]);
    if (added)
      entry->second = rewriter.add("quantize", {quantize.inputs[0], quantize.inputs[1], shifted});
    rewriter.replace(node.outputs[0],
                     rewriter.add("dequantize", {entry->second, node.inputs[1], shifted}));
  });
}

// Lets an operator that only selects or moves values work on the integers.
void sink_dequantize(Rewriter& rewriter, Node node) {
  const Node* above = rewriter.producer(node.input(0), "dequantize");
  if (above == nullptr || above->integer("block_size") != 0 || node.outputs.size() != 1) return;
  Node dequantize = *above;
  if (node.op == "transpose" && !has_one_scale(dequantize)) {
    dequantize.attributes["axis"] = inverse_of(node.integers("perm"))[dequantize.integer("axis")];
  } else if (!has_one_scale(dequantize)) {
    return;
  } else if (node.op == "max_pool") {
    if (uniform_value(rewriter, dequantize.inputs[1]).value_or(0) <= 0) return;
  } else if (!node.is(Trait::strided)) {
    return;
  }
  const int result = node.outputs[0];
  node.inputs[0] = dequantize.inputs[0];
  dequantize.inputs[0] = rewriter.add(std::move(node));
  rewriter.replace(result, rewriter.add(std::move(dequantize)));
}

// Quantising again with the same scale and zero point gives the same integers.
void cancel_round_trip(Rewriter& rewriter, const Node& node) {
  static const Pattern round_trip("quantize(dequantize(x, _, _), _, _)");
  const std::optional<Match> match = round_trip.match(rewriter, node);
  if (!match) return;
  const int x = match->tensors.at("x");
  const Node& above = *rewriter.producer(node.inputs[0]);
  if (!has_one_scale(node) || !has_one_scale(above) ||
      rewriter.dtype(x) != rewriter.dtype(node.outputs[0]) ||
      rewriter.dtype(node.inputs[0]) != DType::f32) {
    return;
  }
  for (const int slot : {1, 2}) {
    const std::optional<double> value = uniform_value(rewriter, node.input(slot));
    if (!value || value != uniform_value(rewriter, above.input(slot))) return;
    if (slot == 1 && !(*value > 0 && *value < 0x1p100)) return;
  }
  rewriter.replace(node.outputs[0], x);
}

// False if the product of two known scales leaves the range of f32.
bool scales_multiply_safely(const Value& single, const Value& others) {
  if (!single.data || !others.data) return true;
  for (int64_t at = 0; at < others.type.elements(); ++at) {
    const double product = single.data->get(0) * others.data->get(at);
    if (product != 0 && !std::isnormal(static_cast<float>(product))) return false;
  }
  return true;
}

void multiply_integers(Rewriter& rewriter, const Node& node) {
  if (!is_conv(node) && node.op != "matmul") return;
  const Node* x = rewriter.producer(node.inputs[0], "dequantize");
  const Node* w = rewriter.producer(node.inputs[1], "dequantize");
  if (x == nullptr || w == nullptr || !is_8_bit(rewriter.dtype(x->inputs[0])) ||
      !is_8_bit(rewriter.dtype(w->inputs[0])) || !has_one_scale(*x) ||
      rewriter.rank(node.inputs[1]) < 2) {
    return;
  }
  const auto is_fractional = [&](const Node* dequantize) {
    return dequantize->input(2) >= 0 && is_float(rewriter.dtype(dequantize->inputs[2]));
  };
  if (is_fractional(x) || is_fractional(w)) return;
  const auto [weight_axis, result_axis] = channel_axes(rewriter, node);
  if (!has_one_scale(*w) && (w->integer("axis") != weight_axis || w->integer("block_size") != 0))
    return;
  // The i32 sum must not wrap where the float one would not.
  constexpr int64_t kLongestSum = INT32_MAX / (255 * 255);
  int64_t length = 1;
  for (const Axis& axis : definition_of(node).kernels[0].axes)
    length *= axis.reduces ? axis.extent.most() : 1;
  const std::vector<Value>& values = rewriter.graph.values;
  if (length > kLongestSum || !scales_multiply_safely(values[x->inputs[1]], values[w->inputs[1]]))
    return;
  Node product = node;
  product.inputs = {x->inputs[0], w->inputs[0], x->input(2), w->input(2)};
  if (is_conv(node)) product.inputs.insert(product.inputs.begin() + 2, -1);
  const auto flat_scale = [&](const Node& dequantize) {
    const int scale = rewriter.cast(dequantize.inputs[1], DType::f32);
    return has_one_scale(dequantize) ? rewriter.reshape(scale, {}) : scale;
  };
  const int scale = rewriter.add("mul", {flat_scale(*x), flat_scale(*w)});
  const Attributes channels = {{"axis", result_axis}};
  int y = rewriter.add("dequantize", {rewriter.add(std::move(product)), scale}, channels);
  if (is_conv(node) && node.input(2) >= 0) {
    y = rewriter.add("bias_add", {y, rewriter.cast(node.inputs[2], DType::f32)}, channels);
  }
  rewriter.replace(node.outputs[0], rewriter.demote(y, rewriter.dtype(node.outputs[0])));
}

// Makes a convolution's padding explicit, so that it can hold the zero point.
void pad_with(Rewriter& rewriter, Node& conv, int64_t zero) {
  const Shape pads = conv.integers("pads");
  if (std::ranges::all_of(pads, [](int64_t pad) { return pad == 0; })) return;
  const Layout layout{conv.attributes.at("layout") == Attribute("NHWC")};
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  Shape all = layout.join<Size>(0, 0, {pads.begin(), middle});
  for (const int64_t pad : layout.join<Size>(0, 0, {middle, pads.end()})) all.push_back(pad);
  conv.inputs[0] = rewriter.add("pad", {conv.inputs[0]}, {{"pads", all}, {"value", zero}});
  conv.attributes.erase("pads");
}

// sum((x - zero) * w) is sum(x * w) - zero * sum(w), and the second term is known at load.
int subtract_at_load(Rewriter& rewriter, Node node, int64_t zero) {
  const int w = node.inputs[1];
  const int rank = rewriter.rank(w);
  Shape summed = {std::max(rank - 2, 0)};
  if (is_conv(node)) {
    summed = axis_range(0, rank);
    std::erase(summed, channel_axes(rewriter, node).first);
    pad_with(rewriter, node, zero);
  }
  const bool batched = !is_conv(node) && rank > 2 && rewriter.rank(node.inputs[0]) > 1;
  const int total = rewriter.add("reduce_sum", {rewriter.cast(w, DType::i32)},
                                 {{"axes", summed}, {"keepdims", int64_t{batched ? 1 : 0}}});
  const int term = rewriter.add(
      "mul", {total, add_scalar(rewriter.graph, DType::i32, static_cast<double>(-zero))});
  if (!is_conv(node)) return rewriter.add("add", {rewriter.add(std::move(node)), term});
  const int bias = node.inputs[2];
  node.inputs[2] = bias < 0 ? term : rewriter.add("add", {term, rewriter.cast(bias, DType::i32)});
  return rewriter.add(std::move(node));
}

void fold_zero_points(Rewriter& rewriter, Node node) {
  if (!is_conv(node) && node.op != "matmul") return;
  const size_t x_slot = is_conv(node) ? 3 : 2;
  const size_t w_slot = x_slot + 1;
  if (node.inputs.size() <= x_slot) return;
  node.inputs.resize(w_slot + 1, -1);
  const int result = node.outputs[0];
  const std::optional<double> x_zero = uniform_value(rewriter, node.inputs[x_slot]);
  const std::optional<double> w_zero = uniform_value(rewriter, node.inputs[w_slot]);
  const bool known_weights = rewriter.is_constant(node.inputs[1]);
  if (w_zero == kSignOffset && known_weights) {
    const int offset = add_scalar(rewriter.graph, DType::i32, kSignOffset);
    const int wide = rewriter.cast(node.inputs[1], DType::i32);
    node.inputs[1] = rewriter.cast(rewriter.add("sub", {wide, offset}), DType::i8);
    node.inputs[w_slot] = -1;
  }
  if (w_zero == 0) node.inputs[w_slot] = -1;
  const bool subtracts = x_zero && x_zero != 0 && known_weights && node.inputs[w_slot] < 0;
  if (x_zero == 0 || subtracts) node.inputs[x_slot] = -1;
  rewriter.replace(
      result, subtracts ? subtract_at_load(rewriter, std::move(node), static_cast<int64_t>(*x_zero))
                        : rewriter.add(std::move(node)));
}

// The one zero point of weights in blocks is the format's, so the task can have it as a number.
void spell_out_zero_point(Rewriter& rewriter, Node node) {
  if (node.op != "dequantize" || node.input(2) < 0 || node.integer("block_size") == 0 ||
      !rewriter.is_constant(node.inputs[0])) {
    return;
  }
  const Value zero = rewriter.graph.values[node.inputs[2]];
  if (!is_known_scalar(zero) || is_float(zero.type.dtype)) return;
  const int result = node.outputs[0];
  const int number = add_scalar(rewriter.graph, DType::i32, zero.data->get(0));
  node.inputs = {rewriter.add("sub", {rewriter.cast(node.inputs[0], DType::i32), number}),
                 node.inputs[1]};
  rewriter.replace(result, rewriter.add(std::move(node)));
}

}  // namespace

void use_integer_kernels(Graph& graph) {
  if (std::ranges::none_of(graph.values,
                           [](const Value& value) { return is_8_bit(value.type.dtype); }))
    return;
  prefer_unsigned(graph);
  Rewriter::run(graph, [](Rewriter& rewriter, const Node& node) {
    sink_dequantize(rewriter, node);
    cancel_round_trip(rewriter, node);
    multiply_integers(rewriter, node);
  });
  Rewriter::run(graph, [](Rewriter& rewriter, const Node& node) {
    fold_zero_points(rewriter, node);
    spell_out_zero_point(rewriter, node);
  });
}

}  // namespace opsmith
