#pragma once

#include <filesystem>

#include "compiler/execute/session.h"

// The --input and --output options of `run`, each NAME=FILE. Both functions throw InputError.
namespace opsmith {

// A value for every input and declared constant: from the files, or seeded if there are none.
NamedTensors read_operands(const Signature& signature, const std::vector<std::string>& arguments);

struct OutputFile {
  size_t output = 0;
  std::filesystem::path path;
};
std::vector<OutputFile> output_files(const Signature& signature,
                                     const std::vector<std::string>& arguments);

}  // namespace opsmith
