#include "compiler/base/types.h"

#include <fmt/format.h>

#include <array>

namespace opsmith {
namespace {

struct DTypeFacts {
  std::string_view name;
  int bytes;
};

// In DType's order.
constexpr std::array<DTypeFacts, 8> kFacts = {{{"f32", 4},
                                               {"f16", 2},
                                               {"bf16", 2},
                                               {"i8", 1},
                                               {"u8", 1},
                                               {"i32", 4},
                                               {"i64", 8},
                                               {"bool", 1}}};

}  // namespace

std::string_view name_of(DType type) { return kFacts[static_cast<size_t>(type)].name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kFacts.size(); ++i) {
    if (kFacts[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int byte_size(DType type) { return kFacts[static_cast<size_t>(type)].bytes; }

bool is_float(DType type) {
  return type == DType::f32 || type == DType::f16 || type == DType::bf16;
}

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (int64_t extent : shape) count *= extent;
  return count;
}

std::vector<int64_t> strides_of(const Shape& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim > 1; --dim)
    strides[dim - 2] = strides[dim - 1] * shape[dim - 1];
  return strides;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

std::string to_string(const TensorType& type) {
  return std::string(name_of(type.dtype)) + to_string(type.shape);
}

}  // namespace opsmith
