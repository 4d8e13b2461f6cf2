#pragma once

#include "compiler/codegen/dialect.h"

namespace opsmith {

// Adds the routine to the module, unrolling loops and making vectors explicit as it goes.
void generate_routine(llvm::Module& module, Dialect& dialect, const Target& target,
                      const std::vector<Buffer>& buffers, const Routine& routine,
                      const std::string& symbol);

}  // namespace opsmith
