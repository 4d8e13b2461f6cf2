#include "compiler/graph/inline_widenings.h"

#include <algorithm>
#include <set>

#include "compiler/base/error.h"
#include "compiler/ir/substitution.h"

namespace opsmith {
namespace {

// Up to this size, a constant is a bias or the like.
constexpr int64_t kMaxSmallElements = 1024;
// Codes of one bit in an i32.
constexpr int64_t kMostCodesInElement = 32;

// Computes a kernel's value at the point that a gather asks for, which may be outside.
class Lookup {
 public:
  Lookup(const Kernel& producer, const ExprNode& gather)
      : producer_(producer),
        point_(gather.args.begin() + 1, gather.args.end()),
        otherwise_(gather.args[0]) {}

  Expr value() const {
    Expr value = rewrite(producer_.epilogue, [&](const Expr& node) { return at_point(node); });
    for (int axis = 0; axis < point_.size(); ++axis) {
      const int64_t extent = producer_.axes[axis].extent;
      if (!is_inside(axis)) value = select(within(point_[axis], extent), value, otherwise_);
    }
    return value;
  }

 private:
  Expr number(int64_t value) const { return integer_constant(point_[0]->type, value); }

  Expr within(const Expr& position, int64_t extent) const {
    return binary(Op::logical_and, binary(Op::less_equal, number(0), position),
                  binary(Op::less, position, number(extent)));
  }

  // Whether the coordinate is a linear form that stays inside its axis.
  bool is_inside(int axis) const {
    return point_[axis]->op == Op::index &&
           Bound{point_[axis]->indices[0], producer_.axes[axis].extent}.always();
  }

  // Stays a linear form where it can, which keeps the loads along it contiguous.
  Expr value_of(const Index& index) const {
    Substitution linear;
    bool is_linear = true;
    for (int axis = 0; axis < point_.size(); ++axis) {
      if (is_inside(axis)) linear[axis] = point_[axis]->indices[0];
      is_linear = is_linear && (is_inside(axis) || !index.uses(axis));
    }
    if (is_linear) return index_value(point_[0]->type, index.substitute(linear));
    Expr total;
    for (const auto& [atom, coefficient] : index.terms()) {
      Expr term = atom.operand ? value_of(*atom.operand) : point_[atom.variable];
      if (atom.operand) {
        const Expr rest = binary(Op::mod, term, number(atom.size));
        term = atom.kind == Atom::Kind::remainder ? rest : (term - rest) / number(atom.size);
      }
      if (coefficient != 1) term = term * number(coefficient);
      total = total ? total + term : term;
    }
    return index.constant() == 0 ? total : total + number(index.constant());
  }

  // Every read becomes a gather, which is safe at any point.
  Expr at_point(const Expr& node) const {
    if (node->op == Op::index) return cast(node->type, value_of(node->indices[0]));
    if (node->op == Op::guard) {
      Expr value = node->args[0];
      for (const Bound& bound : node->bounds)
        value = select(within(value_of(bound.index), bound.extent), value, node->args[1]);
      return value;
    }
    if (node->op != Op::read || std::ranges::all_of(node->indices, &Index::is_constant))
      return node;
    std::vector<Expr> indices;
    for (const Index& index : node->indices) indices.push_back(value_of(index));
    return gather(node->buffer, indices, constant(node->type, 0));
  }

  const Kernel& producer_;
  std::vector<Expr> point_;
  Expr otherwise_;
};

std::set<int> buffers_read(const Expr& expr) {
  std::set<int> ids;
  visit(expr, [&](const Expr& node) {
    if (node->buffer >= 0) ids.insert(node->buffer);
  });
  return ids;
}

bool widens_constants(const Definition& definition, const Kernel& kernel) {
  const Buffer& result = definition.buffers[kernel.output];
  if (kernel.body || result.role != Role::temporary) return false;
  std::vector<TensorType> sources;
  for (const int id : buffers_read(kernel.epilogue)) {
    if (definition.buffers[id].role != Role::constant) return false;
    sources.push_back(definition.buffers[id].type);
  }
  return is_widening(result.type, sources, moves_data(kernel));
}

// Replaces the kernel at `position` by its value in every reader, unless one would be too large.
bool substitute_into_readers(std::vector<Kernel>& kernels, size_t position) {
  const Kernel producer = kernels[position];
  std::vector<Kernel> result(kernels.begin(), kernels.begin() + position);
  for (size_t at = position + 1; at < kernels.size(); ++at) {
    std::optional<Kernel> reader = inlined(producer, kernels[at]);
    if (!reader) return false;
    rewrite_kernel(*reader, [&](const Expr& node) {
      return node->buffer == producer.output ? Lookup(producer, *node).value() : node;
    });
    result.push_back(*std::move(reader));
  }
  kernels = std::move(result);
  return true;
}

bool sums(const Kernel& kernel, int buffer) {
  return kernel.reducer == Reducer::sum && buffers_read(kernel.body).contains(buffer);
}

bool scales_i8_codes(const Definition& definition, const Kernel& kernel) {
  if (kernel.body || definition.buffers[kernel.output].role != Role::temporary) return false;
  Expr value = kernel.epilogue;
  while (value->op == Op::cast) value = Expr(value->args[0]);
  if (value->op != Op::mul) return false;
  Expr codes = value->args[0];
  while (codes->op == Op::cast) codes = Expr(codes->args[0]);
  return codes->op == Op::read && codes->type == DType::i8;
}

}  // namespace

bool is_widening(const TensorType& result, const std::vector<TensorType>& sources,
                 bool only_moves) {
  if (is_4_bit(result.dtype)) return true;
  const auto is_varying = [](const TensorType& type) { return varies(type.shape); };
  if (sources.empty() || is_varying(result) || std::ranges::any_of(sources, is_varying))
    return false;
  const TensorType& codes = *std::ranges::max_element(sources, {}, &TensorType::elements);
  const bool unpacks = result.elements() > codes.elements() && !only_moves;
  const bool is_narrow = is_float(codes.dtype)
                             ? byte_size(codes.dtype) < byte_size(result.dtype)
                             : codes.dtype != DType::boolean && codes.dtype != DType::i64 &&
                                   (bit_size(codes.dtype) < bit_size(result.dtype) || unpacks);
  int64_t bytes = 0;
  for (const TensorType& source : sources) bytes += source.bytes();
  return is_narrow && (result.elements() > kMaxSmallElements || is_4_bit(codes.dtype)) &&
         result.bytes() > bytes + bytes / 4 &&
         result.elements() <= kMostCodesInElement * codes.elements();
}

Definition inline_widenings(Definition definition) {
  std::vector<Kernel>& kernels = definition.kernels;
  // The outputs of the kernels that sum widened weights.
  std::set<int> products;
  for (size_t at = 0; at < kernels.size();) {
    const int output = kernels[at].output;
    if (widens_constants(definition, kernels[at])) {
      for (const Kernel& reader : kernels) {
        if (sums(reader, output)) products.insert(reader.output);
      }
      if (substitute_into_readers(kernels, at)) continue;
    }
    require(!is_4_bit(definition.buffers[output].type.dtype),
            "a result is {}, but only a const can be; dequantize or cast it",
            to_string(definition.buffers[output].type));
    ++at;
  }
  for (size_t at = kernels.size(); at-- > 0;) {
    const auto is_its_product = [&](const Kernel& reader) {
      return products.contains(reader.output) && sums(reader, kernels[at].output);
    };
    if (scales_i8_codes(definition, kernels[at]) && std::ranges::any_of(kernels, is_its_product))
      substitute_into_readers(kernels, at);
  }
  drop_unwritten_temporaries(definition);
  return definition;
}

}  // namespace opsmith
