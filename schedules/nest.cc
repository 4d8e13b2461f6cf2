#include "schedules/nest.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "compiler/ir/operands.h"
#include "compiler/lower/cuda_launches.h"
#include "compiler/lower/dependences.h"
#include "compiler/lower/placement.h"

namespace opsmith {
namespace {

// The distance between the lowest and highest value while each axis runs over its tile.
int64_t span(const Index& index, const Shape& tile) {
  int64_t total = 0;
  for (const auto& [atom, coefficient] : index.terms()) {
    const int64_t inner =
        atom.operand ? span(*atom.operand, tile) : int64_t{tile[atom.variable]} - 1;
    const int64_t moves =
        atom.kind == Atom::Kind::quotient ? inner / atom.size : smaller(inner, atom.size - 1);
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

// How many loops are around all the call-time kernels from one to the other.
int common_loops(const Definition& definition, const Schedule& schedule, int one, int other) {
  int loops = static_cast<int>(schedule.kernels[one].loops.size());
  for (int id = std::min(one, other); id < std::max(one, other); ++id) {
    if (!runs_at_load(definition, definition.kernels[id]))
      loops = std::min(loops, schedule.kernels[id].inside);
  }
  return loops;
}

std::vector<int> levels_of(const Definition& definition, const Schedule& schedule) {
  std::vector<int> levels(definition.buffers.size());
  for (int id = 0; id < definition.kernels.size(); ++id) {
    const int output = definition.kernels[id].output;
    if (schedule.kernels[id].inside == 0 || definition.buffers[output].role != Role::temporary)
      continue;
    if (const std::vector<Read> reads = reads_of(definition, id); !reads.empty())
      levels[output] = common_loops(definition, schedule, id, reads.back().reader);
  }
  return levels;
}

}  // namespace

std::vector<Nest> Nest::all_of(const Definition& applied, const Schedule& schedule,
                               Backend backend) {
  const std::vector<Place> places =
      place_kernels(applied, backend == Backend::cuda ? cuda::with_attention_apart(schedule.kernels)
                                                      : schedule.kernels);
  const std::vector<int> levels = levels_of(applied, schedule);
  std::vector<Nest> nests;
  std::vector<int> ids;
  for (int id = 0; id < applied.kernels.size(); ++id) {
    const Kernel& kernel = applied.kernels[id];
    if (runs_at_load(applied, kernel)) continue;
    ids.push_back(id);
    Nest& nest = nests.emplace_back(Nest(applied, kernel, schedule.kernels[id], levels));
    nest.shared_ = static_cast<int>(places[id].shared);
    for (const Loop& loop : std::span(nest.schedule_.loops).first(nest.shared_)) {
      if (std::ranges::count(places[id].halos, loop.axis) == 0) continue;
      nest.repeats_ *=
          1.0 * loop.extent * places[id].span(loop.axis) / kernel.axes[loop.axis].extent;
    }
  }
  for (size_t at = 0; at < nests.size(); ++at) {
    std::set<const Buffer*> counted;
    for (const Access& access : nests[at].accesses_) counted.insert(access.buffer);
    for (size_t other = 0; other < nests.size(); ++other) {
      const int loops = common_loops(applied, schedule, ids[at], ids[other]);
      if (other != at && loops > 0) nests[at].add_neighbour(nests[other], loops, counted);
    }
  }
  return nests;
}

Nest::Nest(const Definition& definition, const Kernel& kernel, const KernelSchedule& schedule,
           const std::vector<int>& levels)
    : kernel_(kernel),
      schedule_(schedule),
      bytes_(schedule.loops.size() + 1),
      neighbours_bytes_(bytes_.size()) {
  find_accesses(definition, levels);
  for (int at = depth(); at >= 0; --at) {
    const Shape steps = tile(at);
    for (int access = 0; access < kAccesses; ++access) {
      const Buffer* buffer = accesses_[access].buffer;
      if (!buffer) continue;
      // Each block of a temporary takes the memory of the one before.
      bytes_[at][access] = at < std::min(level(access), depth())
                               ? bytes_[at + 1][access]
                               : elements(access, steps) * bit_size(buffer->type.dtype) / 8;
    }
  }
}

void Nest::add_neighbour(const Nest& other, int loops, std::set<const Buffer*>& counted) {
  for (int access = 0; access < kAccesses; ++access) {
    if (!counted.insert(other.accesses_[access].buffer).second) continue;
    for (int at = 0; at <= loops; ++at) neighbours_bytes_[at] += other.bytes(access, at);
  }
}

bool Nest::is_temporary(int access) const {
  return accesses_[access].buffer && accesses_[access].buffer->role == Role::temporary;
}

Shape Nest::tile(int depth) const {
  Shape steps(kernel_.axes.size(), 1);
  for (const Loop& loop : std::span(schedule_.loops).subspan(depth))
    steps[loop.axis] = std::min(steps[loop.axis] * loop.extent, kernel_.axes[loop.axis].extent);
  return steps;
}

void Nest::find_accesses(const Definition& definition, const std::vector<int>& levels) {
  const std::vector<Expr> operands = operands_of(kernel_);
  const Expr& value = kernel_.body ? kernel_.body : kernel_.epilogue;
  std::array<Expr, 2> reads;
  reads[0] = largest_read(definition, operands.empty() ? value : operands[0]);
  reads[1] = operands.size() > 1 ? largest_read(definition, operands[1])
                                 : largest_read(definition, value, reads[0]);
  for (size_t at = 0; at < reads.size(); ++at) {
    if (const Expr& read = reads[at])
      accesses_[at] = {&definition.buffers[read->buffer], read->indices, levels[read->buffer]};
  }
  accesses_[2] = {&definition.buffers[kernel_.output], kernel_.store, levels[kernel_.output]};
}

double Nest::elements(int access, const Shape& tile) const {
  const auto& [buffer, indices, level] = accesses_[access];
  if (!buffer) return 0;
  // The bounding box is too large for strided reads, and the count of points for sliding windows.
  double box = 1;
  for (size_t at = 0; at < indices.size(); ++at) {
    box *= std::min<int64_t>(span(indices[at], tile) + 1, buffer->type.shape[at]);
  }
  double visited = 1;
  for (int axis = 0; axis < tile.size(); ++axis) {
    const auto uses_axis = [&](const Index& index) { return index.uses(axis); };
    if (tile[axis] > 1 && std::ranges::any_of(indices, uses_axis)) visited *= tile[axis];
  }
  return std::min(box, visited);
}

double Nest::run_bytes(int access, const Shape& tile) const {
  const auto& [buffer, indices, level] = accesses_[access];
  double run = buffer ? bit_size(buffer->type.dtype) / 8.0 : 1;
  for (size_t at = indices.size(); at-- > 0;) {
    const int64_t extent = buffer->type.shape[at];
    const int64_t touched = std::min(span(indices[at], tile) + 1, extent);
    run *= touched;
    if (touched < extent) break;
  }
  return run;
}

const Stage* Nest::stage(int access) const {
  const auto found = std::ranges::find(schedule_.stages, access, &Stage::operand);
  return found == schedule_.stages.end() ? nullptr : &*found;
}

int Nest::register_depth() const {
  const auto is_in_registers = [](const Loop& loop) {
    return loop.kind == LoopKind::unroll || loop.kind == LoopKind::vector || loop.extent == 1;
  };
  int at = depth();
  while (at > 0 && is_in_registers(schedule_.loops[at - 1])) --at;
  return at;
}

Nest::Accumulation Nest::accumulation() const {
  Accumulation result;
  const int registers = register_depth();
  bool adjacent = true;
  for (int at = depth() - 1; at >= 0; --at) {
    const Loop& loop = schedule_.loops[at];
    if (loop.kind == LoopKind::thread || loop.kind == LoopKind::vector || loop.extent == 1)
      continue;
    adjacent = adjacent && (at >= registers || reduces(loop));
    if (reduces(loop)) (adjacent ? result.life : result.passes) *= loop.extent;
  }
  return result;
}

int Nest::depth_that_fits(double capacity) const {
  int at = 0;
  while (at < depth() && total_bytes(at) > capacity) ++at;
  return at;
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
  return bytes(0, depth) + bytes(1, depth) + bytes(2, depth) + neighbours_bytes_[depth];
}

double Nest::step(int access, const Loop& loop) const {
  const auto& [buffer, indices, level] = accesses_[access];
  Shape tile(kernel_.axes.size(), 1);
  tile[loop.axis] = loop.stride + 1;
  double position = 0;
  for (size_t at = 0; at < indices.size(); ++at) {
    position = position * buffer->type.shape[at] + span(indices[at], tile);
  }
  return position;
}

}  // namespace opsmith
