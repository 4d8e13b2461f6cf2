#pragma once

#include <span>

#include "compiler/codegen/indices.h"
#include "compiler/ir/definition.h"
#include "compiler/ir/target.h"

namespace opsmith {

// Turns accesses into the cheapest loads and stores that touch nothing outside a buffer. Positions
// and bounds are resolved; an access need only be valid where its bounds hold.
class Memory {
 public:
  Memory(llvm::IRBuilderBase& builder, Indices& indices, const std::vector<Buffer>& buffers,
         Backend backend)
      : builder_(builder), indices_(indices), buffers_(buffers), backend_(backend) {}

  // For code that runs once: makes it quick to compile rather than quick to run.
  void prefer_compact_code() { compact_ = true; }
  void place(int buffer, llvm::Value* base) { bases_[buffer] = base; }
  // Allocates a register buffer on first use.
  llvm::Value* base(int buffer);
  llvm::Value* pointer(int buffer, const Index& position);

  // The value is unspecified where a bound fails. A 4-bit element comes extended to a byte.
  llvm::Value* load(int buffer, const Index& position, const std::vector<Bound>& bounds);
  // `position` and `enabled` are values, scalar or vector. The result is unspecified where
  // disabled.
  llvm::Value* gather(int buffer, llvm::Value* position, llvm::Value* enabled);
  // The same for a vector of whole bytes that lie side by side, from the scalar `first` on.
  llvm::Value* gather_run(int buffer, llvm::Value* first, llvm::Value* enabled);
  // Every bound must vary by lane.
  void store(int buffer, const Index& position, llvm::Value* value,
             const std::vector<Bound>& bounds);
  // Call when earlier loads may be stale or bypassed.
  void forget() { loaded_.clear(); }

 private:
  llvm::Type* element_type(int buffer) const;
  uint64_t alignment(int buffer, const Index& position) const;
  llvm::Value* to_value(int buffer, llvm::Value* stored) const;
  // The positions of these two count a 4-bit buffer's bytes, from which `nibble` picks.
  llvm::Value* load_stored(int buffer, const Index& position, const std::vector<Bound>& bounds);
  llvm::Value* gather_stored(int buffer, llvm::Value* position, llvm::Value* enabled);
  llvm::Value* nibble(int buffer, llvm::Value* pair, llvm::Value* position) const;
  llvm::Value* load_if(int buffer, const Index& position, llvm::Type* type, llvm::Value* enabled);
  llvm::Value* load_pointer_if(int buffer, llvm::Value* pointer, llvm::Type* type, uint64_t align,
                               llvm::Value* enabled);
  llvm::Value* load_runs(int buffer, const Index& first, const std::vector<int64_t>& offsets,
                         std::span<const int> picks, unsigned length, llvm::Value* enabled);
  llvm::Value* load_lanes(int buffer, const Index& position, llvm::Value* enabled);
  llvm::Value* load_pattern(int buffer, const Index& first, const std::vector<int64_t>& offsets,
                            llvm::Value* enabled);

  llvm::IRBuilderBase& builder_;
  Indices& indices_;
  const std::vector<Buffer>& buffers_;
  Backend backend_;
  bool compact_ = false;
  std::map<int, llvm::Value*> bases_;
  std::map<int, std::map<std::pair<Index, std::vector<Bound>>, llvm::Value*>> loaded_;
};

}  // namespace opsmith
