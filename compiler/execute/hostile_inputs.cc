#include "compiler/execute/hostile_inputs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "compiler/algorithms/narrow_product.h"
#include "compiler/execute/attention_inputs.h"

namespace opsmith {
namespace {

using Random = std::mt19937_64;

// In the order of Inputs.
constexpr auto kNames = std::to_array<std::string_view>(
    {"friendly inputs", "outliers", "non-finite data", "extreme weights", "a large mean",
     "a wide range", "a random mask", "a banded mask", "wholly masked rows", "mixed extremes",
     "mixed scales"});
constexpr double kLargeMean = 201;
// Enough for a small window.
constexpr int64_t kBlank = 3;

// The kinds that make up a kind, in the order in which they change the operands.
std::vector<Inputs> parts_of(Inputs inputs) {
  using enum Inputs;
  if (inputs == mixed_extremes) return {masked_rows, outliers, non_finite_data, extreme_weights};
  if (inputs == mixed_scales) return {random_mask, large_mean, wide_range};
  return {inputs};
}

std::optional<MaskPattern> pattern_of(Inputs inputs) {
  if (inputs == Inputs::random_mask) return MaskPattern::random;
  if (inputs == Inputs::banded_mask) return MaskPattern::band;
  if (inputs == Inputs::masked_rows) return MaskPattern::blank_rows;
  return std::nullopt;
}

// The places, among the operands, of those that an unmixed kind changes. The data is the first
// float that is given at each call, and the other floats are the weights. Scaling a mask would make
// NaNs of all that it hides.
std::vector<size_t> changed_by(const Definition& definition, Inputs inputs) {
  const std::vector<int> ids = definition.operands();
  const std::map<int, Mask> known = masks_of(definition);
  std::vector<size_t> masks;
  std::vector<size_t> floats;
  for (size_t at = 0; at < ids.size(); ++at) {
    const bool is_mask = known.contains(ids[at]);
    if (is_mask) masks.push_back(at);
    if (is_float(definition.buffers[ids[at]].type.dtype) &&
        (!is_mask || inputs == Inputs::extreme_weights))
      floats.push_back(at);
  }
  if (pattern_of(inputs)) return masks;
  const auto constants = std::ranges::stable_partition(
      floats, [&](size_t at) { return definition.buffers[ids[at]].role == Role::input; });
  if (floats.empty() || inputs == Inputs::friendly) return {};
  if (inputs == Inputs::outliers || inputs == Inputs::non_finite_data) return {floats[0]};
  if (inputs == Inputs::extreme_weights) return {floats.begin() + 1, floats.end()};
  // Constants are often far larger, and are left to the kinds that change a few elements.
  return {floats.begin(), std::max(constants.begin(), floats.begin() + 1)};
}

// So few that most outputs depend on none. The first is in a corner, where windows meet padding,
// the second starts a row, just past the tail of the one before, and the third comes last.
std::vector<int64_t> few_positions(const Shape& shape, Random& random) {
  const int64_t elements = element_count(shape);
  std::vector<int64_t> positions(std::clamp<int64_t>(elements / 64, 1, 6));
  for (int64_t& position : positions) position = static_cast<int64_t>(random() % elements);
  if (positions.size() > 1) {
    positions[0] = 0;
    positions[1] -= positions[1] % shape.back();
  }
  if (positions.size() > 2) positions[2] = elements - 1;
  return positions;
}

template <typename Change>
void change_all(Tensor& tensor, const Change& change) {
  const int64_t elements = tensor.type().elements();
  if (tensor.type().dtype != DType::f32) {
    for (int64_t at = 0; at < elements; ++at) tensor.set(at, change(at, tensor.get(at)));
    return;
  }
  auto* values = reinterpret_cast<float*>(tensor.data());
  for (int64_t at = 0; at < elements; ++at) values[at] = static_cast<float>(change(at, values[at]));
}

// Each axis is cut into stretches, with a power of two for each, and has a blank in its middle.
void spread_widely(Tensor& tensor, Random& random) {
  const Shape& shape = tensor.type().shape;
  const int64_t axes = std::ranges::count_if(shape, [](int64_t extent) { return extent > 1; });
  const int reach =
      (tensor.type().dtype == DType::f16 ? 8 : 24) / static_cast<int>(std::max<int64_t>(axes, 1));
  std::vector<float> scales = {1};
  for (const int64_t extent : shape) {
    std::vector<float> along;
    while (along.size() < extent) {
      const int exponent = static_cast<int>(random() % (2 * reach + 1)) - reach;
      along.resize(along.size() + 1 + random() % (extent / 3 + 1), std::ldexp(1.0F, exponent));
    }
    if (extent >= 3 * kBlank) std::fill_n(along.begin() + extent / 2, kBlank, 0);
    std::vector<float> product;
    product.reserve(scales.size() * extent);
    for (const float outer : scales) {
      for (int64_t at = 0; at < extent; ++at)
        product.push_back(extent > 1 ? outer * along[at] : outer);
    }
    scales = std::move(product);
  }
  change_all(tensor, [&](int64_t at, double value) { return value * scales[at]; });
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy(tensor.type());
  std::memcpy(copy.data(), tensor.data(), copy.type().bytes());
  return copy;
}

// A scale gets no infinity; see `scale_buffers`.
void make_hostile(Tensor& tensor, Inputs inputs, bool is_scale, Random& random) {
  if (inputs == Inputs::wide_range) return spread_widely(tensor, random);
  if (inputs == Inputs::large_mean)
    return change_all(tensor, [](int64_t, double value) { return value + kLargeMean; });
  constexpr std::array kNonFinite = {HUGE_VAL, double{NAN}, -HUGE_VAL};
  constexpr std::array kBits = {30, 10, 20, 14, 36, 7};
  const int most_bits = tensor.type().dtype == DType::f16 ? 15 : 64;
  size_t count = 0;
  for (const int64_t at : few_positions(tensor.type().shape, random)) {
    const int bits = std::min(kBits[count], most_bits);
    const bool finite = inputs == Inputs::outliers ||
                        (inputs == Inputs::extreme_weights && count >= kNonFinite.size());
    tensor.set(at, finite     ? std::ldexp(count % 2 == 0 ? 0.7 : -0.7, bits)
                   : is_scale ? NAN
                              : kNonFinite[count % kNonFinite.size()]);
    ++count;
  }
}

}  // namespace

std::string_view name_of(Inputs inputs) { return kNames[static_cast<size_t>(inputs)]; }

std::vector<Inputs> hostile_inputs_for(const Definition& definition, bool mixed) {
  const auto changes = [&](Inputs part) { return !changed_by(definition, part).empty(); };
  std::vector<Inputs> kinds;
  for (size_t kind = 0; kind < kNames.size(); ++kind) {
    const std::vector<Inputs> parts = parts_of(Inputs(kind));
    if ((parts.size() > 1) == mixed && std::ranges::any_of(parts, changes))
      kinds.push_back(Inputs(kind));
  }
  return kinds;
}

std::vector<Tensor> hostile_operands(const Definition& definition, std::vector<Tensor> operands,
                                     Inputs inputs) {
  const std::map<int, Mask> masks = masks_of(definition);
  const std::vector<int> scales = scale_buffers(definition);
  for (const Inputs part : parts_of(inputs)) {
    Random random(static_cast<uint64_t>(part));
    for (const size_t at : changed_by(definition, part)) {
      Tensor changed = copy_of(operands[at]);
      if (const std::optional<MaskPattern> pattern = pattern_of(part)) {
        draw_mask(changed, masks.at(definition.operands()[at]), *pattern);
      } else {
        make_hostile(changed, part, std::ranges::count(scales, definition.operands()[at]) != 0,
                     random);
      }
      // The two that change every element take half of them each.
      if (inputs == Inputs::mixed_scales && part != Inputs::random_mask) {
        const int64_t half = changed.type().elements() / 2 * byte_size(changed.type().dtype);
        const int64_t spared = part == Inputs::large_mean ? changed.type().bytes() - half : Size();
        std::memcpy(changed.data() + spared, operands[at].data() + spared, half);
      }
      operands[at] = std::move(changed);
    }
  }
  return operands;
}

}  // namespace opsmith
