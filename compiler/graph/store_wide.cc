#include "compiler/graph/store_wide.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "compiler/ir/overwrite.h"
#include "compiler/operators/rounding.h"

namespace opsmith {
namespace {

// Up to this many elements, a tensor stays in cache in either type.
constexpr int64_t kMaxSmallElements = 1 << 16;

std::vector<int> operands_of(const Node& node) {
  std::vector<int> operands = node.inputs;
  std::erase(operands, -1);
  return operands;
}

class Widener {
 public:
  Widener(Graph& graph, const std::vector<std::vector<int>>& groups, std::vector<bool>& constant)
      : graph_(graph),
        nodes_(std::exchange(graph.nodes, {})),
        old_groups_(groups),
        constant_(constant),
        groups_of_(nodes_.size()),
        members_(groups.size()),
        demands_(graph.values.size()),
        wide_(graph.values.size()) {
    for (int group = 0; group < groups.size(); ++group) {
      for (const int node : groups[group]) groups_of_[node].push_back(group);
    }
    for (const GraphOutput& output : graph.outputs) demands_[output.value].narrow = true;
    for (const Node& node : nodes_ | std::views::reverse) {
      const std::vector<Demand> asked = demands_of(node);
      for (int buffer = 0; const int value : operands_of(node)) {
        demands_[value].add(asked[buffer++]);
        // Large weights are kept for as long as the model is.
        if (is_large(value) && constant[value] && !constant[node.outputs[0]])
          demands_[value].narrow = true;
      }
    }
  }

  std::vector<std::vector<int>> run() && {
    for (int index = 0; index < nodes_.size(); ++index) {
      place_ = nodes_[index].place;
      // A reshape inside a group is computed, like any other node.
      const bool is_view =
          nodes_[index].op == "reshape" && old_groups_[groups_of_[index][0]].back() == index;
      is_view ? add_view(index) : add_node(index);
    }
    std::erase_if(members_, std::mem_fn(&std::vector<int>::empty));
    for (std::vector<int>& members : members_) {
      std::ranges::sort(members);
      members.erase(std::unique(members.begin(), members.end()), members.end());
    }
    std::ranges::stable_sort(members_, {}, [](const auto& members) { return members.back(); });
    return std::move(members_);
  }

 private:
  bool is_large(int value) const {
    return graph_.values[value].type.elements().most() > kMaxSmallElements;
  }

  // A wide form of a cache would be a copy of all of it.
  bool is_state(int value, const Definition& definition) const {
    return demands_[value].narrow && find_overwrite(definition);
  }

  std::vector<Demand> demands_of(const Node& node) const {
    std::vector<Demand> results;
    for (const int output : node.outputs) results.push_back(demands_[output]);
    return demands_in(definition_of(node), results);
  }

  // A large tensor is narrow if a reader needs it so. So is the result of a product or a norm,
  // unless a reduction reads it: scores, a residual stream and squares cannot afford that.
  bool is_worth_storing_wide(int value, const std::vector<int>& group) const {
    if (!is_large(value)) return true;
    const auto reduces = [&](int index) {
      return std::ranges::any_of(definition_of(nodes_[index]).kernels, [](const Kernel& kernel) {
        return kernel.reducer == Reducer::sum;
      });
    };
    const Demand& demand = demands_[value];
    return !demand.narrow && (demand.reduced || std::ranges::none_of(group, reduces));
  }

  // Each adds a node that belongs to no group yet, and returns its position.
  int push(Node node) {
    graph_.nodes.push_back(std::move(node));
    return static_cast<int>(graph_.nodes.size()) - 1;
  }
  int apply(const std::string& op, int value, Attributes attributes) {
    graph_.add_node({op, {value}, std::move(attributes), place_});
    constant_.push_back(constant_[value]);
    return static_cast<int>(graph_.nodes.size()) - 1;
  }
  int convert(const std::string& op, int value, DType to) {
    return apply(op, value, {{"to", std::string(name_of(to))}});
  }

  int result_of(int position) const { return graph_.nodes[position].outputs[0]; }
  DType dtype(int value) const { return graph_.values[value].type.dtype; }

  void join(int index, int position) {
    for (const int group : groups_of_[index]) members_[group].push_back(position);
  }

  // The same value, from a written cast.
  int round_into(int value, int source) {
    const int position = convert("cast", source, dtype(value));
    graph_.nodes[position].outputs = {value};
    graph_.values.pop_back();
    constant_.pop_back();
    return position;
  }

  void add_view(int index) {
    const Node& node = nodes_[index];
    const int result = node.outputs[0];
    wide_[result] = wide_[node.inputs[0]] && demands_[result].wide;
    if (!wide_[result] || demands_[result].narrow) join(index, push(node));
    if (!wide_[result]) return;
    const int view = apply("reshape", stored_.at(node.inputs[0]), node.attributes);
    members_.push_back({view});
    stored_[result] = result_of(view);
  }

  // Makes the node read the wide forms that it gains by, and says which operands are wide.
  std::vector<bool> read_wide_operands(int index, Node& node) {
    const std::vector<Demand> asked = demands_of(node);
    std::vector<bool> wide;
    for (int& input : node.inputs) {
      if (input < 0) continue;
      wide.push_back(wide_[input] && asked[wide.size()].wide);
      if (!wide.back() || !stored_.contains(input)) continue;
      const auto [entry, added] = demotions_.try_emplace(input);
      if (added) entry->second = convert("demote", stored_.at(input), dtype(input));
      join(index, entry->second);
      input = result_of(entry->second);
    }
    return wide;
  }

  void add_node(int index) {
    Node node = nodes_[index];
    const Definition& definition = definition_of(nodes_[index]);
    const int result = node.outputs[0];
    const std::vector<int>& group = old_groups_[groups_of_[index][0]];
    const bool is_stored = group.back() == index;
    const bool inexact =
        inexact_buffers(definition, read_wide_operands(index, node))[definition.results()[0]];
    wide_[result] = inexact && demands_[result].wide && node.outputs.size() == 1 &&
                    !is_state(result, definition) &&
                    (!is_stored || is_worth_storing_wide(result, group));
    const bool demotes = node.op == "demote";
    if (demotes && !wide_[result]) {
      const int position = round_into(result, node.inputs[0]);
      graph_.nodes[position].origin = node.origin;
      return join(index, position);
    }
    if (!wide_[result] || !is_stored) return join(index, push(std::move(node)));
    if (demotes) {
      stored_[result] = node.inputs[0];
    } else {
      node.outputs = {graph_.add_value({.type = graph_.values[result].type})};
      constant_.push_back(constant_[result]);
      const int inner = push(std::move(node));
      const int widening = convert("cast", result_of(inner), DType::f32);
      join(index, inner);
      join(index, widening);
      stored_[result] = result_of(widening);
    }
    if (demands_[result].narrow) members_.push_back({round_into(result, stored_[result])});
  }

  Graph& graph_;
  const std::vector<Node> nodes_;
  const std::vector<std::vector<int>>& old_groups_;
  std::vector<bool>& constant_;
  std::vector<std::vector<int>> groups_of_;
  // The new groups, by position in the new graph. The first ones are the old groups.
  std::vector<std::vector<int>> members_;
  std::string place_;

  // By the original values' ids.
  std::vector<Demand> demands_;
  std::vector<bool> wide_;
  // The f32 value that holds a wide one between groups, and the node that demotes that again.
  std::map<int, int> stored_;
  std::map<int, int> demotions_;
};

}  // namespace

std::vector<std::vector<int>> store_wide(Graph& graph, const std::vector<std::vector<int>>& groups,
                                         std::vector<bool>& constant) {
  const auto narrow = [](const Value& value) { return is_narrow(value.type.dtype); };
  if (std::ranges::none_of(graph.values, narrow)) return groups;
  return Widener(graph, groups, constant).run();
}

}  // namespace opsmith
