#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "compiler/base/arithmetic.h"
#include "compiler/base/cache.h"
#include "compiler/schedule/algorithms.h"
#include "compiler/schedule/operands.h"

namespace opsmith {
namespace {

constexpr int kTaps = 3;
constexpr int64_t kRememberedRewrites = 32;

// The image operand depends on these two axes only through position + dilation * tap.
struct Window {
  int position = -1;
  int tap = -1;
  int64_t dilation = 1;
};

struct Convolution {
  Expr image;
  Expr weights;
  std::vector<Window> windows;
  std::vector<int> batch;
  int channel = -1;
  int filter = -1;
};

// The d for which a step of `tap` moves every index of `image` as d steps of `position` do.
std::optional<int64_t> dilation_of(const Expr& image, int position, int tap) {
  std::vector<Index> forms;
  visit(image, [&](const Expr& node) {
    forms.insert(forms.end(), node->indices.begin(), node->indices.end());
    for (const Bound& bound : node->bounds) forms.push_back(bound.index);
  });
  std::optional<int64_t> dilation;
  for (const Index& form : forms) {
    const std::optional<int64_t> by_position = form.stride(position);
    const std::optional<int64_t> by_tap = form.stride(tap);
    if (!by_position || !by_tap) return std::nullopt;
    if (*by_position != 0 && !dilation) dilation = *by_tap / *by_position;
    if (*by_tap != *by_position * dilation.value_or(0)) return std::nullopt;
  }
  return dilation > 0 ? dilation : std::nullopt;
}

std::optional<Convolution> match(const Kernel& kernel, const Expr& image, const Expr& weights) {
  Convolution conv{image, weights};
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
      if (!dilation || *dilation > kernel.axes[position].extent) return false;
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
  WinogradBuilder(const Definition& definition, Convolution conv, int tile)
      : direct_(definition.kernels[0]),
        conv_(std::move(conv)),
        tile_(tile),
        size_(tile + kTaps - 1),
        channels_(direct_.axes[conv_.channel].extent),
        filters_(direct_.axes[conv_.filter].extent),
        result_{definition.buffers} {
    for (int axis : conv_.batch) grid_.push_back(direct_.axes[axis].extent);
    // A dilated window is a dense one in each of `dilation` interleaved phases.
    for (const Window& window : conv_.windows) {
      grid_.push_back(ceil_div(direct_.axes[window.position].extent, tile * window.dilation));
      grid_.push_back(window.dilation);
    }
    tiles_ = element_count(grid_);
  }

  Definition build() {
    const Transforms tables = transforms_for(tile_);
    const int weights = transform_weights(result_.add_buffer(tables.weights));
    const int input = transform_input(result_.add_buffer(tables.input));
    transform_output(result_.add_buffer(tables.output), multiply(input, weights));
    return result_;
  }

 private:
  // The direct kernel's batch and position axes at `steps` from the corner of tile `tile`.
  Substitution locate(const Index& tile, const std::array<Index, 2>& steps) const {
    const std::vector<Index> place = unflatten(tile, grid_);
    Substitution at;
    size_t dim = 0;
    for (int axis : conv_.batch) at[axis] = place[dim++];
    for (size_t i = 0; i < 2; ++i, dim += 2) {
      const Window& window = conv_.windows[i];
      at[window.position] = (place[dim] * tile_ + steps[i]) * window.dilation + place[dim + 1];
    }
    return at;
  }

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
          Substitution at = locate(kernel.variable(0), {i, j});
          at[conv_.channel] = kernel.variable(1);
          // The last tiles reach past what the direct kernel reads, where its guards prove nothing.
          std::vector<Bound> reached;
          for (const Window& window : conv_.windows) {
            at[window.tap] = 0;
            reached.push_back({at[window.position], direct_.axes[window.position].extent +
                                                        (kTaps - 1) * window.dilation});
          }
          return guard(reached, substitute(conv_.image, at), constant(DType::f32, 0));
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
    Substitution at = locate(kernel.variable(0), {kernel.variable(2), kernel.variable(3)});
    at[conv_.filter] = kernel.variable(1);
    kernel.epilogue = rewrite(substitute(direct_.epilogue, at), [&](const Expr& node) {
      return node->op == Op::reduced ? sum : node;
    });
    for (const Index& index : direct_.store) kernel.store.push_back(index.substitute(at));
    result_.kernels.push_back(kernel);
  }

  const Kernel& direct_;
  Convolution conv_;
  int tile_;
  int64_t size_;
  int64_t channels_;
  int64_t filters_;
  Definition result_;
  Shape grid_;
  int64_t tiles_ = 0;
};

// Points past the last tile's edge are dropped by falling outside the output, which needs each
// position axis to be a whole dimension of it.
bool stores_positions_whole(const Definition& definition, const Convolution& conv) {
  const Kernel& kernel = definition.kernels[0];
  return std::all_of(conv.windows.begin(), conv.windows.end(), [&](const Window& window) {
    return std::count(kernel.store.begin(), kernel.store.end(), kernel.variable(window.position)) ==
           1;
  });
}

}  // namespace

std::optional<Definition> winograd(const Definition& definition, int tile) {
  if (definition.kernels.size() != 1 || (tile != 2 && tile != 4)) return std::nullopt;
  const Kernel& kernel = definition.kernels[0];
  std::vector<Expr> operands = operands_of(kernel);
  if (operands.empty() || operands[0]->type != DType::f32 || operands[1]->type != DType::f32)
    return std::nullopt;
  if (!is_known_at_load(definition, operands[1])) std::swap(operands[0], operands[1]);
  if (!is_known_at_load(definition, operands[1])) return std::nullopt;
  std::optional<Convolution> conv = match(kernel, operands[0], operands[1]);
  if (!conv || !stores_positions_whole(definition, *conv)) return std::nullopt;
  // A search asks for the same rewrite thousands of times. An entry keeps its expressions alive, so
  // their addresses identify them.
  struct Rewrite {
    Kernel direct;
    Definition result;
  };
  static Cache<const Rewrite> rewrites(kRememberedRewrites);
  const std::string key = fmt::format("{} {} {} {}", tile, fmt::ptr(kernel.body.get()),
                                      fmt::ptr(kernel.epilogue.get()), to_string(definition));
  const auto build = [&] {
    return std::make_shared<const Rewrite>(
        Rewrite{kernel, WinogradBuilder(definition, std::move(*conv), tile).build()});
  };
  return rewrites.get(key, 1, build)->result;
}

}  // namespace opsmith
