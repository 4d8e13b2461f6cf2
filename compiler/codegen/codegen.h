#pragma once

#include <span>

#include "compiler/ir/program.h"
#include "compiler/ir/target.h"

namespace opsmith {

enum class CodeFormat {
  llvm,      // optimised LLVM IR, as text
  assembly,  // PTX for CUDA
  object,    // a position-independent ELF object, for a CPU
};

// The function that `generate_code` makes for programs[program].routines[routine].
std::string routine_symbol(size_t program, size_t routine);

// One module with every routine of every program. It calls no function outside itself but the C
// library's memcpy, memmove and memset. Safe to call from several threads.
std::string generate_code(std::span<const Program> programs, const Target& target,
                          CodeFormat format);

// An object with that routine alone, as routine_symbol(0, 0). A task's candidates share most of
// their routines, so recent objects are remembered by their IR.
std::shared_ptr<const std::string> generate_cpu_routine(const Program& program,
                                                        const Routine& routine,
                                                        const Target& target);

}  // namespace opsmith
