#include "compiler/language/limits.h"
#include "compiler/operators/expressions.h"
#include "compiler/operators/families.h"
#include "compiler/operators/functions.h"
#include "compiler/operators/rows.h"
#include "compiler/operators/window.h"

namespace opsmith {
namespace {

Field wide_reader(const Operand& x) {
  return [x](const Point& point) { return widened(x[point]); };
}

// A value of each row, as a function of the row's points.
Field row_reader(const Rows& rows, const Operand& values) {
  return [&rows, values](const Point& point) { return values[rows.row_of(point)]; };
}

Expr inverse_deviation(const Expr& variance, const Expr& epsilon) {
  return real(1) / unary(Op::sqrt, variance + epsilon);
}

Operand softmax_of(Builder& op, const Rows& rows, const Field& shifted) {
  const Axes axes = axes_of(op[0].shape);
  const Field power = wide_reader(
      op.map("power", axes, [&](const Point& point) { return unary(Op::exp, shifted(point)); }));
  const Field inverse =
      row_reader(rows, rows.reduce(op, "inverse_total", Reducer::sum, power,
                                   [](const Expr& sum) { return real(1) / sum; }));
  return op.map("y", axes, [&](const Point& point) {
    return cast(op[0].dtype, power(point) * inverse(point));
  });
}

Operand log_softmax_of(Builder& op, const Rows& rows, const Field& shifted) {
  const Field log_total = row_reader(rows, log_of_exponentials(op, rows, shifted));
  return op.map("y", axes_of(op[0].shape), [&](const Point& point) {
    return cast(op[0].dtype, shifted(point) - log_total(point));
  });
}

void define_softmax(Builder& op, bool logarithm) {
  const Operand& x = op[0];
  require_float(x);
  const Rows rows(x.shape, {op.attributes.axis("axis", x.rank(), -1)});
  const Field largest = row_reader(rows, rows.reduce(op, "largest", Reducer::max, wide_reader(x)));
  const Field shifted = [&](const Point& point) { return widened(x[point]) - largest(point); };
  op.result(logarithm ? log_softmax_of(op, rows, shifted) : softmax_of(op, rows, shifted));
}

// A sum far from zero rounds away the spread that a norm divides by. So this adds up the distances
// from each row's first element, and the mean of a row of equal values is exact.
Operand row_means(Builder& op, const std::string& name, const Rows& rows, const Field& x) {
  require(rows.length.least() > 0, "it normalises over {} elements, which may be none",
          rows.length);
  const auto first = [&](const Point& row) {
    return x(rows.join(row, Point(rows.reducing.size())));
  };
  return op.reduce(
      name, rows.kept, Reducer::sum, rows.reducing,
      [&](const Point& row, const Point& at) { return x(rows.join(row, at)) - first(row); },
      [&](const Point& row, const Expr& sum) {
        return first(row) + sum / real_count(rows.length);
      });
}

Operand row_variances(Builder& op, const std::string& name, const Rows& rows, const Field& centred,
                      const std::function<Expr(const Expr&)>& epilogue = std::identity()) {
  const Field square = [&](const Point& point) {
    const Expr value = centred(point);
    return value * value;
  };
  return rows.reduce(op, name, Reducer::sum, square,
                     [&](const Expr& sum) { return epilogue(sum / real_count(rows.length)); });
}

// Checks the operands of a norm over `axis` and all later axes, and returns those.
Shape trailing_axes(Builder& op) {
  const Operand& x = op[0];
  for (const Operand& operand : op.operands()) {
    require_float(operand);
    require(broadcast_shapes(x.shape, operand.shape) == x.shape,
            "{}, which does not broadcast to {}", operand.described(), to_string(x.shape));
  }
  return axis_range(op.attributes.axis("axis", x.rank(), -1), x.rank());
}

void define_layer_norm(Builder& op) {
  const Operand &x = op[0], &scale = op[1], &bias = op[2];
  const Shape axes = trailing_axes(op);
  const Expr epsilon = op.attributes.number("epsilon", 1e-5);
  const Rows rows(x.shape, axes);
  const Field mean = row_reader(rows, row_means(op, "mean", rows, wide_reader(x)));
  const Field centred = [&](const Point& point) { return widened(x[point]) - mean(point); };
  const Field inverse = row_reader(
      rows, row_variances(op, "inverse_deviation", rows, centred, [&](const Expr& variance) {
        return inverse_deviation(variance, epsilon);
      }));
  op.result(op.map("y", axes_of(x.shape), [&](const Point& point) {
    Expr value = centred(point) * inverse(point);
    if (scale) value = value * widened(scale.broadcast(point));
    if (bias) value = value + widened(bias.broadcast(point));
    return cast(x.dtype, value);
  }));
  if (!op.attributes.flag("statistics")) return;
  op.result(op.map("Mean", axes_of(collapsed(x.shape, axes)), mean));
  op.result(op.map("InvStdDev", axes_of(collapsed(x.shape, axes)), inverse));
}

void define_rms_norm(Builder& op) {
  const Operand &x = op[0], &scale = op[1];
  const Rows rows(x.shape, trailing_axes(op));
  const Expr epsilon = op.attributes.number("epsilon", 1e-5);
  const Field inverse = row_reader(
      rows, row_variances(op, "inverse_rms", rows, wide_reader(x),
                          [&](const Expr& mean) { return inverse_deviation(mean, epsilon); }));
  op.result(op.map("y", axes_of(x.shape), [&](const Point& point) {
    const Expr value = widened(x[point]) * inverse(point);
    return cast(x.dtype, scale ? value * widened(scale.broadcast(point)) : value);
  }));
}

// Sums over each channel first, and then over the channels of a group. So every pass over the image
// can run along whichever axis is last.
void define_group_norm(Builder& op) {
  const Operand &x = op[0], &scale = op[1], &bias = op[2];
  for (const Operand& operand : op.operands()) require_float(operand);
  require(x.rank() >= 2, "{}, but it needs a batch axis and a channel axis", x.described());
  const int axis = read_layout(op.attributes).channels_last ? x.rank() - 1 : 1;
  const int64_t channels = x.shape[axis];
  const int64_t groups = op.attributes.integer("num_groups", channels, {1, kMaxElements});
  require(channels % groups == 0, "{} channels do not divide into {} groups", channels, groups);
  for (const Operand& operand : {scale, bias}) require_shape(operand, {channels});
  const Expr epsilon = op.attributes.number("epsilon", 1e-5);
  Shape pixel_axes = axis_range(1, x.rank());
  std::erase(pixel_axes, axis);
  const Rows planes(x.shape, pixel_axes);
  const int64_t members = channels / groups;
  const Rows within({x.shape[0], groups, members}, {2});
  // From a value of each channel to the mean of its group's.
  const auto over_groups = [&](const std::string& name, const Operand& each) {
    if (members == 1) return each;
    return row_means(op, name, within,
                     [&](const Point& at) { return each[{at[0], at[1] * members + at[2]}]; });
  };
  const Operand group_mean =
      over_groups("group_mean", row_means(op, "channel_mean", planes, wide_reader(x)));
  const Field mean = row_reader(planes, op.map("mean", planes.kept, [&](const Point& at) {
    return group_mean[{at[0], at[1] / members}];
  }));
  const Field centred = [&](const Point& point) { return widened(x[point]) - mean(point); };
  const Operand variance =
      over_groups("variance", row_variances(op, "channel_variance", planes, centred));
  const Field factor = row_reader(planes, op.map("factor", planes.kept, [&](const Point& at) {
    const Expr inverse = inverse_deviation(variance[{at[0], at[1] / members}], epsilon);
    return scale ? inverse * widened(scale[{at[1]}]) : inverse;
  }));
  op.result(op.map("y", axes_of(x.shape), [&](const Point& point) {
    const Expr value = centred(point) * factor(point);
    return cast(x.dtype, bias ? value + widened(bias[{point[axis]}]) : value);
  }));
}

// `layout` is another spelling of `axis`. Checks that the later operands have one entry a channel.
int channel_axis(Builder& op) {
  if (op.attributes.has("layout")) {
    require(!op.attributes.has("axis"), "give either axis or layout");
    op.attributes.replace("axis", int64_t{read_layout(op.attributes).channels_last ? -1 : 1});
    op.attributes.drop("layout");
  }
  const Operand& x = op[0];
  const int axis = op.attributes.axis("axis", x.rank(), 1);
  for (int slot = 1; slot < op.operands().size(); ++slot) {
    require(op[slot].shape == Shape{x.shape[axis]}, "{}, but {} with {} channels on axis {}",
            op[slot].described(), x.described(), x.shape[axis], axis);
  }
  return axis;
}

std::pair<Operand, Operand> batch_statistics(Builder& op, int axis) {
  const Operand& x = op[0];
  Shape others = axis_range(0, x.rank());
  others.erase(others.begin() + axis);
  const Rows rows(x.shape, others);
  const Operand mean = row_means(op, "batch_mean", rows, wide_reader(x));
  const Field centred = [&](const Point& point) { return widened(x[point]) - mean[{point[axis]}]; };
  return {mean, row_variances(op, "batch_var", rows, centred)};
}

void define_batch_norm(Builder& op) {
  const Operand &x = op[0], &gamma = op[1], &beta = op[2];
  for (const Operand& operand : op.operands()) require_float(operand);
  const int axis = channel_axis(op);
  const Expr epsilon = op.attributes.number("epsilon", 1e-5);
  const bool training = op.attributes.flag("training_mode");
  const Expr momentum = op.attributes.number("momentum", 0.9);
  const std::pair statistics = training ? batch_statistics(op, axis) : std::pair(op[3], op[4]);
  const Axes channels = {{"c", x.shape[axis]}};
  const Operand scale = op.map("scale", channels, [&](const Point& c) {
    return widened(gamma[c]) * inverse_deviation(widened(statistics.second[c]), epsilon);
  });
  op.result(op.map("y", axes_of(x.shape), [&](const Point& point) {
    const Point c = {point[axis]};
    return cast(x.dtype,
                (widened(x[point]) - widened(statistics.first[c])) * scale[c] + widened(beta[c]));
  }));
  if (!training) return;
  const auto running = [&](const std::string& name, const Operand& old, const Operand& batch) {
    op.result(op.map(name, channels, [&](const Point& c) {
      return cast(old.dtype, widened(old[c]) * momentum + batch[c] * real(1 - momentum->real));
    }));
  };
  running("running_mean", op[3], statistics.first);
  running("running_var", op[4], statistics.second);
}

void define_bias_add(Builder& op) {
  const Operand &x = op[0], &bias = op[1];
  require(x.dtype != DType::boolean, "needs numbers, but {}", x.described());
  if (x.dtype != DType::i32 || !is_8_bit(bias.dtype)) require_same_type(x, bias);
  const int axis = channel_axis(op);
  op.result(op.map("y", axes_of(x.shape), [&](const Point& point) {
    return x[point] + cast(x.dtype, bias[{point[axis]}]);
  }));
}

}  // namespace

// The largest element adds 1 to the total, which would round tiny terms away, and those are all of
// its own result. So the terms equal to 1 are counted apart, in integers.
Operand log_of_exponentials(Builder& op, const Rows& rows, const Field& shifted) {
  const Field is_largest = [&](const Point& point) { return equal(shifted(point), real(0)); };
  const Operand ties = rows.reduce(
      op, "ties", Reducer::sum,
      [&](const Point& point) { return cast(DType::i32, is_largest(point)); },
      [](const Expr& count) { return count - constant(DType::i32, 1); });
  return op.reduce(
      "log_total", rows.kept, Reducer::sum, rows.reducing,
      [&](const Point& row, const Point& within) {
        const Point point = rows.join(row, within);
        return select(is_largest(point), real(0), unary(Op::exp, shifted(point)));
      },
      [&](const Point& row, const Expr& sum) {
        return log_of_1_plus(sum + cast(DType::f32, ties[row]));
      });
}

std::vector<Operator> normalization_operators() {
  return {
      {"softmax", {"x"}, 1, [](Builder& op) { define_softmax(op, false); }, {Trait::along_axis}},
      {"log_softmax", {"x"}, 1, [](Builder& op) { define_softmax(op, true); }, {Trait::along_axis}},
      {"layer_norm", {"x", "w", "b"}, 1, define_layer_norm},
      {"rms_norm", {"x", "w"}, 1, define_rms_norm},
      {"group_norm", {"x", "w", "b"}, 1, define_group_norm, {Trait::image}},
      {"batch_norm",
       {"x", "gamma", "beta", "mean", "var"},
       5,
       define_batch_norm,
       {Trait::along_axis}},
      {"bias_add", {"x", "b"}, 2, define_bias_add, {Trait::along_axis}}};
}

}  // namespace opsmith
