#include "compiler/onnx/size_arithmetic.h"

#include <algorithm>

#include "compiler/base/error.h"
#include "compiler/base/tensor.h"

namespace opsmith {
namespace {

bool is_zero(const Size& size) { return size <= 0 && size >= 0; }

Size combine(Op op, const Size& a, const Size& b) {
  switch (op) {
    case Op::neg:
      return -a;
    case Op::abs:
      return larger(a, -a);
    case Op::logical_not:
      return is_zero(a);
    case Op::add:
      return a + b;
    case Op::sub:
      return a - b;
    case Op::mul:
    case Op::logical_and:
      return a * b;
    case Op::div:
    case Op::mod:
      require(b.least() > 0 || a.over(b), "the divisor is not positive");
      return op == Op::div ? a / b : floor_mod(a, b);
    case Op::min:
      return smaller(a, b);
    case Op::max:
    case Op::logical_or:
      return larger(a, b);
    case Op::less:
      return a < b;
    case Op::less_equal:
      return a <= b;
    case Op::equal:
      return is_zero(a - b);
    default:
      throw InputError("this is not arithmetic on sizes");
  }
}

// Throws InputError for whatever it cannot work out.
class Evaluator {
 public:
  Evaluator(const Definition& definition, std::vector<Shape> operands)
      : definition_(definition), contents_(std::move(operands)) {
    contents_.resize(definition.buffers.size());
  }

  std::vector<Shape> run() {
    for (const Kernel& kernel : definition_.kernels) run(kernel);
    std::vector<Shape> results;
    for (const int id : definition_.results()) results.push_back(contents_[id]);
    return results;
  }

 private:
  void run(const Kernel& kernel) {
    Shape extents;
    int64_t depth = 1;
    for (const Axis& axis : kernel.axes) {
      extents.push_back(axis.extent);
      if (axis.reduces) depth *= axis.extent;
    }
    const int64_t points = element_count(extents);
    require(points <= kMostSizes, "this is data");
    contents_[kernel.output].resize(definition_.buffers[kernel.output].type.elements());
    for (int64_t point = 0; point < points; ++point) {
      for (int axis = 0; const Index& index : unflatten(point, extents)) at_[axis++] = index;
      if (kernel.body) {
        const Size term = value_of(kernel.body);
        reduced_ = point % depth == 0 ? term : combine(combiner_of(kernel.reducer), reduced_, term);
      }
      if ((point + 1) % depth == 0)
        element(kernel.output, kernel.store) = value_of(kernel.epilogue);
    }
  }

  Size& element(int buffer, const std::vector<Index>& indices) {
    const Index position = flatten(indices, definition_.buffers[buffer].type.shape);
    return contents_[buffer].at(position.substitute(at_).constant());
  }

  bool holds(const std::vector<Bound>& bounds) const {
    return std::ranges::all_of(bounds, [&](const Bound& bound) {
      const Size index = bound.index.substitute(at_).constant();
      return index >= 0 && index < bound.extent;
    });
  }

  Size value_of(const Expr& node) {
    require(!is_float(node->type), "this is data");
    Size value = unchecked_value_of(node);
    if (node->type == DType::boolean) return !is_zero(value);
    for (const int64_t end : {value.least(), value.most()})
      require(wrap_to(node->type, end) == end, "this wraps");
    return value;
  }

  Size unchecked_value_of(const Expr& node) {
    const std::vector<Expr>& args = node->args;
    switch (node->op) {
      case Op::constant:
        return node->integer;
      case Op::index:
        return node->indices[0].substitute(at_).constant();
      case Op::read:
        return element(node->buffer, node->indices);
      case Op::gather: {
        std::vector<Index> indices;
        for (size_t at = 1; at < args.size(); ++at) indices.emplace_back(value_of(args[at]));
        return holds(bounds_inside(indices, definition_.buffers[node->buffer].type.shape))
                   ? element(node->buffer, indices)
                   : value_of(args[0]);
      }
      case Op::guard:
        return value_of(args[holds(node->bounds) ? 0 : 1]);
      case Op::reduced:
        return reduced_;
      case Op::cast:
        return value_of(args[0]);
      case Op::select:
        return value_of(args[value_of(args[0]) == 1 ? 1 : 2]);
      default:
        return combine(node->op, value_of(args.front()), value_of(args.back()));
    }
  }

  const Definition& definition_;
  // By buffer.
  std::vector<Shape> contents_;
  Substitution at_;
  Size reduced_;
};

}  // namespace

std::optional<std::vector<Shape>> evaluate_sizes(const Definition& definition,
                                                 std::vector<Shape> operands) {
  try {
    return Evaluator(definition, std::move(operands)).run();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace opsmith
