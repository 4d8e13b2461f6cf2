#include "compiler/ir/substitution.h"

#include <algorithm>
#include <set>
#include <utility>

namespace opsmith {
namespace {

// Keeps compile times, and the depth of recursion over an expression, within reason.
constexpr size_t kMaxFusedNodes = 2000;

size_t size_of(const Kernel& kernel) {
  size_t size = 0;
  visit_kernel(kernel, [&](const Expr&) { ++size; });
  return size;
}

bool all_indices(const Kernel& kernel, const std::function<bool(const Index&)>& test) {
  bool all = true;
  visit_kernel(kernel, [&](const Expr& node) {
    for (const Index& index : node->indices) all = all && test(index);
    for (const Bound& bound : node->bounds) all = all && test(bound.index);
  });
  return all;
}

std::set<std::vector<Index>> points_read(const Expr& expr, int buffer) {
  std::set<std::vector<Index>> points;
  visit(expr, [&](const Expr& node) {
    if (node->op == Op::read && node->buffer == buffer) points.insert(node->indices);
  });
  return points;
}

}  // namespace

BufferAccess access_of(const Definition& definition, const Kernel& kernel, int buffer) {
  BufferAccess access;
  visit_kernel(kernel, [&](const Expr& node) {
    if (node->op == Op::gather && node->buffer == buffer) access.gathered = true;
  });
  for (const Expr& part : {kernel.body, kernel.epilogue}) {
    if (!part) continue;
    double share = 1 / static_cast<double>(definition.buffers[buffer].type.elements().most());
    for (const Axis& axis : kernel.axes) {
      if (!axis.reduces || part == kernel.body) share *= static_cast<double>(axis.extent.most());
    }
    const std::set<std::vector<Index>> seen = points_read(part, buffer);
    access.distinct.insert(access.distinct.end(), seen.begin(), seen.end());
    // Either half of a concat, as in a rotary embedding, is needed at half of the points.
    const TensorType& type = definition.buffers[buffer].type;
    if (!kernel.body && seen.size() == 1 && !bounds_inside(*seen.begin(), type.shape).empty() &&
        definition.buffers[kernel.output].type.elements() == 2 * type.elements()) {
      share /= 2;
    }
    access.share += share * static_cast<double>(seen.size());
  }
  return access;
}

std::optional<std::vector<int>> matching_axes(const Definition& definition, const Kernel& kernel,
                                              int buffer) {
  const BufferAccess access = access_of(definition, kernel, buffer);
  const TensorType& type = definition.buffers[buffer].type;
  if (kernel.body || access.gathered || access.distinct.size() != 1 ||
      type.elements() != definition.buffers[kernel.output].type.elements()) {
    return std::nullopt;
  }
  std::vector<int> axes;
  for (const Index& index : access.distinct[0]) {
    const Size& extent = type.shape[axes.size()];
    const int axis = index.terms().empty() ? -1 : index.terms()[0].atom.variable;
    if (index != Index::variable(axis, extent) ||
        (axis >= 0 && std::ranges::count(axes, axis) != 0)) {
      return std::nullopt;
    }
    axes.push_back(axis);
  }
  return axes;
}

bool moves_data(const Kernel& kernel) {
  bool moves = !kernel.body;
  visit(kernel.epilogue, [&](const Expr& node) {
    const bool widens =
        node->op == Op::cast && byte_size(node->type) > byte_size(node->args[0]->type);
    moves = moves &&
            (widens || node->op == Op::constant || node->op == Op::read || node->op == Op::guard);
  });
  return moves;
}

bool is_free_to_inline(const Kernel& kernel) {
  int reads = 0;
  visit(kernel.epilogue, [&](const Expr& node) { reads += node->op == Op::read ? 1 : 0; });
  const int rank = static_cast<int>(kernel.axes.size());
  const auto is_linear_inside = [&](const Index& index) {
    return index.stride(rank - 1) && index.stride(rank - 2);
  };
  return reads <= 1 && moves_data(kernel) && all_indices(kernel, is_linear_inside);
}

void visit_kernel(const Kernel& kernel, const std::function<void(const Expr&)>& see) {
  if (kernel.body) visit(kernel.body, see);
  visit(kernel.epilogue, see);
  if (!kernel.live) return;
  visit(kernel.live->begin, see);
  visit(kernel.live->end, see);
}

Kernel renumber_buffers(Kernel kernel, const std::vector<int>& ids) {
  kernel.output = ids[kernel.output];
  rewrite_kernel(kernel, [&](const Expr& node) {
    if (node->buffer < 0) return node;
    ExprNode copy = *node;
    copy.buffer = ids[node->buffer];
    return std::make_shared<const ExprNode>(std::move(copy));
  });
  return kernel;
}

void rewrite_kernel(Kernel& kernel, const std::function<Expr(const Expr&)>& edit) {
  if (kernel.body) kernel.body = rewrite(kernel.body, edit);
  kernel.epilogue = rewrite(kernel.epilogue, edit);
  if (!kernel.live) return;
  kernel.live->begin = rewrite(kernel.live->begin, edit);
  kernel.live->end = rewrite(kernel.live->end, edit);
}

std::optional<Kernel> inlined(const Kernel& producer, Kernel reader) {
  size_t reads = 0;
  for (const Expr& part : {reader.body, reader.epilogue}) {
    if (part) reads += points_read(part, producer.output).size();
  }
  if (size_of(reader) + reads * size_of(producer) > kMaxFusedNodes) return std::nullopt;
  std::map<std::vector<Index>, Expr> values;
  rewrite_kernel(reader, [&](const Expr& node) {
    if (node->op != Op::read || node->buffer != producer.output) return node;
    Expr& value = values[node->indices];
    if (value) return value;
    Substitution point;
    for (int axis = 0; axis < node->indices.size(); ++axis) point[axis] = node->indices[axis];
    return value = substitute(producer.epilogue, point);
  });
  const auto fits = [](const Index& index) {
    return magnitude_of(index) <= INT32_MAX && is_simple(index);
  };
  return all_indices(reader, fits) ? std::optional(std::move(reader)) : std::nullopt;
}

void drop_unwritten_temporaries(Definition& definition) {
  std::set<int> written;
  for (const Kernel& kernel : definition.kernels) written.insert(kernel.output);
  std::vector<int> ids;
  for (Buffer& buffer : std::exchange(definition.buffers, {})) {
    const bool stays =
        buffer.role != Role::temporary || written.contains(static_cast<int>(ids.size()));
    ids.push_back(stays ? definition.add_buffer(std::move(buffer)) : -1);
  }
  for (Kernel& kernel : definition.kernels) kernel = renumber_buffers(std::move(kernel), ids);
}

}  // namespace opsmith
