#include "compiler/codegen/indices.h"

#include <llvm/IR/IRBuilder.h>

#include <algorithm>

#include "compiler/base/arithmetic.h"

namespace opsmith {
namespace {

using llvm::ConstantInt;
using llvm::Value;

int64_t magnitude(const Size& size) { return std::max(-size.least(), size.most()); }

// Whether 32 bits hold every partial sum.
bool is_small(const Index& index) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  int64_t total = magnitude(index.constant());
  for (const auto& [atom, coefficient] : index.terms()) {
    if (atom.operand && !is_small(*atom.operand)) return false;
    const Range range = atom.range();
    total += magnitude(coefficient) * std::max(std::abs(range.min), std::abs(range.max));
  }
  return total < kLimit;
}

// The multiple of `known` that takes its first term out of `index`; 0 if there is none.
int64_t multiple_in(const Index& index, const Index& known) {
  if (known.terms().empty()) return 1;
  const Term& first = known.terms()[0];
  const auto same = std::ranges::find(index.terms(), first.atom, &Term::atom);
  const Size ratio =
      same == index.terms().end() ? Size() : same->coefficient.over(first.coefficient).value_or(0);
  return ratio.varies() ? 0 : std::max<int64_t>(ratio, 0);
}

}  // namespace

void Indices::bind(int variable, Value* value) {
  fixed_.erase(variable);
  bound_[variable] = builder_.CreateSExtOrTrunc(value, type_);
  forget();
}

void Indices::bind(const Dimension& dimension, Value* value) {
  dimensions_[dimension.name] = builder_.CreateSExtOrTrunc(value, type_);
}

std::optional<bool> Indices::holds(const Bound& bound) const {
  if (bound.never()) return false;
  if (bound.always()) return true;
  if (!bound.extent.varies() && !bound.index.varies()) return std::nullopt;
  bool from_below = bound.index.lowest().least() >= 0;
  bool from_above = is_at_most(bound.index.highest() + 1, bound.extent);
  for (const std::vector<Bound>& branch : assumed_) {
    for (const auto& [known, extent] : branch) {
      const int64_t multiple = multiple_in(bound.index, known);
      if (multiple == 0) continue;
      const Index rest = bound.index - known * multiple;
      const Size lowest = rest.lowest();
      const Size highest = rest.highest() + (extent - 1) * multiple;
      if (highest.most() < 0 || is_at_most(bound.extent, lowest)) return false;
      from_below = from_below || lowest.least() >= 0;
      from_above = from_above || is_at_most(highest + 1, bound.extent);
    }
  }
  return from_below && from_above ? std::optional(true) : std::nullopt;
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
    const std::optional<bool> known = holds(resolved);
    if (known == false) return std::nullopt;
    if (!known) open.push_back(std::move(resolved));
  }
  return open;
}

std::optional<std::vector<int64_t>> Indices::lane_offsets(const Index& index) const {
  const std::optional<Size> stride = index.stride(lane_);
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

Value* Indices::size_value(const Size& size, llvm::Type* type) {
  if (!size.varies()) return ConstantInt::getSigned(type, size);
  // What is under a floor is never negative.
  auto* value =
      size.fold<Value*>([&](int64_t number) { return ConstantInt::getSigned(type_, number); },
                        [&](const Dimension& dimension) { return dimensions_.at(dimension.name); },
                        [&](char op, Value* a, Value* b) {
                          return op == '+'   ? builder_.CreateAdd(a, b)
                                 : op == '*' ? builder_.CreateMul(a, b)
                                             : builder_.CreateUDiv(a, b);
                        });
  return type->isVectorTy() ? spread(builder_.CreateTrunc(value, type->getScalarType())) : value;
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
  const int64_t shift = ceil_div(-lowest, std::max<int64_t>(atom.size.least(), 1));
  Value* operand = value_as(*atom.operand + shift * atom.size, type);
  Value* divisor = size_value(atom.size, type);
  if (atom.size.least() == 0)
    divisor = builder_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, divisor, size_value(1, type));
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
    if (coefficient != 1) term = builder_.CreateNSWMul(term, size_value(coefficient, term_type));
    Value*& sum = by_lane ? varying : uniform;
    sum = sum ? builder_.CreateNSWAdd(sum, term) : term;
  }
  Value* constant = size_value(index.constant(), type_);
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
    const bool is_wide = varies(bound.index) && bound.extent.varies() && !is_small(bound.extent);
    Value* index = is_wide ? value_as(bound.index, llvm::FixedVectorType::get(type_, lanes_))
                           : value(bound.index);
    llvm::Type* type = index->getType();
    Value* end = size_value(
        bound.extent.varies() ? bound.extent : smaller(bound.extent, bound.index.range().max + 1),
        type);
    if (bound.extent.least() < 0)
      end = builder_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, end, size_value(0, type));
    Value* holds = builder_.CreateICmpULT(index, end);
    if (all && all->getType() != holds->getType()) {
      all = spread(all);
      holds = spread(holds);
    }
    all = all ? builder_.CreateAnd(all, holds) : holds;
  }
  return all ? all : builder_.getTrue();
}

}  // namespace opsmith
