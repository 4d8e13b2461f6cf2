#include "compiler/base/size.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "compiler/base/arithmetic.h"
#include "compiler/base/error.h"

namespace opsmith {
namespace {

constexpr size_t kMostMonomials = 64;
constexpr size_t kHighestDegree = 16;
constexpr int64_t kMostPointsTried = 4096;
constexpr size_t kRememberedForms = 1024;

using Limits = std::pair<int64_t, int64_t>;

int64_t checked(__int128 value) {
  require(value >= -INT64_MAX && value <= INT64_MAX, "a number that varies is out of range");
  return static_cast<int64_t>(value);
}

int64_t apply_to_numbers(char op, int64_t a, int64_t b) {
  return op == '/' ? floor_div(a, b) : checked(op == '+' ? __int128{a} + b : __int128{a} * b);
}

Limits apply_to_limits(char op, Limits a, Limits b) {
  const auto at = [op](int64_t left, int64_t right) { return apply_to_numbers(op, left, right); };
  return std::minmax(
      {at(a.first, b.first), at(a.first, b.second), at(a.second, b.first), at(a.second, b.second)});
}

std::string ranges_of(const Size& size) {
  std::vector<std::string> texts;
  for (const Dimension& each : size.dimensions())
    texts.push_back(fmt::format("{}={}..{}", each.name, each.least, each.most));
  return fmt::format("{}", fmt::join(texts, ", "));
}

}  // namespace

// The rules that keep forms canonical.
class SizeAlgebra {
 public:
  using Factor = Size::Factor;
  using Monomial = Size::Monomial;
  using Monomials = std::vector<Monomial>;

  static const Monomials& of(const Size& size) {
    static const Monomials kNone;
    return size.varies() ? *size.monomials_ : kNone;
  }

  // With the offset as the last.
  static Monomials all_of(const Size& size) {
    Monomials all = of(size);
    if (size.offset_ != 0) all.push_back({{}, size.offset_});
    return all;
  }

  static std::strong_ordering order(const Factor& a, const Factor& b) {
    if (a.divisor != b.divisor) return a.divisor <=> b.divisor;
    return a.divisor == 0 ? a.dimension <=> b.dimension : order_of(a.dividend, b.dividend);
  }
  static bool precedes(const Factor& a, const Factor& b) { return order(a, b) < 0; }

  static std::strong_ordering order_factors(const Monomial& a, const Monomial& b) {
    if (a.factors.size() != b.factors.size()) return b.factors.size() <=> a.factors.size();
    return std::lexicographical_compare_three_way(a.factors.begin(), a.factors.end(),
                                                  b.factors.begin(), b.factors.end(), order);
  }

  static Size sum(Monomials parts) {
    std::ranges::sort(parts, [](const auto& a, const auto& b) { return order_factors(a, b) < 0; });
    Size result;
    Monomials kept;
    for (Monomial& part : parts) {
      if (part.factors.empty()) {
        result.offset_ = apply_to_numbers('+', result.offset_, part.coefficient);
      } else if (!kept.empty() && order_factors(kept.back(), part) == 0) {
        kept.back().coefficient = apply_to_numbers('+', kept.back().coefficient, part.coefficient);
      } else {
        kept.push_back(std::move(part));
      }
    }
    std::erase_if(kept, [](const Monomial& part) { return part.coefficient == 0; });
    if (kept.empty()) return result;
    require(kept.size() <= kMostMonomials && kept[0].factors.size() <= kHighestDegree,
            "a number that varies has too many terms");
    result.monomials_ = std::make_shared<const Monomials>(std::move(kept));
    return result;
  }

  // What stays under the floor has coefficients and an offset in [0, by), and no common factor.
  static Size floor(const Size& value, int64_t by) {
    Monomials whole;
    Monomials below;
    for (const auto& [factors, coefficient] : all_of(value)) {
      whole.push_back({factors, floor_div(coefficient, by)});
      below.push_back({factors, floor_mod(coefficient, by)});
    }
    const Size rest = sum(below);
    if (!rest.varies()) return sum(whole);
    const int64_t shared = std::gcd((rest - rest.offset_).common_factor(), by);
    if (shared > 1) return sum(whole) + floor(floor(rest, shared), by / shared);
    if (const Monomial& only = of(rest)[0]; of(rest).size() == 1 && only.coefficient == 1 &&
                                            only.factors.size() == 1 && only.factors[0].divisor) {
      const Factor& inner = only.factors[0];
      return sum(whole) + floor(inner.dividend + rest.offset_ * inner.divisor,
                                apply_to_numbers('*', inner.divisor, by));
    }
    const int64_t lowest = floor_div(rest.least(), by);
    if (lowest == floor_div(rest.most(), by)) return sum(whole) + lowest;
    whole.push_back({{{.dividend = rest, .divisor = by}}});
    return sum(whole);
  }

  // Whether each part rises with every dimension, or each falls, so that intervals are exact.
  static bool is_monotonic(const Size& size) {
    return std::ranges::all_of(of(size), [&](const Monomial& part) {
      return (part.coefficient > 0) == (of(size)[0].coefficient > 0);
    });
  }

  // Along steps of the result, the size is linear in the dimension. 0 if there is no such step.
  static int64_t period(const Size& size, const Dimension& dimension) {
    int64_t steps = 1;
    for (const Monomial& part : of(size)) {
      int degree = 0;
      for (const auto& [named, dividend, divisor] : part.factors) {
        if (divisor == 0 ? named != dimension
                         : std::ranges::count(dividend.dimensions(), dimension) == 0)
          continue;
        if (++degree > 1 || divisor > kMostPointsTried || steps > kMostPointsTried) return 0;
        if (divisor != 0) steps = std::lcm(steps, divisor * period(dividend, dimension));
      }
    }
    return steps;
  }

  static int64_t value_at(const Factor& factor, const Extents& point) {
    return factor.divisor == 0 ? point.at(factor.dimension.name)
                               : floor_div(value_at(factor.dividend, point), factor.divisor);
  }

  static int64_t value_at(const Size& size, const Extents& point) {
    int64_t total = size.offset_;
    for (const auto& [factors, coefficient] : of(size)) {
      int64_t product = coefficient;
      for (const Factor& factor : factors)
        product = apply_to_numbers('*', product, value_at(factor, point));
      total = apply_to_numbers('+', total, product);
    }
    return total;
  }

  // The extremes lie within one period of the ends of the range. Of the extents there that give all
  // factors the same values, one is enough. Empty if there are too many.
  static std::set<int64_t> extents_to_try(const Size& size, const Dimension& dimension) {
    const int64_t half = (dimension.most - dimension.least) / 2 + 1;
    const int64_t repeat = period(size, dimension);
    const int64_t steps = repeat == 0 ? half : std::min(repeat, half);
    if (steps > kMostPointsTried) return {};
    std::vector<const Factor*> own;
    bool is_mixed = false;
    for (const Monomial& part : of(size)) {
      for (const Factor& factor : part.factors) {
        const std::vector<Dimension> inside =
            factor.divisor == 0 ? std::vector{factor.dimension} : factor.dividend.dimensions();
        if (inside == std::vector{dimension}) own.push_back(&factor);
        is_mixed = is_mixed || (inside.size() > 1 && std::ranges::count(inside, dimension) != 0);
      }
    }
    std::set<std::vector<int64_t>> seen;
    std::set<int64_t> extents;
    for (int64_t step = 0; step < steps; ++step) {
      for (const int64_t extent : {dimension.least + step, dimension.most - step}) {
        const Extents point = {{dimension.name, extent}};
        std::vector<int64_t> values;
        for (const Factor* factor : own) values.push_back(value_at(*factor, point));
        if (seen.insert(values).second || is_mixed) extents.insert(extent);
      }
    }
    return extents;
  }

  static std::optional<Limits> limits_by_trial(const Size& size) {
    std::vector<Extents> points = {{}};
    for (const Dimension& dimension : size.dimensions()) {
      const std::set<int64_t> extents = extents_to_try(size, dimension);
      if (extents.empty() || extents.size() * points.size() > kMostPointsTried) return std::nullopt;
      for (Extents& point : std::exchange(points, {})) {
        for (const int64_t extent : extents) {
          point[dimension.name] = extent;
          points.push_back(point);
        }
      }
    }
    Limits limits{INT64_MAX, INT64_MIN};
    for (const Extents& point : points) {
      const int64_t value = value_at(size, point);
      limits = {std::min(limits.first, value), std::max(limits.second, value)};
    }
    return limits;
  }

  // Each factor as a dimension of its own that starts at 0. A product of extents such as
  // (H - 2) * (H - 2) then has no negative term.
  static Size from_zero(const Size& size) {
    Size total = size.offset_;
    for (const auto& [factors, coefficient] : of(size)) {
      Size product = coefficient;
      for (const Factor& factor : factors) {
        const Size alone = sum({{{factor}}});
        product *=
            Size(Dimension{to_string(alone), 0, alone.most() - alone.least()}) + alone.least();
      }
      total += product;
    }
    return total;
  }

  static Limits limits_by_intervals(const Size& size) {
    Limits total{size.offset_, size.offset_};
    for (const auto& [factors, coefficient] : of(size)) {
      Limits product{coefficient, coefficient};
      for (const auto& [named, dividend, divisor] : factors) {
        const Limits inner = divisor == 0 ? Limits{named.least, named.most} : dividend.limits();
        product = apply_to_limits(
            '*', product, divisor == 0 ? inner : apply_to_limits('/', inner, {divisor, divisor}));
      }
      total = apply_to_limits('+', total, product);
    }
    return total;
  }
};

Size::Size(const Dimension& dimension)
    : Size(dimension.least == dimension.most ? Size(dimension.least)
                                             : SizeAlgebra::sum({{{{dimension}}}})) {}

int64_t Size::refuse() const {
  throw InputError("this needs a fixed number, but {} varies ({})", *this, ranges_of(*this));
}

std::pair<int64_t, int64_t> Size::limits() const {
  if (SizeAlgebra::is_monotonic(*this)) return SizeAlgebra::limits_by_intervals(*this);
  // Lowering asks about the same few forms, at many offsets.
  constexpr auto kPrecedes = [](const Size& a, const Size& b) { return order_of(a, b) < 0; };
  thread_local std::map<Size, Limits, decltype(kPrecedes)> remembered;
  const Size form = *this - offset_;
  auto found = remembered.find(form);
  if (found == remembered.end()) {
    const std::optional<Limits> exact = SizeAlgebra::limits_by_trial(form);
    const Limits limits =
        exact ? *exact : SizeAlgebra::limits_by_intervals(SizeAlgebra::from_zero(form));
    if (remembered.size() == kRememberedForms) remembered.clear();
    found = remembered.emplace(form, limits).first;
  }
  return apply_to_limits('+', found->second, {offset_, offset_});
}

Size Size::at(const Extents& extents) const {
  if (!varies()) return *this;
  return fold<Size>([](int64_t number) { return Size(number); },
                    [&](const Dimension& each) {
                      const auto found = extents.find(each.name);
                      return found == extents.end() ? Size(each) : Size(found->second);
                    },
                    [](char op, const Size& a, const Size& b) {
                      return op == '+' ? a + b : op == '*' ? a * b : floor_div(a, b);
                    });
}

std::vector<Dimension> Size::dimensions() const {
  std::set<Dimension> found;
  fold<bool>([](int64_t) { return false; },
             [&](const Dimension& each) { return found.insert(each).second; },
             [](char, bool, bool) { return false; });
  return {found.begin(), found.end()};
}

int64_t Size::common_factor() const {
  int64_t factor = std::abs(offset_);
  for (const Monomial& part : SizeAlgebra::of(*this)) factor = std::gcd(factor, part.coefficient);
  return factor;
}

// Long division.
std::optional<Size> Size::over(const Size& divisor) const {
  if (divisor == 0) return std::nullopt;
  if (!varies() && !divisor.varies())
    return offset_ % divisor.offset_ == 0 ? std::optional<Size>(offset_ / divisor.offset_)
                                          : std::nullopt;
  if (!varies()) return offset_ == 0 ? std::optional<Size>(0) : std::nullopt;
  if (*this == divisor) return 1;
  if (!divisor.varies() && common_factor() % divisor.offset_ != 0) return std::nullopt;
  const Monomial leading = SizeAlgebra::all_of(divisor)[0];
  Size quotient;
  for (Size rest = *this; rest != 0;) {
    const Monomial first = SizeAlgebra::all_of(rest)[0];
    if (first.coefficient % leading.coefficient != 0 ||
        !std::ranges::includes(first.factors, leading.factors, SizeAlgebra::precedes))
      return std::nullopt;
    Monomial step{{}, first.coefficient / leading.coefficient};
    std::ranges::set_difference(first.factors, leading.factors, std::back_inserter(step.factors),
                                SizeAlgebra::precedes);
    quotient += SizeAlgebra::sum({step});
    rest -= SizeAlgebra::sum({step}) * divisor;
  }
  return quotient;
}

Size Size::plus(const Size& other) const {
  if (!varies() || !other.varies()) {
    Size result = varies() ? *this : other;
    result.offset_ = apply_to_numbers('+', offset_, other.offset_);
    return result;
  }
  SizeAlgebra::Monomials parts = SizeAlgebra::all_of(*this);
  std::ranges::move(SizeAlgebra::all_of(other), std::back_inserter(parts));
  return SizeAlgebra::sum(std::move(parts));
}

Size Size::times(const Size& other) const {
  if (*this == 0 || other == 0) return 0;
  if (*this == 1 || other == 1) return varies() ? *this : other;
  SizeAlgebra::Monomials parts;
  for (const Monomial& a : SizeAlgebra::all_of(*this)) {
    for (const Monomial& b : SizeAlgebra::all_of(other)) {
      parts.push_back({{}, apply_to_numbers('*', a.coefficient, b.coefficient)});
      std::ranges::merge(a.factors, b.factors, std::back_inserter(parts.back().factors),
                         SizeAlgebra::precedes);
    }
  }
  return SizeAlgebra::sum(std::move(parts));
}

std::strong_ordering Size::compare(const Size& other) const {
  if (offset_ != other.offset_ || monomials_ == other.monomials_) return offset_ <=> other.offset_;
  const SizeAlgebra::Monomials &own = SizeAlgebra::of(*this), &others = SizeAlgebra::of(other);
  return std::lexicographical_compare_three_way(
      own.begin(), own.end(), others.begin(), others.end(), [](const auto& a, const auto& b) {
        const auto first = SizeAlgebra::order_factors(a, b);
        return first != 0 ? first : a.coefficient <=> b.coefficient;
      });
}

bool Size::is_below(const Size& other) const {
  const Size gap = other - *this;
  if (gap.least() > 0) return true;
  if (gap.most() <= 0) return false;
  throw InputError("{} is below {} in only a part of the range ({})", *this, other, ranges_of(gap));
}

Size floor_of(const Size& value, const Size& by) {
  if (!value.varies() && !by.varies()) return floor_div(value.offset_, by.offset_);
  if (const std::optional<Size> exact = value.over(by)) return *exact;
  if (by.varies()) throw InputError("{} is not a multiple of {}, which varies", value, by);
  return SizeAlgebra::floor(value, by);
}

Size truncated_quotient(const Size& a, const Size& b) {
  if (!a.varies() && !b.varies()) return int64_t{a} / int64_t{b};
  if (const std::optional<Size> exact = a.over(b)) return *exact;
  if (!b.varies() && b < 0) return -truncated_quotient(a, -b);
  return a.most() <= 0 || a < 0 ? -floor_of(-a, b) : floor_of(a, b);
}

std::string to_string(const Size& size) {
  std::string text;
  for (const auto& [factors, coefficient] : SizeAlgebra::all_of(size)) {
    std::vector<std::string> parts;
    if (factors.empty() || std::abs(coefficient) != 1)
      parts.push_back(std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0));
    for (const auto& [named, dividend, divisor] : factors) {
      if (divisor == 0) {
        parts.push_back(named.spelling);
        continue;
      }
      const std::string inner = to_string(dividend);
      const bool is_sum = SizeAlgebra::all_of(dividend).size() > 1;
      parts.push_back(fmt::format("{}/{}", is_sum ? "(" + inner + ")" : inner, divisor));
      if (factors.size() > 1 || coefficient != 1) parts.back() = "(" + parts.back() + ")";
    }
    text += fmt::format("{}{}",
                        coefficient < 0 ? "-"
                        : text.empty()  ? ""
                                        : "+",
                        fmt::join(parts, "*"));
  }
  return text.empty() ? "0" : text;
}

}  // namespace opsmith
