#pragma once

#include "compiler/ir/expr.h"

namespace opsmith {

enum class Role {
  input,      // given at each call
  constant,   // given once, at load
  output,     // each element is written by exactly one kernel
  temporary,  // the same, for later kernels to read
  table,      // small and known now, in `values`; read only at indices that unrolling fixes
  // These three come from lowering.
  prepared,   // computed at load from constants, and kept
  local,      // private to a CPU thread or a CUDA block (shared memory)
  registers,  // private to a thread, and accessed only at offsets that unrolling fixes
};

struct Buffer {
  // For people to read; it never reaches generated code.
  std::string name;
  TensorType type;
  Role role = Role::temporary;
  std::vector<double> values;
  // Local buffers of different phases are never in use at once, and share memory. Phase 0 lasts
  // throughout.
  int phase = 0;
};

struct Axis {
  std::string name;
  Size extent = 1;
  bool reduces = false;
};

enum class Reducer { none, sum, max, min };

// Marks the steps of an axis that are without effect at some points, such as masked keys. That
// holds only where all the kernels that have a LiveRange skip them.
struct LiveRange {
  int axis = 0;
  // Two i32 over the spatial axes. Only the steps in [begin, end) matter.
  Expr begin;
  Expr end;
  // How many kernels have one.
  size_t kernels = 0;
};

// For each point of the spatial axes:
//   buffers[output][store] = epilogue(reducer of body over the reduction axes)
// With Reducer::none there are no reduction axes and no body, and the epilogue is the whole value.
struct Kernel {
  // An axis's position is its variable's id. Spatial axes come first.
  std::vector<Axis> axes;
  Reducer reducer = Reducer::none;
  // Never f16 or bf16.
  Expr body;
  Expr epilogue;
  int output = -1;
  // Reaches no element twice. A point that falls outside the output is skipped, epilogue included.
  // Operators give the spatial axes in order; algorithms need not, and may write only a part.
  std::vector<Index> store;
  // Only algorithms give one.
  std::optional<LiveRange> live;

  Index variable(int axis) const { return Index::variable(axis, axes[axis].extent); }
};

// What a task computes: kernels that run in order. Buffers are dense and row-major, and empty only
// at an end of a range. Inputs and constants come first, in the order of the task's operands;
// outputs are in result order.
struct Definition {
  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;

  int add_buffer(Buffer buffer);
  Expr read(int buffer, std::vector<Index> indices) const;
  // `otherwise` where an index falls outside the buffer.
  Expr read_or(int buffer, std::vector<Index> indices, Expr otherwise) const;
  // Inputs and constants.
  std::vector<int> operands() const;
  std::vector<int> results() const;
};

// The conditions for `indices` to lie inside `shape`, less those that always hold.
std::vector<Bound> bounds_inside(const std::vector<Index>& indices, const Shape& shape);
// The value that a reduction starts from.
Expr identity_of(Reducer reducer, DType type);
// Op::add, Op::max or Op::min.
Op combiner_of(Reducer reducer);
std::string_view name_of(Reducer reducer);
// Arithmetic operations in one call, at the largest extents; a multiply-add counts two.
double operation_count(const Definition& definition);
// The points of all its kernels, reduction axes included.
Size work_of(const Definition& definition);
// Those that it depends on, sorted.
std::vector<Dimension> dimensions_of(const Definition& definition);
// The same buffers, kernels and axes, with the given dimensions fixed.
Definition definition_at(Definition definition, const Extents& extents);
std::string to_string(const Definition& definition);

}  // namespace opsmith
