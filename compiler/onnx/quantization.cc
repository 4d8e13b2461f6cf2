// Conversions to and from integer codes, and products of 8-bit tensors.
#include "compiler/onnx/translation.h"

namespace opsmith {
namespace {

// The type that an attribute names, unless it is absent or 0.
std::optional<DType> type_attribute(const NodeView& node, const GraphBuilder& build,
                                    const std::string& attribute) {
  const int64_t code = node.integer(attribute, 0);
  return code == 0 ? std::nullopt : std::optional(build.supported({code}, attribute));
}

Attributes granularity(const NodeView& node) {
  return {{"axis", node.integer("axis", 1)}, {"block_size", node.integer("block_size", 0)}};
}

// `saturate` concerns only 8-bit floats, which are refused.
Results quantize(const NodeView& node, GraphBuilder& build) {
  Attributes attributes = granularity(node);
  const std::optional<DType> to = type_attribute(node, build, "output_dtype");
  if (is_4_bit(node.has_input(2) ? build.dtype(node.input(2)) : to.value_or(DType::u8)))
    build.refuse("only constants can be INT4 or UINT4, and the result would be computed");
  if (to && !node.has_input(2)) attributes["to"] = std::string(name_of(*to));
  if (to && node.has_input(2) && build.dtype(node.input(2)) != *to) {
    build.refuse("output_dtype differs from the type of the zero point");
  }
  const DType precision =
      type_attribute(node, build, "precision").value_or(build.dtype(node.input(1)));
  return build.apply_all("quantize",
                         {build.cast(node.input(0), precision),
                          build.cast(node.input(1), precision), node.optional_input(2)},
                         attributes);
}

Results quantize_dynamically(const NodeView& node, GraphBuilder& build) {
  return build.apply_all("dynamic_quantize", {node.input(0)});
}

// Never evaluated at import: the graph needs to see it to choose integer kernels.
Results dequantize(const NodeView& node, GraphBuilder& build) {
  const DType to = type_attribute(node, build, "output_dtype").value_or(build.dtype(node.input(1)));
  return build.add_node("dequantize",
                        {node.input(0), build.cast(node.input(1), to), node.optional_input(2)},
                        granularity(node));
}

// Value ids. The zero point is -1 if it is left out.
struct Quantized {
  int codes;
  int scale;
  int zero_point;
};

// The codes, scale and zero point that are inputs in this order.
Quantized quantized_input(const NodeView& node, size_t first) {
  return {node.input(first), node.input(first + 1), node.optional_input(first + 2)};
}

// A scale or a zero point as one number or a vector. `per_entry` is its shape, but for leading
// units, if it has one number for each row, column or channel.
int flattened(GraphBuilder& build, int value, const Shape& per_entry) {
  if (value < 0) return value;
  Shape shape = build.shape(value);
  const Size count = element_count(shape);
  if (count == 1) return build.reshape(value, {});
  while (shape.size() > per_entry.size() && shape[0] == 1) shape.erase(shape.begin());
  if (shape != per_entry && shape != Shape{element_count(per_entry)}) {
    build.refuse("{}, but must be one number{}", build.described(value),
                 element_count(per_entry) == 1 ? "" : " or of shape " + to_string(per_entry));
  }
  return build.reshape(value, {count});
}

int wide_scale(GraphBuilder& build, int scale, const Shape& per_entry) {
  if (!is_float(build.dtype(scale)))
    build.refuse("{}, but must be of floats", build.described(scale));
  return build.cast(flattened(build, scale, per_entry), DType::f32);
}

void check_codes(const GraphBuilder& build, const Quantized& tensor) {
  const DType type = build.dtype(tensor.codes);
  if (type != DType::i8 && type != DType::u8)
    build.refuse("{}, but must be i8 or u8", build.described(tensor.codes));
  if (tensor.zero_point >= 0 && build.dtype(tensor.zero_point) != type)
    build.refuse("{}, but {}", build.described(tensor.zero_point), build.described(tensor.codes));
}

// The real matrix product, in f32, from a sum of integers.
int multiply(GraphBuilder& build, const Quantized& a, const Quantized& b) {
  for (const Quantized& factor : {a, b}) check_codes(build, factor);
  const bool matrices = build.rank(a.codes) > 1 && build.rank(b.codes) > 1;
  const Shape rows = matrices ? Shape{build.shape(a.codes).end()[-2], 1} : Shape{};
  const Shape columns = build.rank(b.codes) > 1 ? Shape{build.shape(b.codes).back()} : Shape{};
  const int sum = build.apply("matmul", {a.codes, b.codes, flattened(build, a.zero_point, rows),
                                         flattened(build, b.zero_point, columns)});
  const int by_row = wide_scale(build, a.scale, rows);
  const int by_column = wide_scale(build, b.scale, columns);
  const auto scaled = [&](int scale) {
    return build.apply("dequantize", {sum, scale}, {{"axis", int64_t{-1}}});
  };
  if (build.rank(by_row) == 0) return scaled(build.apply("mul", {by_row, by_column}));
  return build.apply("mul", {scaled(by_column), build.reshape(by_row, rows)});
}

int with_bias(GraphBuilder& build, int product, int bias) {
  if (bias < 0) return product;
  if (build.rank(product) == 0 || build.shape(bias) != Shape{build.shape(product).back()})
    build.refuse("{}, but the product is {}", build.described(bias),
                 to_string(build.type(product)));
  return build.apply("add", {product, build.cast(bias, DType::f32)});
}

// The scale and the zero point of the result are the inputs from `first` on.
Results requantized(const NodeView& node, GraphBuilder& build, int real, size_t first) {
  return build.apply_all("quantize", {real, wide_scale(build, node.input(first), {}),
                                      flattened(build, node.input(first + 1), {})});
}

Results matmul_integer(const NodeView& node, GraphBuilder& build) {
  return build.apply_all("matmul", node.inputs());
}

Results qlinear_matmul(const NodeView& node, GraphBuilder& build) {
  return requantized(node, build,
                     multiply(build, quantized_input(node, 0), quantized_input(node, 3)), 6);
}

Results qlinear_conv(const NodeView& node, GraphBuilder& build) {
  const Quantized x = quantized_input(node, 0);
  const Quantized w = quantized_input(node, 3);
  for (const Quantized& factor : {x, w}) check_codes(build, factor);
  Shape channels = build.shape(w.codes);
  channels.resize(1, 1);
  const int sum =
      convolve(node, build,
               {x.codes, w.codes, node.optional_input(8), flattened(build, x.zero_point, {}),
                flattened(build, w.zero_point, channels)})[0];
  const int scale =
      build.apply("mul", {wide_scale(build, x.scale, {}), wide_scale(build, w.scale, channels)});
  return requantized(node, build, build.apply("dequantize", {sum, scale}), 6);
}

Results matmul_integer_to_float(const NodeView& node, GraphBuilder& build) {
  const Quantized a{node.input(0), node.input(2), node.optional_input(4)};
  const Quantized b{node.input(1), node.input(3), node.optional_input(5)};
  // ONNX Runtime broadcasts such a vector along the columns.
  if (build.rank(a.scale) == 1 && build.shape(a.scale)[0] > 1)
    build.refuse("{}, but a scale for each row must have two axes", build.described(a.scale));
  const int result = with_bias(build, multiply(build, a, b), node.optional_input(6));
  return {build.demote(result, build.dtype(a.scale))};
}

Results dynamic_quantize_matmul(const NodeView& node, GraphBuilder& build) {
  const Results a = quantize_dynamically(node, build);
  const int product = multiply(build, {a[0], a[1], a[2]}, quantized_input(node, 1));
  return {
      build.demote(with_bias(build, product, node.optional_input(4)), build.dtype(node.input(0)))};
}

}  // namespace

std::vector<Translation> quantization_translations() {
  return {
      {"DequantizeLinear", 3, {"axis", "block_size", "output_dtype"}, dequantize},
      {"DynamicQuantizeLinear", 1, {}, quantize_dynamically},
      {"DynamicQuantizeMatMul", 5, {}, dynamic_quantize_matmul, 1, "com.microsoft"},
      {"MatMulInteger", 4, {}, matmul_integer},
      {"MatMulIntegerToFloat", 7, {}, matmul_integer_to_float, 1, "com.microsoft"},
      {"QLinearConv",
       9,
       {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"},
       qlinear_conv},
      {"QLinearMatMul", 8, {}, qlinear_matmul},
      {"QuantizeLinear",
       3,
       {"axis", "block_size", "output_dtype", "precision", "saturate"},
       quantize},
  };
}

}  // namespace opsmith
