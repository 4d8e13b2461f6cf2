#pragma once

#include <filesystem>
#include <string>

namespace opsmith {

// The bytes of a file that the user named. Throws InputError, with the path and the reason, if it
// cannot be read or is longer than `max_bytes`.
std::string read_file(const std::filesystem::path& path, uintmax_t max_bytes = UINTMAX_MAX);

}  // namespace opsmith
