#pragma once

#include <string_view>

#include "compiler/emulator/grid.h"

namespace opsmith::emulation {

using Models = std::map<std::string, Operation, std::less<>>;

// Follows the name of a group's product whose left factors are in registers.
constexpr std::string_view kFromRegisters = " from registers";

// What an NVVM intrinsic or an inline PTX instruction does, as the PTX manual defines it. Throws
// std::logic_error for one that has no model.
Operation model_of(std::string_view name);

}  // namespace opsmith::emulation
