#pragma once

#include "compiler/base/error.h"
#include "compiler/operators/operators.h"

namespace opsmith {

std::string joined(const std::vector<std::string>& items, std::string_view separator = ", ");

using Point = std::vector<Index>;
using Axes = std::vector<Axis>;

// Named i0, i1 and so on.
Axes axes_of(const Shape& shape, const std::string& prefix = "i");
// Nothing if the shapes do not broadcast.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);
// Where a tensor of `shape` is read for `point` of a result that it broadcasts to.
Point broadcast_point(const Point& point, const Shape& shape);

inline bool is_8_bit(DType type) { return type == DType::i8 || type == DType::u8; }
// Floats as f32, and 4-bit integers as 8-bit ones; other types as they are.
Expr widened(const Expr& value);
inline Expr real(double value) { return constant(DType::f32, value); }
// A count as an f32.
inline Expr real_count(const Size& count) {
  return count.varies() ? cast(DType::f32, index_value(DType::i32, count)) : real(count.most());
}

// Reads the attributes of one application, and keeps their normal form. With no default, an
// attribute is required.
class AttributeReader {
 public:
  explicit AttributeReader(Attributes given) : given_(std::move(given)) {}

  bool has(const std::string& name) const { return given_.contains(name); }
  Size integer(const std::string& name, std::optional<int64_t> fallback, Range allowed);
  bool flag(const std::string& name, bool fallback = false);
  int axis(const std::string& name, int rank, std::optional<int> fallback);
  // Distinct axes, in the order given.
  Shape axes(const std::string& name, int rank, const Shape& fallback);
  // A constant of `type`.
  Expr number(const std::string& name, double fallback, DType type = DType::f32);
  // The position of the word in `choices`.
  int choice(const std::string& name, const std::vector<std::string>& choices,
             std::optional<int> fallback = 0);
  // Any text, not yet recorded.
  std::string text(const std::string& name) const;
  // One integer stands for `count` of them.
  Shape integers(const std::string& name, size_t count, std::optional<int64_t> fallback,
                 Range allowed);
  // A list as it was given, not yet recorded.
  Shape list(const std::string& name) const;
  // For a caller that has its own normal form of an attribute. A null `fallback` means none.
  void record(const std::string& name, const Attribute& value,
              const std::optional<Attribute>& fallback = {});
  void replace(const std::string& name, Attribute value) { given_[name] = std::move(value); }
  void drop(const std::string& name);

  // Refuses attributes that nothing read.
  void finish(Application& application) &&;

 private:
  Attributes given_;
  Attributes normal_;
  std::vector<std::string> written_;
};

// A buffer of the definition that is being built.
struct Operand {
  int buffer = -1;
  std::string name;
  DType dtype = DType::f32;
  Shape shape;

  // False for an optional operand that is left out.
  explicit operator bool() const { return buffer >= 0; }
  int rank() const { return static_cast<int>(shape.size()); }
  Expr operator[](Point point) const { return read(dtype, buffer, std::move(point)); }
  Expr broadcast(const Point& point) const { return (*this)[broadcast_point(point, shape)]; }
  Expr read_or(const Point& point, Expr otherwise) const {
    return guard(bounds_inside(point, shape), (*this)[point], std::move(otherwise));
  }
  // "x is f32[1,3]"
  std::string described() const;
};

// What an operator is defined with. Everything here throws InputError, without a place.
class Builder {
 public:
  Builder(const std::vector<std::string>& names,
          const std::vector<std::optional<TensorType>>& operands, Attributes given);

  const std::vector<Operand>& operands() const { return operands_; }
  const Operand& operator[](int slot) const { return operands_[slot]; }

  // Each adds a kernel, and returns the temporary that it writes.
  Operand map(const std::string& name, const Axes& axes,
              const std::function<Expr(const Point&)>& value);
  Operand reduce(const std::string& name, const Axes& spatial, Reducer reducer,
                 const Axes& reducing,
                 const std::function<Expr(const Point& spatial, const Point& reducing)>& body,
                 const std::function<Expr(const Point& spatial, const Expr& reduced)>& epilogue);
  // Results must be made in their order, and are not read again.
  void result(const Operand& operand) { definition_.buffers[operand.buffer].role = Role::output; }

  Application finish() &&;

  AttributeReader attributes;
  // Its temporaries need never exist whole, so they may pass the limit of a tensor.
  bool works_in_blocks = false;

 private:
  Operand add_kernel(const std::string& name, Kernel kernel);

  std::vector<Operand> operands_;
  Definition definition_;
};

void require_float(const Operand& operand);
void require_same_type(const Operand& a, const Operand& b);
// Both pass an operand that is left out.
void require_shape(const Operand& operand, const Shape& shape);
// One element, or a vector of `length`.
void require_scalar_or_vector(const Operand& operand, const Size& length);
// Reads such an operand.
Expr scalar_or_entry(const Operand& operand, const Index& position);

}  // namespace opsmith
