#pragma once

#include <memory>
#include <string>

namespace opsmith {

// Maps an ELF object of generated code into this process, and returns the address of `symbol`. The
// code stays for as long as the result lives.
std::shared_ptr<void> map_function(std::string_view object, const std::string& symbol);

}  // namespace opsmith
