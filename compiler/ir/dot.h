#pragma once

#include <optional>
#include <string_view>

#include "compiler/base/types.h"
#include "compiler/ir/target.h"

namespace opsmith {

// A CPU instruction that adds to each 32-bit lane the products of `depth` neighbouring pairs.
struct DotInstruction {
  enum class Kind { u8_i8, widened_bytes, bf16 };
  Kind kind;
  std::string_view name;
  int depth;
};

// The fastest that multiplies these types, in either order.
std::optional<DotInstruction> dot_instruction(const Target& target, DType a, DType b);

}  // namespace opsmith
