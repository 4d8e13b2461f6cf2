#include "compiler/codegen/cpu_lookup.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include "compiler/codegen/arithmetic.h"

namespace opsmith {
namespace {

using llvm::Value;

constexpr unsigned kEntries = 16;

// Both are vectors of i32.
Value* permute(llvm::IRBuilderBase& builder, const Target& target, Value* entries,
               Value* positions) {
  llvm::Type* type = positions->getType();
  const auto number = [&](uint64_t value) { return llvm::ConstantInt::get(type, value); };
  const unsigned lanes = target.vector_bytes / 4;
  std::vector<Value*> parts;
  for (unsigned first = 0; first < kEntries; first += lanes)
    parts.push_back(
        builder.CreateShuffleVector(entries, llvm::createSequentialMask(first, lanes, 0)));
  if (target.aarch64) {
    // Its lookup is of bytes.
    llvm::Type* bytes = llvm::FixedVectorType::get(builder.getInt8Ty(), target.vector_bytes);
    parts.push_back(
        builder.CreateAdd(builder.CreateMul(positions, number(0x04040404)), number(0x03020100)));
    for (Value*& part : parts) part = builder.CreateBitCast(part, bytes);
    return builder.CreateBitCast(
        builder.CreateIntrinsic(bytes, llvm::Intrinsic::aarch64_neon_tbl4, parts), type);
  }
  const auto id = parts.size() == 1 ? llvm::Intrinsic::x86_avx512_permvar_si_512
                                    : llvm::Intrinsic::x86_avx2_permd;
  for (Value*& part : parts) part = builder.CreateIntrinsic(type, id, {part, positions});
  return builder.CreateSelect(builder.CreateICmpSGT(positions, number(lanes - 1)), parts.back(),
                              parts[0]);
}

}  // namespace

Value* emit_lookup(llvm::IRBuilderBase& builder, const Target& target, const TensorType& type,
                   Value* table, Value* positions) {
  const int bits = bit_size(type.dtype);
  const auto vector_of = [](llvm::Type* element, int64_t lanes) {
    return llvm::FixedVectorType::get(element, lanes);
  };
  if (!(target.aarch64 || target.has("avx2")) || varies(type.shape) || type.elements() > kEntries ||
      bits < 8 || bits > 32 || type.dtype == DType::boolean ||
      positions->getType() != vector_of(builder.getInt32Ty(), target.vector_bytes / 4))
    return nullptr;
  const auto count = static_cast<unsigned>(type.elements());
  Value* entries = builder.CreateAlignedLoad(vector_of(builder.getIntNTy(bits), count), table,
                                             llvm::Align(bits / 8));
  std::vector<int> picks;
  for (unsigned entry = 0; entry < kEntries; ++entry)
    picks.push_back(static_cast<int>(entry % count));
  entries = builder.CreateZExt(builder.CreateShuffleVector(entries, picks),
                               vector_of(builder.getInt32Ty(), kEntries));
  Value* found = permute(builder, target, entries, positions);
  found = builder.CreateTrunc(found, found->getType()->getWithNewBitWidth(bits));
  return builder.CreateBitCast(found,
                               found->getType()->getWithNewType(value_type(builder, type.dtype)));
}

}  // namespace opsmith
