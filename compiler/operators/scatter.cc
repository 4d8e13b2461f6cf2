// Scatters. A kernel writes each element once, so each element looks for its own updates.
#include <utility>

#include "compiler/operators/families.h"
#include "compiler/operators/order.h"
#include "compiler/operators/rows.h"
#include "compiler/operators/scan.h"

namespace opsmith {
namespace {

// Among up to this many updates, trying all is faster than sorting them for a binary search.
constexpr int64_t kFewUpdates = 128;

// In the order of the attribute's words.
enum class Reduction { none, add, mul, max, min, mean };

// Independent lines of `extent` slots. A slot, and each update to it, is a row of values.
class Scatter {
 public:
  // `targets` is by line and update, and `extent` for one that is left out. `updates` is by line,
  // update and column.
  Scatter(Builder& op, Operand targets, Operand updates, const Size& extent)
      : reduction_(static_cast<Reduction>(
            op.attributes.choice("reduction", {"none", "add", "mul", "max", "min", "mean"}))),
        targets_(std::move(targets)),
        updates_(std::move(updates)) {
    const Axes slots = axes_of({targets_.shape[0], extent});
    const Size count = targets_.shape[1];
    const bool many = !count.varies() && count > kFewUpdates;
    if (reduction_ != Reduction::none) require_numbers(updates_);
    if (reduction_ == Reduction::mean) require_float(updates_);
    if (reduction_ != Reduction::none || many) sort(op);
    if (reduction_ != Reduction::none) accumulate(op);
    if (many) {
      last_ = op.map("last", slots, [&](const Point& at) {
        const Expr last = updates_before(at[0], at[1] + 1) - whole(1);
        return select(equal(target(at[0], last), whole(at[1])), last, whole(-1));
      });
      return;
    }
    last_ = op.reduce(
        "last", slots, Reducer::max, {{"k", count}},
        [&](const Point& at, const Point& update) {
          return select(equal(targets_[{at[0], update[0]}], whole(at[1])), whole(update[0]),
                        whole(-1));
        },
        [](const Point&, const Expr& last) { return last; });
  }

  Expr updated(const Expr& old, const Index& line, const Index& slot, const Index& column) const {
    const Expr last = last_[{line, slot}];
    Expr value = gather_along(updates_, {line, 0, column}, 1, last, constant(updates_.dtype, 0));
    if (reduction_ != Reduction::none) value = binary(combiner(), widened(old), value);
    if (reduction_ == Reduction::mean)
      value = value / cast(value->type, last - updates_before(line, slot) + whole(2));
    return select(less(last, whole(0)), old, cast(old->type, value));
  }

 private:
  Op combiner() const {
    if (reduction_ == Reduction::max) return Op::max;
    if (reduction_ == Reduction::min) return Op::min;
    return reduction_ == Reduction::mul ? Op::mul : Op::add;
  }

  Expr target(const Index& line, const Expr& update) const {
    return gather(targets_.buffer, {whole(line), update}, whole(INT32_MAX));
  }

  // Needs them sorted.
  Expr updates_before(const Index& line, const Index& slot) const {
    return last_that(targets_.shape[1], [&](const Expr& count) {
      return less(target(line, count - whole(1)), whole(slot));
    });
  }

  void sort(Builder& op) {
    const Operand order = smallest(op, targets_, targets_.shape[1]);
    targets_ = reordered(op, targets_, order);
    updates_ = op.map("updates", axes_of(updates_.shape), [&](const Point& at) {
      const Expr update =
          gather_along(updates_, at, 1, order[{at[0], at[1]}], constant(updates_.dtype, 0));
      return reduction_ == Reduction::none ? update : widened(update);
    });
  }

  // Leaves the total of a slot's updates in the last of them.
  void accumulate(Builder& op) {
    const Op combine = combiner();
    const Expr nothing = combine == Op::max ? identity_of(Reducer::max, updates_.dtype)
                         : combine == Op::min
                             ? identity_of(Reducer::min, updates_.dtype)
                             : constant(updates_.dtype, combine == Op::mul ? 1 : 0);
    const Scan scan{.shape = updates_.shape,
                    .axis = 1,
                    .combine = [=](const Expr& a, const Expr& b) { return binary(combine, a, b); },
                    .nothing = nothing,
                    .segments = targets_};
    updates_ = op.map("totals", axes_of(updates_.shape),
                      scan.of(op, [&](const Point& at) { return updates_[at]; }));
  }

  Reduction reduction_;
  Operand targets_;
  Operand updates_;
  // By line and slot: its last update, or -1.
  Operand last_;
};

Expr is_inside(const Expr& position, const Size& extent) {
  return both(at_most(like(position, 0), position),
              less(position, index_value(position->type, extent)));
}

// Returns the axis along which `indices` hold positions in `x`.
int read_indexed_axis(Builder& op) {
  const Operand &x = op[0], &indices = op[1];
  require_indices(indices);
  const int axis = op.attributes.axis("axis", x.rank(), 0);
  bool fits = indices.rank() == x.rank();
  for (int other = 0; fits && other < x.rank(); ++other)
    fits = other == axis || is_at_most(indices.shape[other], x.shape[other]);
  require(fits, "{} and {}, which must fit into it outside axis {}", x.described(),
          indices.described(), axis);
  return axis;
}

void define_gather_elements(Builder& op) {
  const Operand &x = op[0], &indices = op[1];
  const int axis = read_indexed_axis(op);
  op.result(op.map("y", axes_of(indices.shape), [&](const Point& at) {
    return gather_along(x, at, axis, wrapped(indices[at], x.shape[axis]), constant(x.dtype, 0));
  }));
}

void define_scatter_elements(Builder& op) {
  const Operand &x = op[0], &indices = op[1], &updates = op[2];
  const int axis = read_indexed_axis(op);
  require_same_type(x, updates);
  require_shape(updates, indices.shape);
  const Size extent = x.shape[axis];
  const Shape lines = collapsed(indices.shape, {axis});
  const auto source = [&](const Point& at) {
    Point point = unflatten(at[0], lines);
    point[axis] = at[1];
    return point;
  };
  const Operand targets =
      op.map("targets", axes_of({element_count(lines), indices.shape[axis]}), [&](const Point& at) {
        const Expr slot = wrapped(indices[source(at)], extent);
        return select(is_inside(slot, extent), cast(DType::i32, slot), whole(Index(extent)));
      });
  const Operand rows = op.map("updates", axes_of({targets.shape[0], targets.shape[1], 1}),
                              [&](const Point& at) { return updates[source(at)]; });
  const Scatter scatter(op, targets, rows, extent);
  op.result(op.map("y", axes_of(x.shape), [&](Point point) {
    const Expr old = x[point];
    const Index slot = std::exchange(point[axis], 0);
    return guard(bounds_inside(point, lines), scatter.updated(old, flatten(point, lines), slot, 0),
                 old);
  }));
}

void define_scatter_nd(Builder& op) {
  const Operand &x = op[0], &indices = op[1], &updates = op[2];
  require_indices(indices);
  require_same_type(x, updates);
  require(indices.rank() > 0 && indices.shape.back() <= x.rank(),
          "{} and {}, whose last axis must hold positions in it", x.described(),
          indices.described());
  const int64_t depth = indices.shape.back();
  const Shape slots(x.shape.begin(), x.shape.begin() + depth);
  const Shape row(x.shape.begin() + depth, x.shape.end());
  Shape shape(indices.shape.begin(), indices.shape.end() - 1);
  const Size count = element_count(shape);
  shape.insert(shape.end(), row.begin(), row.end());
  require_shape(updates, shape);
  const Operand targets = op.map("targets", axes_of({1, count}), [&](const Point& at) {
    Expr slot = whole(0);
    Expr inside = constant(DType::boolean, 1);
    for (int64_t axis = 0; axis < depth; ++axis) {
      const Expr position =
          wrapped(indices[unflatten(at[1] * depth + axis, indices.shape)], slots[axis]);
      slot = slot * whole(Index(slots[axis])) + cast(DType::i32, position);
      inside = both(inside, is_inside(position, slots[axis]));
    }
    return select(inside, slot, whole(Index(element_count(slots))));
  });
  const Size width = element_count(row);
  const Operand rows = op.map("updates", axes_of({1, count, width}), [&](const Point& at) {
    return updates[unflatten(at[1] * width + at[2], shape)];
  });
  const Scatter scatter(op, targets, rows, element_count(slots));
  op.result(op.map("y", axes_of(x.shape), [&](const Point& at) {
    return scatter.updated(x[at], 0, flatten({at.begin(), at.begin() + depth}, slots),
                           flatten({at.begin() + depth, at.end()}, row));
  }));
}

// In the form that `find_overwrite` knows.
void define_update_slice(Builder& op) {
  const Operand &x = op[0], &update = op[1], &start = op[2];
  require_same_type(x, update);
  require_indices(start);
  const int axis = op.attributes.axis("axis", x.rank(), 0);
  const bool circular = op.attributes.flag("circular");
  Shape shape = x.shape;
  if (update.rank() == x.rank()) shape[axis] = update.shape[axis];
  require(update.shape == shape && (!circular || is_at_most(shape[axis], x.shape[axis])),
          "{} and {}, which does not fit into it along axis {}", x.described(), update.described(),
          axis);
  require_scalar_or_vector(start, axis == 0 ? Size(1) : x.shape[0]);
  op.result(op.map("y", axes_of(x.shape), [&](const Point& at) {
    const auto around = [&](const Expr& position) {
      return circular ? binary(Op::mod, position, index_value(start.dtype, x.shape[axis]))
                      : position;
    };
    const Expr first = around(scalar_or_entry(start, at[0]));
    return gather_along(update, at, axis, around(index_value(start.dtype, at[axis]) - first),
                        x[at]);
  }));
}

}  // namespace

std::vector<Operator> scatter_operators() {
  return {{"gather_elements", {"x", "indices"}, 2, define_gather_elements},
          {"scatter_elements", {"x", "indices", "updates"}, 3, define_scatter_elements},
          {"scatter_nd", {"x", "indices", "updates"}, 3, define_scatter_nd},
          {"update_slice", {"x", "update", "start"}, 3, define_update_slice}};
}

}  // namespace opsmith
