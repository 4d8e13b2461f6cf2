#include "compiler/execute/expectation.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace opsmith {
namespace {

constexpr int64_t kChunk = 1024;
using Chunk = std::array<float, kChunk>;

// An integer's poison differs from it by 64, which is further than any jump.
constexpr std::byte kIntegerPoison{0x40};
constexpr uint64_t kLongestIntegerJump = 32;
// Results with fewer elements may all be sums that cancel.
constexpr int64_t kFewElements = 64;

// The value of every bit pattern of a two-byte float type.
std::vector<float> decoding_table(DType type) {
  const Tensor patterns({type, {1 << 16}});
  std::vector<float> values(1 << 16);
  for (int bits = 0; bits < 1 << 16; ++bits) {
    reinterpret_cast<uint16_t*>(patterns.data())[bits] = bits;
    values[bits] = static_cast<float>(patterns.get(bits));
  }
  return values;
}

void decode(DType type, const std::byte* data, int64_t first, int64_t count, Chunk& values) {
  if (type == DType::f32) {
    std::memcpy(values.data(), data + first * sizeof(float), count * sizeof(float));
    return;
  }
  static const std::vector<float> halves = decoding_table(DType::f16);
  static const std::vector<float> brain_halves = decoding_table(DType::bf16);
  const float* table = (type == DType::f16 ? halves : brain_halves).data();
  const auto* bits = reinterpret_cast<const uint16_t*>(data) + first;
  for (int64_t at = 0; at < count; ++at) values[at] = table[bits[at]];
}

// From the mildest.
enum Miss { step, jump, wrong };

struct Misses {
  std::array<int64_t, 3> count = {};
  std::array<int64_t, 3> first = {};

  void add(Miss miss, int64_t position) {
    if (count[miss]++ == 0) first[miss] = position;
  }
};

void compare_floats(const Tensor& expected, const Tensor& actual, int64_t first, int64_t count,
                    double magnitude, const Tolerance& tolerance, Misses& misses) {
  const DType type = expected.type().dtype;
  Chunk right;
  Chunk got;
  decode(type, expected.data(), first, count, right);
  decode(type, actual.data(), first, count, got);
  // Below f16's normal numbers, the gap between neighbours stops shrinking.
  const auto absolute =
      static_cast<float>(tolerance.error * magnitude + (type == DType::f16 ? 0x1p-24 : 0));
  const auto relative = static_cast<float>(epsilon_of(type));
  for (int64_t at = 0; at < count; ++at) {
    const float error = std::abs(got[at] - right[at]);
    const float allowed = absolute + relative * std::abs(right[at]);
    if (std::isfinite(error)) {
      if (error <= allowed) continue;
      misses.add(error <= allowed + tolerance.step_error * magnitude ? step
                 : tolerance.jumps                                   ? jump
                                                                     : wrong,
                 first + at);
    } else if (got[at] != right[at] && !(std::isnan(got[at]) && std::isnan(right[at]))) {
      misses.add(wrong, first + at);
    }
  }
}

void compare_integers(const Tensor& expected, const Tensor& actual, int64_t first, int64_t count,
                      const Tolerance& tolerance, Misses& misses) {
  const bool is_number = expected.type().dtype != DType::boolean;
  for (int64_t at = first; at < first + count; ++at) {
    const int64_t right = expected.get_int(at);
    const int64_t got = actual.get_int(at);
    if (got == right) continue;
    const uint64_t error = static_cast<uint64_t>(std::max(got, right)) - std::min(got, right);
    misses.add(is_number && tolerance.integer_steps && error == 1                  ? step
               : tolerance.jumps && error <= (is_number ? kLongestIntegerJump : 1) ? jump
                                                                                   : wrong,
               at);
  }
}

std::string element_text(const Tensor& tensor, int64_t position) {
  return is_float(tensor.type().dtype) ? fmt::to_string(static_cast<float>(tensor.get(position)))
                                       : fmt::to_string(tensor.get_int(position));
}

Shape coordinates_of(int64_t position, const Shape& shape) {
  Shape coordinates = strides_of(shape);
  for (size_t dim = 0; dim < shape.size(); ++dim)
    coordinates[dim] = position / coordinates[dim] % shape[dim];
  return coordinates;
}

}  // namespace

Expectation::Expectation(Tensor expected) : expected_(std::move(expected)) {
  if (!is_float(type().dtype)) return;
  Chunk values;
  for (int64_t first = 0, elements = type().elements(); first < elements; first += kChunk) {
    const int64_t count = std::min(kChunk, elements - first);
    decode(type().dtype, expected_.data(), first, count, values);
    for (int64_t at = 0; at < count; ++at) {
      if (std::isfinite(values[at])) largest_ = std::max<double>(largest_, std::abs(values[at]));
    }
  }
}

Expectation Expectation::subset(Tensor elements) const {
  Expectation part = *this;
  part.expected_ = std::move(elements);
  return part;
}

Tensor Expectation::poison() const {
  Tensor poison(type());
  const int64_t elements = type().elements();
  const int size = byte_size(type().dtype);
  if (!is_float(type().dtype)) {
    std::memcpy(poison.data(), expected_.data(), type().bytes());
    for (int64_t at = 0; at < elements; ++at) poison.data()[at * size] ^= kIntegerPoison;
    return poison;
  }
  std::memset(poison.data(), 0xff, type().bytes());
  Chunk values;
  for (int64_t first = 0; first < elements; first += kChunk) {
    const int64_t count = std::min(kChunk, elements - first);
    decode(type().dtype, expected_.data(), first, count, values);
    for (int64_t at = 0; at < count; ++at) {
      if (std::isnan(values[at])) poison.set(first + at, 1);
    }
  }
  return poison;
}

std::optional<std::string> Expectation::mismatch(const std::byte* data,
                                                 const Tolerance& tolerance) const {
  const Tensor actual(type(), {std::shared_ptr<void>(), const_cast<std::byte*>(data)});
  const int64_t elements = type().elements();
  const int size = byte_size(type().dtype);
  const double magnitude =
      std::max(largest_, elements < kFewElements ? tolerance.least_magnitude : 0);
  Misses misses;
  for (int64_t first = 0; first < elements; first += kChunk) {
    const int64_t count = std::min(kChunk, elements - first);
    if (std::memcmp(data + first * size, expected_.data() + first * size, count * size) == 0)
      continue;
    if (is_float(type().dtype)) {
      compare_floats(expected_, actual, first, count, magnitude, tolerance, misses);
    } else {
      compare_integers(expected_, actual, first, count, tolerance, misses);
    }
  }

  const std::array<int64_t, 3> allowed = {1 + elements / 8, 1 + elements / 1000, 0};
  for (Miss miss : {wrong, jump, step}) {
    if (misses.count[miss] <= allowed[miss]) continue;
    const int64_t at = misses.first[miss];
    return fmt::format("element {} is {}, not {} ({} of {} are wrong)",
                       to_string(coordinates_of(at, type().shape)), element_text(actual, at),
                       element_text(expected_, at), misses.count[miss], elements);
  }
  return std::nullopt;
}

}  // namespace opsmith
