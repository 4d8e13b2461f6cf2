// Operators that pick elements by position: slices, gathers, scatters and pads.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "compiler/base/arithmetic.h"
#include "compiler/onnx/translation.h"
#include "compiler/operators/stretch.h"

namespace opsmith {
namespace {

// The axes that an optional input names, or else the first `count`.
Integers axes_input(const NodeView& node, size_t position, size_t count, int64_t rank) {
  Integers first(count);
  std::iota(first.begin(), first.end(), 0);
  return node.axes(node.has_input(position) ? node.integers_input(position) : first, rank);
}

Results slice(const NodeView& node, GraphBuilder& build) {
  const int x = node.input(0);
  const Integers starts = node.integers_input(1);
  const Integers ends = node.integers_input(2);
  const Integers axes = axes_input(node, 3, starts.size(), build.rank(x));
  const Integers steps = node.has_input(4) ? node.integers_input(4) : Integers(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    build.refuse("starts, ends, axes and steps differ in length");
  }
  TensorType result = build.type(x);
  bool reverses = false;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0) build.refuse("a step is 0");
    reverses |= steps[i] < 0;
    result.shape[axes[i]] = clamp_slice(starts[i], ends[i], steps[i], result.shape[axes[i]]).count;
  }
  if (result.elements() == 0) return {build.empty(result)};
  if (result == build.type(x) && !reverses) return {x};
  return {build.apply("slice", {x},
                      {{"starts", starts}, {"ends", ends}, {"axes", axes}, {"steps", steps}})};
}

int checked_indices(const NodeView& node, const GraphBuilder& build, const Shape& extents) {
  build.check_indices(integer_indices(node, build), extents);
  return node.input(1);
}

Results gather_along_axis(const NodeView& node, GraphBuilder& build) {
  const int x = node.input(0);
  const int64_t axis = node.axis(node.integer("axis", 0), build.rank(x));
  const Shape extent = {build.shape(x)[axis]};
  const int indices = checked_indices(node, build, extent);
  Shape shape = build.shape(x);
  const Shape picks = build.shape(indices);
  shape.insert(shape.erase(shape.begin() + axis), picks.begin(), picks.end());
  check_limits(shape, build.place() + ": the result");
  if (element_count(shape) == 0) return {build.empty({build.dtype(x), shape})};
  return {build.apply_to_indices("gather", {x, indices}, indices, extent, {{"axis", axis}})};
}

int add_own_index(GraphBuilder& build, int positions, int64_t axis, const Size& stride) {
  if (build.shape(positions)[axis] == 1) return positions;
  return build.apply("add", {positions, build.own_index(positions, axis, stride)});
}

// NaN is the extreme in both directions, as in NumPy and PyTorch.
Translation position_of(std::string_view op_type, const char* extreme) {
  const auto translate = [extreme](const NodeView& node, GraphBuilder& build) -> Results {
    const int x = node.input(0);
    const int64_t axis = node.axis(node.integer("axis", 0), build.rank(x));
    const bool last = node.integer("select_last_index", 0) != 0;
    int found = build.apply("equal", {x, build.apply(extreme, {x}, {{"axes", axis}})});
    if (is_float(build.dtype(x))) {
      found = build.apply("logical_or", {found, build.apply("is_nan", {x})});
    }
    const int nowhere = build.scalar(DType::i64, last ? -1 : kMaxElements);
    const int positions = build.apply("where", {found, build.own_index(x, axis), nowhere});
    return {build.apply(last ? "reduce_max" : "reduce_min", {positions},
                        {{"axes", axis}, {"keepdims", node.integer("keepdims", 1)}})};
  };
  return {op_type, 1, {"axis", "keepdims", "select_last_index"}, translate};
}

Results triangle(const NodeView& node, GraphBuilder& build) {
  const int x = node.input(0);
  const int64_t rank = build.rank(x);
  if (rank < 2) build.refuse("the input {} is not a matrix", to_string(build.type(x)));
  if (build.is_empty(x)) return {x};
  const int diagonal =
      build.apply("sub", {build.own_index(x, rank - 1), build.own_index(x, rank - 2)});
  const int k = node.has_input(1) ? build.reshape(node.input(1), {}) : build.scalar(DType::i64, 0);
  const int kept =
      build.apply(node.integer("upper", 1) != 0 ? "greater_equal" : "less_equal", {diagonal, k});
  return {build.apply("where", {kept, x, build.scalar(build.dtype(x), 0)})};
}

// Each index counted from the start of its extent, times its stride.
int offsets_of(const NodeView& node, GraphBuilder& build, const Shape& extents,
               const Integers& strides) {
  const int wrapped = build.wrapped_indices(integer_indices(node, build), extents);
  return build.apply("mul", {wrapped, build.integers(strides)});
}

// This and GatherND become a gather from the flattened data.
Results gather_elements(const NodeView& node, GraphBuilder& build) {
  const Shape shape = build.shape(node.input(0));
  const Shape wanted = build.shape(node.input(1));
  const Integers strides = strides_of(shape);
  const int64_t axis = node.axis(node.integer("axis", 0), std::ssize(shape));
  if (wanted.size() != shape.size()) build.refuse("its data and indices differ in rank");
  int positions = offsets_of(node, build, {shape[axis]}, {strides[axis]});
  for (int64_t other = 0; other < std::ssize(shape); ++other) {
    if (other == axis) continue;
    if (wanted[other] > shape[other]) build.refuse("its indices are too long on axis {}", other);
    positions = add_own_index(build, positions, other, strides[other]);
  }
  return {build.apply("gather", {build.reshape(node.input(0), {element_count(shape)}), positions})};
}

Results gather_nd(const NodeView& node, GraphBuilder& build) {
  const Shape shape = build.shape(node.input(0));
  const Shape tuples = build.shape(node.input(1));
  const int64_t batch = node.integer("batch_dims", 0);
  if (batch < 0 || batch >= std::ssize(tuples) || tuples.back() < 1 ||
      batch + tuples.back() > std::ssize(shape) ||
      !std::equal(tuples.begin(), tuples.begin() + batch, shape.begin())) {
    build.refuse("indices {} with batch_dims={} do not fit the data {}", to_string(tuples), batch,
                 to_string(shape));
  }
  const Shape indexed(shape.begin(), shape.begin() + batch + tuples.back());
  const Integers strides = strides_of(indexed);
  const int offsets = offsets_of(node, build, {indexed.begin() + batch, indexed.end()},
                                 {strides.begin() + batch, strides.end()});
  int positions =
      build.apply("reduce_sum", {offsets}, {{"axes", Integers{-1}}, {"keepdims", int64_t{0}}});
  for (int64_t axis = 0; axis < batch; ++axis) {
    positions = add_own_index(build, positions, axis, strides[axis]);
  }
  Shape rows(shape.begin() + std::ssize(indexed) - 1, shape.end());
  rows[0] = element_count(indexed);
  return {build.apply("gather", {build.reshape(node.input(0), rows), positions})};
}

Results scatter_elements(const NodeView& node, GraphBuilder& build) {
  const int x = node.input(0);
  const int64_t axis = node.axis(node.integer("axis", 0), build.rank(x));
  const int given = integer_indices(node, build);
  if (build.is_empty(given) && build.is_empty(node.input(2))) return {x};
  const int indices = build.wrapped_indices(given, {build.shape(x)[axis]});
  return build.apply_all("scatter_elements", {x, indices, node.input(2)}, node.attributes());
}

Results scatter_nd(const NodeView& node, GraphBuilder& build) {
  const Shape shape = build.shape(node.input(0));
  Shape updates = build.shape(integer_indices(node, build));
  const int64_t depth = updates.empty() ? Size() : updates.back();
  if (depth < 1 || depth > std::ssize(shape)) build.refuse("its indices do not fit its data");
  updates.pop_back();
  const Size count = element_count(updates);
  updates.insert(updates.end(), shape.begin() + depth, shape.end());
  if (updates != build.shape(node.input(2)))
    build.refuse("its updates must be {}", to_string(updates));
  if (element_count(updates) == 0) return {node.input(0)};

  const Shape indexed(shape.begin(), shape.begin() + depth);
  const std::optional<Tensor> indices = build.known(node.input(1));
  if (!indices || element_count(shape).varies() ||
      node.word("reduction", {"none", "add", "mul", "max", "min", "mean"}) != "none") {
    return build.apply_all(
        "scatter_nd", {node.input(0), build.wrapped_indices(node.input(1), indexed), node.input(2)},
        node.attributes());
  }
  // Each row of the result is a known row of the data or of the updates.
  build.check_indices(node.input(1), indexed);
  const int64_t rows = element_count(indexed);
  Tensor sources = build.table({DType::i32, {rows}});
  for (int64_t row = 0; row < rows; ++row) sources.set_int(row, row);
  for (int64_t update = 0; update < count; ++update) {
    int64_t row = 0;
    for (int64_t axis = 0; axis < depth; ++axis) {
      row = row * shape[axis] + floor_mod(indices->get_int(update * depth + axis), shape[axis]);
    }
    sources.set_int(row, rows + update);
  }
  const int64_t width = element_count(shape) / rows;
  const int both = build.apply(
      "concat",
      {build.reshape(node.input(0), {rows, width}), build.reshape(node.input(2), {count, width})},
      {{"axis", int64_t{0}}});
  return {build.reshape(build.apply("gather", {both, build.constant(sources)}), shape)};
}

Results update_cache(const NodeView& node, GraphBuilder& build) {
  const int cache = node.input(0);
  const int update = node.input(1);
  const int64_t axis = node.axis(node.integer("axis", -2), build.rank(cache));
  const Shape shape = build.shape(cache);
  Shape expected = shape;
  if (build.rank(update) == build.rank(cache)) expected[axis] = build.shape(update)[axis];
  if (axis == 0 || build.shape(update) != expected || !is_at_most(expected[axis], shape[axis]))
    build.refuse("{}, which does not fit along axis {} of the cache {}", build.described(update),
                 axis, to_string(shape));
  if (build.is_empty(update)) return {cache};
  const bool circular = node.word("mode", {"linear", "circular"}) == "circular";
  int starts = node.has_input(2) ? build.reshape(node.input(2), {shape[0]}) : build.integers({0});
  if (!circular && node.has_input(2))
    starts = build.indices_below(starts, shape[axis] - expected[axis] + 1);
  return build.apply_all("update_slice", {cache, update, starts},
                         {{"axis", axis}, {"circular", int64_t{circular}}});
}

Results one_hot(const NodeView& node, GraphBuilder& build) {
  const Tensor given = node.constant_input(1);
  const int values = node.input(2);
  if (given.type().elements() != 1 || build.shape(values) != Shape{2})
    build.refuse("it needs one number for the depth, and two for the values");
  const int64_t depth = saturate_to(DType::i64, given.get(0));
  Shape shape = build.shape(node.input(0));
  const int64_t axis = node.axis(node.integer("axis", -1), std::ssize(shape) + 1);
  shape.insert(shape.begin() + axis, 1);
  int classes = build.reshape(build.cast(node.input(0), DType::i64), shape);
  if (node.opset() >= 11) {
    const int negative = build.apply("less", {classes, build.integers({0})});
    const int from_end = build.apply("add", {classes, build.integers({depth})});
    classes = build.apply("where", {negative, from_end, classes});
  }
  shape[axis] = depth;
  const int hot =
      build.apply("equal", {classes, build.own_index(build.expand(classes, shape), axis)});
  return build.apply_all("where",
                         {hot, build.slice(values, 0, 1, 1), build.slice(values, 0, 0, 1)});
}

// `pads` has every axis's start, then every axis's end, none of them negative.
int pad_with_value(GraphBuilder& build, int x, const Integers& pads, int value) {
  if (value < 0) return build.apply("pad", {x}, {{"pads", pads}});
  const std::optional<Tensor> data = build.known(value);
  // The attribute is a finite double, which cannot hold every i64.
  if (data && std::isfinite(data->get(0)) && data->type().dtype != DType::i64) {
    return build.apply("pad", {x}, {{"pads", pads}, {"value", data->get(0)}});
  }
  const int ones = build.expand(build.scalar(DType::boolean, 1), build.shape(x));
  return build.apply(
      "where", {pad_with_value(build, ones, pads, -1), pad_with_value(build, x, pads, -1), value});
}

// Where each of `positions` takes its element from.
int source_positions(GraphBuilder& build, const std::string& mode, int positions,
                     const Size& extent) {
  const auto number = [&](const Size& size) {
    return build.cast(build.integers({size}), DType::i32);
  };
  if (mode == "wrap") return build.apply("mod", {positions, number(extent)});
  if (mode == "edge")
    return build.apply("min", {build.apply("max", {positions, number(0)}), number(extent - 1)});
  const int period = number(2 * (extent - 1));
  const int folded = build.apply("mod", {positions, period});
  return build.apply("min", {folded, build.apply("sub", {period, folded})});
}

int pad_with_copies(GraphBuilder& build, int x, const Integers& pads, const std::string& mode) {
  if (build.is_empty(x)) build.refuse("mode={} cannot pad an empty tensor", mode);
  const Shape shape = build.shape(x);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const Size extent = pads[axis] + shape[axis] + pads[axis + shape.size()];
    if (extent == shape[axis]) continue;
    const int positions = build.ramp(DType::i32, extent, -pads[axis], 1);
    x = build.apply("gather", {x, source_positions(build, mode, positions, shape[axis])},
                    {{"axis", axis}});
  }
  return x;
}

// Negative pads crop first, and the rest pad what remains.
Results pad(const NodeView& node, GraphBuilder& build) {
  int x = node.input(0);
  const std::string mode = node.word("mode", {"constant", "reflect", "edge", "wrap"});
  const int64_t rank = build.rank(x);
  const Integers given = node.integers_input(1);
  const Integers axes = axes_input(node, 3, rank, rank);
  if (given.size() != 2 * axes.size()) {
    build.refuse("it needs {} pads, and has {}", 2 * axes.size(), given.size());
  }
  if (std::ranges::any_of(given, [](const Size& pad) {
        return pad.least() < INT32_MIN || pad.most() > INT32_MAX;
      })) {
    build.refuse("the pads {} are too large", to_string(given));
  }
  Shape result = build.shape(x);
  Integers pads(2 * rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i];
    const Size& before = given[i];
    const Size& after = given[i + axes.size()];
    const Size start = larger(-before, 0);
    x = build.slice(x, axis, start, larger(result[axis] + smaller(after, 0) - start, 0));
    result[axis] += before + after;
    pads[axis] = larger(before, 0);
    pads[axis + rank] = larger(after, 0);
  }
  if (result == build.shape(x)) return {x};
  if (mode != "constant") return {pad_with_copies(build, x, pads, mode)};
  const int value = node.has_input(2) ? build.reshape(node.input(2), {}) : -1;
  if (!build.is_empty(x)) return {pad_with_value(build, x, pads, value)};
  return {build.expand(value < 0 ? build.scalar(build.dtype(x), 0) : value, result)};
}

// An odd element is cropped, or added, at the end.
Results center_crop_pad(const NodeView& node, GraphBuilder& build) {
  const Shape shape = build.shape(node.input(0));
  Integers all(shape.size());
  std::iota(all.begin(), all.end(), 0);
  const Integers axes = node.axes(node.integers("axes", all), std::ssize(shape));
  const Integers wanted = node.integers_input(1);
  check_limits(wanted, build.place() + ": the result");
  if (wanted.size() != axes.size()) build.refuse("its shape must have {} entries", axes.size());
  Integers pads(2 * shape.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = wanted[i] - shape[axes[i]];
    pads[axes[i]] = growth / 2;
    pads[axes[i] + shape.size()] = growth - growth / 2;
  }
  return translate_as("Pad", node, build, {node.input(0), build.integers(pads)});
}

}  // namespace

std::vector<Translation> indexing_translations() {
  return {
      {"CenterCropPad", 2, {"axes"}, center_crop_pad},
      {"OneHot", 3, {"axis"}, one_hot},
      {"Scatter", 3, {"axis"}, scatter_elements},
      {"ScatterElements", 3, {"axis", "reduction"}, scatter_elements},
      {"TensorScatter", 3, {"axis", "mode"}, update_cache},
      {"Gather", 2, {"axis"}, gather_along_axis},
      {"GatherElements", 2, {"axis"}, gather_elements},
      {"GatherND", 2, {"batch_dims"}, gather_nd},
      {"Pad", 4, {"mode"}, pad},
      {"ScatterND", 3, {"reduction"}, scatter_nd},
      {"Slice", 5, {}, slice},
      {"Trilu", 2, {"upper"}, triangle},
      position_of("ArgMax", "reduce_max"),
      position_of("ArgMin", "reduce_min"),
  };
}

}  // namespace opsmith
