#include "compiler/ir/traffic.h"

#include <algorithm>

#include "compiler/ir/substitution.h"

namespace opsmith {

double bytes_moved(const Definition& definition) {
  std::vector<double> elements(definition.buffers.size());
  for (const Kernel& kernel : definition.kernels) {
    visit_kernel(kernel, [&](const Expr& node) {
      if (node->buffer < 0) return;
      double points = 1;
      for (int axis = 0; axis < kernel.axes.size(); ++axis)
        points *= uses(node, axis) ? static_cast<double>(kernel.axes[axis].extent.most()) : 1;
      elements[node->buffer] += points;
    });
  }
  double bytes = 0;
  for (const int id : definition.operands()) {
    const TensorType& type = definition.buffers[id].type;
    bytes +=
        std::min(static_cast<double>(type.bytes().most()), elements[id] * bit_size(type.dtype) / 8);
  }
  for (const int id : definition.results())
    bytes += static_cast<double>(definition.buffers[id].type.bytes().most());
  return bytes;
}

}  // namespace opsmith
