#include "compiler/reference/flat_expr.h"

#include <algorithm>
#include <stdexcept>

#include "compiler/base/arithmetic.h"
#include "compiler/base/tensor.h"
#include "compiler/reference/error_bound.h"

namespace opsmith {
namespace {

int64_t value_of(const Index& index, const std::vector<int64_t>& point, int moved, int64_t by) {
  int64_t total = index.constant();
  for (const auto& [atom, coefficient] : index.terms()) {
    if (!atom.operand) {
      total += coefficient * (point[atom.variable] + (atom.variable == moved ? by : 0));
      continue;
    }
    const int64_t inner = value_of(*atom.operand, point, moved, by);
    total += coefficient * (atom.kind == Atom::Kind::quotient ? floor_div(inner, atom.size)
                                                              : floor_mod(inner, atom.size));
  }
  return total;
}

}  // namespace

FlatExpr::FlatExpr(const Definition& definition, const Expr& expr, int lane_variable,
                   size_t most_lanes, bool bounds_errors)
    : definition_(definition),
      lane_variable_(lane_variable),
      most_lanes_(most_lanes),
      bounds_errors_(bounds_errors),
      index_(most_lanes) {
  flatten(expr, -1);
  slots_.resize(steps_.size() * most_lanes);
}

int FlatExpr::flatten(const Expr& expr, int mask) {
  if (const auto found = known_.find({expr.get(), mask}); found != known_.end())
    return found->second;
  Step step{expr.get(), {}, mask};
  if (expr->op == Op::guard) {
    const int inside = static_cast<int>(steps_.size());
    steps_.push_back({expr.get(), {}, mask, true});
    step.args = {inside, flatten(expr->args[0], inside), flatten(expr->args[1], mask)};
  } else {
    for (const Expr& arg : expr->args) step.args.push_back(flatten(arg, mask));
  }
  steps_.push_back(std::move(step));
  return known_[{expr.get(), mask}] = static_cast<int>(steps_.size()) - 1;
}

std::span<const Number> FlatExpr::lanes_of(const Expr& part, size_t lanes) {
  return {slot(known_.lower_bound({part.get(), -1})->second), lanes};
}

void FlatExpr::evaluate_index(const Index& index, const std::vector<int64_t>& point, size_t lanes) {
  index_[0] = value_of(index, point, lane_variable_, 0);
  if (lanes == 1) return;
  const std::optional<int64_t> stride = index.stride(lane_variable_);
  for (int64_t lane = 1; lane < lanes; ++lane) {
    index_[lane] =
        stride ? index_[0] + lane * *stride : value_of(index, point, lane_variable_, lane);
  }
}

void FlatExpr::narrow_mask(const Step& step, const std::vector<int64_t>& point,
                           std::span<Number> out) {
  for (size_t lane = 0; lane < out.size(); ++lane) {
    out[lane].integer = step.mask < 0 ? 1 : slot(step.mask)[lane].integer;
  }
  for (const Bound& bound : step.node->bounds) {
    evaluate_index(bound.index, point, out.size());
    for (size_t lane = 0; lane < out.size(); ++lane) {
      if (index_[lane] < 0 || index_[lane] >= bound.extent) out[lane].integer = 0;
    }
  }
}

void FlatExpr::locate_read(const Step& step, const std::vector<int64_t>& point,
                           std::span<Number> out) {
  const Buffer& buffer = definition_.buffers[step.node->buffer];
  const Number* mask = step.mask < 0 ? nullptr : slot(step.mask);
  const auto enabled = [&](size_t lane) { return mask == nullptr || mask[lane].integer != 0; };
  size_t first = 0;
  while (first < out.size() && !enabled(first)) ++first;
  std::ranges::fill(out, Number{.integer = 0});
  // What the axes that do not vary by lane add to every position.
  int64_t common = 0;
  int64_t stride = 1;
  for (size_t axis = buffer.type.shape.size(); axis-- > 0 && first < out.size();) {
    const int64_t extent = buffer.type.shape[axis];
    const auto offset = [&](size_t lane) {
      if (index_[lane] >= 0 && index_[lane] < extent) return index_[lane] * stride;
      throw std::logic_error("a read is outside axis " + std::to_string(axis) + " of " +
                             buffer.name);
    };
    const Index& index = step.node->indices[axis];
    const bool varies = index.uses(lane_variable_);
    evaluate_index(index, point, varies ? out.size() : 1);
    if (!varies) common += offset(0);
    for (size_t lane = first; varies && lane < out.size(); ++lane) {
      if (enabled(lane)) out[lane].integer += offset(lane);
    }
    stride *= extent;
  }
  for (size_t lane = 0; lane < out.size(); ++lane)
    out[lane].integer = enabled(lane) ? out[lane].integer + common : -1;
}

void FlatExpr::gather(const Step& step, std::span<Number> out, Loader& memory) {
  const Shape& shape = definition_.buffers[step.node->buffer].type.shape;
  for (size_t lane = 0; lane < out.size(); ++lane) {
    int64_t position = 0;
    for (size_t axis = 0; axis < shape.size() && position >= 0; ++axis) {
      const int64_t index = slot(step.args[axis + 1])[lane].integer;
      const int64_t extent = shape[axis];
      position = index >= 0 && index < extent ? position * extent + index : -1;
    }
    index_[lane] = position;
    out[lane] = {.integer = position};
  }
  memory.load(step.node->buffer, out);
  for (size_t lane = 0; lane < out.size(); ++lane) {
    if (index_[lane] < 0) out[lane] = slot(step.args[0])[lane];
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (slot(step.args[axis + 1])[lane].error != 0) out[lane].error = kUnknown;
    }
  }
}

std::span<const Number> FlatExpr::evaluate(const std::vector<int64_t>& point, size_t lanes,
                                           Number reduced, Loader& memory) {
  std::span<Number> out;
  for (int at = 0; at < steps_.size(); ++at) {
    const Step& step = steps_[at];
    const ExprNode& node = *step.node;
    out = {slot(at), lanes};
    std::array<const Number*, 3> args{};
    for (size_t i = 0; i < std::min(args.size(), step.args.size()); ++i)
      args[i] = slot(step.args[i]);
    if (step.is_mask) {
      narrow_mask(step, point, out);
    } else if (node.op == Op::read) {
      locate_read(step, point, out);
      memory.load(node.buffer, out);
    } else if (node.op == Op::guard) {
      for (size_t lane = 0; lane < lanes; ++lane)
        out[lane] = args[args[0][lane].integer != 0 ? 1 : 2][lane];
    } else if (node.op == Op::gather) {
      gather(step, out, memory);
    } else if (node.op == Op::constant) {
      std::ranges::fill(
          out, is_float(node.type) ? Number{.real = node.real} : Number{.integer = node.integer});
    } else if (node.op == Op::reduced) {
      std::ranges::fill(out, reduced);
    } else if (node.op == Op::index) {
      evaluate_index(node.indices[0], point, lanes);
      for (size_t lane = 0; lane < lanes; ++lane) {
        out[lane] = is_float(node.type) ? Number{.real = static_cast<double>(index_[lane])}
                                        : Number{.integer = wrap_to(node.type, index_[lane])};
      }
    } else {
      compute_lanes(node, args, out);
    }
    if (bounds_errors_ && !step.is_mask) bound_lanes(node, args, out);
  }
  return out;
}

}  // namespace opsmith
