// Operators whose results are known at import.
#include <algorithm>
#include <cmath>

#include "compiler/onnx/translation.h"

namespace opsmith {
namespace {

int tensor_attribute(const NodeView& node, GraphBuilder& build, const std::string& attribute) {
  const auto found = node.source().tensors.find(attribute);
  if (found == node.source().tensors.end()) {
    build.refuse("the attribute '{}' must be a tensor", attribute);
  }
  return build.weight(found->second, node.source().outputs.front());
}

Results literal(const NodeView& node, GraphBuilder& build) {
  if (node.source().attribute_names.size() != 1) build.refuse("it needs exactly one value");
  if (node.has("value")) return {tensor_attribute(node, build, "value")};
  if (node.has("value_float")) return {build.scalar(DType::f32, node.real("value_float"))};
  if (node.has("value_int")) {
    return {build.reshape(build.integers({node.integer("value_int")}), {})};
  }
  if (node.has("value_ints")) return {build.integers(node.integers("value_ints"))};
  const std::vector<double> values = node.reals("value_floats");
  Tensor data = build.table({DType::f32, {std::ssize(values)}});
  for (size_t i = 0; i < values.size(); ++i) data.set(i, values[i]);
  return {build.constant(data)};
}

Results constant_of_shape(const NodeView& node, GraphBuilder& build) {
  const int value =
      node.has("value") ? tensor_attribute(node, build, "value") : build.scalar(DType::f32, 0);
  return {build.expand(build.reshape(value, {}), node.integers_input(0))};
}

Results shape(const NodeView& node, GraphBuilder& build) {
  const Shape extents = build.shape(node.input(0));
  const int64_t rank = std::ssize(extents);
  const auto clamped = [rank](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = clamped(node.integer("start", 0));
  const int64_t end = std::max(start, clamped(node.integer("end", rank)));
  return {build.integers({extents.begin() + start, extents.begin() + end})};
}

Results size(const NodeView& node, GraphBuilder& build) {
  return {build.reshape(build.integers({build.type(node.input(0)).elements()}), {})};
}

Results eye_like(const NodeView& node, GraphBuilder& build) {
  const int x = node.input(0);
  if (build.rank(x) != 2) build.refuse("{}, but must be a matrix", build.described(x));
  const DType type =
      node.has("dtype") ? build.supported({node.integer("dtype")}, "the result") : build.dtype(x);
  const int diagonal = build.apply("sub", {build.own_index(x, 1), build.own_index(x, 0)});
  return {
      build.cast(build.apply("equal", {diagonal, build.integers({node.integer("k", 0)})}), type)};
}

int varying_range(const NodeView& node, GraphBuilder& build, DType type) {
  Shape given;
  for (const size_t position : {0, 1, 2}) {
    const Integers numbers = node.integers_input(position);
    if (numbers.size() != 1) build.refuse("start, limit and delta must be single numbers");
    given.push_back(numbers[0]);
  }
  const int64_t delta = given[2];
  if (delta == 0) build.refuse("delta must not be 0");
  const Size span = delta > 0 ? given[1] - given[0] : given[0] - given[1];
  return build.ramp(type, ceil_div(larger(span, 0), std::abs(delta)), given[0], delta);
}

Results range(const NodeView& node, GraphBuilder& build) {
  const OnnxElement stash{node.integer("stash_type", 1)};
  if (stash.dtype() != DType::f32) build.refuse("stash_type={} is not supported", stash.name());
  const DType type = build.dtype(node.input(0));
  const auto varies_at = [&](size_t position) {
    return varies(build.sizes_in(node.input(position)).value_or(Shape()));
  };
  if (varies_at(0) || varies_at(1) || varies_at(2)) return {varying_range(node, build, type)};
  // A long double holds every i64 exactly.
  const auto number = [&](size_t position) -> long double {
    const Tensor data = node.constant_input(position);
    if (data.type().elements() != 1 || data.type().dtype != type) {
      build.refuse("start, limit and delta must be single numbers of one type");
    }
    if (is_float(type)) return data.get(0);
    return data.get_int(0);
  };
  const long double start = number(0);
  const long double span = number(1) - start;
  const long double delta = number(2);
  if (delta == 0 || !std::isfinite(span / delta) || !std::isfinite(delta)) {
    build.refuse("start, limit and delta must be finite, and delta must not be 0");
  }
  const auto count = static_cast<double>(std::max(std::ceil(span / delta), 0.0L));
  Tensor data = build.table({type, {saturate_to(DType::i64, count)}});
  for (int64_t i = 0; i < static_cast<int64_t>(count); ++i) {
    if (is_float(type)) {
      data.set(i, static_cast<double>(start + i * delta));
    } else {
      data.set_int(i, static_cast<int64_t>(start + i * delta));
    }
  }
  return {build.constant(data)};
}

}  // namespace

std::vector<Translation> constant_translations() {
  return {
      {"Constant", 0, {"value", "value_float", "value_floats", "value_int", "value_ints"}, literal},
      {"ConstantOfShape", 1, {"value"}, constant_of_shape},
      {"EyeLike", 1, {"dtype", "k"}, eye_like},
      {"Range", 3, {"stash_type"}, range},
      {"Shape", 1, {"start", "end"}, shape},
      {"Size", 1, {}, size},
  };
}

}  // namespace opsmith
