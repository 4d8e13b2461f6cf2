#include "tuner/nest.h"

#include <algorithm>
#include <cmath>

#include "compiler/schedule/operands.h"

namespace opsmith {
namespace {

// The distance between the lowest and highest value while each axis runs over its tile.
int64_t span(const Index& index, const std::vector<int64_t>& tile) {
  int64_t total = 0;
  for (const auto& [atom, coefficient] : index.terms()) {
    const int64_t inner = atom.operand ? span(*atom.operand, tile) : tile[atom.variable] - 1;
    const int64_t moves =
        atom.kind == Atom::Kind::quotient ? inner / atom.size : std::min(inner, atom.size - 1);
    total += moves * std::abs(coefficient);
  }
  return total;
}

// The largest tensor that `expr` reads, other than `except`.
Expr largest_read(const Definition& definition, const Expr& expr, const Expr& except = nullptr) {
  Expr largest;
  const auto size = [&](const Expr& read) { return definition.buffers[read->buffer].type.bytes(); };
  visit(expr, [&](const Expr& node) {
    if (node->op != Op::read || definition.buffers[node->buffer].role == Role::table) return;
    if (except && node->buffer == except->buffer) return;
    if (!largest || size(node) > size(largest)) largest = node;
  });
  return largest;
}

}  // namespace

Nest::Nest(const Definition& definition, const Kernel& kernel, const KernelSchedule& schedule)
    : kernel_(kernel), schedule_(schedule), bytes_(schedule.loops.size() + 1) {
  find_accesses(definition);
  std::vector<int64_t> tile(kernel.axes.size(), 1);
  for (int at = depth(); at >= 0; --at) {
    if (at < depth()) {
      const Loop& loop = schedule.loops[at];
      tile[loop.axis] = std::min(tile[loop.axis] * loop.extent, kernel.axes[loop.axis].extent);
    }
    for (int access = 0; access < kAccesses; ++access) {
      bytes_[at][access] = footprint(accesses_[access], tile);
    }
  }
}

void Nest::find_accesses(const Definition& definition) {
  const std::vector<Expr> operands = operands_of(kernel_);
  const Expr& value = kernel_.body ? kernel_.body : kernel_.epilogue;
  std::array<Expr, 2> reads;
  reads[0] = largest_read(definition, operands.empty() ? value : operands[0]);
  reads[1] = operands.size() > 1 ? largest_read(definition, operands[1])
                                 : largest_read(definition, value, reads[0]);
  for (size_t at = 0; at < reads.size(); ++at) {
    if (reads[at]) accesses_[at] = {&definition.buffers[reads[at]->buffer], reads[at]->indices};
  }
  accesses_[2] = {&definition.buffers[kernel_.output], kernel_.store};
}

double Nest::footprint(const Access& access, const std::vector<int64_t>& tile) const {
  if (!access.buffer) return 0;
  // The bounding box is too large for strided reads, and the count of points for sliding windows.
  double box = 1;
  for (size_t at = 0; at < access.indices.size(); ++at) {
    box *= std::min(span(access.indices[at], tile) + 1, access.buffer->type.shape[at]);
  }
  double visited = 1;
  for (int axis = 0; axis < tile.size(); ++axis) {
    const auto uses_axis = [&](const Index& index) { return index.uses(axis); };
    if (tile[axis] > 1 && std::ranges::any_of(access.indices, uses_axis)) visited *= tile[axis];
  }
  return std::min(box, visited) * byte_size(access.buffer->type.dtype);
}

double Nest::points() const {
  double product = 1;
  for (const Axis& axis : kernel_.axes) product *= axis.extent;
  return product;
}

double Nest::extent_of(LoopKind kind) const {
  double product = 1;
  for (const Loop& loop : schedule_.loops) product *= loop.kind == kind ? loop.extent : 1;
  return product;
}

double Nest::trips(int depth) const {
  double product = 1;
  for (int at = 0; at < depth; ++at) product *= schedule_.loops[at].extent;
  return product;
}

double Nest::total_bytes(int depth) const {
  return bytes(0, depth) + bytes(1, depth) + bytes(2, depth);
}

double Nest::step(int access, const Loop& loop) const {
  const auto& [buffer, indices] = accesses_[access];
  std::vector<int64_t> tile(kernel_.axes.size(), 1);
  tile[loop.axis] = loop.stride + 1;
  double position = 0;
  for (size_t at = 0; at < indices.size(); ++at) {
    position = position * buffer->type.shape[at] + span(indices[at], tile);
  }
  return position;
}

}  // namespace opsmith
