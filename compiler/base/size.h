#pragma once

#include <fmt/core.h>

#include <compare>
#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace opsmith {

// An extent that each call chooses. Both ends are inside, and `least` is not negative.
struct Dimension {
  std::string name;
  int64_t least = 0;
  int64_t most = 0;
  // The name as the operator language writes it.
  std::string spelling = name;
  auto operator<=>(const Dimension&) const = default;
};

// A value for each dimension, by its name.
using Extents = std::map<std::string, int64_t>;

// An integer that may depend on dimensions: a polynomial in them, and in floors of such polynomials
// over constants. Code that knows nothing of ranges is safe with one, because whatever needs a
// single number, or an order that does not hold over the whole range, throws InputError.
class Size {
 public:
  Size() = default;
  template <std::integral Number>
  Size(Number number) : offset_(static_cast<int64_t>(number)) {}
  // One with a single value is that number.
  explicit Size(const Dimension& dimension);

  bool varies() const { return monomials_ != nullptr; }
  operator int64_t() const { return varies() ? refuse() : offset_; }
  // The term that has no dimension.
  int64_t offset() const { return offset_; }
  // No value is outside these. They are exact unless a dimension is multiplied by itself.
  int64_t least() const { return varies() ? limits().first : offset_; }
  int64_t most() const { return varies() ? limits().second : offset_; }
  // Its value, if `extents` has all its dimensions. Those that are missing stay as they are.
  Size at(const Extents& extents) const;
  // Sorted, and each once.
  std::vector<Dimension> dimensions() const;
  // The largest number known to divide every value; 0 for 0.
  int64_t common_factor() const;
  // Nothing unless the division is exact for every value.
  std::optional<Size> over(const Size& divisor) const;

  // Builds it from numbers and dimensions, by '+', '*' and a '/' that floors.
  template <typename Value>
  Value fold(const std::function<Value(int64_t)>& number,
             const std::function<Value(const Dimension&)>& dimension,
             const std::function<Value(char, Value, Value)>& apply) const;

  friend Size sum_of(const Size& a, const Size& b) {
    return a.varies() || b.varies() ? a.plus(b) : Size(a.offset_ + b.offset_);
  }
  friend Size product_of(const Size& a, const Size& b) {
    return a.varies() || b.varies() ? a.times(b) : Size(a.offset_ * b.offset_);
  }
  // `by` must be positive, and a number unless the division is exact.
  friend Size floor_of(const Size& value, const Size& by);
  // An order of the forms, which says nothing of their values.
  friend std::strong_ordering order_of(const Size& a, const Size& b) {
    return a.varies() || b.varies() ? a.compare(b) : a.offset_ <=> b.offset_;
  }
  friend bool is_less(const Size& a, const Size& b) {
    return a.varies() || b.varies() ? a.is_below(b) : a.offset_ < b.offset_;
  }
  // In the operator language.
  friend std::string to_string(const Size& size);

  Size operator-() const { return product_of(*this, -1); }
  Size& operator+=(const Size& other) { return *this = sum_of(*this, other); }
  Size& operator-=(const Size& other) { return *this += -other; }
  Size& operator*=(const Size& other) { return *this = product_of(*this, other); }
  Size& operator/=(const Size& other);
  Size& operator++() { return *this += 1; }

 private:
  struct Factor;
  struct Monomial;
  friend class SizeAlgebra;

  [[noreturn]] int64_t refuse() const;
  std::pair<int64_t, int64_t> limits() const;
  Size plus(const Size& other) const;
  Size times(const Size& other) const;
  std::strong_ordering compare(const Size& other) const;
  bool is_below(const Size& other) const;

  int64_t offset_ = 0;
  // Sorted, with the highest degree first. Null rather than empty.
  std::shared_ptr<const std::vector<Monomial>> monomials_;
};

// A dimension if `divisor` is 0, and else the floor of a quotient.
struct Size::Factor {
  Dimension dimension;
  Size dividend;
  int64_t divisor = 0;
};

struct Size::Monomial {
  // Sorted.
  std::vector<Factor> factors;
  int64_t coefficient = 1;
};

template <typename Value>
Value Size::fold(const std::function<Value(int64_t)>& number,
                 const std::function<Value(const Dimension&)>& dimension,
                 const std::function<Value(char, Value, Value)>& apply) const {
  if (!varies()) return number(offset_);
  std::optional<Value> sum;
  for (const auto& [factors, coefficient] : *monomials_) {
    std::optional<Value> product;
    for (const auto& [named, dividend, divisor] : factors) {
      const Value value =
          divisor == 0 ? dimension(named)
                       : apply('/', dividend.fold(number, dimension, apply), number(divisor));
      product = product ? apply('*', *product, value) : value;
    }
    if (coefficient != 1) product = apply('*', *product, number(coefficient));
    sum = sum ? apply('+', *sum, *product) : *product;
  }
  return offset_ == 0 ? *sum : apply('+', *sum, number(offset_));
}

template <typename T>
concept SizeOrInteger = std::same_as<T, Size> || std::integral<T>;
template <typename A, typename B>
concept HasSize =
    SizeOrInteger<A> && SizeOrInteger<B> && (std::same_as<A, Size> || std::same_as<B, Size>);

// Division truncates, as an integer's does, so a dividend that varies must not be negative.
Size truncated_quotient(const Size& a, const Size& b);

#define OPSMITH_SIZE_OPERATOR(Result, name, value) \
  template <typename A, typename B>                \
    requires HasSize<A, B>                         \
  Result name(const A& left, const B& right) {     \
    const Size &a = left, &b = right;              \
    return value;                                  \
  }
OPSMITH_SIZE_OPERATOR(Size, operator+, sum_of(a, b))
OPSMITH_SIZE_OPERATOR(Size, operator-, sum_of(a, -b))
OPSMITH_SIZE_OPERATOR(Size, operator*, product_of(a, b))
OPSMITH_SIZE_OPERATOR(Size, operator/, truncated_quotient(a, b))
OPSMITH_SIZE_OPERATOR(Size, operator%, a - truncated_quotient(a, b) * b)
OPSMITH_SIZE_OPERATOR(Size, floor_div, floor_of(a, b))
OPSMITH_SIZE_OPERATOR(Size, floor_mod, a - floor_of(a, b) * b)
OPSMITH_SIZE_OPERATOR(Size, ceil_div, a.over(b) ? *a.over(b) : floor_of(a + b - 1, b))
OPSMITH_SIZE_OPERATOR(Size, round_up, ceil_div(a, b) * b)
// Sizes are equal only if they are at every extent.
OPSMITH_SIZE_OPERATOR(bool, operator==, order_of(a, b) == 0)
OPSMITH_SIZE_OPERATOR(bool, operator<, is_less(a, b))
OPSMITH_SIZE_OPERATOR(bool, operator>, is_less(b, a))
OPSMITH_SIZE_OPERATOR(bool, operator<=, !is_less(b, a))
OPSMITH_SIZE_OPERATOR(bool, operator>=, !is_less(a, b))
// Whether a <= b at every extent. It never throws.
OPSMITH_SIZE_OPERATOR(bool, is_at_most, (b - a).least() >= 0)
// These throw unless the same one is the smaller at every extent, ties apart.
OPSMITH_SIZE_OPERATOR(Size, smaller, is_at_most(a, b) ? a : is_at_most(b, a) || b < a ? b : a)
OPSMITH_SIZE_OPERATOR(Size, larger, is_at_most(a, b) ? b : is_at_most(b, a) || b < a ? a : b)
#undef OPSMITH_SIZE_OPERATOR

inline Size& Size::operator/=(const Size& other) { return *this = *this / other; }

}  // namespace opsmith

template <std::integral Number>
struct std::common_type<opsmith::Size, Number> : std::type_identity<opsmith::Size> {};
template <std::integral Number>
struct std::common_type<Number, opsmith::Size> : std::type_identity<opsmith::Size> {};

template <>
struct fmt::formatter<opsmith::Size> : fmt::formatter<fmt::string_view> {
  template <typename Context>
  auto format(const opsmith::Size& size, Context& context) const {
    return formatter<string_view>::format(to_string(size), context);
  }
};
