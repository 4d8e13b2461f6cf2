#include "compiler/graph/partition.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "compiler/graph/group_nodes.h"
#include "compiler/graph/join_chains.h"
#include "compiler/graph/narrow_weights.h"
#include "compiler/graph/passes.h"
#include "compiler/graph/print.h"
#include "compiler/graph/range_check.h"
#include "compiler/graph/store_wide.h"
#include "compiler/graph/user_operator.h"
#include "compiler/graph/work_in_place.h"
#include "compiler/operators/builder.h"

namespace opsmith {
namespace {

// Whether each value stays the same from call to call.
std::vector<bool> constant_values(const Graph& graph) {
  std::vector<bool> constant;
  for (const Value& value : graph.values) constant.push_back(value.source != Value::Source::input);
  for (const Node& node : graph.nodes) {
    const bool all =
        std::ranges::all_of(node.inputs, [&](int input) { return input < 0 || constant[input]; }) &&
        (graph.dimensions.empty() || !depends_on_dimensions(node));
    for (const int output : node.outputs) constant[output] = all;
  }
  return constant;
}

// Copies an output whose memory would be that of an input, a constant or another output.
void give_outputs_their_own_memory(Graph& graph, std::vector<bool>& constant) {
  std::vector<int> storage(graph.values.size());
  std::iota(storage.begin(), storage.end(), 0);
  for (const Node& node : graph.nodes) {
    if (node.op == "reshape") storage[node.outputs[0]] = storage[node.inputs[0]];
  }
  std::set<int> claimed;
  for (GraphOutput& output : graph.outputs) {
    const int root = storage[output.value];
    if (graph.values[root].type.elements() == 0) continue;
    if (graph.values[root].source != Value::Source::computed || constant[root] ||
        !claimed.insert(root).second) {
      output.value =
          graph.add_node({"identity", {output.value}, {}, "output '" + output.name + "'"})[0];
      constant.push_back(false);
    }
    graph.values[output.value].name = output.name;
  }
}

Step make_step(const Graph& graph, const std::vector<int>& nodes, const std::vector<bool>& constant,
               bool is_view = false, const std::set<int>& escaping = {}) {
  const Node& root = graph.nodes[nodes.back()];
  Step step{.outputs = root.outputs, .at_load = constant[root.outputs[0]]};
  for (const int index : nodes) {
    if (const int value = graph.nodes[index].outputs[0]; escaping.contains(value))
      step.outputs.push_back(value);
    for (const std::string& name : {graph.nodes[index].origin, graph.nodes[index].op}) {
      if (!name.empty() && std::ranges::count(step.ops, name) == 0) step.ops.push_back(name);
    }
  }
  if (is_view) {
    step.inputs = root.inputs;
  } else {
    write_task(step, graph, nodes, [&](int value) {
      return (!step.at_load && constant[value]) || is_4_bit(graph.values[value].type.dtype);
    });
  }
  return step;
}

// The values that are needed outside the group that computes them, though they do not end it.
std::set<int> escaping_values(const Graph& graph, const std::vector<std::vector<int>>& groups) {
  std::set<int> values;
  for (const GraphOutput& output : graph.outputs) values.insert(output.value);
  for (const std::vector<int>& nodes : groups) {
    for (const int input : inputs_of(graph, nodes)) values.insert(input);
  }
  for (const std::vector<int>& nodes : groups) values.erase(graph.nodes[nodes.back()].outputs[0]);
  return values;
}

// Their nodes do not stay in the graph, whose text has no way to say that a call fails.
void add_checks(Graph& graph, const std::vector<int>& nodes, std::vector<bool>& constant,
                std::vector<Step>& steps) {
  const size_t count = graph.nodes.size();
  for (const int index : nodes) {
    if (graph.nodes[index].range_error.empty()) continue;
    steps.push_back(make_step(graph, add_range_check(graph, nodes, index, constant), constant));
    steps.back().error = graph.nodes[index].range_error;
    graph.nodes.resize(count);
  }
}

// The same text for small weights of the same contents, which exporters repeat in every layer.
std::string identity_of_source(const Value& value, int id) {
  constexpr int64_t kMaxComparedElements = 1024;
  if (!value.data || value.type.elements() > kMaxComparedElements) return std::to_string(id);
  return "=" + std::string(reinterpret_cast<const char*>(value.data->data()), value.type.bytes());
}

// Makes a step that repeats an earlier one a view of that one's result. Merging nodes instead would
// store cheap values that each user can compute for nothing.
void merge_repeated_steps(const Graph& graph, const Windows& windows, std::vector<Step>& steps) {
  std::set<int> outputs;
  for (const GraphOutput& output : graph.outputs) outputs.insert(output.value);
  for (const Step& step : steps | std::views::reverse) {
    if (step.task.empty() && outputs.contains(step.outputs[0])) outputs.insert(step.inputs[0]);
  }
  // For each value, the first that has the same bytes.
  std::vector<int> original;
  std::map<std::string, int> sources;
  for (const Value& value : graph.values) {
    const int id = static_cast<int>(original.size());
    original.push_back(sources.try_emplace(identity_of_source(value, id), id).first->second);
  }
  std::map<std::tuple<std::string, std::vector<int>, bool>, int> results;
  for (Step& step : steps) {
    const int result = step.outputs[0];
    const bool is_concat = step.task.empty() && step.inputs.size() > 1;
    if (step.outputs.size() != 1 || is_concat || windows.contains(result)) continue;
    std::vector<int> inputs;
    for (const int input : step.inputs) inputs.push_back(original[input]);
    if (step.task.empty()) {
      original[result] = inputs[0];
    } else if (const int first =
                   results.try_emplace({step.task, inputs, step.error.empty()}, result)
                       .first->second;
               first != result && !outputs.contains(result)) {
      original[result] = first;
      step = {.inputs = {first}, .outputs = {result}, .at_load = step.at_load};
    }
  }
}

bool has_operator(const Step& step, const std::string& name) {
  return std::ranges::any_of(step.ops, [&](const std::string& op) { return is_name_of(name, op); });
}

}  // namespace

bool is_name_of(const std::string& name, const std::string& op) {
  static const std::multimap<std::string, std::string> kOnnxNames = {
      {"Conv", "conv1d"},
      {"Conv", "conv2d"},
      {"Conv", "conv3d"},
      {"ConvInteger", "conv1d"},
      {"ConvInteger", "conv2d"},
      {"ConvInteger", "conv3d"},
      {"DeformConv", "deform_conv2d"},
      {"Gemm", "matmul"},
      {"MatMulInteger", "matmul"},
      {"BatchNormalization", "batch_norm"},
      {"LayerNormalization", "layer_norm"},
      {"QuantizeLinear", "quantize"},
      {"DequantizeLinear", "dequantize"},
      {"GreaterOrEqual", "greater_equal"},
      {"LessOrEqual", "less_equal"},
      {"And", "logical_and"},
      {"Or", "logical_or"},
      {"Xor", "logical_xor"},
      {"Not", "logical_not"},
      {"Split", "slice"}};
  const auto [first, last] = kOnnxNames.equal_range(name);
  if (std::any_of(first, last, [&](const auto& entry) { return entry.second == op; })) return true;
  const auto plain = [](std::string text) {
    std::erase(text, '_');
    for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return text;
  };
  return plain(name) == plain(op);
}

Partition partition(Graph graph) {
  expand_user_operators(graph);
  fold_batch_norms(graph);
  fold_log_softmax(graph);
  use_integer_kernels(graph);
  convert_layouts(graph);
  simplify_movement(graph);
  view_slices(graph);
  std::vector<bool> constant = constant_values(graph);
  give_outputs_their_own_memory(graph, constant);
  std::vector<bool> at_load;
  for (const Node& node : graph.nodes) at_load.push_back(constant[node.outputs[0]]);
  std::vector<Step> steps;
  std::vector<std::vector<int>> groups = group_nodes(graph, at_load);
  widen_in_readers(graph, groups);
  groups = store_wide(graph, join_chains(graph, constant, std::move(groups)), constant);
  ConcatViews concats = view_concats(graph, constant, groups);
  const std::set<int> escaping = escaping_values(graph, groups);
  for (const std::vector<int>& nodes : groups) {
    add_checks(graph, nodes, constant, steps);
    const bool is_view =
        graph.nodes[nodes.back()].op == "reshape" || concats.nodes.contains(nodes.back());
    steps.push_back(make_step(graph, nodes, constant, is_view, escaping));
  }
  merge_repeated_steps(graph, concats.windows, steps);
  Partition result{std::move(graph), std::move(steps), std::move(concats.windows)};
  work_in_place(result);
  return result;
}

std::vector<TaskCount> distinct_tasks(const Partition& partition,
                                      const std::vector<std::string>& ops) {
  std::vector<TaskCount> tasks;
  std::map<std::string, size_t> positions;
  std::set<std::string> present;
  std::set<std::string> matched;
  const auto is_task = [](const Step& step) {
    return !step.at_load && !step.task.empty() && step.error.empty();
  };
  const bool has_others = std::ranges::any_of(partition.steps, [&](const Step& step) {
    return is_task(step) && !step.writes_only_changes;
  });
  for (const Step& step : partition.steps | std::views::filter(is_task)) {
    present.insert(step.ops.begin(), step.ops.end());
    bool wanted = ops.empty() && !(step.writes_only_changes && has_others);
    for (const std::string& name : ops) {
      if (!has_operator(step, name)) continue;
      matched.insert(name);
      wanted = true;
    }
    if (!wanted) continue;
    const auto [entry, added] = positions.try_emplace(step.task, tasks.size());
    if (added) tasks.push_back({step.task});
    ++tasks[entry->second].count;
  }
  for (const std::string& name : ops) {
    require(matched.contains(name), "--ops: no task has an operator '{}'; this graph has {}", name,
            joined({present.begin(), present.end()}));
  }
  return tasks;
}

}  // namespace opsmith
