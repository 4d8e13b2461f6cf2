// Widens the data of a product of bytes to 16 bits, once, for a target whose dot instruction takes
// such factors. A tile then broadcasts each pair straight from memory.
#include "compiler/algorithms/algorithm.h"
#include "compiler/algorithms/narrow_product.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

// With fewer uses of each element, the copy costs more than it saves.
constexpr double kLeastReuse = 32;

bool is_byte(const Expr& expr) { return expr->type == DType::i8 || expr->type == DType::u8; }

// `factor`, a padded read, from a wide copy of its buffer that `copy` makes; null if it is none.
Expr widened(Definition& definition, const Expr& factor, Kernel& copy) {
  if (factor->op == Op::guard) {
    const Expr inside = widened(definition, factor->args[0], copy);
    return inside ? guard(factor->bounds, inside, cast(DType::i16, factor->args[1])) : nullptr;
  }
  if (factor->op != Op::read) return nullptr;
  std::vector<Index> point;
  for (const Size& extent : definition.buffers[factor->buffer].type.shape) {
    copy.axes.push_back({"i" + std::to_string(point.size()), extent});
    point.push_back(copy.variable(static_cast<int>(point.size())));
  }
  copy.epilogue = cast(DType::i16, definition.read(factor->buffer, point));
  give_output(definition, copy, "wide", Role::temporary);
  return definition.read(copy.output, factor->indices);
}

// Leaves alone what it cannot improve, so that it can follow any algorithm.
std::optional<Definition> with_wide_factor(const Definition& definition, const Parameters&) {
  const int id = heaviest_reduction(definition);
  if (id < 0) return definition;
  Kernel product = definition.kernels[id];
  std::vector<Expr> factors = operands_of(product);
  if (factors.empty() || product.body->op != Op::mul || product.body->type != DType::i32 ||
      !is_byte(factors[0]) || !is_byte(factors[1]))
    return definition;
  if (is_known_at_load(definition, factors[0])) std::swap(factors[0], factors[1]);
  if (is_known_at_load(definition, factors[0]) || !is_known_at_load(definition, factors[1]))
    return definition;
  double reuse = 1;
  for (int axis = 0; axis < product.axes.size(); ++axis)
    reuse *= uses(factors[0], axis) ? 1 : product.axes[axis].extent.most();
  Definition result = definition;
  Kernel copy;
  const Expr wide = reuse >= kLeastReuse ? widened(result, factors[0], copy) : nullptr;
  if (!wide) return definition;
  result.kernels[id].body = cast(DType::i32, wide) * cast(DType::i32, factors[1]);
  result.kernels.insert(result.kernels.begin() + id, copy);
  return result;
}

std::optional<Offer> offer(const Definition& definition, const Target& target) {
  const Instruction* dot =
      instruction_for(target, Instruction::Scope::vector, DType::u8, DType::i8);
  const int id = heaviest_reduction(definition);
  if (!dot || dot->element_bits != 16 || id < 0 ||
      definition.kernels[id].body->type != DType::i32 ||
      operands_of(definition.kernels[id]).empty())
    return std::nullopt;
  if (narrow_product_at(definition, id)) return std::nullopt;
  // Small factors have an instruction of their own.
  const Instruction* own =
      instruction_for(definition.kernels[id], target, Instruction::Scope::vector);
  return own && own != dot ? std::nullopt : std::optional(Offer{Offer::Use::always});
}

}  // namespace

extern const Algorithm kWideFactor{"wide_factor", {}, with_wide_factor, offer};

}  // namespace opsmith
