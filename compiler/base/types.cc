#include "compiler/base/types.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

namespace opsmith {
namespace {

struct DTypeFacts {
  std::string_view name;
  int bits;
};

// In DType's order.
constexpr std::array<DTypeFacts, 11> kFacts = {{{"f32", 32},
                                                {"f16", 16},
                                                {"bf16", 16},
                                                {"i8", 8},
                                                {"u8", 8},
                                                {"i32", 32},
                                                {"i64", 64},
                                                {"bool", 8},
                                                {"i4", 4},
                                                {"u4", 4},
                                                {"i16", 16}}};

}  // namespace

std::string_view name_of(DType type) { return kFacts[static_cast<size_t>(type)].name; }

std::optional<DType> parse_dtype(std::string_view name) {
  const std::optional<DType> type = parse_constant_dtype(name);
  return type && is_4_bit(*type) ? std::nullopt : type;
}

std::optional<DType> parse_constant_dtype(std::string_view name) {
  for (size_t i = 0; i < kFacts.size(); ++i) {
    const auto type = static_cast<DType>(i);
    if (kFacts[i].name == name && type != DType::i16) return type;
  }
  return std::nullopt;
}

int byte_size(DType type) { return (bit_size(type) + 7) / 8; }

int bit_size(DType type) { return kFacts[static_cast<size_t>(type)].bits; }

bool is_float(DType type) {
  return type == DType::f32 || type == DType::f16 || type == DType::bf16;
}

Size element_count(const Shape& shape) {
  Size count = 1;
  for (const Size& extent : shape) count *= extent;
  return count;
}

bool varies(const Shape& shape) { return std::ranges::any_of(shape, &Size::varies); }

Shape shape_at(Shape shape, const Extents& extents) {
  for (Size& extent : shape) extent = extent.at(extents);
  return shape;
}

std::vector<Dimension> dimensions_of(const NamedSizes& sizes) {
  std::set<Dimension> found;
  for (const auto& [name, size] : sizes)
    std::ranges::copy(size.dimensions(), std::inserter(found, found.end()));
  return {found.begin(), found.end()};
}

Shape largest(Shape shape) {
  for (Size& extent : shape) extent = extent.most();
  return shape;
}

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim > 1; --dim)
    strides[dim - 2] = strides[dim - 1] * shape[dim - 1];
  return strides;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

std::string to_string(const TensorType& type) {
  return std::string(name_of(type.dtype)) + to_string(type.shape);
}

}  // namespace opsmith
