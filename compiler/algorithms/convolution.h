#pragma once

#include <array>
#include <optional>

#include "compiler/ir/definition.h"

// A 3x3 stride-1 convolution with constant weights, found in a definition by its structure.
namespace opsmith {

constexpr int kTaps = 3;

struct Convolution {
  // The image depends on these two axes only through position + dilation * tap.
  struct Window {
    int position = -1;
    int tap = -1;
    int64_t dilation = 1;
  };

  Kernel kernel;
  Expr image;
  Expr weights;
  std::vector<Window> windows;
  std::vector<int> batch;
  int channel = -1;
  int filter = -1;

  Size extent(int axis) const { return kernel.axes[axis].extent; }
  // The image under the first tap, with the batch, position and channel axes at `at`. It is zero at
  // positions that no tap reaches.
  Expr pixel(Substitution at) const;
};

// For a definition whose first kernel is one, in f32.
std::optional<Convolution> match_convolution(const Definition& definition);

// Cuts a convolution's outputs into square tiles. A dilated window is a dense one in each of
// `dilation` interleaved phases, and a tile lies in one of them.
class Tiling {
 public:
  Tiling(const Convolution& conv, int edge);

  Size count() const { return element_count(grid_); }
  // The batch and position axes at `steps` from the corner of a tile. The last tiles overshoot.
  Substitution locate(const Index& tile, const std::array<Index, 2>& steps) const;

 private:
  const Convolution& conv_;
  int edge_;
  Shape grid_;
};

}  // namespace opsmith
