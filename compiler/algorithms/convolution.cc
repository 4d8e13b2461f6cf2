#include "compiler/algorithms/convolution.h"

#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

// The d for which a step of `tap` moves every index of `image` as d steps of `position` do.
std::optional<int64_t> dilation_of(const Expr& image, int position, int tap) {
  std::vector<Index> forms;
  visit(image, [&](const Expr& node) {
    forms.insert(forms.end(), node->indices.begin(), node->indices.end());
    for (const Bound& bound : node->bounds) forms.push_back(bound.index);
  });
  std::optional<int64_t> dilation;
  for (const Index& form : forms) {
    const std::optional<Size> by_position = form.stride(position);
    const std::optional<Size> by_tap = form.stride(tap);
    if (!by_position || !by_tap || by_position->varies() || by_tap->varies()) return std::nullopt;
    if (*by_position != 0 && !dilation) dilation = *by_tap / *by_position;
    if (*by_tap != *by_position * dilation.value_or(0)) return std::nullopt;
  }
  return dilation > 0 ? dilation : std::nullopt;
}

std::optional<Convolution> match(const Kernel& kernel, const Expr& image, const Expr& weights) {
  Convolution conv{kernel, image, weights};
  std::vector<int> reducing;
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    if (kernel.axes[axis].extent == 1) continue;
    if (kernel.axes[axis].reduces) {
      reducing.push_back(axis);
    } else if (!uses(weights, axis)) {
      conv.batch.push_back(axis);
    } else if (conv.filter >= 0 || uses(image, axis)) {
      return std::nullopt;
    } else {
      conv.filter = axis;
    }
  }
  for (int tap : reducing) {
    const auto slides = [&](int position) {
      const std::optional<int64_t> dilation = dilation_of(image, position, tap);
      if (!dilation || *dilation > kernel.axes[position].extent.most()) return false;
      conv.windows.push_back({position, tap, *dilation});
      return true;
    };
    const auto position = kernel.axes[tap].extent == kTaps
                              ? std::find_if(conv.batch.begin(), conv.batch.end(), slides)
                              : conv.batch.end();
    if (position != conv.batch.end()) {
      conv.batch.erase(position);
    } else if (conv.channel >= 0) {
      return std::nullopt;
    } else {
      conv.channel = tap;
    }
  }
  if (conv.windows.size() != 2 || conv.channel < 0 || conv.filter < 0) return std::nullopt;
  return conv;
}

// Points past the last tile's edge are dropped by falling outside the output, which needs each
// position axis to be a whole dimension of it.
bool stores_positions_whole(const Convolution& conv) {
  const Kernel& kernel = conv.kernel;
  return std::all_of(conv.windows.begin(), conv.windows.end(), [&](const auto& window) {
    return std::count(kernel.store.begin(), kernel.store.end(), kernel.variable(window.position)) ==
           1;
  });
}

}  // namespace

Expr Convolution::pixel(Substitution at) const {
  // Past what the kernel reads, its guards prove nothing.
  std::vector<Bound> reached;
  for (const Window& window : windows) {
    at[window.tap] = 0;
    reached.push_back(
        {at[window.position], extent(window.position) + (kTaps - 1) * window.dilation});
  }
  return guard(reached, substitute(image, at), constant(DType::f32, 0));
}

std::optional<Convolution> match_convolution(const Definition& definition) {
  const Kernel& kernel = definition.kernels[0];
  // An outlier under a tap that a transposed convolution's phase lacks would escape the safeguard.
  if (definition.kernels.size() > 1 && kernel.body && !zero_guard_of(kernel.body).empty())
    return std::nullopt;
  std::vector<Expr> operands = operands_of(kernel);
  if (operands.empty() || operands[0]->type != DType::f32 || operands[1]->type != DType::f32)
    return std::nullopt;
  if (!is_known_at_load(definition, operands[1])) std::swap(operands[0], operands[1]);
  if (!is_known_at_load(definition, operands[1])) return std::nullopt;
  std::optional<Convolution> conv = match(kernel, operands[0], operands[1]);
  return conv && stores_positions_whole(*conv) ? conv : std::nullopt;
}

Tiling::Tiling(const Convolution& conv, int edge) : conv_(conv), edge_(edge) {
  for (int axis : conv.batch) grid_.push_back(conv.extent(axis));
  for (const Convolution::Window& window : conv.windows) {
    grid_.push_back(ceil_div(conv.extent(window.position), edge * window.dilation));
    grid_.push_back(window.dilation);
  }
}

Substitution Tiling::locate(const Index& tile, const std::array<Index, 2>& steps) const {
  const std::vector<Index> place = unflatten(tile, grid_);
  Substitution at;
  size_t dim = 0;
  for (int axis : conv_.batch) at[axis] = place[dim++];
  for (size_t i = 0; i < 2; ++i, dim += 2) {
    const Convolution::Window& window = conv_.windows[i];
    at[window.position] = (place[dim] * edge_ + steps[i]) * window.dilation + place[dim + 1];
  }
  return at;
}

}  // namespace opsmith
