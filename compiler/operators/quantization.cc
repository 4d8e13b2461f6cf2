// Conversions between floats and integer codes.
#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/language/limits.h"
#include "compiler/operators/builder.h"
#include "compiler/operators/families.h"

namespace opsmith {
namespace {

// Reads a scale or a zero point: one number, one for each entry of an axis, or one for each block.
std::function<Expr(const Operand&, const Point&)> quantization_reader(Builder& op) {
  const Operand &x = op[0], &scale = op[1], &zero_point = op[2];
  require_float(scale);
  const bool single = element_count(scale.shape) == 1;
  // One scale has no axis, and ONNX lets the attribute be anything then.
  if (single) op.attributes.drop("axis");
  const int axis = single ? 0 : op.attributes.axis("axis", x.rank(), 1);
  const int64_t block = op.attributes.integer("block_size", 0, {0, kMaxElements});
  if (!single) {
    Shape blocks = x.shape;
    if (block > 0) blocks[axis] = ceil_div(blocks[axis], block);
    require_shape(scale, block > 0 ? blocks : Shape{x.shape[axis]});
  }
  if (element_count(zero_point.shape) != 1) require_shape(zero_point, scale.shape);
  return [axis, block](const Operand& operand, Point point) {
    if (element_count(operand.shape) == 1) return operand[Point(operand.rank())];
    if (block == 0) return operand[{point[axis]}];
    point[axis] = point[axis] / block;
    return operand[point];
  };
}

// NaN gives the zero point, which means the same in either type. `zero_point` may be null.
Expr quantized(DType to, const Expr& value, const Expr& scale, const Expr& zero_point) {
  const Expr ratio = cast(DType::f32, value) / widened(scale);
  const Expr steps = select(unary(Op::is_nan, ratio), real(0), unary(Op::round, ratio));
  return cast(to, zero_point ? steps + cast(DType::f32, zero_point) : steps);
}

void define_quantize(Builder& op) {
  const Operand &x = op[0], &scale = op[1], &zero_point = op[2];
  require(is_float(x.dtype) || x.dtype == DType::i32, "needs floats or i32, but {}", x.described());
  const auto entry = quantization_reader(op);
  const DType to =
      op.attributes.choice("to", {"u8", "i8"}, zero_point.dtype == DType::i8 ? 1 : 0) == 1
          ? DType::i8
          : DType::u8;
  require(!zero_point || zero_point.dtype == to, "the result is {}, but {}", name_of(to),
          zero_point.described());
  op.result(op.map("y", axes_of(x.shape), [&](const Point& point) {
    return quantized(to, x[point], entry(scale, point),
                     zero_point ? entry(zero_point, point) : nullptr);
  }));
}

void define_dequantize(Builder& op) {
  const Operand &x = op[0], &scale = op[1], &zero_point = op[2];
  require(byte_size(x.dtype) == 1 ? x.dtype != DType::boolean : x.dtype == DType::i32,
          "needs i4, u4, i8, u8 or i32, but {}", x.described());
  const bool fractional = zero_point && is_float(zero_point.dtype);
  if (!fractional && !(is_4_bit(x.dtype) && is_8_bit(zero_point.dtype)))
    require_same_type(x, zero_point);
  const auto entry = quantization_reader(op);
  op.result(op.map("y", axes_of(x.shape), [&](const Point& point) {
    Expr steps = cast(DType::i32, x[point]);
    if (fractional) steps = cast(DType::f32, steps);
    if (zero_point) steps = steps - cast(steps->type, entry(zero_point, point));
    return cast(scale.dtype, cast(DType::f32, steps) * widened(entry(scale, point)));
  }));
}

// A tensor of zeros gets the scale 1, as in ONNX Runtime.
void define_dynamic_quantize(Builder& op) {
  const Operand& x = op[0];
  require_float(x);
  // How far the values reach above and below zero, from one pass over them.
  const Operand reach = op.reduce(
      "reach", {{"side", 2}}, Reducer::max, axes_of(x.shape, "k"),
      [&](const Point& side, const Point& point) {
        return widened(x[point]) * index_value(DType::f32, Index(1) - side[0] * 2);
      },
      [](const Point&, const Expr& largest) { return binary(Op::max, largest, real(0)); });
  const Operand both = op.map("scale_and_zero_point", {{"which", 2}}, [&](const Point& which) {
    const Expr span = reach[{0}] + reach[{1}];
    const Expr step = select(binary(Op::equal, span, real(0)), real(1), span / real(UINT8_MAX));
    return guard({{which[0], 1}}, step,
                 cast(DType::f32, quantized(DType::u8, reach[{1}], step, nullptr)));
  });
  const Expr scale = both[{0}];
  const Expr zero_point = both[{1}];
  op.result(op.map("y", axes_of(x.shape), [&](const Point& point) {
    return quantized(DType::u8, x[point], scale, zero_point);
  }));
  op.result(op.map("y_scale", {}, [&](const Point&) { return scale; }));
  op.result(op.map("y_zero_point", {}, [&](const Point&) { return cast(DType::u8, zero_point); }));
}

void define_block_scale(Builder& op) {
  const Operand& x = op[0];
  require_float(x);
  require(x.rank() > 0, "{}, with no axis", x.described());
  const int64_t block = op.attributes.integer("block_size", {}, {1, kMaxElements / 2});
  Shape blocks = x.shape;
  blocks.back() = ceil_div(blocks.back(), block);
  op.result(op.reduce(
      "y", axes_of(blocks), Reducer::max, {{"k", smaller(block, x.shape.back())}},
      [&](Point point, const Point& k) {
        point.back() = point.back() * block + k[0];
        return unary(Op::abs, widened(x.read_or(point, constant(x.dtype, 0))));
      },
      [](const Point&, const Expr& largest) { return largest / real(INT8_MAX); }));
}

}  // namespace

std::vector<Operator> quantization_operators() {
  const std::vector<std::string> operands = {"x", "scale", "zero_point"};
  return {{"quantize", operands, 2, define_quantize, {Trait::quantization}},
          {"dequantize", operands, 2, define_dequantize, {Trait::quantization, Trait::four_bit}},
          {"dynamic_quantize", {"x"}, 1, define_dynamic_quantize},
          {"block_scale", {"x"}, 1, define_block_scale}};
}

}  // namespace opsmith
