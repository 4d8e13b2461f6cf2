// Convolutions and matmul: each is a sum of products of two factors.
#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/language/limits.h"
#include "compiler/operators/families.h"
#include "compiler/operators/window.h"

namespace opsmith {
namespace {

// The types of a sum of products.
struct Product {
  DType sum;
  DType result;

  Product(const Operand& x, const Operand& w) : sum(x.dtype), result(x.dtype) {
    if (is_8_bit(x.dtype) && is_8_bit(w.dtype)) {
      sum = result = DType::i32;
      return;
    }
    require_same_type(x, w);
    require(x.dtype != DType::boolean, "needs numbers, but {}", x.described());
    if (is_float(x.dtype)) sum = DType::f32;
  }

  void check_bias(const Operand& bias, int64_t channels) const {
    require_shape(bias, {channels});
    require(!bias || bias.dtype == sum || bias.dtype == result ||
                (sum == DType::i32 && is_8_bit(bias.dtype)),
            "{}, but the result is {}", bias.described(), name_of(result));
  }

  Expr finish(const Expr& total, const Operand& bias, const Index& channel) const {
    return cast(result, bias ? total + cast(sum, bias[{channel}]) : total);
  }

  Expr factor(const Expr& value, const Operand& zero_point, const Index& entry) const {
    const Expr wide = cast(sum, value);
    return zero_point ? wide - cast(sum, scalar_or_entry(zero_point, entry)) : wide;
  }
};

void check_zero_point(const Operand& zero_point, const Operand& factor, const Size& length) {
  if (!zero_point) return;
  require(is_8_bit(factor.dtype), "zero points are for 8-bit factors, but {}", factor.described());
  require_same_type(factor, zero_point);
  require_scalar_or_vector(zero_point, length);
}

// A convolution's weights in any of their layouts.
struct Filter {
  enum Order { oihw, hwio, hwoi };
  Order order = oihw;

  // The image's batch is the output channel.
  ImageAxes<Size> split(const Shape& shape) const {
    if (order == oihw) return Layout().split(shape);
    const Size& first = shape[shape.size() - 2];
    const Size& last = shape.back();
    return {order == hwio ? last : first, order == hwio ? first : last,
            Shape(shape.begin(), shape.end() - 2)};
  }
  Point join(const Index& out, const Index& in, Point taps) const {
    if (order == oihw) return Layout().join(out, in, std::move(taps));
    taps.push_back(order == hwio ? in : out);
    taps.push_back(order == hwio ? out : in);
    return taps;
  }
};

// The geometry of a forward convolution.
struct Convolution {
  SlidingWindow window;
  int64_t groups;
  Layout layout;
  ImageAxes<Size> input;
  ImageAxes<Size> weights;

  Convolution(AttributeReader& attributes, const Operand& x, int rank)
      : window(read_window(attributes, require_spatial_axes(x, rank))),
        groups(attributes.integer("group", 1, {1, kMaxElements})),
        layout(read_layout(attributes)),
        input(layout.split(x.shape)) {}

  void set_weights(const Operand& x, const Operand& w, Filter filter) {
    require(w.rank() == x.rank(), "{}, but it needs rank {}", w.described(), x.rank());
    weights = filter.split(w.shape);
    window.kernel = weights.spatial;
    require(weights.channel * groups == input.channel,
            "{} with {} channels (layout={}), but {} for {} (group={})", x.described(),
            input.channel, layout.channels_last ? "NHWC" : "NCHW", w.described(),
            weights.channel * groups, groups);
    require(weights.batch % groups == 0, "{} output channels do not divide into {} groups",
            weights.batch, groups);
  }

  Axes output_axes() const {
    return layout.axes(input.batch, {"o", weights.batch}, window.output(input.spatial));
  }
  // In the order of the input's memory.
  Axes reduction_axes() const {
    const Axes all =
        layout.join<Axis>({}, {"c", weights.channel}, spatial_axes(window.kernel, "k"));
    return {all.begin() + 1, all.end()};
  }
  ImageAxes<Index> split_taps(Point taps) const {
    taps.insert(taps.begin(), 0);
    return layout.split(taps);
  }
  Index input_channel(const Index& out, const Index& in) const {
    return out / (weights.batch / groups) * weights.channel + in;
  }
};

void define_conv(Builder& op, int rank) {
  const Operand &x = op[0], &w = op[1], &bias = op[2], &x_zero = op[3], &w_zero = op[4];
  Convolution conv(op.attributes, x, rank);
  const Filter filter{
      Filter::Order(op.attributes.choice("kernel_layout", {"OIHW", "HWIO", "HWOI"}))};
  conv.set_weights(x, w, filter);
  const Product product(x, w);
  product.check_bias(bias, conv.weights.batch);
  check_zero_point(x_zero, x, 1);
  check_zero_point(w_zero, w, conv.weights.batch);
  const auto body = [&](const Point& point, const Point& taps) {
    const auto [n, o, position] = conv.layout.split(point);
    const ImageAxes<Index> tap = conv.split_taps(taps);
    const Point source = conv.layout.join(n, conv.input_channel(o, tap.channel),
                                          conv.window.source(position, tap.spatial));
    const Expr padding = x_zero ? scalar_or_entry(x_zero, 0) : constant(x.dtype, 0);
    return product.factor(x.read_or(source, padding), x_zero, 0) *
           product.factor(w[filter.join(o, tap.channel, tap.spatial)], w_zero, o);
  };
  op.result(op.reduce("y", conv.output_axes(), Reducer::sum, conv.reduction_axes(), body,
                      [&](const Point& point, const Expr& total) {
                        return product.finish(total, bias, conv.layout.split(point).channel);
                      }));
}

// `pixel` at (base + shift), interpolated from four neighbours. Only the shift is rounded, so that
// a large base costs no precision.
Expr bilinear(const Point& base, const std::vector<Expr>& shift,
              const std::function<Expr(const Expr&, const Expr&)>& pixel) {
  constexpr double kFarOutside = 0x1p30;
  Expr at[2][2];
  Expr share[2][2];
  for (int axis = 0; axis < 2; ++axis) {
    const Expr finite =
        binary(Op::min, binary(Op::max, shift[axis], real(-kFarOutside)), real(kFarOutside));
    const Expr whole = unary(Op::floor, finite);
    at[axis][0] = index_value(DType::i32, base[axis]) + cast(DType::i32, whole);
    at[axis][1] = at[axis][0] + constant(DType::i32, 1);
    share[axis][1] = finite - whole;
    share[axis][0] = real(1) - share[axis][1];
  }
  const auto corner = [&](int row, int column) {
    return share[0][row] * share[1][column] * pixel(at[0][row], at[1][column]);
  };
  return corner(0, 0) + corner(0, 1) + corner(1, 0) + corner(1, 1);
}

void define_deform_conv2d(Builder& op) {
  const Operand &x = op[0], &w = op[1], &offset = op[2], &bias = op[3], &mask = op[4];
  Convolution conv(op.attributes, x, 2);
  const Layout layout = conv.layout;
  conv.set_weights(x, w, {});
  const int64_t offset_groups = op.attributes.integer("offset_group", 1, {1, kMaxElements});
  require(conv.input.channel % offset_groups == 0,
          "{} channels do not divide into {} offset groups", conv.input.channel, offset_groups);
  for (const Operand& operand : {x, offset, mask}) require_float(operand);
  const Product product(x, w);
  product.check_bias(bias, conv.weights.batch);
  const int64_t window_taps = element_count(conv.window.kernel);
  const Shape output = conv.window.output(conv.input.spatial);
  require_shape(offset,
                layout.join<Size>(conv.input.batch, 2 * offset_groups * window_taps, output));
  require_shape(mask, layout.join<Size>(conv.input.batch, offset_groups * window_taps, output));
  const auto body = [&](const Point& point, const Point& taps) {
    const ImageAxes<Index> out = layout.split(point);
    const ImageAxes<Index> tap = conv.split_taps(taps);
    const Index channel = conv.input_channel(out.channel, tap.channel);
    const Index entry = channel / (conv.input.channel / offset_groups) * window_taps +
                        flatten(tap.spatial, conv.window.kernel);
    const auto field = [&](const Operand& operand, const Index& at) {
      return widened(operand[layout.join(out.batch, at, out.spatial)]);
    };
    Expr sample = bilinear(conv.window.source(out.spatial, tap.spatial),
                           {field(offset, entry * 2), field(offset, entry * 2 + 1)},
                           [&](const Expr& row, const Expr& column) {
                             const std::vector<Expr> at =
                                 layout.join(index_value(DType::i32, out.batch),
                                             index_value(DType::i32, channel), {row, column});
                             return widened(gather(x.buffer, at, constant(x.dtype, 0)));
                           });
    if (mask) sample = sample * field(mask, entry);
    return sample * widened(w[Filter().join(out.channel, tap.channel, tap.spatial)]);
  };
  op.result(op.reduce("y", conv.output_axes(), Reducer::sum, conv.reduction_axes(), body,
                      [&](const Point& point, const Expr& total) {
                        return product.finish(total, bias, layout.split(point).channel);
                      }));
}

// The outputs that share a remainder modulo the stride, a phase, are a stride-1 convolution with
// that phase's taps. One such convolution computes all phases as channels, with no products of
// inserted zeros, and a second kernel interleaves them.
void define_conv_transpose(Builder& op) {
  const Operand &x = op[0], &w = op[1], &bias = op[2];
  const int rank = require_spatial_axes(x);
  SlidingWindow window = read_window(op.attributes, rank, -kMaxWindowStep);
  const Shape extra = op.attributes.integers("output_padding", rank, 0, {0, kMaxWindowStep});
  const int64_t groups = op.attributes.integer("group", 1, {1, kMaxElements});
  const Layout layout = read_layout(op.attributes);
  const ImageAxes<Size> input = layout.split(x.shape);
  require(w.rank() == x.rank() && w.shape[0] == input.channel && input.channel % groups == 0,
          "{} with {} channels in {} groups, which does not fit: {}", x.described(), input.channel,
          groups, w.described());
  window.kernel = Layout().split(w.shape).spatial;
  const Product product(x, w);
  product.check_bias(bias, groups * w.shape[1]);
  Shape output, steps, phase_taps;
  Shape channels = {groups};
  for (int axis = 0; axis < rank; ++axis) {
    output.push_back((input.spatial[axis] - 1) * window.strides[axis] + window.reach(axis) +
                     extra[axis] - window.pads[axis] - window.pad_after(axis));
    phase_taps.push_back(ceil_div(window.reach(axis), window.strides[axis]));
    steps.push_back(input.spatial[axis] + phase_taps[axis] - 1);
    channels.push_back(window.strides[axis]);
  }
  channels.push_back(w.shape[1]);
  check_limits({product.sum, channels});
  Axes reducing = spatial_axes(phase_taps, "k");
  reducing.push_back({"c", input.channel / groups});
  const auto body = [&](const Point& point, const Point& taps) {
    const auto [n, o, position] = layout.split(point);
    const Point part = unflatten(o, channels);
    const Index channel = part[0] * (input.channel / groups) + taps.back();
    Point source;
    Point weight = {channel, part.back()};
    std::vector<Bound> on_tap;
    for (int axis = 0; axis < rank; ++axis) {
      const Index back = Index(phase_taps[axis] - 1) - taps[axis];
      const Index spread = back * window.strides[axis] + part[axis + 1];
      source.push_back(position[axis] - back);
      weight.push_back(spread / window.dilations[axis]);
      on_tap.push_back({spread % window.dilations[axis], 1});
      on_tap.push_back({weight.back(), window.kernel[axis]});
    }
    const Expr data = x.read_or(layout.join(n, channel, source), constant(x.dtype, 0));
    const Expr term =
        cast(product.sum, data) * cast(product.sum, guard(on_tap, w[weight], constant(w.dtype, 0)));
    // A tap that a phase lacks adds nothing, even beside an input that is not finite.
    return is_float(product.sum) ? guard(on_tap, term, constant(product.sum, 0)) : term;
  };
  const Operand phases = op.reduce(
      "phases", layout.axes(input.batch, {"o", element_count(channels)}, steps), Reducer::sum,
      reducing, body, [](const Point&, const Expr& total) { return total; });
  const Axes axes = layout.axes(input.batch, {"o", groups * w.shape[1]}, output);
  op.result(op.map("y", axes, [&](const Point& point) {
    const auto [n, o, position] = layout.split(point);
    Point step;
    Point part = {o / w.shape[1]};
    for (int axis = 0; axis < rank; ++axis) {
      step.push_back((position[axis] + window.pads[axis]) / window.strides[axis]);
      part.push_back((position[axis] + window.pads[axis]) % window.strides[axis]);
    }
    part.push_back(o % w.shape[1]);
    const Point source = layout.join(n, flatten(part, channels), step);
    return product.finish(phases.read_or(source, constant(product.sum, 0)), bias, o);
  }));
}

void define_matmul(Builder& op) {
  const Operand &x = op[0], &w = op[1], &x_zero = op[2], &w_zero = op[3];
  const auto batch_of = [](const Operand& factor) {
    return Shape(factor.shape.begin(), factor.shape.end() - std::min(factor.rank(), 2));
  };
  const bool has_rows = x.rank() > 1;
  const bool has_columns = w.rank() > 1;
  require(x.rank() > 0 && w.rank() > 0 && x.shape.back() == w.shape[batch_of(w).size()],
          "{} and {}: the inner extents differ", x.described(), w.described());
  const std::optional<Shape> batch = broadcast_shapes(batch_of(x), batch_of(w));
  require(batch.has_value(), "{} and {}: the batch axes do not broadcast", x.described(),
          w.described());
  const Product product(x, w);
  Axes axes = axes_of(*batch, "b");
  if (has_rows) axes.push_back({"m", x.shape[x.rank() - 2]});
  check_zero_point(x_zero, x, has_rows ? axes.back().extent : Size(1));
  if (has_columns) axes.push_back({"n", w.shape.back()});
  check_zero_point(w_zero, w, has_columns ? axes.back().extent : Size(1));
  const auto body = [&](const Point& point, const Point& k) {
    const Point outer(point.begin(), point.begin() + std::ssize(*batch));
    const Index row = has_rows ? point[batch->size()] : 0;
    const Index column = has_columns ? point.back() : 0;
    Point left = broadcast_point(outer, batch_of(x));
    Point right = broadcast_point(outer, batch_of(w));
    if (has_rows) left.push_back(row);
    left.push_back(k[0]);
    right.push_back(k[0]);
    if (has_columns) right.push_back(column);
    return product.factor(x[left], x_zero, row) * product.factor(w[right], w_zero, column);
  };
  op.result(
      op.reduce("y", axes, Reducer::sum, {{"k", x.shape.back()}}, body,
                [&](const Point&, const Expr& total) { return cast(product.result, total); }));
}

}  // namespace

std::vector<Operator> product_operators() {
  std::vector<Operator> list = {
      {"conv_transpose",
       {"x", "w", "b"},
       2,
       define_conv_transpose,
       {Trait::image, Trait::convolution}},
      {"deform_conv2d",
       {"x", "w", "offset", "b", "mask"},
       3,
       define_deform_conv2d,
       {Trait::image, Trait::convolution}},
      {"matmul", {"x", "w", "x_zero_point", "w_zero_point"}, 2, define_matmul}};
  for (const int rank : {2, 1, 3}) {
    list.push_back({fmt::format("conv{}d", rank),
                    {"x", "w", "b", "x_zero_point", "w_zero_point"},
                    2,
                    [rank](Builder& op) { define_conv(op, rank); },
                    {Trait::image, Trait::convolution, Trait::forward_convolution}});
  }
  return list;
}

}  // namespace opsmith
