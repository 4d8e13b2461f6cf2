#pragma once

#include <memory>
#include <span>

#include "compiler/ir/program.h"
#include "compiler/ir/target.h"
#include "compiler/runtime/executor.h"

// The emulator behind the executor's interface.
namespace opsmith {

// What the emulated executor takes as `opsmith_code::image`.
std::shared_ptr<void> emulated_image(std::span<const Program> programs, const Target& target);

opsmith_status open_emulated_executor(const opsmith_options* options, opsmith_executor** executor);

}  // namespace opsmith
