// Operators that reshape, join, split and repeat tensors.
#include <algorithm>
#include <numeric>

#include "compiler/base/arithmetic.h"
#include "compiler/onnx/translation.h"

namespace opsmith {
namespace {

Results identity(const NodeView& node, GraphBuilder& /*build*/) { return {node.input(0)}; }

Results reshape(const NodeView& node, GraphBuilder& build) {
  const TensorType from = build.type(node.input(0));
  const Integers given = node.integers_input(1);
  const bool zero_copies = node.integer("allowzero", 0) == 0;
  Shape shape = given;
  for (size_t i = 0; i < std::min(shape.size(), from.shape.size()); ++i) {
    if (shape[i] == 0 && zero_copies) shape[i] = from.shape[i];
  }
  if (const auto inferred = std::ranges::find(shape, -1); inferred != shape.end()) {
    *inferred = 1;
    check_limits(shape, node.source().place + ": the result");
    const Size others = element_count(shape);
    if (!from.elements().over(others)) {
      build.refuse("cannot reshape {} to {}", to_string(from), to_string(given));
    }
    *inferred = from.elements() / others;
  }
  return {build.reshape(node.input(0), shape)};
}

Results flatten_to_matrix(const NodeView& node, GraphBuilder& build) {
  const Shape shape = build.shape(node.input(0));
  const int64_t given = node.integer("axis", 1);
  const int64_t rank = std::ssize(shape);
  const auto middle = shape.begin() + (given == rank ? rank : node.axis(given, rank));
  return {build.reshape(node.input(0), {element_count({shape.begin(), middle}),
                                        element_count({middle, shape.end()})})};
}

Results squeeze(const NodeView& node, GraphBuilder& build) {
  Shape shape = build.shape(node.input(0));
  const Integers axes =
      node.axes(node.attribute_or_input("axes").value_or(Integers{}), std::ssize(shape));
  for (const Size& extent : shape) {
    if (axes.empty() && extent.varies() && extent.least() <= 1)
      build.refuse("it needs axes, because {} is 1 in only a part of its range", extent);
  }
  for (int64_t axis : axes) {
    if (shape[axis] != 1) build.refuse("axis {} has extent {}, not 1", axis, shape[axis]);
    shape[axis] = -1;
  }
  std::erase(shape, axes.empty() ? 1 : -1);
  return {build.reshape(node.input(0), shape)};
}

Results unsqueeze(const NodeView& node, GraphBuilder& build) {
  Shape shape = build.shape(node.input(0));
  const std::optional<Integers> given = node.attribute_or_input("axes");
  if (!given) build.refuse("its axes are missing");
  check_limits(Shape(shape.size() + given->size(), 1), node.source().place + ": the result");
  Integers axes = node.axes(*given, std::ssize(shape) + std::ssize(*given));
  std::ranges::sort(axes);
  for (int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return {build.reshape(node.input(0), shape)};
}

Results transpose(const NodeView& node, GraphBuilder& build) {
  const int x = node.input(0);
  if (build.rank(x) == 0 && node.integers("perm", Integers{}).empty()) return {x};
  if (!build.is_empty(x)) return {build.apply("transpose", {x}, node.attributes())};
  Integers reversed(build.rank(x));
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  Shape shape = node.axes(node.integers("perm", reversed), build.rank(x));
  if (shape.size() != reversed.size()) build.refuse("perm must have {} entries", reversed.size());
  for (Size& entry : shape) entry = build.shape(x)[entry];
  return {build.reshape(x, shape)};
}

Results expand(const NodeView& node, GraphBuilder& build) {
  const Shape from = build.shape(node.input(0));
  const Integers given = node.integers_input(1);
  Shape shape = given;
  if (shape.size() < from.size()) shape.insert(shape.begin(), from.size() - shape.size(), 1);
  auto extent = shape.end() - std::ssize(from);
  for (const Size& has : from) {
    if (*extent == 1) *extent = has;
    if (*extent++ != has && has != 1) {
      build.refuse("{} does not broadcast with {}", to_string(from), to_string(given));
    }
  }
  return {build.expand(node.input(0), shape)};
}

Results tile(const NodeView& node, GraphBuilder& build) {
  int result = node.input(0);
  const Integers repeats = node.integers_input(1);
  if (std::ssize(repeats) != build.rank(result)) build.refuse("it needs one repeat for each axis");
  for (int64_t axis = 0; axis < std::ssize(repeats); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = build.shape(result);
    const Size outer = element_count({shape.begin(), shape.begin() + axis});
    const Size inner = element_count({shape.begin() + axis, shape.end()});
    result = build.expand(build.reshape(result, {outer, 1, inner}), {outer, repeats[axis], inner});
    shape[axis] *= repeats[axis];
    result = build.reshape(result, shape);
  }
  return {result};
}

Results concat(const NodeView& node, GraphBuilder& build) {
  const int64_t axis = node.axis(node.integer("axis"), build.rank(node.input(0)));
  const auto other_extents = [&](int value) {
    TensorType type = build.type(value);
    if (axis < std::ssize(type.shape)) type.shape[axis] = 0;
    return type;
  };
  TensorType result = other_extents(node.input(0));
  std::vector<int> parts;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const int part = node.input(i);
    if (other_extents(part) != other_extents(node.input(0))) {
      build.refuse("cannot join {} and {} along axis {}", to_string(build.type(node.input(0))),
                   to_string(build.type(part)), axis);
    }
    result.shape[axis] += build.shape(part)[axis];
    if (!build.is_empty(part)) parts.push_back(part);
  }
  if (parts.empty()) return {build.empty(result)};
  if (parts.size() == 1) return parts;
  return {build.apply("concat", parts, {{"axis", axis}})};
}

Integers equal_parts(const NodeView& node, const GraphBuilder& build, const Size& extent) {
  const int64_t count = std::ssize(node.source().outputs);
  if (node.integer("num_outputs", count) != count) {
    build.refuse("num_outputs differs from its {} outputs", count);
  }
  if (!node.has("num_outputs") && extent % count != 0) {
    build.refuse("cannot split {} into {} equal parts", extent, count);
  }
  Integers sizes(count, ceil_div(extent, count));
  sizes.back() = extent - sizes.back() * (count - 1);
  return sizes;
}

Results split(const NodeView& node, GraphBuilder& build) {
  const int x = node.input(0);
  const int64_t axis = node.axis(node.integer("axis", 0), build.rank(x));
  const Size extent = build.shape(x)[axis];
  const std::optional<Integers> given = node.attribute_or_input("split");
  if (given && node.has("num_outputs")) build.refuse("it has both split and num_outputs");
  const Integers sizes = given ? *given : equal_parts(node, build, extent);
  if (sizes.size() != node.source().outputs.size() ||
      std::ranges::any_of(
          sizes,
          [&](const Size& size) { return size.least() < 0 || size.most() > extent.most(); }) ||
      std::reduce(sizes.begin(), sizes.end()) != extent) {
    build.refuse("cannot split {} into {} outputs of sizes {}", extent,
                 node.source().outputs.size(), to_string(sizes));
  }
  Results parts;
  Size start;
  for (const Size& size : sizes) {
    parts.push_back(build.slice(x, axis, start, size));
    start += size;
  }
  return parts;
}

// PyTorch's pixel shuffle.
Results depth_to_space(const NodeView& node, GraphBuilder& build) {
  const Shape from = build.shape(node.input(0));
  const int64_t block = node.integer("blocksize");
  if (from.size() != 4 || block < 1 || block > from[1] || from[1] % (block * block) != 0) {
    build.refuse("blocksize={} does not fit the input {}", block, to_string(from));
  }
  const int64_t depth = from[1] / (block * block);
  const bool depth_last = node.word("mode", {"DCR", "CRD"}) == "DCR";
  const int blocks = build.reshape(
      node.input(0), depth_last ? Shape{from[0], block, block, depth, from[2], from[3]}
                                : Shape{from[0], depth, block, block, from[2], from[3]});
  const Integers order = depth_last ? Integers{0, 3, 4, 1, 5, 2} : Integers{0, 1, 4, 2, 5, 3};
  return {build.reshape(build.apply("transpose", {blocks}, {{"perm", order}}),
                        {from[0], depth, from[2] * block, from[3] * block})};
}

Results space_to_depth(const NodeView& node, GraphBuilder& build) {
  const Shape from = build.shape(node.input(0));
  const int64_t block = node.integer("blocksize");
  if (from.size() != 4 || block < 1 || block > from[2].most() || from[2] % block != 0 ||
      from[3] % block != 0) {
    build.refuse("blocksize={} does not fit the input {}", block, to_string(from));
  }
  const Size height = from[2] / block;
  const Size width = from[3] / block;
  const int blocks = build.reshape(node.input(0), {from[0], from[1], height, block, width, block});
  const bool depth_last = node.word("mode", {"DCR", "CRD"}) == "DCR";
  const Integers order = depth_last ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4};
  return {build.reshape(build.apply("transpose", {blocks}, {{"perm", order}}),
                        {from[0], from[1] * block * block, height, width})};
}

}  // namespace

std::vector<Translation> shape_translations() {
  return {
      {"Concat", Translation::kAnyNumber, {"axis"}, concat},
      {"DepthToSpace", 1, {"blocksize", "mode"}, depth_to_space},
      {"Expand", 2, {}, expand},
      {"Flatten", 1, {"axis"}, flatten_to_matrix},
      {.op_type = "Identity", .translate = identity, .sequence_inputs = 1},
      {"Reshape", 2, {"allowzero"}, reshape},
      {"SpaceToDepth", 1, {"blocksize", "mode"}, space_to_depth},
      {"Split", 2, {"axis", "num_outputs", "split"}, split},
      {"Squeeze", 2, {"axes"}, squeeze},
      {"Tile", 2, {}, tile},
      {"Transpose", 1, {"perm"}, transpose},
      {"Unsqueeze", 2, {"axes"}, unsqueeze},
  };
}

}  // namespace opsmith
