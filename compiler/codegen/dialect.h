#pragma once

#include <memory>
#include <span>

#include "compiler/ir/program.h"
#include "compiler/ir/target.h"

namespace llvm {
class Function;
class IRBuilderBase;
class LLVMContext;
class Module;
class Value;
}  // namespace llvm

namespace opsmith {

// A routine's function, as the dialect opens it.
struct Entry {
  // One pointer for each of Routine::parameters, and then a pointer or an i64 for each dimension.
  std::vector<llvm::Value*> parameters;
  // The start of the routine's local memory.
  llvm::Value* local = nullptr;
  // Integers of any width. The generator loops from `item` up to `end_item`, or runs the one item
  // if that is null.
  llvm::Value* item = nullptr;
  llvm::Value* end_item = nullptr;
  // Null on a CPU.
  llvm::Value* thread = nullptr;
};

// A Call with its arguments evaluated.
struct CallSite {
  const Call& call;
  // One for each address, in its buffer's address space; a register buffer's points into an alloca.
  // An address is computed, not accessed, where the bounds fail.
  std::vector<llvm::Value*> pointers;
  // The start and the element type of each address's buffer.
  std::vector<llvm::Value*> bases;
  std::vector<DType> types;
  // An i1 that says whether the bounds hold; a constant where that is known.
  llvm::Value* condition = nullptr;
};

// What the one LLVM generator leaves to a target. In memory and in values, f16 is `half`, bf16 is
// `i16`, and bool is `i8` in memory and `i1` in values.
class Dialect {
 public:
  virtual ~Dialect() = default;
  // Adds a void function to the module and leaves the builder in its first block.
  virtual Entry open(llvm::Module& module, llvm::IRBuilderBase& builder, const std::string& symbol,
                     const Routine& routine, const std::vector<Buffer>& buffers) = 0;
  virtual void emit(llvm::IRBuilderBase& builder, const CallSite& site) = 0;
};

std::unique_ptr<Dialect> cpu_dialect(const Target& target);
std::unique_ptr<Dialect> cuda_dialect(const Target& target);

// The optimised module that `generate_code` compiles.
std::unique_ptr<llvm::Module> generate_module(llvm::LLVMContext& context,
                                              std::span<const Program> programs,
                                              const Target& target);

}  // namespace opsmith
