#pragma once

#include <filesystem>

#include "compiler/execute/session.h"
#include "compiler/workload/workload.h"

// The --input and --output options of `run`, each NAME=FILE. Every function throws InputError.
namespace opsmith {

// A value for every input and declared constant: from the files, or seeded if there are none.
// Seeded ones have `extents`, and the largest of the other dimensions.
NamedTensors read_operands(const Signature& signature, const std::vector<std::string>& arguments,
                           Extents extents);

// Tells the workload which inputs have files, and binds its open dimensions to their shapes.
void fit_to_files(Workload& workload, const std::vector<std::string>& arguments);

std::vector<std::filesystem::path> input_files(const Signature& signature,
                                               const std::vector<std::string>& arguments);

struct OutputFiles {
  // Which of the signature's outputs goes to each path.
  std::vector<size_t> outputs;
  std::vector<std::filesystem::path> paths;
};
OutputFiles output_files(const Signature& signature, const std::vector<std::string>& arguments);

}  // namespace opsmith
