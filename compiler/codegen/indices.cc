#include "compiler/codegen/indices.h"

#include <llvm/IR/IRBuilder.h>

#include "compiler/base/arithmetic.h"

namespace opsmith {
namespace {

using llvm::ConstantInt;
using llvm::Value;

// Whether 32 bits hold every partial sum.
bool is_small(const Index& index) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  int64_t total = std::abs(index.constant());
  for (const auto& [atom, coefficient] : index.terms()) {
    if (atom.operand && !is_small(*atom.operand)) return false;
    const Range range = atom.range();
    total += std::abs(coefficient) * std::max(std::abs(range.min), std::abs(range.max));
  }
  return total < kLimit;
}

}  // namespace

void Indices::bind(int variable, Value* value) {
  fixed_.erase(variable);
  bound_[variable] = builder_.CreateSExtOrTrunc(value, type_);
  forget();
}

void Indices::set_lanes(int variable, int lanes) {
  fixed_.erase(variable);
  lane_ = variable;
  lanes_ = lanes;
}

std::optional<std::vector<Bound>> Indices::resolve(const std::vector<Bound>& bounds) const {
  std::vector<Bound> open;
  for (const Bound& bound : bounds) {
    Bound resolved{resolve(bound.index), bound.extent};
    if (resolved.never()) return std::nullopt;
    if (!resolved.always()) open.push_back(std::move(resolved));
  }
  return open;
}

std::optional<std::vector<int64_t>> Indices::lane_offsets(const Index& index) const {
  const std::optional<int64_t> stride = index.stride(lane_);
  const Index first = stride ? Index() : at_lane(index, 0);
  std::vector<int64_t> offsets;
  for (int lane = 0; lane < lanes_; ++lane) {
    const Index distance = stride ? Index(*stride * lane) : at_lane(index, lane) - first;
    if (!distance.is_constant()) return std::nullopt;
    offsets.push_back(distance.constant());
  }
  return offsets;
}

Value* Indices::spread(Value* value) const {
  return value->getType()->isVectorTy() ? value : builder_.CreateVectorSplat(lanes_, value);
}

Value* Indices::atom_value(const Atom& atom, llvm::Type* type) {
  if (!atom.operand) {
    if (!type->isVectorTy()) return bound_.at(atom.variable);
    std::vector<llvm::Constant*> steps;
    for (int lane = 0; lane < lanes_; ++lane)
      steps.push_back(ConstantInt::get(type->getScalarType(), lane));
    return llvm::ConstantVector::get(steps);
  }
  // Shifted to be non-negative, so that unsigned division floors.
  const int64_t lowest = std::min<int64_t>(0, atom.operand->range().min);
  const int64_t shift = ceil_div(-lowest, atom.size);
  Value* operand = value_as(*atom.operand + shift * atom.size, type);
  Value* divisor = ConstantInt::get(type, atom.size);
  if (atom.kind == Atom::Kind::remainder) return builder_.CreateURem(operand, divisor);
  return builder_.CreateSub(builder_.CreateUDiv(operand, divisor), ConstantInt::get(type, shift));
}

Value* Indices::value_as(const Index& index, llvm::Type* type) {
  Value* uniform = nullptr;
  Value* varying = nullptr;
  for (const auto& [atom, coefficient] : index.terms()) {
    const bool by_lane =
        type->isVectorTy() && (atom.operand ? varies(*atom.operand) : atom.variable == lane_);
    llvm::Type* term_type = by_lane ? type : type_;
    Value* term = atom_value(atom, term_type);
    if (coefficient != 1)
      term = builder_.CreateNSWMul(term, ConstantInt::getSigned(term_type, coefficient));
    Value*& sum = by_lane ? varying : uniform;
    sum = sum ? builder_.CreateNSWAdd(sum, term) : term;
  }
  Value* constant = ConstantInt::getSigned(type_, index.constant());
  if (!uniform || index.constant() != 0)
    uniform = uniform ? builder_.CreateNSWAdd(uniform, constant) : constant;
  if (!varying) return uniform;
  return builder_.CreateAdd(spread(builder_.CreateTrunc(uniform, type->getScalarType())), varying);
}

Value* Indices::value(const Index& index) {
  if (varies(index)) {
    return value_as(
        index, llvm::FixedVectorType::get(is_small(index) ? builder_.getInt32Ty() : type_, lanes_));
  }
  Value*& known = known_[index];
  if (known == nullptr) known = value_as(index, type_);
  return known;
}

Value* Indices::all_hold(const std::vector<Bound>& bounds) {
  Value* all = nullptr;
  for (const Bound& bound : bounds) {
    Value* index = value(bound.index);
    const int64_t end = std::min(bound.extent, bound.index.range().max + 1);
    Value* holds = builder_.CreateICmpULT(index, ConstantInt::get(index->getType(), end));
    if (all && all->getType() != holds->getType()) {
      all = spread(all);
      holds = spread(holds);
    }
    all = all ? builder_.CreateAnd(all, holds) : holds;
  }
  return all ? all : builder_.getTrue();
}

}  // namespace opsmith
