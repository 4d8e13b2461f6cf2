#pragma once

#include <array>
#include <filesystem>

#include "compiler/plan/plan.h"

namespace opsmith {

constexpr std::array kLibraryFunctions = {"info",  "create", "run",    "profile", "destroy",
                                          "error", "share",  "resize", "shapes"};
constexpr std::string_view kHeaderBanner = "/* Written by opsmith compile";

// The C identifier that starts the names of a library's functions.
std::string symbol_prefix(const std::filesystem::path& library);

// A header that needs no other file of opsmith's.
std::string header_text(const Signature& signature, const std::string& prefix);

}  // namespace opsmith
