#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opsmith {

enum class DType { f32, f16, bf16, i8, u8, i32, i64, boolean };

// The operator language's spelling.
std::string_view name_of(DType type);
std::optional<DType> parse_dtype(std::string_view name);
// A bool takes one byte.
int byte_size(DType type);
bool is_float(DType type);

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
// In elements, for dense row-major storage.
std::vector<int64_t> strides_of(const Shape& shape);
// "[1,3,8,8]"
std::string to_string(const Shape& shape);

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  int64_t elements() const { return element_count(shape); }
  int64_t bytes() const { return elements() * byte_size(dtype); }
  bool operator==(const TensorType&) const = default;
};

// "f32[1,3,8,8]"
std::string to_string(const TensorType& type);

}  // namespace opsmith
