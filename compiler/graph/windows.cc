#include "compiler/graph/windows.h"

#include <algorithm>

#include "compiler/ir/substitution.h"

namespace opsmith {
namespace {

// What a GPU's kernels need of a pointer, and move at once.
constexpr int64_t kAlignment = 16;
// A kernel that takes a tensor as one long row would gather a vector that spans two runs.
constexpr int64_t kWidestVector = 64;

int64_t elements_from(const Shape& shape, int64_t axis) {
  return element_count({shape.begin() + axis, shape.end()});
}

class ConcatViewer {
 public:
  ConcatViewer(const Graph& graph, const std::vector<bool>& constant,
               const std::vector<std::vector<int>>& groups)
      : graph_(graph), constant_(constant), facts_(graph.values.size()) {
    for (int value = 0; value < facts_.size(); ++value) facts_[value].origin = value;
    for (int index = 0; index < graph.nodes.size(); ++index) {
      const Node& node = graph.nodes[index];
      for (const int output : node.outputs) facts_[output].producer = index;
      if (node.op == "reshape") facts_[node.outputs[0]].origin = facts_[node.inputs[0]].origin;
    }
    for (int value = 0; value < facts_.size(); ++value) memory_of(value).aliases.push_back(value);
    for (const GraphOutput& output : graph.outputs) memory_of(output.value).is_output = true;
    for (const std::vector<int>& group : groups) {
      stored_.insert(group.back());
      if (graph.nodes[group.back()].op != "reshape") note_accesses(group);
    }
  }

  // From the last, so that a concat knows its own place before it gives its operands theirs.
  ConcatViews run(std::vector<std::vector<int>>& groups) && {
    for (int index = static_cast<int>(graph_.nodes.size()); index-- > 0;) {
      const Node& node = graph_.nodes[index];
      const auto is_varying = [&](int value) { return varies(type(value).shape); };
      if (!is_concat(index) || is_varying(node.outputs[0]) ||
          std::ranges::any_of(node.inputs, is_varying) || !pays(index))
        continue;
      std::optional<Windows> placed = place(node);
      if (!placed) continue;
      views_.windows.merge(*placed);
      views_.nodes.insert(index);
      stored_.insert(index);
      for (const int part : node.inputs) stored_.insert(facts_[part].producer);
    }
    if (!views_.nodes.empty()) groups = regrouped();
    return std::move(views_);
  }

 private:
  struct Facts {
    int producer = -1;
    // The value that it is a reshape of, or itself. The rest is kept only there.
    int origin = -1;
    std::vector<int> aliases;
    bool is_output = false;
    bool is_gathered = false;
    bool is_taken_as_one_row = false;
  };

  Facts& memory_of(int value) { return facts_[facts_[value].origin]; }
  const TensorType& type(int value) const { return graph_.values[value].type; }
  bool is_concat(int node) const { return graph_.nodes[node].op == "concat"; }
  bool is_stored(int value) const { return stored_.contains(facts_[value].producer); }

  bool is_pointwise(const Node& node) const {
    return !definition_of(node).kernels[0].body && std::ranges::all_of(node.inputs, [&](int input) {
      return input < 0 || type(input).elements() == 1 ||
             type(input).shape == type(node.outputs[0]).shape;
    });
  }

  // As they are once the group's concats have left it.
  void note_accesses(const std::vector<int>& group) {
    const bool all_pointwise = std::ranges::all_of(
        group, [&](int index) { return is_concat(index) || is_pointwise(graph_.nodes[index]); });
    for (const int index : group) {
      const bool pointwise = all_pointwise && !is_concat(index);
      const Node& node = graph_.nodes[index];
      const Definition& definition = definition_of(node);
      memory_of(node.outputs[0]).is_taken_as_one_row |= pointwise;
      for (int buffer = 0; const int input : node.inputs) {
        if (input < 0) continue;
        memory_of(input).is_taken_as_one_row |= pointwise;
        for (const Kernel& kernel : definition.kernels)
          memory_of(input).is_gathered |= access_of(definition, kernel, buffer).gathered;
        ++buffer;
      }
    }
  }

  // It must store nothing that fusion keeps out of memory.
  bool pays(int concat) const {
    const std::vector<int>& parts = graph_.nodes[concat].inputs;
    const auto stored = [&](int part) { return is_stored(part); };
    return stored_.contains(concat) ? std::ranges::any_of(parts, stored)
                                    : std::ranges::all_of(parts, stored);
  }

  bool is_in_scratch(int value) {
    return facts_[facts_[value].origin].producer >= 0 && !constant_[value] &&
           !memory_of(value).is_output;
  }

  bool fits(int value, const Window& window) {
    const int64_t size = byte_size(type(value).dtype);
    if (!is_in_scratch(value) || window.offset * size % kAlignment != 0) return false;
    if (window.pitch == 0) return true;
    const Facts& memory = memory_of(value);
    // Nothing is known of the kernel for an operand that is yet to leave its concat's group.
    const bool keeps_rows =
        !memory.is_taken_as_one_row && (is_stored(value) || is_concat(facts_[value].producer));
    const int64_t unit = keeps_rows ? kAlignment : kWidestVector;
    // A gather tests its indices against the shape.
    return !memory.is_gathered && window.run * size % unit == 0 &&
           window.pitch * size % kAlignment == 0 &&
           std::ranges::all_of(memory.aliases, [&](int alias) {
             return shape_in(window, type(alias).shape).has_value();
           });
  }

  std::optional<Window> window_of(int value) const {
    const auto found = views_.windows.find(facts_[value].origin);
    return found == views_.windows.end() ? std::nullopt : std::optional(found->second);
  }

  // The windows that must be added for the concat to be a view.
  std::optional<Windows> place(const Node& concat) {
    const int result = concat.outputs[0];
    const int64_t axis = concat.integer("axis");
    const int64_t run = elements_from(type(result).shape, axis);
    Windows added;
    Window all = window_of(result).value_or(Window{result});
    // A later concat may have laid the same operands side by side, as in a DenseNet.
    const bool is_laid_out = !window_of(result) && window_of(concat.inputs[0]);
    if (is_laid_out) {
      all = *window_of(concat.inputs[0]);
      if (all.pitch != 0) all.run = run;
      if (!fits(result, all)) return std::nullopt;
      added[result] = all;
    }
    if (!is_in_scratch(result) || (all.pitch != 0 && all.run != run)) return std::nullopt;

    Window next = all;
    if (all.pitch == 0 && run < type(result).elements()) next.pitch = run;
    for (const int part : concat.inputs) {
      const int64_t length = elements_from(type(part).shape, axis);
      if (next.pitch != 0) next.run = length;
      if (window_of(part) != next && (is_laid_out || window_of(part) || !fits(part, next) ||
                                      !added.emplace(facts_[part].origin, next).second)) {
        return std::nullopt;
      }
      next.offset += length;
    }
    return added;
  }

  // Each stored node, with all above it that is not stored.
  std::vector<std::vector<int>> regrouped() const {
    std::vector<std::vector<int>> groups;
    for (const int root : stored_) {
      std::set<int> members = {root};
      for (auto member = members.rbegin(); member != members.rend(); ++member) {
        for (const int input : graph_.nodes[*member].inputs) {
          if (input >= 0 && facts_[input].producer >= 0 && !is_stored(input))
            members.insert(facts_[input].producer);
        }
      }
      groups.emplace_back(members.begin(), members.end());
    }
    return groups;
  }

  const Graph& graph_;
  const std::vector<bool>& constant_;
  // By value.
  std::vector<Facts> facts_;
  // The nodes that end a group.
  std::set<int> stored_;
  ConcatViews views_;
};

}  // namespace

std::optional<Shape> shape_in(const Window& window, Shape shape) {
  if (window.pitch == 0) return shape;
  int64_t inner = 1;
  for (auto extent = shape.rbegin(); extent != shape.rend(); inner *= *extent++) {
    if (inner * *extent != window.run || window.pitch % inner != 0) continue;
    *extent = window.pitch / inner;
    return shape;
  }
  return std::nullopt;
}

ConcatViews view_concats(const Graph& graph, const std::vector<bool>& constant,
                         std::vector<std::vector<int>>& groups) {
  if (std::ranges::count(graph.nodes, "concat", &Node::op) == 0) return {};
  return ConcatViewer(graph, constant, groups).run(groups);
}

}  // namespace opsmith
