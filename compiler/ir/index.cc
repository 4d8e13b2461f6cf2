#include "compiler/ir/index.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/base/arithmetic.h"

namespace opsmith {
namespace {

int divisions_in(const Index& index) {
  int count = 0;
  for (const Term& term : index.terms()) {
    if (term.atom.operand) count += 1 + divisions_in(*term.atom.operand);
  }
  return count;
}

// The larger part of `divisor` that is known to divide `coefficient`.
Size shared_factor(const Size& coefficient, const Size& divisor) {
  if (coefficient.varies() && coefficient.least() >= 0 && divisor.over(coefficient))
    return coefficient;
  return std::gcd(coefficient.common_factor(), divisor.common_factor());
}

Size extreme_of(const Atom& atom, bool upper) {
  if (atom.kind != Atom::Kind::quotient) return upper ? atom.size - 1 : Size(0);
  const Size end = upper ? atom.operand->highest() : atom.operand->lowest();
  if (!atom.size.varies()) return floor_div(end, atom.size);
  if (const std::optional<Size> steps = (end + 1).over(atom.size)) return *steps - 1;
  const int64_t shortest = std::max<int64_t>(atom.size.least(), 1);
  return floor_div(upper ? std::max<int64_t>(end.most(), 0) : std::min<int64_t>(end.least(), 0),
                   shortest);
}

}  // namespace

// The rules that keep forms canonical.
class IndexAlgebra {
 public:
  static Index of(Atom atom) {
    Index index;
    index.terms_.push_back({std::move(atom), 1});
    return index;
  }

  static Index sum(const Index& a, const Index& b) {
    Index result(a.constant_ + b.constant_);
    result.terms_.reserve(a.terms_.size() + b.terms_.size());
    auto left = a.terms_.begin();
    for (const Term& term : b.terms_) {
      while (left != a.terms_.end() && left->atom < term.atom) result.terms_.push_back(*left++);
      Size coefficient = term.coefficient;
      if (left != a.terms_.end() && left->atom == term.atom) coefficient += (left++)->coefficient;
      if (coefficient != 0) result.terms_.push_back({term.atom, coefficient});
    }
    result.terms_.insert(result.terms_.end(), left, a.terms_.end());
    return result;
  }

  // Applies (x / c) * c + x % c = x, which undoes a reshape.
  static Index recombine(Index index) {
    for (const Term& low : index.terms_) {
      if (low.atom.kind != Atom::Kind::remainder) continue;
      const Size& size = low.atom.size;
      const Index& whole = *low.atom.operand;
      const Index quotient = whole / size;
      for (const Term& high : index.terms_) {
        if (high.coefficient != low.coefficient * size) continue;
        const Index upper = of(high.atom);
        const bool wraps = high.atom.kind == Atom::Kind::remainder;
        if (upper != (wraps ? quotient % high.atom.size : quotient)) continue;
        const Index joined = wraps ? whole % (size * high.atom.size) : whole;
        const Index parts = sum(upper * size, of(low.atom));
        return sum(index, parts * -low.coefficient) + joined * low.coefficient;
      }
    }
    return index;
  }

  // Returns q and r with index = q * divisor + r, where r keeps the terms that do not divide.
  static std::pair<Index, Index> separate(const Index& index, const Size& divisor) {
    const Size& constant = index.constant_;
    Index quotient = constant.varies() || divisor.varies() ? constant.over(divisor).value_or(0)
                                                           : floor_div(constant, divisor);
    Index rest(constant - quotient.constant_ * divisor);
    for (const Term& term : index.terms_) {
      if (std::optional<Size> steps = term.coefficient.over(divisor)) {
        quotient.terms_.push_back({term.atom, *std::move(steps)});
      } else {
        rest.terms_.push_back(term);
      }
    }
    return {quotient, rest};
  }

  // Returns index / divisor and index % divisor.
  static std::pair<Index, Index> divide(const Index& index, const Size& divisor) {
    const auto [whole, rest] = separate(index, divisor);
    if (!divisor.varies()) {
      const Size lowest = floor_div(rest.lowest(), divisor);
      if (lowest == floor_div(rest.highest(), divisor))
        return {whole + lowest, rest - lowest * divisor};
    } else if (Bound{rest, divisor}.always()) {
      return {whole, rest};
    }
    // With 0 <= low < f, (f * high + low) / (f * n) is high / n.
    for (const Term& term : rest.terms_) {
      const Size factor = shared_factor(term.coefficient, divisor);
      if (factor == 1) continue;
      const auto [high, low] = separate(rest, factor);
      if (!Bound{low, factor}.always()) continue;
      const auto [quotient, remainder] = divide(high, divisor / factor);
      return {sum(whole, quotient), sum(remainder * factor, low)};
    }
    const auto operand = std::make_shared<const Index>(rest);
    Atom quotient{Atom::Kind::quotient, -1, divisor, operand};
    Atom remainder{Atom::Kind::remainder, -1, divisor, operand};
    if (rest.constant_ == 0 && rest.terms_.size() == 1 && rest.terms_[0].coefficient == 1) {
      const Atom& inner = rest.terms_[0].atom;
      if (inner.kind == Atom::Kind::quotient) {
        quotient = {Atom::Kind::quotient, -1, inner.size * divisor, inner.operand};
      } else if (inner.kind == Atom::Kind::remainder && inner.size.over(divisor)) {
        const auto [above, below] = divide(*inner.operand, divisor);
        return {sum(whole, above % (inner.size / divisor)), below};
      }
    }
    return {sum(whole, of(quotient)), of(remainder)};
  }
};

Range Atom::range() const {
  return {extreme_of(*this, false).least(), extreme_of(*this, true).most()};
}

std::strong_ordering Atom::operator<=>(const Atom& other) const {
  auto order = std::tie(kind, variable) <=> std::tie(other.kind, other.variable);
  if (order == 0) order = order_of(size, other.size);
  return order != 0 || operand == other.operand ? order : *operand <=> *other.operand;
}

std::strong_ordering Term::operator<=>(const Term& other) const {
  const auto order = atom <=> other.atom;
  return order != 0 ? order : order_of(coefficient, other.coefficient);
}

std::strong_ordering Index::operator<=>(const Index& other) const {
  const auto order = order_of(constant_, other.constant_);
  return order != 0 ? order : terms_ <=> other.terms_;
}

std::strong_ordering Bound::operator<=>(const Bound& other) const {
  const auto order = index <=> other.index;
  return order != 0 ? order : order_of(extent, other.extent);
}

Index Index::variable(int id, const Size& extent) {
  return extent.most() <= 1 ? Index()
                            : IndexAlgebra::of({Atom::Kind::variable, id, extent, nullptr});
}

bool Index::varies() const {
  if (constant_.varies()) return true;
  for (const auto& [atom, coefficient] : terms_) {
    if (coefficient.varies() || atom.size.varies() || (atom.operand && atom.operand->varies()))
      return true;
  }
  return false;
}

Size Index::extreme(bool upper) const {
  Size total = constant_;
  for (const auto& [atom, coefficient] : terms_)
    total += coefficient * extreme_of(atom, upper != (coefficient.most() <= 0 || coefficient < 0));
  return total;
}

Range Index::range() const {
  if (varies()) return {lowest().least(), highest().most()};
  Range total{constant_, constant_};
  for (const Term& term : terms_) {
    const int64_t coefficient = term.coefficient;
    const Range range = term.atom.operand ? term.atom.range() : Range{0, term.atom.size.most() - 1};
    total.min += coefficient * (coefficient > 0 ? range.min : range.max);
    total.max += coefficient * (coefficient > 0 ? range.max : range.min);
  }
  return total;
}

bool Index::uses(int variable) const {
  return std::any_of(terms_.begin(), terms_.end(), [&](const Term& term) {
    return term.atom.operand ? term.atom.operand->uses(variable) : term.atom.variable == variable;
  });
}

std::optional<Size> Index::stride(int variable) const {
  Size step;
  for (const auto& [atom, coefficient] : terms_) {
    if (atom.operand && atom.operand->uses(variable)) return std::nullopt;
    if (atom.variable == variable) step = coefficient;
  }
  return step;
}

int64_t Index::common_factor() const {
  int64_t factor = constant_.common_factor();
  for (const Term& term : terms_) factor = std::gcd(factor, term.coefficient.common_factor());
  return factor;
}

Index Index::substitute(const Substitution& values) const {
  Index result(constant_);
  for (const auto& [atom, coefficient] : terms_) {
    Index value;
    if (atom.operand) {
      const Index inner = atom.operand->substitute(values);
      value = atom.kind == Atom::Kind::quotient ? inner / atom.size : inner % atom.size;
    } else {
      const auto found = values.find(atom.variable);
      value = found == values.end() ? IndexAlgebra::of(atom) : found->second;
    }
    if (value.terms_.empty()) {
      result.constant_ += value.constant_ * coefficient;
    } else {
      result = IndexAlgebra::sum(result, value * coefficient);
    }
  }
  return IndexAlgebra::recombine(std::move(result));
}

Index Index::at(const Extents& extents) const {
  Index result = constant_.at(extents);
  for (const auto& [atom, coefficient] : terms_) {
    const Size size = atom.size.at(extents);
    const Size divisor = size == 0 ? Size(1) : size;
    const Index value = !atom.operand                       ? variable(atom.variable, size)
                        : atom.kind == Atom::Kind::quotient ? atom.operand->at(extents) / divisor
                                                            : atom.operand->at(extents) % divisor;
    result = result + value * coefficient.at(extents);
  }
  return result;
}

Index operator+(const Index& a, const Index& b) {
  return IndexAlgebra::recombine(IndexAlgebra::sum(a, b));
}

Index operator*(const Index& a, const Size& factor) {
  if (factor == 0) return 0;
  Index result = a;
  result.constant_ *= factor;
  for (Term& term : result.terms_) term.coefficient *= factor;
  return result;
}

Index operator/(const Index& a, const Size& divisor) {
  return IndexAlgebra::divide(a, divisor).first;
}

Index operator%(const Index& a, const Size& divisor) {
  return IndexAlgebra::divide(a, divisor).second;
}

bool Bound::always() const {
  if (extent.varies() || index.varies())
    return index.lowest().least() >= 0 && is_at_most(index.highest() + 1, extent);
  const Range range = index.range();
  return range.min >= 0 && range.max < extent;
}

bool Bound::never() const {
  if (extent.varies() || index.varies())
    return index.highest().most() < 0 || is_at_most(extent, index.lowest()) || extent.most() <= 0;
  const Range range = index.range();
  return range.max < 0 || range.min >= extent || extent <= 0;
}

Index flatten(const std::vector<Index>& indices, const Shape& shape) {
  Index position;
  for (size_t dim = 0; dim < shape.size(); ++dim) position = position * shape[dim] + indices[dim];
  return position;
}

std::vector<Index> unflatten(const Index& position, const Shape& shape) {
  std::vector<Index> indices(shape.size());
  Index rest = position;
  for (size_t dim = shape.size(); dim-- > 0;) {
    indices[dim] = dim == 0 ? rest : rest % shape[dim];
    rest = rest / shape[dim];
  }
  return indices;
}

double magnitude_of(const Index& index) {
  const auto size_of = [](const Size& size) {
    return std::max(-static_cast<double>(size.least()), static_cast<double>(size.most()));
  };
  double total = size_of(index.constant());
  double inner = 0;
  for (const auto& [atom, coefficient] : index.terms()) {
    const Range range = atom.range();
    total +=
        size_of(coefficient) * static_cast<double>(std::max({-range.min, range.max, int64_t{1}}));
    if (atom.operand) {
      inner = std::max({inner, magnitude_of(*atom.operand), size_of(atom.size)});
    }
  }
  return std::max(total, inner);
}

bool is_simple(const Index& index) { return divisions_in(index) <= 12; }

std::string to_string(const Index& index, const VariableNamer& name) {
  std::string text;
  const auto append = [&](bool negative, const std::string& part) {
    text += (text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ")) + part;
  };
  const auto magnitude = [](const Size& size) {
    return size.varies() ? fmt::format("({})", size.most() < 0 ? -size : size)
                         : std::to_string(std::abs(size.most()));
  };
  std::vector<Term> terms = index.terms();
  std::stable_sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) {
    return a.coefficient.most() > b.coefficient.most();
  });
  for (const auto& [atom, coefficient] : terms) {
    std::string part = atom.operand ? to_string(*atom.operand, name) : name(atom.variable);
    if (atom.operand) {
      if (part.find_first_of(" -") != std::string::npos) part = fmt::format("({})", part);
      part = fmt::format("({} {} {})", part, atom.kind == Atom::Kind::quotient ? '/' : '%',
                         magnitude(atom.size));
    }
    if (coefficient != 1 && coefficient != -1)
      part = fmt::format("{} * {}", magnitude(coefficient), part);
    append(coefficient.most() < 0, part);
  }
  if (index.constant() != 0 || text.empty())
    append(index.constant().most() < 0, magnitude(index.constant()));
  return text;
}

std::string to_string(const Bound& bound, const VariableNamer& name) {
  if (bound.extent == 1) {
    return fmt::format("{} == {}", to_string(bound.index - bound.index.constant(), name),
                       -bound.index.constant());
  }
  const std::string index = to_string(bound.index, name);
  if (is_at_most(bound.index.highest() + 1, bound.extent)) return "0 <= " + index;
  return fmt::format("{}{} < {}", bound.index.range().min < 0 ? "0 <= " : "", index, bound.extent);
}

}  // namespace opsmith
