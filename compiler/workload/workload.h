#pragma once

#include <filesystem>
#include <set>

#include "compiler/graph/graph.h"

namespace opsmith {

// What the user asked to work on, self-contained but for an ONNX model's external weights.
struct Workload {
  enum class Kind { expression, op_file, onnx };
  Kind kind = Kind::expression;
  // Shown in errors, and never opened.
  std::string name;
  // Source text, or a serialised model.
  std::string content;
  // The model's path, beside which its external weights are. Without it no file is opened, and
  // such weights have no data.
  std::optional<std::filesystem::path> file;
  std::string rules_name;
  std::string rules;
  // From --dim: numbers, ranges, and arithmetic on those, such as "past + T".
  Extents dims;
  std::map<std::string, Range> ranges;
  std::map<std::string, std::string> derived;
  // For some of `ranges`, the extents that most calls have.
  std::map<std::string, std::vector<int64_t>> typical;
  // From --shape.
  std::map<std::string, Shape> shapes;
  // What a run has files for. An ONNX input among them does not take its default.
  std::set<std::string> given;
};

// Every function here throws InputError.

// `argument` is the path of an .onnx or .op file, or else an expression.
Workload read_workload(const std::string& argument,
                       const std::optional<std::filesystem::path>& rules_file = {});

// The same workload as a coordinator needs it: the same tasks, no file, and no large weights.
Workload without_weights(const Workload& workload);

// Parses or imports the workload and applies the user's rules.
Graph load_graph(const Workload& workload);

}  // namespace opsmith
