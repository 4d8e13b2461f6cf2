#pragma once

#include "compiler/operators/builder.h"

namespace opsmith {

// A shape divided into the axes that are reduced and those that are kept, which index its rows.
class Rows {
 public:
  Rows(const Shape& shape, const Shape& reduced_axes) : reduces_(shape.size()) {
    for (const int64_t axis : reduced_axes) reduces_[axis] = true;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Axes& side = reduces_[axis] ? reducing : kept;
      side.push_back({fmt::format("{}{}", reduces_[axis] ? 'k' : 'i', axis), shape[axis]});
      if (reduces_[axis]) length *= shape[axis];
    }
  }

  Point join(const Point& row, const Point& within) const {
    Point point;
    auto next_kept = row.begin();
    auto next_reduced = within.begin();
    for (const bool reduces : reduces_) point.push_back(reduces ? *next_reduced++ : *next_kept++);
    return point;
  }

  Point row_of(const Point& point) const {
    Point row;
    for (size_t axis = 0; axis < point.size(); ++axis) {
      if (!reduces_[axis]) row.push_back(point[axis]);
    }
    return row;
  }

  // One value for each row: `epilogue` of the reduction of `value` over the row's points.
  Operand reduce(Builder& op, const std::string& name, Reducer reducer,
                 const std::function<Expr(const Point&)>& value,
                 const std::function<Expr(const Expr&)>& epilogue = std::identity()) const {
    return op.reduce(
        name, kept, reducer, reducing,
        [&](const Point& row, const Point& within) { return value(join(row, within)); },
        [&](const Point&, const Expr& total) { return epilogue(total); });
  }

  Axes kept;
  Axes reducing;
  Size length = 1;

 private:
  std::vector<bool> reduces_;
};

// first, first + 1, ... end - 1
inline Shape axis_range(int64_t first, int64_t end) {
  Shape axes;
  for (int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

// `shape` with an extent of 1 on `axes`.
inline Shape collapsed(Shape shape, const Shape& axes) {
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

// The attribute `axes` of a reduction, sorted.
Shape read_reduced_axes(Builder& op);

// For each row, the logarithm of the sum of exp(shifted). A row's largest `shifted` must be 0.
Operand log_of_exponentials(Builder& op, const Rows& rows,
                            const std::function<Expr(const Point&)>& shifted);

}  // namespace opsmith
