#pragma once

#include "compiler/operators/builder.h"

// What convolutions and pools share.
namespace opsmith {

// The batch, channel and spatial entries of a shape or a point.
template <typename T>
struct ImageAxes {
  T batch;
  T channel;
  std::vector<T> spatial;
};

struct Layout {
  bool channels_last = false;

  template <typename T>
  ImageAxes<T> split(const std::vector<T>& all) const {
    if (channels_last) return {all.front(), all.back(), {all.begin() + 1, all.end() - 1}};
    return {all[0], all[1], {all.begin() + 2, all.end()}};
  }
  template <typename T>
  std::vector<T> join(T batch, T channel, std::vector<T> spatial) const {
    spatial.insert(channels_last ? spatial.end() : spatial.begin(), std::move(channel));
    spatial.insert(spatial.begin(), std::move(batch));
    return spatial;
  }
  Axes axes(const Size& batch, const Axis& channel, const Shape& spatial) const;
};

Layout read_layout(AttributeReader& attributes);
// Named from d, h and w.
Axes spatial_axes(const Shape& extents, const std::string& prefix = "");
// `count` of them, or from 1 to 3 if it is 0. Returns how many.
int require_spatial_axes(const Operand& x, int count = 0);

// For strides, pads, dilations and the extents of pools.
constexpr int64_t kMaxWindowStep = 1 << 20;

// Its kernel is set by the caller.
struct SlidingWindow {
  Shape strides;
  // Every start, then every end.
  Shape pads;
  Shape dilations;
  Shape kernel;

  Size reach(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  Size pad_after(size_t axis) const { return pads[strides.size() + axis]; }
  Shape output(const Shape& input, bool ceil_mode = false) const;
  // Where `taps` of the window at `position` fall in the unpadded input.
  Point source(const Point& position, const Point& taps) const;
};

SlidingWindow read_window(AttributeReader& attributes, int rank, int64_t least_pad = 0);

}  // namespace opsmith
