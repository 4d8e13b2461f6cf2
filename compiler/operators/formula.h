#pragma once

#include "compiler/operators/operators.h"

namespace opsmith {

// One statement of index notation, with nothing left that depends on where it was written.
struct Formula {
  // Labelled extents. The `integer` of each, and of each name in `value`, is a variable's number.
  std::vector<Syntax> axes;
  // Constants are folded. The `integer` of a read is its position in `operands`.
  Syntax value;
  // The names of the tensors that it reads, in order of first use.
  std::vector<std::string> operands;
};

// Both throw InputError with the source span.
Formula resolve_formula(const Statement& statement, const Attributes& known,
                        const std::function<bool(const std::string&)>& is_tensor);
// Proves that every read without `else` is inside its tensor.
Application apply_formula(const Formula& formula, const std::vector<TensorType>& operands);

// "[i:4, j:4] = ..." over tensors of these names. Canonical text renames the variables too.
std::string to_string(const Formula& formula, const std::vector<std::string>& operands,
                      bool canonical);

// The same formula over an operand, or with a result, that is transposed by `order`.
void transpose_operand(Formula& formula, int operand, const Shape& order);
void transpose_result(Formula& formula, const Shape& order);

// The formula with operand i as operand `slots[i]`. Each slot is an earlier one or the next.
Formula merge_operands(Formula formula, const std::vector<int>& slots);

template <typename T>
std::vector<T> permuted(const std::vector<T>& items, const Shape& order) {
  std::vector<T> result;
  for (const int64_t from : order) result.push_back(items[from]);
  return result;
}

}  // namespace opsmith
