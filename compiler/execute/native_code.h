#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "compiler/runtime/executor.h"

namespace opsmith {

// Maps an ELF object of generated code into this process, and sets each routine's function from its
// symbol. The code stays for as long as the result lives.
std::shared_ptr<void> map_native_code(std::string_view object, std::span<opsmith_routine> routines);

}  // namespace opsmith
