// Operators that only move data.
#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/language/limits.h"
#include "compiler/operators/expressions.h"
#include "compiler/operators/families.h"
#include "compiler/operators/rows.h"
#include "compiler/operators/stretch.h"

namespace opsmith {
namespace {

// Concatenation is a chain of guards, so its length is a depth of recursion.
constexpr size_t kMaxConcatenated = 1024;

void define_reshape(Builder& op) {
  const Operand& x = op[0];
  const Shape given = op.attributes.list("shape");
  Shape shape = given;
  const auto open = std::find(shape.begin(), shape.end(), -1);
  if (open != shape.end()) *open = 1;
  check_limits({x.dtype, shape});
  if (open != shape.end()) *open = element_count(x.shape) / element_count(shape);
  require(element_count(shape) == element_count(x.shape), "{}, which does not fill the shape {}",
          x.described(), to_string(given));
  op.attributes.record("shape", shape);
  op.result(op.map("y", axes_of(shape), [&](const Point& point) {
    return x[unflatten(flatten(point, shape), x.shape)];
  }));
}

void define_transpose(Builder& op) {
  const Operand& x = op[0];
  Shape reversed = axis_range(0, x.rank());
  std::reverse(reversed.begin(), reversed.end());
  const Shape order = op.attributes.axes("perm", x.rank(), reversed);
  require(order.size() == x.rank(), "perm is {}, but {}", to_string(order), x.described());
  op.attributes.record("perm", order, reversed);
  Shape shape;
  for (const int64_t axis : order) shape.push_back(x.shape[axis]);
  op.result(op.map("y", axes_of(shape), [&](const Point& point) {
    Point source(point.size());
    for (size_t axis = 0; axis < order.size(); ++axis) source[order[axis]] = point[axis];
    return x[source];
  }));
}

void define_expand(Builder& op) {
  const Operand& x = op[0];
  const Shape given = op.attributes.list("shape");
  const std::optional<Shape> shape = broadcast_shapes(x.shape, given);
  require(shape.has_value(), "{}, which does not broadcast with {}", x.described(),
          to_string(given));
  op.attributes.record("shape", *shape);
  op.result(op.map("y", axes_of(*shape), [&](const Point& point) { return x.broadcast(point); }));
}

void define_slice(Builder& op) {
  const Operand& x = op[0];
  AttributeReader& attributes = op.attributes;
  constexpr Range kAny = {INT64_MIN, INT64_MAX};
  const Shape starts = attributes.list("starts");
  const Shape axes = attributes.axes("axes", x.rank(), axis_range(0, std::ssize(starts)));
  require(axes.size() == starts.size(), "starts and axes differ in length");
  const Shape ends = attributes.integers("ends", starts.size(), {}, kAny);
  const Shape steps = attributes.integers("steps", starts.size(), 1, kAny);
  std::vector<Stretch> stretches;
  for (const Size& extent : x.shape) stretches.push_back({.count = extent});
  for (size_t i = 0; i < axes.size(); ++i) {
    stretches[axes[i]] = clamp_slice(starts[i], ends[i], steps[i], x.shape[axes[i]]);
    require(stretches[axes[i]].count != 0, "the slice is empty");
  }
  Shape shape, cut_starts, cut_ends, cut_axes, cut_steps;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Stretch& stretch = stretches[axis];
    shape.push_back(stretch.count);
    if (stretch.count == x.shape[axis] && stretch.step == 1) continue;
    cut_starts.push_back(stretch.start);
    cut_ends.push_back(stretch.end(x.shape[axis]));
    cut_axes.push_back(axis);
    cut_steps.push_back(stretch.step);
  }
  attributes.drop("ends");
  attributes.drop("steps");
  attributes.record("starts", cut_starts);
  attributes.record("ends", cut_ends);
  attributes.record("axes", cut_axes, axis_range(0, std::ssize(cut_axes)));
  attributes.record("steps", cut_steps, Shape(cut_axes.size(), 1));
  op.result(op.map("y", axes_of(shape), [&](Point point) {
    for (size_t axis = 0; axis < point.size(); ++axis) {
      point[axis] = point[axis] * stretches[axis].step + stretches[axis].start;
    }
    return x[point];
  }));
}

void define_concat(Builder& op) {
  const Operand& first = op[0];
  require(op.operands().size() <= kMaxConcatenated, "has {} operands; the limit is {}",
          op.operands().size(), kMaxConcatenated);
  const int axis = op.attributes.axis("axis", first.rank(), {});
  Shape shape = first.shape;
  shape[axis] = 0;
  for (const Operand& part : op.operands()) {
    require_same_type(first, part);
    require(
        part.rank() == first.rank() && collapsed(part.shape, {axis}) == collapsed(shape, {axis}),
        "the shapes {} and {} differ outside axis {}", to_string(first.shape),
        to_string(part.shape), axis);
    shape[axis] += part.shape[axis];
  }
  op.result(op.map("y", axes_of(shape), [&](Point point) {
    Expr value = constant(first.dtype, 0);
    point[axis] = point[axis] - shape[axis];
    for (auto part = op.operands().rbegin(); part != op.operands().rend(); ++part) {
      point[axis] = point[axis] + part->shape[axis];
      value = part->read_or(point, value);
    }
    return value;
  }));
}

void define_pad(Builder& op) {
  const Operand& x = op[0];
  const Shape pads =
      op.attributes.integers("pads", 2 * x.shape.size(), {}, {-kMaxElements, kMaxElements});
  const Expr value = op.attributes.number("value", 0, x.dtype);
  Shape shape = x.shape;
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] += pads[axis] + pads[x.rank() + axis];
  op.result(op.map("y", axes_of(shape), [&](Point point) {
    for (int axis = 0; axis < x.rank(); ++axis) point[axis] = point[axis] - pads[axis];
    return x.read_or(point, value);
  }));
}

void define_gather(Builder& op) {
  const Operand &x = op[0], &indices = op[1];
  const DType type = indices.dtype;
  require_indices(indices);
  const int axis = op.attributes.axis("axis", x.rank(), 0);
  Shape shape = x.shape;
  shape.insert(shape.erase(shape.begin() + axis), indices.shape.begin(), indices.shape.end());
  op.result(op.map("y", axes_of(shape), [&](const Point& point) {
    const auto chosen = point.begin() + axis;
    const Expr given = indices[Point(chosen, chosen + indices.rank())];
    std::vector<Expr> source;
    for (auto at = point.begin(); at != chosen; ++at) source.push_back(index_value(type, *at));
    source.push_back(wrapped(given, x.shape[axis]));
    for (auto at = chosen + indices.rank(); at != point.end(); ++at) {
      source.push_back(index_value(type, *at));
    }
    return gather(x.buffer, source, constant(x.dtype, 0));
  }));
}

}  // namespace

std::vector<Operator> movement_operators() {
  return {{"reshape", {"x"}, 1, define_reshape, {Trait::strided, Trait::four_bit}},
          {"transpose", {"x"}, 1, define_transpose, {Trait::strided, Trait::four_bit}},
          {"expand", {"x"}, 1, define_expand},
          {"slice", {"x"}, 1, define_slice, {Trait::strided, Trait::four_bit}},
          {.name = "concat", .operands = {"x"}, .define = define_concat, .variadic = true},
          {"pad", {"x"}, 1, define_pad},
          {"gather", {"x", "indices"}, 2, define_gather}};
}

}  // namespace opsmith
