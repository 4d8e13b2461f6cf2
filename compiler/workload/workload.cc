#include "compiler/workload/workload.h"

#include <algorithm>

#include "compiler/base/error.h"
#include "compiler/base/file.h"
#include "compiler/graph/parse_graph.h"
#include "compiler/onnx/import.h"
#include "compiler/onnx/model_file.h"

namespace opsmith {
namespace {

// Starts an error with the model's name, and indents one of several lines below it.
InputError in_model(const Workload& workload, const InputError& error) {
  const std::string name = workload.name.empty() ? "the model" : workload.name;
  const std::string_view text = error.what();
  if (text.find('\n') == std::string_view::npos) return InputError(name + ": " + error.what());
  std::string message = "cannot import " + name + ":\n  ";
  for (char letter : text) message += letter == '\n' ? "\n  " : std::string(1, letter);
  return InputError(message);
}

NamedSizes sizes_of(const Workload& workload) {
  NamedSizes sizes(workload.dims.begin(), workload.dims.end());
  const auto bind = [&](const std::string& name, const Size& size) {
    require(sizes.emplace(name, size).second, "--dim {} is given twice", name);
  };
  for (const auto& [name, range] : workload.ranges)
    bind(name, dimension_named(name, range.min, range.max));
  const NamedSizes given = sizes;
  for (const auto& [name, text] : workload.derived)
    bind(name, evaluate_size("--dim " + name, text, given));
  return sizes;
}

}  // namespace

Workload read_workload(const std::string& argument,
                       const std::optional<std::filesystem::path>& rules_file) {
  Workload workload;
  const std::filesystem::path path = argument;
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  if (extension == ".onnx") {
    workload = {Workload::Kind::onnx, argument, read_model_file(path),
                std::filesystem::absolute(path)};
  } else if (extension == ".op") {
    workload = {Workload::Kind::op_file, argument, read_file(path, kMaxSourceBytes)};
  } else if (argument.find('(') != std::string::npos) {
    workload.content = argument;
  } else {
    throw InputError(
        "'{}' is not a workload: give an .onnx file, an .op file, or an expression such as "
        "'matmul(f32[64,64], f32[64,64])'",
        argument);
  }
  if (rules_file) {
    workload.rules_name = *rules_file;
    workload.rules = read_file(*rules_file, kMaxSourceBytes);
  }
  return workload;
}

Workload without_weights(const Workload& workload) {
  if (workload.kind != Workload::Kind::onnx) return workload;
  try {
    return {.kind = workload.kind,
            .name = workload.name,
            .content = strip_large_weights(workload.content, workload.file),
            .rules_name = workload.rules_name,
            .rules = workload.rules,
            .dims = workload.dims,
            .ranges = workload.ranges,
            .derived = workload.derived,
            .typical = workload.typical,
            .shapes = workload.shapes};
  } catch (const InputError& error) {
    throw in_model(workload, error);
  }
}

Graph load_graph(const Workload& workload) {
  const Rules rules = workload.rules.empty() ? Rules() : Rules(workload.rules_name, workload.rules);
  if (workload.kind != Workload::Kind::onnx) {
    return parse_graph(workload.kind == Workload::Kind::op_file ? workload.name : "",
                       workload.content, {sizes_of(workload), workload.shapes, rules});
  }
  Graph graph;
  rules.declare(graph);
  try {
    OnnxModel model = parse_onnx(workload.content, workload.file);
    override_defaults(model, workload.given);
    import_onnx(model, sizes_of(workload), workload.shapes, graph);
  } catch (const InputError& error) {
    throw in_model(workload, error);
  }
  rules.apply(graph);
  return graph;
}

}  // namespace opsmith
