#include "compiler/lower/shared_block.h"

#include <algorithm>

namespace opsmith {
namespace {

// Neighbouring dimensions, [begin, end).
struct Dims {
  ptrdiff_t begin = 0;
  ptrdiff_t end = 0;

  template <typename T>
  std::vector<T> of(const std::vector<T>& all) const {
    return {all.begin() + begin, all.begin() + end};
  }

  template <typename T>
  void replace(std::vector<T>& all, T value) const {
    all.insert(all.erase(all.begin() + begin, all.begin() + end), std::move(value));
  }
};

// The dimensions of the kernel's output that its first axis spells out.
std::optional<Dims> dims_of_first_axis(const Kernel& kernel, const Shape& shape) {
  for (ptrdiff_t begin = 0; begin < std::ssize(shape); ++begin) {
    for (Dims dims{begin, begin + 1}; dims.end <= std::ssize(shape); ++dims.end) {
      if (flatten(dims.of(kernel.store), dims.of(shape)) == kernel.variable(0) &&
          element_count(dims.of(shape)) == kernel.axes[0].extent) {
        return dims;
      }
    }
  }
  return std::nullopt;
}

bool shrink_temporary(Definition& definition, Kernel& writer, int64_t block) {
  const int id = writer.output;
  const Shape shape = definition.buffers[id].type.shape;
  const std::optional<Dims> dims = dims_of_first_axis(writer, shape);
  if (!dims || !bounds_inside(writer.store, shape).empty()) return false;
  const Index step = writer.variable(0);
  const auto shrink = [&](const Expr& node) {
    if (node->buffer != id) return node;
    std::vector<Index> indices = node->indices;
    dims->replace(indices, step % block);
    return read(node->type, id, indices);
  };
  for (Kernel& reader : definition.kernels) {
    if (reader.body) reader.body = rewrite(reader.body, shrink);
    reader.epilogue = rewrite(reader.epilogue, shrink);
  }
  Buffer& buffer = definition.buffers[id];
  buffer.role = Role::local;
  dims->replace(writer.store, step % block);
  dims->replace(buffer.type.shape, block);
  if (dims->end < std::ssize(shape)) pad_rows(buffer.type);
  return true;
}

// Whether later kernels read each element of the writer's output only in the step that wrote it.
bool is_read_in_step(const Definition& definition, const Kernel& writer) {
  const Shape& shape = definition.buffers[writer.output].type.shape;
  const std::optional<Dims> dims = dims_of_first_axis(writer, shape);
  bool in_step = true;
  const auto see = [&](const Expr& node) {
    if (node->buffer != writer.output) return;
    in_step = in_step && dims && node->op == Op::read &&
              flatten(dims->of(node->indices), dims->of(shape)) == writer.variable(0);
  };
  for (const Kernel& reader : definition.kernels) {
    if (reader.body) visit(reader.body, see);
    visit(reader.epilogue, see);
  }
  return in_step;
}

}  // namespace

void pad_rows(TensorType& type) {
  constexpr int64_t kLine = 64;
  const int size = byte_size(type.dtype);
  if (type.shape.back() * size % (4 * kLine) == 0) type.shape.back() += kLine / size;
}

std::optional<Definition> share_outer_loop(const Definition& definition, int64_t block) {
  Definition shared = definition;
  std::vector<Kernel*> kernels;
  for (Kernel& kernel : shared.kernels) {
    if (shared.buffers[kernel.output].role == Role::prepared) continue;
    kernels.push_back(&kernel);
    if (kernel.axes.empty() || kernel.axes[0].reduces ||
        kernel.axes[0].extent != kernels[0]->axes[0].extent) {
      return std::nullopt;
    }
  }
  if (kernels.size() < 2) return std::nullopt;
  for (Kernel* kernel : kernels) {
    if (!is_read_in_step(shared, *kernel)) return std::nullopt;
    if (shared.buffers[kernel->output].role == Role::temporary &&
        !shrink_temporary(shared, *kernel, block)) {
      return std::nullopt;
    }
  }
  return shared;
}

}  // namespace opsmith
