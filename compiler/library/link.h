#pragma once

#include <string>
#include <vector>

namespace opsmith {

// Runs lld inside this process. Throws with its messages if it fails.
void run_linker(const std::vector<std::string>& arguments);

}  // namespace opsmith
