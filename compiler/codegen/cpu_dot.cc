#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <array>
#include <bit>

#include "compiler/codegen/arithmetic.h"
#include "compiler/ir/dot.h"

namespace opsmith {
namespace {

namespace x86 = llvm::Intrinsic;

// By DotInstruction::Kind, then for 128, 256 and 512 bits.
constexpr std::array<std::array<llvm::Intrinsic::ID, 3>, 3> kIntrinsics = {{
    {x86::x86_avx512_vpdpbusd_128, x86::x86_avx512_vpdpbusd_256, x86::x86_avx512_vpdpbusd_512},
    {x86::x86_sse2_pmadd_wd, x86::x86_avx2_pmadd_wd, x86::x86_avx512_pmaddw_d_512},
    {x86::x86_avx512bf16_dpbf16ps_128, x86::x86_avx512bf16_dpbf16ps_256,
     x86::x86_avx512bf16_dpbf16ps_512},
}};

}  // namespace

llvm::Value* emit_dot(llvm::IRBuilderBase& builder, const Target& target, llvm::Value* sums,
                      Factor a, Factor b) {
  const DotInstruction::Kind kind = dot_instruction(target, a.type, b.type).value().kind;
  const unsigned lanes = llvm::cast<llvm::FixedVectorType>(sums->getType())->getNumElements();
  const llvm::Intrinsic::ID intrinsic =
      kIntrinsics[static_cast<size_t>(kind)].at(std::countr_zero(lanes / 4));
  if (b.type == DType::u8) std::swap(a, b);
  const auto operand = [&](const Factor& factor) {
    llvm::Type* type = factor.value->getType();
    if (kind == DotInstruction::Kind::widened_bytes) {
      return builder.CreateIntCast(factor.value, type->getWithNewBitWidth(16),
                                   factor.type == DType::i8);
    }
    return builder.CreateBitCast(factor.value, kind == DotInstruction::Kind::bf16
                                                   ? type->getWithNewType(builder.getBFloatTy())
                                                   : sums->getType());
  };
  if (kind == DotInstruction::Kind::widened_bytes) {
    return builder.CreateAdd(sums,
                             builder.CreateIntrinsic(intrinsic, {}, {operand(a), operand(b)}));
  }
  return builder.CreateIntrinsic(intrinsic, {}, {sums, operand(a), operand(b)});
}

}  // namespace opsmith
