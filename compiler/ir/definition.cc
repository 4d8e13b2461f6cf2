#include "compiler/ir/definition.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

namespace opsmith {
namespace {

double arithmetic_nodes(const Expr& expr) {
  double count = 0;
  visit(expr, [&](const Expr& node) { count += node->op >= Op::neg ? 1 : 0; });
  return count;
}

Expr expr_at(const Expr& expr, const Extents& extents) {
  if (!expr) return expr;
  return rewrite(expr, [&](const Expr& node) -> Expr {
    if (node->indices.empty() && node->bounds.empty()) return node;
    ExprNode copy = *node;
    for (Index& index : copy.indices) index = index.at(extents);
    for (Bound& bound : copy.bounds) bound = {bound.index.at(extents), bound.extent.at(extents)};
    if (node->op == Op::guard) return guard(copy.bounds, copy.args[0], copy.args[1]);
    if (node->op == Op::index) return index_value(copy.type, copy.indices[0]);
    return std::make_shared<const ExprNode>(std::move(copy));
  });
}

}  // namespace

int Definition::add_buffer(Buffer buffer) {
  buffers.push_back(std::move(buffer));
  return static_cast<int>(buffers.size()) - 1;
}

Expr Definition::read(int buffer, std::vector<Index> indices) const {
  return opsmith::read(buffers[buffer].type.dtype, buffer, std::move(indices));
}

Expr Definition::read_or(int buffer, std::vector<Index> indices, Expr otherwise) const {
  const std::vector<Bound> inside = bounds_inside(indices, buffers[buffer].type.shape);
  return guard(inside, read(buffer, std::move(indices)), std::move(otherwise));
}

std::vector<int> Definition::operands() const {
  std::vector<int> ids;
  for (int id = 0; id < buffers.size(); ++id) {
    if (buffers[id].role == Role::input || buffers[id].role == Role::constant) ids.push_back(id);
  }
  return ids;
}

std::vector<int> Definition::results() const {
  std::vector<int> ids;
  for (int id = 0; id < buffers.size(); ++id) {
    if (buffers[id].role == Role::output) ids.push_back(id);
  }
  return ids;
}

std::vector<Bound> bounds_inside(const std::vector<Index>& indices, const Shape& shape) {
  std::vector<Bound> bounds;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Bound bound{indices[dim], shape[dim]};
    if (!bound.always()) bounds.push_back(std::move(bound));
  }
  return bounds;
}

Expr identity_of(Reducer reducer, DType type) {
  if (reducer == Reducer::sum) return constant(type, 0);
  if (type == DType::boolean) return constant(type, reducer == Reducer::min ? 1 : 0);
  return constant(type, reducer == Reducer::max ? -HUGE_VAL : HUGE_VAL);
}

Op combiner_of(Reducer reducer) {
  return reducer == Reducer::sum ? Op::add : reducer == Reducer::max ? Op::max : Op::min;
}

std::string_view name_of(Reducer reducer) {
  return reducer == Reducer::sum ? "sum" : name_of(combiner_of(reducer));
}

double operation_count(const Definition& definition) {
  double total = 0;
  for (const Kernel& kernel : definition.kernels) {
    double points = 1;
    double depth = 1;
    for (const Axis& axis : kernel.axes) (axis.reduces ? depth : points) *= axis.extent.most();
    total += points * arithmetic_nodes(kernel.epilogue);
    if (kernel.body) total += points * depth * (arithmetic_nodes(kernel.body) + 1);
  }
  return total;
}

Size work_of(const Definition& definition) {
  Size total;
  for (const Kernel& kernel : definition.kernels) {
    Size points = 1;
    for (const Axis& axis : kernel.axes) points *= axis.extent;
    total += points;
  }
  return total;
}

std::vector<Dimension> dimensions_of(const Definition& definition) {
  std::set<Dimension> found;
  for (const Buffer& buffer : definition.buffers) {
    for (const Size& extent : buffer.type.shape) add_dimensions(extent, found);
  }
  for (const Kernel& kernel : definition.kernels) {
    for (const Axis& axis : kernel.axes) add_dimensions(axis.extent, found);
    for (const Expr& expr : {kernel.body, kernel.epilogue}) {
      if (expr) add_dimensions(expr, found);
    }
  }
  return {found.begin(), found.end()};
}

Definition definition_at(Definition definition, const Extents& extents) {
  for (Buffer& buffer : definition.buffers)
    buffer.type.shape = shape_at(buffer.type.shape, extents);
  for (Kernel& kernel : definition.kernels) {
    for (Axis& axis : kernel.axes) axis.extent = axis.extent.at(extents);
    for (Index& index : kernel.store) index = index.at(extents);
    kernel.body = expr_at(kernel.body, extents);
    kernel.epilogue = expr_at(kernel.epilogue, extents);
    if (!kernel.live) continue;
    kernel.live->begin = expr_at(kernel.live->begin, extents);
    kernel.live->end = expr_at(kernel.live->end, extents);
  }
  return definition;
}

std::string to_string(const Definition& definition) {
  const auto buffer_name = [&](int id) { return definition.buffers[id].name; };
  std::string text;
  for (const Kernel& kernel : definition.kernels) {
    const auto axis_name = [&](int id) { return kernel.axes[id].name; };
    std::vector<std::string> spatial;
    std::vector<std::string> reducing;
    for (const Axis& axis : kernel.axes) {
      (axis.reduces ? reducing : spatial).push_back(fmt::format("{}:{}", axis.name, axis.extent));
    }
    text += fmt::format("for {}\n", fmt::join(spatial, ", "));
    if (kernel.body) {
      text +=
          fmt::format("  reduced = {}({}) {}\n", name_of(kernel.reducer), fmt::join(reducing, ", "),
                      to_string(kernel.body, axis_name, buffer_name));
    }
    text +=
        fmt::format("  {} = {}\n",
                    to_string(definition.read(kernel.output, kernel.store), axis_name, buffer_name),
                    to_string(kernel.epilogue, axis_name, buffer_name));
  }
  return text;
}

}  // namespace opsmith
