#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "compiler/graph/parse_graph.h"

namespace opsmith {

constexpr const char* kMirror =
    "op mirror(x: [N, C, H, W], z: [_, _, _, _]) {\n"
    "  y[n:N, c:C, h:H, w:W] = x[n, c, h, W - 1 - w] + z[n, c, h + 1, w] else 0.5; return y }\n";

// Writes a graph one random statement at a time, and keeps those that are accepted.
class RandomGraph {
 public:
  explicit RandomGraph(int seed) : random_(seed) {
    text_ = fmt::format("input t0 = f32[{},{},{},{}]\n", 1 + pick(2), 2 + 2 * pick(2), 2 + pick(3),
                        2 + pick(3));
    shapes_ = {parse_graph("", text_ + "t0").values[0].type.shape};
    while (shapes_.size() < 10) grow();
  }

  std::string text() const {
    return kMirror + text_ + "output t9, t" + std::to_string(shapes_[9].size() + 2);
  }

 private:
  int pick(size_t count) { return static_cast<int>(random_() % count); }

  Shape regrouped(Shape shape) {
    const int axis = pick(shape.size());
    if (pick(2) == 0 && axis > 0) {
      shape[axis - 1] *= shape[axis];
      shape.erase(shape.begin() + axis);
    } else {
      const int64_t factor = shape[axis] % 2 == 0 ? 2 : 1;
      shape[axis] /= factor;
      shape.insert(shape.begin() + axis + pick(2), factor);
    }
    return shape;
  }

  std::string expression(const std::string& x, const std::string& other, const Shape& shape) {
    const int axis = pick(shape.size());
    const int64_t channels = shape[std::min<size_t>(1, shape.size() - 1)];
    Shape order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    Shape pads(2 * shape.size());
    pads[pick(pads.size())] = 1;
    const std::string vector = fmt::format("const f32[{}]", shape[axis]);
    const std::vector<std::string> choices = {
        fmt::format("conv2d({0}, const f32[{1},{1},3,3], pads=1)", x, channels),
        fmt::format("conv2d({0}, const f32[{1},1,1,1], group={1})", x, channels),
        fmt::format("conv1d({0}, const f32[{1},{1},1])", x, channels),
        fmt::format("max_pool({}, kernel_shape=2, pads=1)", x),
        fmt::format("matmul({0}, transpose(const f32[{1},{1}]))", x, shape.back()),
        fmt::format("matmul({}, {})", x, other),
        fmt::format("batch_norm({0}, {1}, {1}, {1}, exp({1}), axis={2})", x, vector, axis),
        fmt::format("bias_add({}, {}, axis={})", x, vector, axis),
        fmt::format("softmax({}, axis={})", x, axis),
        fmt::format("reduce_sum({}, axes={}, keepdims={})", x, axis, pick(2)),
        fmt::format("transpose({}, perm={})", x, to_string(order)),
        fmt::format("transpose({}, perm={})", x, to_string(order)),
        fmt::format("reshape({}, shape={})", x, to_string(regrouped(shape))),
        fmt::format("reshape({}, shape={})", x, to_string(regrouped(regrouped(shape)))),
        fmt::format("slice({}, starts=-1, ends=0, steps=-1, axes={})", x, axis),
        fmt::format("pad({}, pads={}, value={})", x, to_string(pads), pick(2)),
        fmt::format("concat({}, {}, axis={})", x, other, axis),
        fmt::format("gather({}, i64(-1), axis={})", x, axis),
        fmt::format("mirror({}, {})", x, other),
        fmt::format("{} + {}", x, other),
        fmt::format("{} * {}", other, x),
        fmt::format("{} - const f32[{}]", x, shape.back()),
        fmt::format("{0} * sigmoid({0} * 2)", x)};
    return choices[pick(choices.size())];
  }

  void grow() {
    const int count = static_cast<int>(shapes_.size());
    const int x = std::max(0, count - 1 - pick(4) / 3);
    const std::string name = fmt::format("t{}", count);
    const std::string line =
        fmt::format("{} = {}\n", name,
                    expression(fmt::format("t{}", x), fmt::format("t{}", pick(count)), shapes_[x]));
    try {
      const Graph graph = parse_graph("", kMirror + text_ + line + name);
      const Shape shape = graph.values[graph.outputs[0].value].type.shape;
      if (shape.empty() || shape.size() > 6 || element_count(shape) > 300) return;
      shapes_.push_back(shape);
      text_ += line;
    } catch (const InputError&) {
      return;
    }
  }

  std::mt19937 random_;
  std::string text_;
  std::vector<Shape> shapes_;
};

}  // namespace opsmith
