#include <algorithm>
#include <numeric>
#include <set>

#include "compiler/graph/fuse_kernels.h"
#include "compiler/graph/inline_widenings.h"
#include "compiler/graph/parse_graph.h"
#include "compiler/graph/partition.h"
#include "compiler/graph/print.h"
#include "compiler/graph/user_operator.h"
#include "compiler/ir/substitution.h"
#include "compiler/language/limits.h"
#include "compiler/operators/builder.h"
#include "compiler/operators/rounding.h"

namespace opsmith {
namespace {

// Strings the definitions of a graph's nodes together. Its only weights are literals.
class Linker {
 public:
  explicit Linker(const Graph& graph) : graph_(graph), buffers_(graph.values.size(), -1) {}

  Definition link() && {
    for (size_t id = 0; id < graph_.values.size(); ++id) {
      const Value& value = graph_.values[id];
      if (value.source == Value::Source::input || value.source == Value::Source::declared) {
        const bool constant = value.source == Value::Source::declared;
        buffers_[id] = add({value.name, value.type, constant ? Role::constant : Role::input});
      }
    }
    const std::vector<std::pair<int, int>> copies = add_outputs();
    for (const Node& node : graph_.nodes) {
      std::vector<int> operands = node.inputs;
      std::erase(operands, -1);
      append(definition_of(node), operands, buffers_for(node));
    }
    for (const auto& [value, output] : copies) {
      const Operator& identity = *find_operator("identity");
      append(apply_operator(identity, {graph_.values[value].type}, {}).definition, {value},
             {output});
    }
    return std::move(definition_);
  }

 private:
  int add(Buffer buffer) {
    const std::string base = buffer.name;
    if (names_.contains(base)) buffer.name = fmt::format("{}_{}", base, definition_.buffers.size());
    names_.insert(base);
    return definition_.add_buffer(std::move(buffer));
  }

  // No kernel reads an output, so a value that is also used is copied to it. Returns those values,
  // each with its output buffer.
  std::vector<std::pair<int, int>> add_outputs() {
    std::map<int, int> uses;
    for (const GraphOutput& output : graph_.outputs) ++uses[output.value];
    for (const Node& node : graph_.nodes) {
      for (const int input : node.inputs) ++uses[input];
    }
    std::vector<std::pair<int, int>> copies;
    for (const GraphOutput& output : graph_.outputs) {
      const Value& value = graph_.values[output.value];
      const int buffer = add({output.name, value.type, Role::output});
      if (value.source == Value::Source::computed && uses[output.value] == 1) {
        buffers_[output.value] = buffer;
      } else {
        copies.emplace_back(output.value, buffer);
      }
    }
    return copies;
  }

  std::vector<int> buffers_for(const Node& node) {
    std::vector<int> results;
    for (const int output : node.outputs) {
      const Value& value = graph_.values[output];
      if (buffers_[output] < 0)
        buffers_[output] = add({value.name.empty() ? node.op : value.name, value.type});
      results.push_back(buffers_[output]);
    }
    return results;
  }

  // `operands` are values, and `results` buffers.
  void append(const Definition& part, const std::vector<int>& operands,
              const std::vector<int>& results) {
    std::vector<int> ids;
    auto result = results.begin();
    for (const Buffer& buffer : part.buffers) {
      ids.push_back(buffer.role == Role::input    ? buffers_[operands[ids.size()]]
                    : buffer.role == Role::output ? *result++
                                                  : add(buffer));
    }
    for (Kernel kernel : part.kernels) {
      rewrite_kernel(kernel, [&](const Expr& node) {
        if (node->buffer < 0 || ids[node->buffer] >= 0) return node;
        const Tensor& literal = *graph_.values[operands[node->buffer]].data;
        return is_float(node->type) ? constant(node->type, literal.get(0))
                                    : integer_constant(node->type, literal.get_int(0));
      });
      definition_.kernels.push_back(renumber_buffers(std::move(kernel), ids));
    }
    require(definition_.kernels.size() <= kMaxTaskKernels,
            "a task has more than {} kernels, which is the limit", kMaxTaskKernels);
  }

  const Graph& graph_;
  Definition definition_;
  // For each value; a literal has none.
  std::vector<int> buffers_;
  std::set<std::string> names_;
};

}  // namespace

Task parse_task(const std::string& text) {
  Graph graph = parse_graph("", text);
  expand_user_operators(graph);
  Task task{.text = text, .plain = keep_wide(Linker(graph).link())};
  task.definition = fuse_kernels(inline_widenings(task.plain));
  for (const Node& node : graph.nodes) {
    if (std::ranges::count(task.ops, node.op) == 0) task.ops.push_back(node.op);
  }
  return task;
}

Task task_at(const Task& task, const Extents& extents) {
  ParseOptions options;
  for (const Dimension& dimension : parse_graph("", task.text).dimensions) {
    const auto found = extents.find(dimension.name);
    options.dims[dimension.name] = found == extents.end() ? dimension.most : found->second;
  }
  if (options.dims.empty()) return task;
  Graph graph = parse_graph("", task.text, options);
  expand_user_operators(graph);
  Step step;
  for (const GraphOutput& output : graph.outputs) step.outputs.push_back(output.value);
  std::vector<int> nodes(graph.nodes.size());
  std::iota(nodes.begin(), nodes.end(), 0);
  write_task(step, graph, nodes,
             [&](int value) { return graph.values[value].source != Value::Source::input; });
  return parse_task(step.task);
}

}  // namespace opsmith
