#include "compiler/ir/dot.h"

namespace opsmith {

std::optional<DotInstruction> dot_instruction(const Target& target, DType a, DType b) {
  using Kind = DotInstruction::Kind;
  const auto is_byte = [](DType type) { return type == DType::i8 || type == DType::u8; };
  if (target.backend != Backend::cpu || target.aarch64) return std::nullopt;
  if (is_byte(a) && is_byte(b)) {
    if (a != b && target.has_int8_dot) return DotInstruction{Kind::u8_i8, "vpdpbusd", 4};
    return DotInstruction{Kind::widened_bytes, "pmaddwd", 2};
  }
  if (a == DType::bf16 && b == a && target.has_bf16_dot)
    return DotInstruction{Kind::bf16, "vdpbf16ps", 2};
  return std::nullopt;
}

}  // namespace opsmith
