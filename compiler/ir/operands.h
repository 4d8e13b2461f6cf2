#pragma once

#include "compiler/ir/definition.h"
#include "compiler/ir/instruction.h"

namespace opsmith {

// The bounds outside which the guards at the top of `expr` make it zero.
std::vector<Bound> zero_guard_of(Expr expr);
// What is under those guards.
Expr without_zero_guard(Expr expr);

// The parts of a kernel's body that can be staged: the two factors of a sum of products, each
// without its widening cast. Any other kernel has none. A guard around the product is left out if
// a factor is zero wherever it fails; `missing_term_safeguards` makes up for that.
std::vector<Expr> operands_of(const Kernel& kernel);

// The Op::block_sum in the kernel's body, or null. The operands are then those of its term.
Expr block_sum_of(const Kernel& kernel);
// What the kernel sums first: that term, or else its body.
Expr term_of(const Kernel& kernel);

// The instructions that can sum the kernel's products exactly, fastest first.
std::vector<const Instruction*> instructions_for(const Kernel& kernel, const Target& target,
                                                 Instruction::Scope scope);
// The first of them, or null.
const Instruction* instruction_for(const Kernel& kernel, const Target& target,
                                   Instruction::Scope scope);

// Whether it sums products of which a factor serves several results.
bool is_product(const Kernel& kernel);

// Whether `expr` depends on nothing that changes from call to call: no such buffer, and no
// dimension.
bool is_known_at_load(const Definition& definition, const Expr& expr);

// The reducing kernel with the most points, or -1.
int heaviest_reduction(const Definition& definition);

// The axes that index a table. A schedule must unroll them whole.
std::vector<int> table_axes(const Definition& definition, const Kernel& kernel);

// The row-major position of each element that `expr` reads, tables and gathers aside.
std::vector<Index> read_positions(const Definition& definition, const Expr& expr);
Index store_position(const Definition& definition, const Kernel& kernel);

}  // namespace opsmith
