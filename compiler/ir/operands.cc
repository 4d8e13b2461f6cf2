#include "compiler/ir/operands.h"

#include <algorithm>

#include "compiler/ir/substitution.h"
#include "compiler/ir/value_range.h"

namespace opsmith {
namespace {

Expr without_widening(const Expr& expr) {
  // Nothing narrower than a byte can be stored.
  if (expr->op == Op::cast && is_4_bit(expr->args[0]->type))
    return cast(is_unsigned(expr->args[0]->type) ? DType::u8 : DType::i8, expr->args[0]);
  const bool widens =
      expr->op == Op::cast && byte_size(expr->args[0]->type) < byte_size(expr->type);
  return widens ? expr->args[0] : expr;
}

bool is_zero_guard(const Expr& expr) {
  return expr->op == Op::guard && is_constant(expr->args[1], 0);
}

}  // namespace

std::vector<Bound> zero_guard_of(Expr expr) {
  std::vector<Bound> bounds;
  for (; is_zero_guard(expr); expr = Expr(expr->args[0]))
    bounds.insert(bounds.end(), expr->bounds.begin(), expr->bounds.end());
  return bounds;
}

Expr without_zero_guard(Expr expr) {
  while (is_zero_guard(expr)) expr = Expr(expr->args[0]);
  return expr;
}

std::vector<Expr> operands_of(const Kernel& kernel) {
  if (kernel.reducer != Reducer::sum) return {};
  const Expr term = term_of(kernel);
  const std::vector<Bound> present = zero_guard_of(term);
  const Expr& product = present.empty() ? term : term->args[0];
  if (product->op != Op::mul) return {};
  std::vector<Expr> factors = {without_widening(product->args[0]),
                               without_widening(product->args[1])};
  const auto zeroes_a_factor = [&](const Bound& bound) {
    return std::ranges::any_of(factors, [&](const Expr& factor) {
      return std::ranges::count(zero_guard_of(factor), bound) != 0;
    });
  };
  return std::ranges::all_of(present, zeroes_a_factor) ? factors : std::vector<Expr>();
}

Expr block_sum_of(const Kernel& kernel) {
  Expr found;
  if (!kernel.body) return found;
  visit(kernel.body, [&](const Expr& node) {
    if (node->op == Op::block_sum) found = node;
  });
  return found;
}

Expr term_of(const Kernel& kernel) {
  const Expr sum = block_sum_of(kernel);
  return sum ? sum->args[0] : kernel.body;
}

std::vector<const Instruction*> instructions_for(const Kernel& kernel, const Target& target,
                                                 Instruction::Scope scope) {
  const std::vector<Expr> operands = operands_of(kernel);
  if (operands.empty() ||
      term_of(kernel)->type != (is_float(operands[0]->type) ? DType::f32 : DType::i32))
    return {};
  int64_t largest = 0;
  for (const Expr& operand : operands) {
    // A constant would be folded into the code, where a vector instruction wants a narrow factor.
    if (scope == Instruction::Scope::vector && operand->op == Op::constant) return {};
    if (operand->type == DType::u8) largest = std::max(largest, value_range(operand).max);
  }
  std::vector<const Instruction*> found;
  for (const Instruction& row : all_instructions()) {
    if (row.scope == scope && row.multiplies(operands[0]->type, operands[1]->type) &&
        largest <= row.largest_unsigned && row.runs_on(target))
      found.push_back(&row);
  }
  return found;
}

const Instruction* instruction_for(const Kernel& kernel, const Target& target,
                                   Instruction::Scope scope) {
  const std::vector<const Instruction*> found = instructions_for(kernel, target, scope);
  return found.empty() ? nullptr : found.front();
}

bool is_product(const Kernel& kernel) {
  const std::vector<Expr> factors = operands_of(kernel);
  for (int axis = 0; axis < kernel.axes.size() && !factors.empty(); ++axis) {
    if (!kernel.axes[axis].reduces && uses(factors[0], axis) != uses(factors[1], axis)) return true;
  }
  return false;
}

bool is_known_at_load(const Definition& definition, const Expr& expr) {
  return !any_node(expr, [&](const Expr& node) {
    const auto varies = [](const Bound& bound) {
      return bound.index.varies() || bound.extent.varies();
    };
    if (std::ranges::any_of(node->indices, &Index::varies) ||
        std::ranges::any_of(node->bounds, varies))
      return true;
    const Role role = node->buffer < 0 ? Role::table : definition.buffers[node->buffer].role;
    return role != Role::constant && role != Role::prepared && role != Role::table;
  });
}

int heaviest_reduction(const Definition& definition) {
  int heaviest = -1;
  double most = 0;
  for (int id = 0; id < definition.kernels.size(); ++id) {
    const Kernel& kernel = definition.kernels[id];
    double points = 1;
    for (const Axis& axis : kernel.axes) points *= axis.extent.most();
    if (!kernel.axes.empty() && kernel.axes.back().reduces && points >= most) {
      heaviest = id;
      most = points;
    }
  }
  return heaviest;
}

std::vector<int> table_axes(const Definition& definition, const Kernel& kernel) {
  std::vector<bool> indexes(kernel.axes.size());
  const auto mark = [&](const Expr& node) {
    if (node->op != Op::read || definition.buffers[node->buffer].role != Role::table) return;
    for (int axis = 0; axis < indexes.size(); ++axis) {
      if (uses(node, axis)) indexes[axis] = true;
    }
  };
  visit_kernel(kernel, mark);
  std::vector<int> axes;
  for (int axis = 0; axis < indexes.size(); ++axis) {
    if (indexes[axis]) axes.push_back(axis);
  }
  return axes;
}

std::vector<Index> read_positions(const Definition& definition, const Expr& expr) {
  std::vector<Index> positions;
  visit(expr, [&](const Expr& node) {
    if (node->op != Op::read) return;
    const Buffer& buffer = definition.buffers[node->buffer];
    if (buffer.role != Role::table) positions.push_back(flatten(node->indices, buffer.type.shape));
  });
  return positions;
}

Index store_position(const Definition& definition, const Kernel& kernel) {
  return flatten(kernel.store, definition.buffers[kernel.output].type.shape);
}

}  // namespace opsmith
