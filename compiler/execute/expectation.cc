#include "compiler/execute/expectation.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace opsmith {
namespace {

constexpr int64_t kChunk = 1024;
using Chunk = std::array<float, kChunk>;

// In the reference's operations. Past the first, its usual sample of the borders would take
// seconds.
constexpr double kCostlyElement = 1e6;
constexpr double kMostForRows = 1e7;

// An integer's poison differs from it by 64.
constexpr std::byte kIntegerPoison{0x40};
// A float's is NaN, unless it is NaN itself.
constexpr double kPoisonForNan = -1232;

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

// The elements that the reference must judge.
class Suspects {
 public:
  // A large difference is no worse than a small one in a much smaller element, so each power of two
  // of the expected size has a worst element of its own.
  void add(int64_t position, double difference, float expected) {
    if (std::isnan(difference)) difference = HUGE_VAL;
    Worst& worst = worst_[std::bit_cast<uint32_t>(expected) >> 23 & 0xff];
    if (difference > worst.difference) worst = {difference, position};
    all_.push_back(position);
  }

  size_t count() const { return all_.size(); }

  std::vector<int64_t> worst_first() {
    std::ranges::sort(worst_, std::greater(), &Worst::difference);
    std::vector<int64_t> order;
    for (const Worst& worst : worst_) {
      if (worst.difference > 0) order.push_back(worst.position);
    }
    // A stride that is prime spreads the rest over the whole result.
    constexpr uint64_t kStride = 4294967311;
    for (uint64_t step = 0, at = 0; step < all_.size(); ++step, at = (at + kStride) % all_.size())
      order.push_back(all_[at]);
    return order;
  }

 private:
  struct Worst {
    double difference = 0;
    int64_t position = 0;
  };
  std::array<Worst, 256> worst_;
  std::vector<int64_t> all_;
};

void compare_floats(const Tensor& expected, const Tensor& actual, int64_t first, int64_t count,
                    double agreement, float least_size, Suspects& suspects) {
  const DType type = expected.type().dtype;
  Chunk right;
  Chunk got;
  decode(type, expected.data(), first, count, right);
  decode(type, actual.data(), first, count, got);
  // Sums that agree can still round to neighbours in a narrow type.
  const double gap = type == DType::f16 ? 0x1p-10 : type == DType::bf16 ? 0x1p-7 : 0;
  const auto relative = static_cast<float>(agreement > 0 ? agreement + gap : 0);
  for (int64_t at = 0; at < count; ++at) {
    const float difference = std::abs(got[at] - right[at]);
    if (difference < relative * std::max(std::abs(right[at]), least_size) || got[at] == right[at])
      continue;
    if (!std::isnan(got[at]) || !std::isnan(right[at]))
      suspects.add(first + at, difference, right[at]);
  }
}

void compare_integers(const Tensor& expected, const Tensor& actual, int64_t first, int64_t count,
                      Suspects& suspects) {
  for (int64_t at = first; at < first + count; ++at) {
    if (actual.get_int(at) != expected.get_int(at))
      suspects.add(at, std::max(1.0, std::abs(actual.get(at) - expected.get(at))), 0);
  }
}

Tensor poison_for(const Tensor& expected) {
  const TensorType& type = expected.type();
  Tensor poison(type);
  const int64_t elements = type.elements();
  if (!is_float(type.dtype)) {
    const int size = byte_size(type.dtype);
    std::memcpy(poison.data(), expected.data(), type.bytes());
    for (int64_t at = 0; at < elements; ++at) poison.data()[at * size] ^= kIntegerPoison;
    return poison;
  }
  std::memset(poison.data(), 0xff, type.bytes());
  Chunk values;
  for (int64_t first = 0; first < elements; first += kChunk) {
    const int64_t count = std::min(kChunk, elements - first);
    decode(type.dtype, expected.data(), first, count, values);
    for (int64_t at = 0; at < count; ++at) {
      if (std::isnan(values[at])) poison.set(first + at, kPoisonForNan);
    }
  }
  return poison;
}

// Of some elements.
float median_size(const Tensor& tensor) {
  constexpr int64_t kSome = 255;
  std::array<double, kSome> sizes{};
  for (int64_t at = 0; at < kSome; ++at) {
    const double size = std::abs(tensor.get(at * tensor.type().elements() / kSome));
    sizes[at] = std::isfinite(size) ? size : 0;
  }
  std::ranges::nth_element(sizes, sizes.begin() + kSome / 2);
  return static_cast<float>(sizes[kSome / 2]);
}

// The ends and the middle of a few rows, the last one first. After several reductions, the first
// element of a row takes most of the reference's work, and the others little.
std::vector<int64_t> sample_of_rows(Reference& reference, size_t result, const Shape& shape) {
  const int64_t length = shape.empty() ? Size(1) : shape.back();
  const int64_t rows = element_count(shape) / length;
  std::vector<int64_t> positions;
  for (const int64_t row : {rows - 1, int64_t{0}, rows / 2, rows / 3, rows * 5 / 7}) {
    for (const int64_t column : {length - 1, int64_t{0}, length / 2, length / 3}) {
      const double before = reference.spent();
      reference.element(result, positions.emplace_back(row * length + column));
      if (reference.spent() - before > kCostlyElement && before > kMostForRows) return positions;
    }
    if (reference.spent() > kMostForRows) break;
  }
  return positions;
}

bool is_within_bound(const Tensor& actual, int64_t position, Number right) {
  if (right.error == kUnknown) return true;
  if (!is_float(actual.type().dtype)) {
    const int64_t got = actual.get_int(position);
    const uint64_t apart = uint64_t(std::max(got, right.integer)) - std::min(got, right.integer);
    return static_cast<double>(apart) <= right.error;
  }
  const double got = actual.get(position);
  return got == right.real || (std::isnan(got) && std::isnan(right.real)) ||
         std::abs(got - right.real) <= right.error;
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

Expectation::Expectation(Tensor baseline, size_t result)
    : baseline_(std::move(baseline)),
      poison_(poison_for(baseline_)),
      usual_size_(median_size(baseline_)),
      result_(result) {}

std::optional<std::string> Expectation::judge(const Tensor& actual, int64_t position,
                                              Reference& reference) const {
  const Number right = reference.element(result_, position);
  const int size = byte_size(type().dtype);
  // Even where any value will do, one must be written. An integer's poison can be right by chance.
  const bool floats = is_float(type().dtype);
  const bool unwritten = floats && std::memcmp(actual.data() + position * size,
                                               poison_.data() + position * size, size) == 0;
  if (!unwritten && is_within_bound(actual, position, right)) return std::nullopt;
  return fmt::format(
      "element {} is {}, not {}{}", to_string(coordinates_of(position, type().shape)),
      element_text(actual, position),
      floats ? fmt::to_string(static_cast<float>(right.real)) : fmt::to_string(right.integer),
      right.error > 0 ? fmt::format(" ± {:.2g}", right.error) : "");
}

std::optional<std::string> Expectation::mismatch_in_sample(Reference& reference, double budget) {
  const double before = reference.spent();
  reference.element(result_, type().elements() - 1);
  is_costly_ = reference.spent() - before > kCostlyElement;
  const std::vector<int64_t> positions = is_costly_
                                             ? sample_of_rows(reference, result_, type().shape)
                                             : reference.sample(result_, budget);
  for (const int64_t position : positions) {
    if (auto wrong = judge(baseline_, position, reference)) return wrong;
  }
  return std::nullopt;
}

int64_t Expectation::complete(std::byte* actual) const {
  const int64_t size = byte_size(type().dtype);
  const auto restore = [&](int64_t first, int64_t count) {
    const bool poisoned =
        std::memcmp(actual + first * size, poison_.data() + first * size, count * size) == 0;
    if (poisoned) std::memcpy(actual + first * size, baseline_.data() + first * size, count * size);
    return poisoned;
  };
  // Short enough that most runs beside a narrow column of results are untouched.
  constexpr int64_t kRun = 64;
  const int64_t elements = type().elements();
  int64_t written = 0;
  for (int64_t first = 0; first < elements; first += kRun) {
    const int64_t end = std::min(first + kRun, elements);
    if (restore(first, end - first)) continue;
    for (int64_t at = first; at < end; ++at) written += !restore(at, 1);
  }
  return written;
}

std::optional<std::string> Expectation::mismatch(const std::byte* data, Reference& reference,
                                                 double agreement, double budget,
                                                 bool lenient) const {
  const Tensor actual(type(), {std::shared_ptr<void>(), const_cast<std::byte*>(data)});
  const int64_t elements = type().elements();
  const int size = byte_size(type().dtype);
  Suspects suspects;
  for (int64_t first = 0; first < elements; first += kChunk) {
    const int64_t count = std::min(kChunk, elements - first);
    if (std::memcmp(data + first * size, baseline_.data() + first * size, count * size) == 0)
      continue;
    if (is_float(type().dtype)) {
      compare_floats(baseline_, actual, first, count, agreement, lenient ? usual_size_ : 0,
                     suspects);
    } else {
      compare_integers(baseline_, actual, first, count, suspects);
    }
  }
  const double limit = reference.spent() + budget;
  for (const int64_t position : suspects.worst_first()) {
    if (const auto wrong = judge(actual, position, reference)) {
      return fmt::format("{} ({} of {} differ from the default schedule's)", *wrong,
                         suspects.count(), elements);
    }
    if (reference.spent() > limit) break;
  }
  return std::nullopt;
}

}  // namespace opsmith
