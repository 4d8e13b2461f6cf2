// Winograd's error follows the largest value in a tile, where a direct sum's follows the largest in
// its window. So outputs for which the two are far apart are computed again directly, and so are
// tiles that hold what is not finite.
#include "compiler/algorithms/winograd_safeguard.h"

#include <cmath>
#include <limits>

#include "compiler/algorithms/convolution.h"
#include "compiler/base/arithmetic.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

// How many times a tile's largest pixel may exceed a window's. An 8-bit image stays within it.
constexpr double kLargestContrast = 512;
// TF32 has fewer digits to spare. The small tile needs none, as it mixes only within a window.
constexpr double kLargestContrastInTf32 = 16;
// A channel's least weight. It is more than the transforms enlarge a value, so a tile's size
// overflows before they do.
constexpr double kHeadroom = 64;
// A whole filter's share is worth this much more.
constexpr double kWeightRange = 0x1p26;

Expr real(double value) { return constant(DType::f32, value); }
Expr truth(bool value) { return constant(DType::boolean, value); }
Expr less(const Expr& a, const Expr& b) { return binary(Op::less, a, b); }
Expr both(const Expr& a, const Expr& b) { return binary(Op::logical_and, a, b); }
// One instruction each, as NaN need not pass.
Expr larger(const Expr& a, const Expr& b) { return select(less(a, b), b, a); }
Expr smaller(const Expr& a, const Expr& b) { return select(less(b, a), b, a); }

Kernel sum_over(std::vector<Axis> axes) {
  return {.axes = std::move(axes), .reducer = Reducer::sum, .epilogue = reduced(DType::f32)};
}

class WinogradSafeguards {
 public:
  WinogradSafeguards(Definition& definition, const Convolution& conv, int tile, double contrast)
      : definition_(definition),
        conv_(conv),
        tiling_(conv, tile),
        tile_(tile),
        contrast_(contrast) {
    for (const int axis : conv.batch) rows_.push_back(conv.extent(axis));
    rows_.push_back(padded_extent(0));
  }

  std::vector<Safeguard> build() {
    const Safeguard weighing = weigh_channels();
    const Kernel sizes = measure_pixels(weighing.kernels.back().kernel.output);
    sizes_ = sizes.output;
    const Kernel judging = judge_tiles();
    const Expr least = definition_.read(judging.output, {0});
    return {weighing, {{{sizes}}, true}, {{{judging}, clear(least), recompute(least)}, true}};
  }

 private:
  Size padded_extent(int side) const {
    const Convolution::Window& window = conv_.windows[side];
    return round_up(conv_.extent(window.position), tile_ * window.dilation) +
           (kTaps - 1) * window.dilation;
  }

  // How much each channel matters. Every filter has an equal say, so that a large one cannot hide
  // what the others see, and no channel counts for less than any of its weights.
  Safeguard weigh_channels() {
    const int transformed = definition_.kernels[0].output;
    const Shape shape = definition_.buffers[transformed].type.shape;
    const auto size_of = [&](const Kernel& kernel, int c, int o) {
      return unary(Op::abs,
                   definition_.read(transformed, {kernel.variable(1), kernel.variable(2),
                                                  kernel.variable(c), kernel.variable(o)}));
    };
    const Axis a{"a", shape[0], true};
    const Axis b{"b", shape[1], true};
    Kernel filters = sum_over({{"o", shape[3]}, a, b, {"c", shape[2], true}});
    filters.body = size_of(filters, 3, 0);
    filters.epilogue = filters.epilogue + real(std::numeric_limits<float>::min());
    give_output(definition_, filters, "filter_size", Role::prepared);

    Kernel all = sum_over({{"o", shape[3], true}});
    all.body = definition_.read(filters.output, {all.variable(0)});
    give_output(definition_, all, "weights_size", Role::prepared);

    Kernel channels = sum_over({{"c", shape[2]}, a, b, {"o", shape[3], true}});
    channels.body =
        size_of(channels, 0, 3) / definition_.read(filters.output, {channels.variable(3)});
    const Expr scale = (definition_.read(all.output, {}) + real(1)) * real(kWeightRange);
    channels.epilogue = (channels.epilogue * scale + real(1)) * real(kHeadroom);
    give_output(definition_, channels, "channel_weight", Role::prepared);
    return {{{filters}, {all}, {channels}}};
  }

  // A pixel's size is the largest of its channels' weighted magnitudes, or -inf in the padding.
  Kernel measure_pixels(int channel_weights) {
    Kernel kernel{.axes = {{"row", element_count(rows_)},
                           {"column", padded_extent(1)},
                           {"c", conv_.extent(conv_.channel), true}},
                  .reducer = Reducer::max,
                  .epilogue = reduced(DType::f32)};
    const std::vector<Index> row = unflatten(kernel.variable(0), rows_);
    Substitution at = {{conv_.windows[0].position, row.back()},
                       {conv_.windows[1].position, kernel.variable(1)},
                       {conv_.channel, kernel.variable(2)}};
    for (size_t dim = 0; dim < conv_.batch.size(); ++dim) at[conv_.batch[dim]] = row[dim];
    const Expr value = conv_.pixel(at);
    const Expr weight = definition_.read(channel_weights, {kernel.variable(2)});
    const Expr size = unary(Op::abs, without_zero_guard(value)) * weight;
    kernel.body = guard(zero_guard_of(value), size, identity_of(Reducer::max, DType::f32));
    give_output(definition_, kernel, "pixel_size", Role::temporary);
    return kernel;
  }

  // These take a tile from the first axis, and a place in it.
  Substitution locate(const Index& i, const Index& j) const {
    return tiling_.locate(Index::variable(0, tiling_.count()), {i, j});
  }

  Expr pixel_size(const Index& i, const Index& j) const {
    const Substitution at = locate(i, j);
    std::vector<Index> row;
    for (const int axis : conv_.batch) row.push_back(at.at(axis));
    row.push_back(at.at(conv_.windows[0].position));
    return definition_.read(sizes_, {flatten(row, rows_), at.at(conv_.windows[1].position)});
  }

  Expr is_output(const Index& i, const Index& j) const {
    const Substitution at = locate(i, j);
    std::vector<Bound> inside;
    for (const Convolution::Window& window : conv_.windows)
      inside.push_back({at.at(window.position), conv_.extent(window.position)});
    return guard(inside, truth(true), truth(false));
  }

  // Gives the least size that a tile's windows need: 0 if all have it, and infinity if the tile is
  // not finite.
  Kernel judge_tiles() {
    const int edge = tile_ + kTaps - 1;
    Expr total = real(0);
    // The largest of three pixels down each column.
    std::vector<std::vector<Expr>> strips(tile_);
    for (int j = 0; j < edge; ++j) {
      std::vector<Expr> column = {pixel_size(0, j)};
      Expr sum = column[0];
      for (int i = 1; i < edge; ++i) sum = sum + column.emplace_back(pixel_size(i, j));
      total = total + sum;
      for (int i = 0; i < tile_; ++i)
        strips[i].push_back(larger(larger(column[i], column[i + 1]), column[i + 2]));
    }
    const Expr infinity = real(HUGE_VAL);
    Expr peak = real(0);
    Expr faintest = infinity;
    for (int i = 0; i < tile_; ++i) {
      for (int j = 0; j < tile_; ++j) {
        const Expr window = larger(larger(strips[i][j], strips[i][j + 1]), strips[i][j + 2]);
        if (i % (tile_ - 1) == 0 && j % (tile_ - 1) == 0) peak = larger(peak, window);
        faintest = smaller(faintest, select(is_output(i, j), window, infinity));
      }
    }
    const Expr least = peak * real(1 / contrast_);
    return {.axes = {{"t", tiling_.count()}},
            .epilogue = select(less(total, infinity), select(less(faintest, least), least, real(0)),
                               infinity),
            .output = definition_.add_buffer({"least_size", {DType::f32, {1}}, Role::local}),
            .store = {0}};
  }

  // Of the window at a point of `by_tile`.
  Expr window_size() const {
    Expr size = real(0);
    for (int tap = 0; tap < kTaps * kTaps; ++tap) {
      size = larger(size, pixel_size(Index::variable(1, tile_) + tap / kTaps,
                                     Index::variable(2, tile_) + tap % kTaps));
    }
    return size;
  }

  // The convolution over a tile's outputs.
  Kernel by_tile() const {
    const Kernel& direct = conv_.kernel;
    Kernel kernel{.axes = {{"t", tiling_.count()},
                           {"i", tile_},
                           {"j", tile_},
                           {"o", conv_.extent(conv_.filter)}},
                  .reducer = Reducer::sum,
                  .output = direct.output};
    Substitution at = locate(kernel.variable(1), kernel.variable(2));
    at[conv_.filter] = kernel.variable(3);
    for (int axis = 0; axis < direct.axes.size(); ++axis) {
      if (!direct.axes[axis].reduces) continue;
      kernel.axes.push_back(direct.axes[axis]);
      at[axis] = kernel.variable(static_cast<int>(kernel.axes.size()) - 1);
    }
    kernel.body = substitute(conv_.image * conv_.weights, at);
    kernel.epilogue = substitute(direct.epilogue, at);
    for (const Index& index : direct.store) kernel.store.push_back(index.substitute(at));
    return kernel;
  }

  // A window of zeros sums to zero. That spares a blank margin's tiles the direct sum.
  ConditionalKernel clear(const Expr& least) const {
    Kernel kernel = by_tile();
    std::erase_if(kernel.axes, [](const Axis& axis) { return axis.reduces; });
    kernel.reducer = Reducer::none;
    kernel.body = nullptr;
    kernel.epilogue = rewrite(
        kernel.epilogue, [](const Expr& node) { return node->op == Op::reduced ? real(0) : node; });
    const Expr blank = binary(Op::equal, window_size(), real(0));
    return {kernel,
            {less(real(0), least), both(is_output(kernel.variable(1), kernel.variable(2)), blank)}};
  }

  ConditionalKernel recompute(const Expr& least) const {
    const Kernel kernel = by_tile();
    const Expr size = window_size();
    const Expr unsound = binary(Op::logical_or, both(less(real(0), size), less(size, least)),
                                binary(Op::equal, least, real(HUGE_VAL)));
    return {
        kernel,
        {less(real(0), least), both(is_output(kernel.variable(1), kernel.variable(2)), unsound)}};
  }

  Definition& definition_;
  const Convolution& conv_;
  Tiling tiling_;
  int tile_;
  double contrast_;
  // The batch axes and the padded image's rows, which are one axis of `sizes_`.
  Shape rows_;
  int sizes_ = -1;
};

}  // namespace

std::vector<Safeguard> winograd_safeguards(Definition& rewritten, const Definition& original,
                                           const Parameters& parameters, const Target& target) {
  const int tile = static_cast<int>(parameters.at("tile"));
  const bool tf32 = target.backend == Backend::cuda && target.allow_tf32;
  const double contrast = tf32 && tile > 2 ? kLargestContrastInTf32 : kLargestContrast;
  return WinogradSafeguards(rewritten, match_convolution(original).value(), tile, contrast).build();
}

}  // namespace opsmith
