#include "compiler/algorithms/partial_sums.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/base/arithmetic.h"

namespace opsmith {
namespace {

// Each costs a division in the epilogue.
constexpr size_t kMostBorders = 12;

// The positions of an axis, in classes that have the same sum.
struct Classes {
  Size count = 1;
  // The class of the axis's variable.
  Index of_position;
  // A position in the given class.
  std::function<Index(const Index&)> member = [](const Index&) { return Index(0); };
};

// 1 from `first` on, for a position below `extent`; else 0.
Index step_at(const Index& position, int64_t first, int64_t extent) {
  return (position + (extent - first)) / extent;
}

// The positions along `axis` at which a tap enters or leaves the bounds, if they are few.
std::optional<std::set<int64_t>> borders_of(const std::vector<Axis>& axes, int axis,
                                            const std::vector<Bound>& inside) {
  std::set<int64_t> borders;
  for (const Bound& bound : inside) {
    if (!bound.index.uses(axis)) continue;
    if (bound.index.varies() || bound.extent.varies()) return std::nullopt;
    const int64_t stride = bound.index.stride(axis).value_or(0);
    const Index taps = bound.index.substitute({{axis, 0}});
    for (int other = 0; other < axes.size(); ++other) {
      if (!axes[other].reduces && taps.uses(other)) return std::nullopt;
    }
    const Range range = taps.range();
    const int64_t step = std::max<int64_t>(1, (taps - taps.constant()).common_factor());
    if (stride <= 0 || (range.max - range.min) / step > 4 * kMostBorders) return std::nullopt;
    for (int64_t tap = range.min; tap <= range.max; tap += step) {
      for (const int64_t edge : {Size(0), bound.extent}) {
        const int64_t position = -floor_div(tap - edge, stride);
        if (position > 0 && position < axes[axis].extent) borders.insert(position);
      }
    }
  }
  return borders.size() <= kMostBorders ? std::optional(borders) : std::nullopt;
}

// The length of the runs along `axis` in which `term` stays the same, as in a group of channels.
int64_t run_length(const std::vector<Axis>& axes, int axis, const Expr& term) {
  const Size& extent = axes[axis].extent;
  const int within = static_cast<int>(axes.size());
  std::set<int64_t> divisors;
  visit(term, [&](const Expr& node) {
    for (const Index& index : node->indices) {
      for (const Term& part : index.terms()) {
        if (part.atom.operand && !part.atom.size.varies() && extent.over(part.atom.size))
          divisors.insert(part.atom.size);
      }
    }
  });
  int64_t length = 1;
  for (const int64_t run : divisors) {
    const Index split = Index::variable(axis, extent / run) * run + Index::variable(within, run);
    if (!uses(substitute(term, {{axis, split}}), within)) length = run;
  }
  return length;
}

Classes classes_of(const std::vector<Axis>& axes, int axis, const Expr& term,
                   const std::vector<Bound>& inside) {
  const Size& extent = axes[axis].extent;
  const Index position = Index::variable(axis, extent);
  const std::optional<std::set<int64_t>> borders = borders_of(axes, axis, inside);
  if (!borders || uses(term, axis)) {
    const Expr guarded = guard(inside, term, constant(term->type, 0));
    const int64_t run = run_length(axes, axis, guarded);
    return {extent / run, position / run, [run](const Index& group) { return group * run; }};
  }
  Classes classes{std::ssize(*borders) + 1};
  for (const int64_t border : *borders)
    classes.of_position = classes.of_position + step_at(position, border, extent);
  classes.member = [borders = *borders, count = classes.count](const Index& which) {
    Index first;
    int64_t previous = 0;
    for (int64_t number = 1; const int64_t border : borders)
      first = first + step_at(which, number++, count) * (border - std::exchange(previous, border));
    return first;
  };
  return classes;
}

// The one read in `term` that moves at all, or null.
Expr moving_read(const Expr& term) {
  std::vector<Expr> moving;
  visit(term, [&](const Expr& node) {
    if (!node->bounds.empty() || node->op == Op::gather ||
        !std::ranges::all_of(node->indices, &Index::is_constant))
      moving.push_back(node);
  });
  return moving.size() == 1 && moving[0]->op == Op::read ? moving[0] : nullptr;
}

}  // namespace

// Windows overlap, so the channels of each pixel are summed first, once.
Expr PartialSums::add(const std::string& name, const Expr& term, const std::vector<Bound>& inside) {
  std::vector<Axis> axes = product_.axes;
  const Expr source = moving_read(term);
  if (!source) return add_over(axes, name, term, inside);
  const std::vector<Index>& indices = source->indices;
  const Shape shape = definition_.buffers[source->buffer].type.shape;
  Kernel pixels{.reducer = Reducer::sum};
  std::vector<Index> pixel;
  std::vector<size_t> order;
  std::vector<size_t> channels;
  bool slides = false;
  for (size_t dim = 0; dim < indices.size(); ++dim) {
    const int axis = indices[dim].terms().empty() ? -1 : indices[dim].terms()[0].atom.variable;
    const auto uses_it = [&](const Index& index) { return index.uses(axis); };
    const bool is_channel = axis >= 0 && axes[axis].reduces &&
                            indices[dim] == Index::variable(axis, shape[dim]) &&
                            std::ranges::count_if(indices, uses_it) == 1 &&
                            std::ranges::none_of(inside, uses_it, &Bound::index);
    (is_channel ? channels : order).push_back(dim);
    if (is_channel) axes[axis].extent = 1;
    if (!is_channel) pixel.push_back(indices[dim]);
    slides = slides || indices[dim].terms().size() > 1;
  }
  if (channels.empty() || !slides) return add_over(product_.axes, name, term, inside);
  std::ranges::copy(channels, std::back_inserter(order));
  std::vector<Index> point(indices.size());
  for (const size_t dim : order) {
    pixels.axes.push_back(
        {"d" + std::to_string(dim), shape[dim], pixels.axes.size() >= pixel.size()});
    point[dim] = pixels.variable(static_cast<int>(pixels.axes.size()) - 1);
  }
  pixels.body = rewrite(term, [&](const Expr& node) {
    return node == source ? definition_.read(node->buffer, point) : node;
  });
  return add_over(axes, name, store("pixel_sums", std::move(pixels), std::move(pixel)), inside);
}

Expr PartialSums::add_over(const std::vector<Axis>& axes, const std::string& name, const Expr& term,
                           const std::vector<Bound>& inside) {
  Kernel sum{.reducer = Reducer::sum};
  Substitution members;
  std::vector<Index> point;
  const auto add_axis = [&](int axis, const Size& extent) {
    sum.axes.push_back({axes[axis].name, extent, axes[axis].reduces});
    return sum.variable(static_cast<int>(sum.axes.size()) - 1);
  };
  // Kinds of border go first, which leaves the channels contiguous.
  for (const bool moves_term : {false, true}) {
    for (int axis = 0; axis < axes.size() && !axes[axis].reduces; ++axis) {
      if (uses(term, axis) != moves_term) continue;
      const Classes classes = classes_of(axes, axis, term, inside);
      members[axis] = classes.member(classes.count != 1 ? add_axis(axis, classes.count) : 0);
      if (classes.count != 1) point.push_back(classes.of_position);
    }
  }
  for (int axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis].reduces) members[axis] = add_axis(axis, axes[axis].extent);
  }
  sum.body = substitute(guard(inside, term, constant(term->type, 0)), members);
  return store(name, std::move(sum), std::move(point));
}

// Completes `kernel`, whose spatial axes are as many as `point` has, and reads its result there.
Expr PartialSums::store(const std::string& name, Kernel kernel, std::vector<Index> point) {
  Shape shape;
  for (int axis = 0; axis < point.size(); ++axis) {
    shape.push_back(kernel.axes[axis].extent);
    kernel.store.push_back(kernel.variable(axis));
  }
  kernel.epilogue = reduced(kernel.body->type);
  kernel.output = definition_.add_buffer({name, {kernel.body->type, shape}});
  kernels_.push_back(kernel);
  return definition_.read(kernel.output, std::move(point));
}

}  // namespace opsmith
