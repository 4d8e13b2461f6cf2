#pragma once

#include "compiler/ir/index.h"

namespace llvm {
class IRBuilderBase;
class Type;
class Value;
}  // namespace llvm

namespace opsmith {

// What each variable stands for at the point of generation, and the values of forms over them.
class Indices {
 public:
  Indices(llvm::IRBuilderBase& builder, llvm::Type* type) : builder_(builder), type_(type) {}

  llvm::Type* type() const { return type_; }
  void bind(int variable, llvm::Value* value);
  void bind(const Dimension& dimension, llvm::Value* value);
  void fix(int variable, int64_t value) { fixed_[variable] = value; }
  // `lanes` is 1 outside a vector loop.
  void set_lanes(int variable, int lanes);
  int lanes() const { return lanes_; }
  int lane_variable() const { return lane_; }
  // Call on entering or leaving a basic block that later code may bypass.
  void forget() { known_.clear(); }

  // While a branch holds that has tested these, `resolve` decides by them the bounds that vary.
  void assume(const std::vector<Bound>& bounds) { assumed_.push_back(bounds); }
  void end_assumption() { assumed_.pop_back(); }

  // The members below take forms from which `resolve` has removed the unrolled variables.
  Index resolve(const Index& index) const { return index.substitute(fixed_); }
  // Drops the bounds that hold; nothing if one cannot.
  std::optional<std::vector<Bound>> resolve(const std::vector<Bound>& bounds) const;

  bool varies(const Index& index) const { return lanes_ > 1 && index.uses(lane_); }
  Index at_lane(const Index& index, int lane) const { return index.substitute({{lane_, lane}}); }
  // Each lane's distance from the first, if all are constant.
  std::optional<std::vector<int64_t>> lane_offsets(const Index& index) const;

  // A vector if the form varies by lane, else a scalar. A vector may be narrower than `type()`.
  llvm::Value* value(const Index& index);
  // An i1, or a vector of them if a bound varies by lane.
  llvm::Value* all_hold(const std::vector<Bound>& bounds);
  // `value` in every lane, if it is a scalar.
  llvm::Value* spread(llvm::Value* value) const;

 private:
  // Nothing if it depends on the point or on the extents.
  std::optional<bool> holds(const Bound& bound) const;
  llvm::Value* size_value(const Size& size, llvm::Type* type);
  llvm::Value* atom_value(const Atom& atom, llvm::Type* type);
  llvm::Value* value_as(const Index& index, llvm::Type* type);

  llvm::IRBuilderBase& builder_;
  llvm::Type* type_;
  std::map<int, llvm::Value*> bound_;
  std::map<std::string, llvm::Value*> dimensions_;
  std::vector<std::vector<Bound>> assumed_;
  Substitution fixed_;
  int lane_ = -1;
  int lanes_ = 1;
  std::map<Index, llvm::Value*> known_;
};

}  // namespace opsmith
