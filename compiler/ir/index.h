#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/base/types.h"

namespace opsmith {

// Inclusive at both ends.
struct Range {
  int64_t min = 0;
  int64_t max = 0;
};

class Index;

// A variable in [0, size), or a form floor-divided by, or modulo, `size`.
struct Atom {
  enum class Kind { variable, quotient, remainder };
  Kind kind = Kind::variable;
  int variable = -1;
  Size size = 1;
  std::shared_ptr<const Index> operand;

  Range range() const;
  std::strong_ordering operator<=>(const Atom& other) const;
  bool operator==(const Atom& other) const { return (*this <=> other) == 0; }
};

struct Term {
  Atom atom;
  Size coefficient = 1;

  std::strong_ordering operator<=>(const Term& other) const;
  bool operator==(const Term&) const = default;
};

// Variables that are not listed stay as they are.
using Substitution = std::map<int, Index>;
using VariableNamer = std::function<std::string(int)>;

// A canonical linear form: a constant plus multiples of atoms. Variables carry their extents, so
// every operation simplifies by range without any context. Any of those numbers may vary.
class Index {
 public:
  Index(int64_t constant = 0) : constant_(constant) {}
  Index(Size constant) : constant_(std::move(constant)) {}
  // A variable of extent 1 is the constant 0.
  static Index variable(int id, const Size& extent);

  const Size& constant() const { return constant_; }
  // Sorted by atom; no coefficient is zero.
  const std::vector<Term>& terms() const { return terms_; }
  // Whether it is one number, at every point and extent.
  bool is_constant() const { return terms_.empty() && !constant_.varies(); }
  // Whether it depends on a dimension.
  bool varies() const;
  // Contains every value, and is exact for a form without quotients or remainders.
  Range range() const;
  // The same at each extent.
  Size lowest() const { return extreme(false); }
  Size highest() const { return extreme(true); }
  bool uses(int variable) const;
  // How far the form moves for each step of `variable`; nothing if that is not constant.
  std::optional<Size> stride(int variable) const;
  // The largest number known to divide every value; 0 for the constant 0.
  int64_t common_factor() const;
  Index substitute(const Substitution& values) const;
  Index at(const Extents& extents) const;

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator-(const Index& a, const Index& b) { return a + b * -1; }
  friend Index operator*(const Index& a, const Size& factor);
  // Both floor. `divisor` must be positive.
  friend Index operator/(const Index& a, const Size& divisor);
  friend Index operator%(const Index& a, const Size& divisor);
  std::strong_ordering operator<=>(const Index& other) const;
  bool operator==(const Index& other) const { return (*this <=> other) == 0; }

 private:
  friend class IndexAlgebra;
  Size extreme(bool upper) const;

  Size constant_;
  std::vector<Term> terms_;
};

// The condition 0 <= index < extent.
struct Bound {
  Index index;
  Size extent = 1;

  bool always() const;
  bool never() const;
  std::strong_ordering operator<=>(const Bound& other) const;
  bool operator==(const Bound&) const = default;
};

// The row-major position of `indices` in `shape`, and its inverse.
Index flatten(const std::vector<Index>& indices, const Shape& shape);
std::vector<Index> unflatten(const Index& position, const Shape& shape);

// At least the size of `index`, and of every partial sum in working it out.
double magnitude_of(const Index& index);
// Whether `index` has few enough divisions to work with quickly.
bool is_simple(const Index& index);

std::string to_string(const Index& index, const VariableNamer& name);
std::string to_string(const Bound& bound, const VariableNamer& name);

}  // namespace opsmith
