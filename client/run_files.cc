#include "client/run_files.h"

#include <fmt/format.h>

#include "compiler/base/error.h"
#include "compiler/execute/inputs.h"
#include "compiler/npy/npy.h"
#include "compiler/workload/open_axes.h"

namespace opsmith {
namespace {

using Entries = std::vector<Signature::Entry>;

std::string listing(const Entries& entries) {
  std::vector<std::string> items;
  for (const auto& [name, type, replaces] : entries) items.push_back(name + " " + to_string(type));
  return items.empty() ? "none" : fmt::to_string(fmt::join(items, ", "));
}

Entries operands_of(const Signature& signature) {
  Entries entries = signature.inputs;
  entries.insert(entries.end(), signature.constants.begin(), signature.constants.end());
  return entries;
}

// Both names and paths may hold '=', so the longest name that fits wins.
std::pair<size_t, std::string> match(const Entries& entries, const std::string& argument,
                                     std::string_view option) {
  std::optional<size_t> best;
  for (size_t index = 0; index < entries.size(); ++index) {
    const std::string& name = entries[index].name;
    if (argument.starts_with(name + "=") && argument.size() > name.size() + 1 &&
        (!best || name.size() > entries[*best].name.size()))
      best = index;
  }
  if (!best) {
    throw InputError("{} {}: expected NAME=FILE, with one of these names: {}", option, argument,
                     listing(entries));
  }
  return {*best, argument.substr(entries[*best].name.size() + 1)};
}

// Wide integers are indices and masks, and constant vectors are often variances or scales.
Tensor seeded(const TensorType& type, bool is_constant, uint64_t seed) {
  if (type.dtype == DType::i4) return random_tensor(type, -8, 7, seed);
  if (type.dtype == DType::u4) return random_tensor(type, 0, 15, seed);
  if (type.dtype == DType::i8) return random_tensor(type, -128, 127, seed);
  if (type.dtype == DType::u8) return random_tensor(type, 0, 255, seed);
  if (!is_float(type.dtype)) return random_tensor(type, 0, 1, seed);
  return random_tensor(type, is_constant && type.shape.size() <= 1 ? 0.25 : -1, 1, seed);
}

Tensor read_input(const std::string& name, const std::string& path,
                  const std::optional<TensorType>& expected) {
  try {
    return read_npy(path, expected);
  } catch (const InputError& error) {
    throw InputError("--input {}: {}", name, error.what());
  }
}

}  // namespace

void fit_to_files(Workload& workload, const std::vector<std::string>& arguments) {
  if (arguments.empty()) return;
  std::map<std::string, std::string> paths;
  // A name may hold '='.
  for (const std::string& input : arguments) {
    for (size_t end = input.find('='); end != std::string::npos; end = input.find('=', end + 1)) {
      workload.given.insert(input.substr(0, end));
      paths[input.substr(0, end)] = input.substr(end + 1);
    }
  }
  std::map<std::string, Shape> shapes;
  std::map<std::string, OpenAxis> sources;
  for (const OpenAxis& axis : open_axes(workload)) {
    const auto& [input, position, dimension] = axis;
    if (!paths.contains(input)) continue;
    if (!shapes.contains(input)) shapes[input] = read_input(input, paths[input], {}).type().shape;
    require(position < shapes[input].size(), "--input {}: its shape {} has no axis {} for {}",
            input, to_string(shapes[input]), position, dimension);
    const int64_t extent = shapes[input][position];
    const OpenAxis& first = sources.emplace(dimension, axis).first->second;
    const int64_t bound = workload.dims.emplace(dimension, extent).first->second;
    require(bound == extent, "{} is {} in axis {} of '{}', but {} in axis {} of '{}'", dimension,
            bound, first.position, first.input, extent, position, input);
  }
}

NamedTensors read_operands(const Signature& signature, const std::vector<std::string>& arguments,
                           Extents extents) {
  for (const Dimension& dimension : signature.dimensions)
    extents.emplace(dimension.name, dimension.most);
  const Entries entries = operands_of(signature);
  NamedTensors operands;
  for (const std::string& argument : arguments) {
    const auto [index, path] = match(entries, argument, "--input");
    const auto& [name, type, replaces] = entries[index];
    if (operands.contains(name)) throw InputError("--input gives '{}' twice", name);
    operands[name] =
        read_input(name, path, varies(type.shape) ? std::nullopt : std::optional(type));
  }
  Entries missing;
  for (size_t index = 0; index < entries.size(); ++index) {
    const auto& [name, type, replaces] = entries[index];
    if (arguments.empty()) {
      operands[name] = seeded({type.dtype, shape_at(type.shape, extents)},
                              index >= signature.inputs.size(), index);
    }
    if (!operands.contains(name)) missing.push_back(entries[index]);
  }
  require(missing.empty(), "no --input for {}; give every operand, or none for random data",
          listing(missing));
  return operands;
}

std::vector<std::filesystem::path> input_files(const Signature& signature,
                                               const std::vector<std::string>& arguments) {
  std::vector<std::filesystem::path> paths;
  for (const std::string& argument : arguments) {
    paths.emplace_back(match(operands_of(signature), argument, "--input").second);
  }
  return paths;
}

OutputFiles output_files(const Signature& signature, const std::vector<std::string>& arguments) {
  OutputFiles files;
  for (const std::string& argument : arguments) {
    const auto [index, path] = match(signature.outputs, argument, "--output");
    files.outputs.push_back(index);
    files.paths.emplace_back(path);
  }
  return files;
}

}  // namespace opsmith
