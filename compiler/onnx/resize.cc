// Resize, one axis at a time. Each result element is a weighted sum of a few source elements, whose
// positions and weights are tabulated at import.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/onnx/translation.h"

namespace opsmith {
namespace {

// With more taps, as antialiasing needs, their sum is a reduction instead of a chain of additions.
constexpr int64_t kMaxChainedTaps = 4;

struct Method {
  std::string mode;
  std::string coordinates;
  std::string nearest_mode;
  double cubic_a = 0;
  double extrapolation_value = 0;
  bool antialias = false;
  bool exclude_outside = false;

  bool crops() const { return coordinates == "tf_crop_and_resize"; }
};

Method method_of(const NodeView& node) {
  return {node.word("mode", {"nearest", "linear", "cubic"}),
          node.word("coordinate_transformation_mode",
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
          node.word("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
          node.real("cubic_coeff_a", -0.75),
          node.real("extrapolation_value", 0),
          node.integer("antialias", 0) != 0,
          node.integer("exclude_outside", 0) != 0};
}

struct ResizedAxis {
  int64_t axis = 0;
  int64_t from = 1;
  int64_t to = 1;
  // The scale as a fraction, so that a coordinate that should be whole comes out whole.
  double numerator = 1;
  double denominator = 1;
  double roi_start = 0;
  double roi_end = 1;
  // If this varies, `from` and `to` are at its most, and the scale is whole.
  Size extent = from;

  double scale() const { return numerator / denominator; }
  // Rounded to f32, as a given scale was: 3 / 0.6f is then 5, and not just below it.
  double unscaled(double position) const {
    return round_to(DType::f32, position * denominator / numerator);
  }
  bool is_unchanged() const { return from == to && scale() == 1 && roi_start == 0 && roi_end == 1; }
};

std::vector<double> numbers_input(const NodeView& node, const GraphBuilder& build, size_t position,
                                  const char* name, size_t count) {
  const Tensor data = node.constant_input(position);
  if (data.type().elements() != count) build.refuse("{} must have {} entries", name, count);
  std::vector<double> values(count);
  for (size_t i = 0; i < count; ++i) {
    values[i] = data.get(i);
    if (!std::isfinite(values[i])) build.refuse("{} must be finite", name);
  }
  return values;
}

std::string policy_of(const NodeView& node) {
  return node.word("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
}

void keep_aspect_ratio(const NodeView& node, std::vector<ResizedAxis>& axes) {
  const std::string policy = policy_of(node);
  if (policy == "stretch" || axes.empty()) return;
  const ResizedAxis common = policy == "not_larger"
                                 ? std::ranges::min(axes, {}, &ResizedAxis::scale)
                                 : std::ranges::max(axes, {}, &ResizedAxis::scale);
  for (ResizedAxis& axis : axes) {
    axis.numerator = common.numerator;
    axis.denominator = common.denominator;
    axis.to = saturate_to(DType::i64, axis.from * common.numerator / common.denominator + 0.5);
  }
}

std::vector<ResizedAxis> resized_axes(const NodeView& node, const GraphBuilder& build,
                                      const Method& method) {
  const Shape shape = build.shape(node.input(0));
  Integers all(shape.size());
  std::iota(all.begin(), all.end(), 0);
  const Integers named = node.axes(node.integers("axes", all), std::ssize(shape));
  const auto is_given = [&](size_t position) {
    return node.has_input(position) && !build.is_empty(node.input(position));
  };
  const bool by_size = is_given(3);
  if (by_size == is_given(2)) build.refuse("it needs either scales or sizes");
  const char* name = by_size ? "sizes" : "scales";
  const Integers sizes = by_size && varies(shape) ? node.integers_input(3) : Integers();
  std::vector<double> given;
  for (const Size& size : sizes) given.push_back(static_cast<double>(size.most()));
  if (sizes.size() != named.size())
    given = numbers_input(node, build, by_size ? 3 : 2, name, named.size());

  std::vector<ResizedAxis> axes;
  for (size_t i = 0; i < named.size(); ++i) {
    if (given[i] <= 0) build.refuse("{} must be positive", name);
    const Size& extent = shape[named[i]];
    const int64_t from = extent.most();
    const double to = by_size ? given[i] : round_to(DType::f32, from * given[i]);
    const ResizedAxis& axis =
        axes.emplace_back(ResizedAxis{named[i], from, saturate_to(DType::i64, to), given[i],
                                      by_size ? static_cast<double>(from) : 1, 0, 1, extent});
    if (!extent.varies() && (sizes.empty() || !sizes[i].varies())) continue;
    const bool is_whole =
        by_size ? sizes[i] == extent * (axis.to / from) : given[i] == std::floor(given[i]);
    const bool looks_at_the_end = method.coordinates == "align_corners" || method.exclude_outside;
    if (!is_whole || method.crops() || (by_size && policy_of(node) != "stretch") ||
        (looks_at_the_end && axis.scale() != 1)) {
      build.refuse(
          "axis {} can vary only if it grows by a whole factor, without align_corners, "
          "exclude_outside, a crop or an aspect ratio",
          named[i]);
    }
  }
  if (by_size) keep_aspect_ratio(node, axes);
  if (method.crops()) {
    const std::vector<double> roi = numbers_input(node, build, 1, "roi", 2 * axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].roi_start = roi[i];
      axes[i].roi_end = roi[i + axes.size()];
    }
  }
  return axes;
}

double source_coordinate(const Method& method, const ResizedAxis& axis, int64_t position) {
  const std::string& mode = method.coordinates;
  const auto at = static_cast<double>(position);
  if (mode == "asymmetric") return axis.unscaled(at);
  if (mode == "tf_half_pixel_for_nn") return axis.unscaled(at + 0.5);
  if (axis.to == 1 && (mode == "align_corners" || mode == "pytorch_half_pixel")) return 0;
  if (mode == "align_corners") return at * (axis.from - 1) / (axis.to - 1);
  if (method.crops()) {
    const double fraction = axis.to == 1 ? 0.5 : at / (axis.to - 1);
    return (axis.roi_start + fraction * (axis.roi_end - axis.roi_start)) * (axis.from - 1);
  }
  const double centring =
      mode == "half_pixel_symmetric" ? (axis.from - axis.unscaled(axis.to)) / 2 : 0;
  return centring + axis.unscaled(at + 0.5) - 0.5;
}

int64_t clamped(const ResizedAxis& axis, double position) {
  return std::clamp<int64_t>(saturate_to(DType::i64, position), 0, axis.from - 1);
}

double nearest(const std::string& mode, double coordinate) {
  if (mode == "floor") return std::floor(coordinate);
  if (mode == "ceil") return std::ceil(coordinate);
  return mode == "round_prefer_ceil" ? std::floor(coordinate + 0.5) : std::ceil(coordinate - 0.5);
}

// The triangle, or Keys' cubic.
double filter(const Method& method, double distance) {
  const double d = std::abs(distance);
  if (method.mode == "linear") return std::max(1 - d, 0.0);
  const double a = method.cubic_a;
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

// A table with a row for each result position, shaped to broadcast along `axis` of `x`.
int along(GraphBuilder& build, int table, int x, int64_t axis) {
  Shape shape = build.shape(table);
  shape.resize(shape.size() + build.rank(x) - axis - 1, 1);
  return build.reshape(table, shape);
}

// As much of a table as a call needs.
int for_results(GraphBuilder& build, const Tensor& table, const ResizedAxis& axis) {
  const int whole = build.constant(table);
  if (!axis.extent.varies()) return whole;
  return build.slice(whole, build.rank(whole) - 1, 0, axis.extent * (axis.to / axis.from));
}

int pick(GraphBuilder& build, int x, const Tensor& sources, const ResizedAxis& axis) {
  int positions = for_results(build, sources, axis);
  if (axis.extent.varies()) {
    positions =
        build.apply("min", {positions, build.cast(build.integers({axis.extent - 1}), DType::i32)});
  }
  return build.apply("gather", {x, positions}, {{"axis", axis.axis}});
}

int pick_nearest(GraphBuilder& build, int x, const Method& method, const ResizedAxis& axis) {
  Tensor sources = build.table({DType::i32, {axis.to}});
  for (int64_t i = 0; i < axis.to; ++i) {
    const double coordinate = source_coordinate(method, axis, i);
    sources.set_int(i, clamped(axis, nearest(method.nearest_mode, coordinate)));
  }
  return pick(build, x, sources, axis);
}

// Both are [taps, result positions].
struct Taps {
  Tensor sources;
  Tensor weights;
};

Taps tabulate_taps(GraphBuilder& build, const Method& method, const ResizedAxis& axis) {
  const double squeeze = method.antialias ? std::min(axis.scale(), 1.0) : 1;
  const int64_t reach =
      saturate_to(DType::i32, std::ceil((method.mode == "linear" ? 1 : 2) / squeeze));
  const Shape shape = {2 * reach, axis.to};
  Taps taps{build.table({DType::i32, shape}), build.table({DType::f32, shape})};
  std::vector<double> weights(2 * reach);
  for (int64_t i = 0; i < axis.to; ++i) {
    const double coordinate = source_coordinate(method, axis, i);
    for (int64_t tap = 0; tap < 2 * reach; ++tap) {
      const double source = std::floor(coordinate) - reach + 1 + tap;
      const bool excluded = method.exclude_outside && (source < 0 || source >= axis.from);
      weights[tap] = excluded ? 0 : filter(method, (source - coordinate) * squeeze);
      taps.sources.set_int(tap * axis.to + i, clamped(axis, source));
    }
    const double total = std::reduce(weights.begin(), weights.end());
    for (int64_t tap = 0; tap < 2 * reach && total != 0; ++tap) {
      taps.weights.set(tap * axis.to + i, weights[tap] / total);
    }
  }
  return taps;
}

int interpolate(GraphBuilder& build, int x, const Method& method, const ResizedAxis& axis) {
  const Taps taps = tabulate_taps(build, method, axis);
  const auto weighted = [&](const Tensor& sources, const Tensor& weights) {
    const int picked = pick(build, x, sources, axis);
    return build.apply("mul",
                       {picked, along(build, for_results(build, weights, axis), x, axis.axis)});
  };
  const int64_t count = taps.sources.type().shape[0];
  if (count > kMaxChainedTaps) {
    return build.apply("reduce_sum", {weighted(taps.sources, taps.weights)},
                       {{"axes", Integers{axis.axis}}, {"keepdims", int64_t{0}}});
  }
  const auto row = [&](const Tensor& table, int64_t tap) {
    Tensor copy({table.type().dtype, {axis.to}});
    std::copy_n(table.data() + tap * copy.type().bytes(), copy.type().bytes(), copy.data());
    return copy;
  };
  int sum = weighted(row(taps.sources, 0), row(taps.weights, 0));
  for (int64_t tap = 1; tap < count; ++tap) {
    sum = build.apply("add", {sum, weighted(row(taps.sources, tap), row(taps.weights, tap))});
  }
  return sum;
}

// Replaces the elements whose coordinates on this axis lie outside the source.
int extrapolate(GraphBuilder& build, int y, const Method& method, const ResizedAxis& axis) {
  Tensor inside = build.table({DType::boolean, {axis.to}});
  for (int64_t i = 0; i < axis.to; ++i) {
    const double coordinate = round_to(DType::f32, source_coordinate(method, axis, i));
    inside.set_int(i, coordinate >= 0 && coordinate <= axis.from - 1);
  }
  return build.apply("where", {along(build, build.constant(inside), y, axis.axis), y,
                               build.scalar(build.dtype(y), method.extrapolation_value)});
}

Results resize(const NodeView& node, GraphBuilder& build) {
  const TensorType type = build.type(node.input(0));
  const Method method = method_of(node);
  const bool picks = method.mode == "nearest";
  if (type.elements() == 0 || (!picks && !is_float(type.dtype))) {
    build.refuse("mode={} is not supported for {}", method.mode, to_string(type));
  }
  std::vector<ResizedAxis> axes = resized_axes(node, build, method);
  std::erase_if(axes, std::mem_fn(&ResizedAxis::is_unchanged));
  int y = picks ? node.input(0) : build.cast(node.input(0), DType::f32);
  for (const ResizedAxis& axis : axes) {
    if (axis.to == 0) build.refuse("the result is empty along axis {}", axis.axis);
    y = picks ? pick_nearest(build, y, method, axis) : interpolate(build, y, method, axis);
  }
  if (method.crops()) {
    for (const ResizedAxis& axis : axes) y = extrapolate(build, y, method, axis);
  }
  return {build.demote(y, type.dtype)};
}

}  // namespace

std::vector<Translation> resize_translations() {
  return {
      {"Resize",
       4,
       {"antialias", "axes", "coordinate_transformation_mode", "cubic_coeff_a", "exclude_outside",
        "extrapolation_value", "keep_aspect_ratio_policy", "mode", "nearest_mode"},
       resize}};
}

}  // namespace opsmith
