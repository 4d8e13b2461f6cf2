#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/base/size.h"

namespace opsmith {

// i4 and u4 say how a constant is stored: two to a byte in row-major order, the first in the low
// bits. They are only read and cast. i16 is only for staged copies.
enum class DType { f32, f16, bf16, i8, u8, i32, i64, boolean, i4, u4, i16 };

// The operator language's spelling.
std::string_view name_of(DType type);
// Not i4 and u4, which are free as names except after `const`.
std::optional<DType> parse_dtype(std::string_view name);
std::optional<DType> parse_constant_dtype(std::string_view name);
// Of one element by itself: a bool, an i4 and a u4 take one byte.
int byte_size(DType type);
// Of an element in a tensor.
int bit_size(DType type);
bool is_float(DType type);
inline bool is_4_bit(DType type) { return type == DType::i4 || type == DType::u4; }
inline bool is_unsigned(DType type) {
  return type == DType::u8 || type == DType::u4 || type == DType::boolean;
}

using Shape = std::vector<Size>;
using NamedSizes = std::map<std::string, Size>;

Size element_count(const Shape& shape);
bool varies(const Shape& shape);
Shape shape_at(Shape shape, const Extents& extents);
// Those that any of the sizes depends on, sorted.
std::vector<Dimension> dimensions_of(const NamedSizes& sizes);
// With each extent at its most.
Shape largest(Shape shape);
// In elements, for dense row-major storage.
Shape strides_of(const Shape& shape);
// "[1,3,8,8]"
std::string to_string(const Shape& shape);

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  Size elements() const { return element_count(shape); }
  Size bytes() const { return (elements() * bit_size(dtype) + 7) / 8; }
  bool operator==(const TensorType&) const = default;
};

// "f32[1,3,8,8]"
std::string to_string(const TensorType& type);

}  // namespace opsmith
