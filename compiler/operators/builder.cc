#include "compiler/operators/builder.h"

#include <algorithm>

#include "compiler/language/limits.h"

namespace opsmith {
namespace {

Shape extents_of(const Axes& axes) {
  Shape shape;
  for (const Axis& axis : axes) shape.push_back(axis.extent);
  return shape;
}

// Checks the size before any index is made from it.
Kernel kernel_over(const Axes& spatial, bool in_blocks) {
  double points = 1;
  for (const Axis& axis : spatial) points *= static_cast<double>(axis.extent.most());
  if (!in_blocks || points > kMaxPoints) check_limits({DType::f32, extents_of(spatial)});
  Kernel kernel{.axes = spatial};
  for (int axis = 0; axis < spatial.size(); ++axis) kernel.store.push_back(kernel.variable(axis));
  return kernel;
}

}  // namespace

std::string joined(const std::vector<std::string>& items, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) text.append(i == 0 ? "" : separator).append(items[i]);
  return text;
}

Axes axes_of(const Shape& shape, const std::string& prefix) {
  Axes axes;
  for (const Size& extent : shape) axes.push_back({prefix + std::to_string(axes.size()), extent});
  return axes;
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (size_t dim = 0; dim < b.size(); ++dim) {
    Size& extent = shape[a.size() - b.size() + dim];
    if (extent != b[dim] && extent != 1 && b[dim] != 1) return std::nullopt;
    if (extent == 1) extent = b[dim];
  }
  return shape;
}

Point broadcast_point(const Point& point, const Shape& shape) {
  Point indices(point.end() - std::ssize(shape), point.end());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) indices[dim] = 0;
  }
  return indices;
}

Expr widened(const Expr& value) {
  if (is_4_bit(value->type)) return cast(DType::i8, value);
  return is_float(value->type) ? cast(DType::f32, value) : value;
}

std::string Operand::described() const {
  return fmt::format("{} is {}", name, to_string(TensorType{dtype, shape}));
}

Builder::Builder(const std::vector<std::string>& names,
                 const std::vector<std::optional<TensorType>>& operands, Attributes given)
    : attributes(std::move(given)), operands_(names.size()) {
  for (size_t slot = 0; slot < operands.size(); ++slot) {
    if (!operands[slot]) continue;
    const TensorType& type = *operands[slot];
    const int buffer = definition_.add_buffer({names[slot], type, Role::input});
    operands_[slot] = {buffer, names[slot], type.dtype, type.shape};
  }
}

Operand Builder::map(const std::string& name, const Axes& axes,
                     const std::function<Expr(const Point&)>& value) {
  Kernel kernel = kernel_over(axes, works_in_blocks);
  kernel.epilogue = value(kernel.store);
  return add_kernel(name, std::move(kernel));
}

Operand Builder::reduce(const std::string& name, const Axes& spatial, Reducer reducer,
                        const Axes& reducing,
                        const std::function<Expr(const Point&, const Point&)>& body,
                        const std::function<Expr(const Point&, const Expr&)>& epilogue) {
  Kernel kernel = kernel_over(spatial, works_in_blocks);
  kernel.reducer = reducer;
  Point taps;
  auto points = static_cast<double>(element_count(extents_of(spatial)).most());
  for (const Axis& axis : reducing) {
    kernel.axes.push_back({axis.name, axis.extent, true});
    taps.push_back(kernel.variable(static_cast<int>(kernel.axes.size()) - 1));
    points *= static_cast<double>(axis.extent.most());
  }
  require(points <= kMaxPoints, "this takes {:.3g} steps; the limit is {:.3g}", points, kMaxPoints);
  // A reducing kernel has at least one reduction axis.
  if (reducing.empty()) kernel.axes.push_back({"k", 1, true});
  kernel.body = body(kernel.store, taps);
  kernel.epilogue = epilogue(kernel.store, reduced(kernel.body->type));
  return add_kernel(name, std::move(kernel));
}

Operand Builder::add_kernel(const std::string& name, Kernel kernel) {
  Shape shape = extents_of(kernel.axes);
  shape.resize(kernel.store.size());
  const DType dtype = kernel.epilogue->type;
  kernel.output = definition_.add_buffer({name, {dtype, shape}});
  definition_.kernels.push_back(std::move(kernel));
  return {definition_.kernels.back().output, name, dtype, shape};
}

Application Builder::finish() && {
  Application application{.definition = std::move(definition_)};
  std::move(attributes).finish(application);
  return application;
}

void require_float(const Operand& operand) {
  require(!operand || is_float(operand.dtype), "needs floats, but {}", operand.described());
}

void require_same_type(const Operand& a, const Operand& b) {
  require(!a || !b || a.dtype == b.dtype, "{} but {}; cast one of them", a.described(),
          b.described());
}

void require_shape(const Operand& operand, const Shape& shape) {
  require(!operand || operand.shape == shape, "{}, but its shape must be {}", operand.described(),
          to_string(shape));
}

void require_scalar_or_vector(const Operand& operand, const Size& length) {
  if (element_count(operand.shape) != 1) require_shape(operand, {length});
}

Expr scalar_or_entry(const Operand& operand, const Index& position) {
  return operand[element_count(operand.shape) == 1 ? Point(operand.rank()) : Point{position}];
}

}  // namespace opsmith
