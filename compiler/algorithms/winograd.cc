// Winograd's F(tile, 3) in two dimensions. It gives four kernels in place of the first, where a and
// b run over tile + 2 and t over all tiles:
//   weights   U[a, b, c, o]   axes c, o, a, b
//   input     V[a, b, t, c]   axes t, c, a, b
//   product   M[a, b, t, o]   axes t, a, b, o; sums over c
//   output                    axes t, o, i, j; carries the epilogue
// The transforms have no reduction axes. They read tables, so their last two axes must be unrolled.
#include <algorithm>

#include "compiler/algorithms/algorithm.h"
#include "compiler/algorithms/convolution.h"
#include "compiler/algorithms/winograd_safeguard.h"

namespace opsmith {
namespace {

struct Transforms {
  Buffer weights;  // G
  Buffer input;    // B transposed
  Buffer output;   // A transposed
};

// The Toom-Cook construction on finite points and infinity. Those for a tile of 4 are exact in
// binary and lose less precision than 0, ±1, ±2.
Transforms transforms_for(int tile) {
  const std::vector<double> points =
      tile == 2 ? std::vector{0.0, 1.0, -1.0} : std::vector{0.0, 0.625, -0.625, 1.5, -1.5};
  const int64_t size = tile + kTaps - 1;
  const auto table = [](const char* name, int64_t rows, int64_t columns) {
    return Buffer{
        name, {DType::f32, {rows, columns}}, Role::table, std::vector<double>(rows * columns)};
  };
  Transforms made{table("G", size, kTaps), table("BT", size, size), table("AT", tile, size)};
  for (int row = 0; row < size; ++row) {
    const bool finite = row < points.size();
    double* polynomial = &made.input.values[row * size];
    polynomial[0] = 1;
    double at_point = 1;
    for (int other = 0; other < points.size(); ++other) {
      if (other == row) continue;
      for (int64_t power = size - 1; power >= 0; --power) {
        polynomial[power] =
            (power > 0 ? polynomial[power - 1] : 0) - points[other] * polynomial[power];
      }
      if (finite) at_point *= points[row] - points[other];
    }
    double power = 1;
    for (int i = 0; finite && i < std::max(tile, kTaps); ++i, power *= points[row]) {
      if (i < kTaps) made.weights.values[row * kTaps + i] = power / at_point;
      if (i < tile) made.output.values[i * size + row] = power;
    }
  }
  made.weights.values.back() = made.output.values.back() = 1;
  return made;
}

// (T X T^t)[row, column]. The inner sums do not depend on `column`, so unrolled points share them.
// Terms run downwards, which starts most sums with a coefficient of one.
Expr transform(const Definition& definition, int table, const Index& row, const Index& column,
               const std::function<Expr(int, int)>& element) {
  const int size = static_cast<int>(definition.buffers[table].type.shape[1]);
  const auto combine = [&](const Index& output, const std::function<Expr(int)>& term) {
    Expr sum;
    for (int i = size - 1; i >= 0; --i) {
      const Expr product = definition.read(table, {output, i}) * term(i);
      sum = sum ? sum + product : product;
    }
    return sum;
  };
  return combine(column, [&](int j) { return combine(row, [&](int i) { return element(i, j); }); });
}

class WinogradBuilder {
 public:
  WinogradBuilder(const Definition& definition, const Convolution& conv, int tile)
      : direct_(conv.kernel),
        conv_(conv),
        tiling_(conv, tile),
        tile_(tile),
        size_(tile + kTaps - 1),
        tiles_(tiling_.count()),
        channels_(conv.extent(conv.channel)),
        filters_(conv.extent(conv.filter)),
        result_{definition.buffers} {}

  Definition build() {
    const Transforms tables = transforms_for(tile_);
    const int weights = transform_weights(result_.add_buffer(tables.weights));
    const int input = transform_input(result_.add_buffer(tables.input));
    transform_output(result_.add_buffer(tables.output), multiply(input, weights));
    return result_;
  }

 private:
  int finish(Kernel kernel, const char* name, const std::vector<int>& dims) {
    Shape shape;
    for (int axis : dims) {
      shape.push_back(kernel.axes[axis].extent);
      kernel.store.push_back(kernel.variable(axis));
    }
    kernel.output = result_.add_buffer({name, {DType::f32, shape}});
    result_.kernels.push_back(kernel);
    return kernel.output;
  }

  int transform_weights(int table) {
    Kernel kernel{.axes = {{"c", channels_}, {"o", filters_}, {"a", size_}, {"b", size_}}};
    kernel.epilogue =
        transform(result_, table, kernel.variable(2), kernel.variable(3), [&](int i, int j) {
          return substitute(conv_.weights, {{conv_.channel, kernel.variable(0)},
                                            {conv_.filter, kernel.variable(1)},
                                            {conv_.windows[0].tap, i},
                                            {conv_.windows[1].tap, j}});
        });
    return finish(kernel, "U", {2, 3, 0, 1});
  }

  int transform_input(int table) {
    Kernel kernel{.axes = {{"t", tiles_}, {"c", channels_}, {"a", size_}, {"b", size_}}};
    kernel.epilogue =
        transform(result_, table, kernel.variable(2), kernel.variable(3), [&](int i, int j) {
          Substitution at = tiling_.locate(kernel.variable(0), {i, j});
          at[conv_.channel] = kernel.variable(1);
          return conv_.pixel(at);
        });
    return finish(kernel, "V", {2, 3, 0, 1});
  }

  int multiply(int input, int weights) {
    Kernel kernel{.axes = {{"t", tiles_},
                           {"a", size_},
                           {"b", size_},
                           {"o", filters_},
                           {"c", channels_, true}},
                  .reducer = Reducer::sum};
    const auto at = [&](int axis) { return kernel.variable(axis); };
    kernel.body = result_.read(input, {at(1), at(2), at(0), at(4)}) *
                  result_.read(weights, {at(1), at(2), at(4), at(3)});
    kernel.epilogue = reduced(DType::f32);
    return finish(kernel, "M", {1, 2, 0, 3});
  }

  void transform_output(int table, int product) {
    Kernel kernel{.axes = {{"t", tiles_}, {"o", filters_}, {"i", tile_}, {"j", tile_}},
                  .output = direct_.output};
    const Expr sum =
        transform(result_, table, kernel.variable(2), kernel.variable(3), [&](int a, int b) {
          return result_.read(product, {a, b, kernel.variable(0), kernel.variable(1)});
        });
    Substitution at = tiling_.locate(kernel.variable(0), {kernel.variable(2), kernel.variable(3)});
    at[conv_.filter] = kernel.variable(1);
    kernel.epilogue = rewrite(substitute(direct_.epilogue, at), [&](const Expr& node) {
      return node->op == Op::reduced ? sum : node;
    });
    for (const Index& index : direct_.store) kernel.store.push_back(index.substitute(at));
    // Lowering may lengthen a temporary's rows, so its shape alone would let points past the edge
    // in.
    const Buffer& output = result_.buffers[kernel.output];
    if (output.role == Role::temporary) {
      kernel.epilogue = guard(bounds_inside(kernel.store, output.type.shape), kernel.epilogue,
                              constant(kernel.epilogue->type, 0));
    }
    result_.kernels.push_back(kernel);
  }

  const Kernel& direct_;
  const Convolution& conv_;
  Tiling tiling_;
  int tile_;
  int64_t size_;
  Size tiles_;
  int64_t channels_;
  int64_t filters_;
  Definition result_;
};

std::optional<Definition> winograd(const Definition& definition, const Parameters& parameters) {
  const int64_t tile = parameters.at("tile");
  const std::optional<Convolution> conv = match_convolution(definition);
  if (!conv || (tile != 2 && tile != 4)) return std::nullopt;
  Definition result = WinogradBuilder(definition, *conv, static_cast<int>(tile)).build();
  result.kernels.insert(result.kernels.end(), definition.kernels.begin() + 1,
                        definition.kernels.end());
  return result;
}

// Thinner products leave most of the time to the transforms, or to reading the larger weights.
bool saves_much(const Convolution& conv, int tile) {
  constexpr int64_t kLeastChannels = 32;
  constexpr int64_t kLeastTiles = 9;
  constexpr double kMostWork = 0.7;
  const int64_t tiles = Tiling(conv, tile).count();
  const int64_t channels = conv.extent(conv.channel);
  const int64_t filters = conv.extent(conv.filter);
  const double operations =
      2.0 * tiles * (tile + kTaps - 1) * (tile + kTaps - 1) * channels * filters;
  return tiles >= kLeastTiles && std::min(channels, filters) >= kLeastChannels &&
         operations <= kMostWork * operation_count({.kernels = {conv.kernel}});
}

std::optional<Offer> offer(const Definition& definition, const Target& target) {
  const std::optional<Convolution> conv = match_convolution(definition);
  if (!conv) return std::nullopt;
  int64_t pixels =
      conv->extent(conv->windows[0].position) * conv->extent(conv->windows[1].position);
  for (const int axis : conv->batch) pixels *= conv->extent(axis);
  // The larger tile has fewer products but more weights, which few tiles cannot pay for.
  const bool cpu = target.backend == Backend::cpu;
  const int tile = (cpu ? pixels >= 100 : Tiling(*conv, 4).count() >= 16) ? 4 : 2;
  const Offer::Use if_it_saves = cpu ? Offer::Use::by_default : Offer::Use::if_faster;
  return Offer{saves_much(*conv, tile) ? if_it_saves : Offer::Use::on_request,
               {{"tile", {2, 4}, tile}},
               {"", "input_", "", "output_"}};
}

double error_growth(const Parameters& parameters) { return parameters.at("tile") > 2 ? 10 : 1; }

}  // namespace

extern const Algorithm kWinograd{"winograd",          {"tile"},    winograd, offer,
                                 winograd_safeguards, error_growth};

}  // namespace opsmith
