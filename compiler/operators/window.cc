#include "compiler/operators/window.h"

#include "compiler/base/arithmetic.h"

namespace opsmith {

Axes Layout::axes(const Size& batch, const Axis& channel, const Shape& spatial) const {
  return join<Axis>({"n", batch}, channel, spatial_axes(spatial));
}

Layout read_layout(AttributeReader& attributes) {
  return {attributes.choice("layout", {"NCHW", "NHWC"}) == 1};
}

Axes spatial_axes(const Shape& extents, const std::string& prefix) {
  Axes axes;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    axes.push_back({prefix + "dhw"[3 - extents.size() + axis], extents[axis]});
  }
  return axes;
}

int require_spatial_axes(const Operand& x, int count) {
  const int found = x.rank() - 2;
  require(count == 0 ? found >= 1 && found <= 3 : found == count,
          "{}, but it needs a batch axis, a channel axis and {} spatial axes", x.described(),
          count == 0 ? "1 to 3" : std::to_string(count));
  return found;
}

Shape SlidingWindow::output(const Shape& input, bool ceil_mode) const {
  Shape extents;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    const Size padded = input[axis] + pads[axis] + pad_after(axis);
    const Size room = padded - reach(axis);
    const Size& stride = strides[axis];
    // Rounding up never adds a window that starts in the end padding.
    const Size last_start =
        ceil_mode ? larger(smaller(input[axis] + pads[axis] - 1, room + stride - 1), room - 1)
                  : room;
    const Size steps = floor_div(last_start, stride);
    require(steps.least() >= 0,
            "the window spans {} on spatial axis {}, but the padded input has only {}", reach(axis),
            axis, padded);
    extents.push_back(steps + 1);
  }
  return extents;
}

Point SlidingWindow::source(const Point& position, const Point& taps) const {
  Point point;
  for (size_t axis = 0; axis < position.size(); ++axis) {
    point.push_back(position[axis] * strides[axis] + taps[axis] * dilations[axis] - pads[axis]);
  }
  return point;
}

SlidingWindow read_window(AttributeReader& attributes, int rank, int64_t least_pad) {
  if (attributes.has("pads") && attributes.list("pads").size() == rank) {
    const Shape each = attributes.list("pads");
    Shape both = each;
    both.insert(both.end(), each.begin(), each.end());
    attributes.replace("pads", both);
  }
  return {attributes.integers("strides", rank, 1, {1, kMaxWindowStep}),
          attributes.integers("pads", size_t{2} * rank, 0, {least_pad, kMaxWindowStep}),
          attributes.integers("dilations", rank, 1, {1, kMaxWindowStep})};
}

}  // namespace opsmith
