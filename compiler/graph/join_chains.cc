#include "compiler/graph/join_chains.h"

#include <algorithm>
#include <set>

#include "compiler/algorithms/attention_form.h"
#include "compiler/base/middle.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/overwrite.h"
#include "compiler/ir/substitution.h"
#include "compiler/operators/rounding.h"

namespace opsmith {
namespace {

// Keeps a task's candidates quick to compile.
constexpr size_t kMaxChainNodes = 64;
constexpr int kMaxChainProducts = 3;
// In elements: too many for a core's own cache.
constexpr int64_t kLargeFactor = 1 << 18;

// What a group does, by its kernels. Later kinds outweigh earlier ones.
enum class Work {
  view,
  moves,
  elementwise,
  reduces,    // a norm, a softmax or a part of one
  pools,      // reduces a window
  depthwise,  // a window with weights, and no other sum
  pointwise,  // a product with constant weights
  convolves,  // the same over a window
  streams,    // a product of two factors that change from call to call
  other,      // stays as it is
};

bool is_light(Work work) { return work == Work::elementwise || work == Work::reduces; }

bool slides(const Kernel& kernel, int reducing) {
  bool found = false;
  visit(kernel.body, [&](const Expr& node) {
    for (const Index& index : node->indices) {
      for (int axis = 0; axis < kernel.store.size(); ++axis)
        found = found || (index.uses(axis) && index.uses(reducing) && index.stride(axis));
    }
  });
  return found;
}

// `is_constant` takes a buffer of the kernel's definition.
Work work_of(const Kernel& kernel, const std::function<bool(int)>& is_constant) {
  if (!kernel.body) return moves_data(kernel) ? Work::moves : Work::elementwise;
  bool has_window = false;
  bool has_depth = false;
  for (int axis = static_cast<int>(kernel.store.size()); axis < kernel.axes.size(); ++axis) {
    if (kernel.axes[axis].extent != 1) (slides(kernel, axis) ? has_window : has_depth) = true;
  }
  const std::vector<Expr> factors = operands_of(kernel);
  if (!is_product(kernel)) return has_window ? Work::pools : Work::reduces;
  bool has_weights = false;
  for (const Expr& factor : factors) {
    const Expr source = without_zero_guard(factor);
    if (!is_float(source->type) || kernel.body->op != Op::mul) return Work::other;
    bool constant = true;
    visit(source, [&](const Expr& node) {
      constant = constant && (node->buffer < 0 || is_constant(node->buffer));
    });
    if (constant && source->op != Op::read) return Work::other;
    has_weights = has_weights || constant;
  }
  if (!has_weights) return has_window ? Work::other : Work::streams;
  return !has_window ? Work::pointwise : has_depth ? Work::convolves : Work::depthwise;
}

struct Link {
  std::vector<int> nodes;
  std::vector<int> inputs;
  int result = -1;
  Work work = Work::view;
  // Of its constants, and of the largest of its other inputs.
  int64_t weights = 0;
  int64_t largest_input = 0;
  // Whether only light work lies between it and a product that streams.
  bool follows_stream = false;
  // Whether it is one operator that holds such products, and so can read operands at any strides.
  bool takes_movers = false;
  // The link that ends its chain, and for that one, the chain's links from the last.
  int chain = -1;
  std::vector<int> members;
};

class Joiner {
 public:
  Joiner(const Graph& graph, const std::vector<bool>& constant,
         std::vector<std::vector<int>> groups)
      : graph_(graph),
        constant_(constant),
        middle_(middle_of(graph.dimensions)),
        users_(graph.values.size()) {
    for (std::vector<int>& nodes : groups) describe(std::move(nodes));
    for (const GraphOutput& output : graph.outputs) outputs_.insert(output.value);
  }

  std::vector<std::vector<int>> run() && {
    for (int id = static_cast<int>(links_.size()); id-- > 0;) {
      if (links_[id].work != Work::view) try_to_join(id);
    }
    std::vector<std::vector<int>> groups;
    for (const Link& link : links_) {
      std::set<int> nodes;
      for (const int member : link.members)
        nodes.insert(links_[member].nodes.begin(), links_[member].nodes.end());
      if (!nodes.empty()) groups.emplace_back(nodes.begin(), nodes.end());
    }
    return groups;
  }

 private:
  int64_t size_of(int value) const { return graph_.values[value].type.elements().at(middle_); }

  void describe(std::vector<int> nodes) {
    const int id = static_cast<int>(links_.size());
    const Node& root = graph_.nodes[nodes.back()];
    Link link{.inputs = inputs_of(graph_, nodes),
              .result = root.outputs[0],
              .chain = id,
              .members = {id}};
    for (const int index : nodes) {
      const Node& node = graph_.nodes[index];
      std::vector<int> operands = node.inputs;
      std::erase(operands, -1);
      const auto is_constant = [&](int buffer) {
        return buffer < operands.size() && constant_[operands[buffer]];
      };
      const std::vector<Kernel>& kernels = definition_of(node).kernels;
      for (const Kernel& kernel : kernels) {
        const Work work = work_of(with_scales_outside(kernel), is_constant);
        // A built-in one with several kernels around a product is a chain already.
        const bool is_chain = work > Work::pools && !node.formula && kernels.size() > 1;
        link.takes_movers |= is_chain && work == Work::streams;
        link.work = std::max(link.work, is_chain ? Work::other : work);
      }
      if (!node.range_error.empty() || node.outputs.size() > 1 ||
          find_overwrite(definition_of(node)))
        link.work = Work::other;
    }
    if (root.op == "reshape") link.work = Work::view;
    if (constant_[link.result]) link.work = Work::other;
    for (const int input : link.inputs) {
      users_[input].push_back(id);
      if (constant_[input]) {
        link.weights += size_of(input);
        if (!is_float(graph_.values[input].type.dtype) && link.work >= Work::depthwise &&
            link.work != Work::streams)
          link.work = Work::other;
      } else {
        link.largest_input = std::max(link.largest_input, size_of(input));
      }
      const auto maker = makers_.find(input);
      if (maker != makers_.end() && link.work <= Work::reduces)
        link.follows_stream |= links_[maker->second].follows_stream;
    }
    link.follows_stream |= link.work == Work::streams;
    link.nodes = std::move(nodes);
    makers_[link.result] = id;
    links_.push_back(std::move(link));
  }

  // The links that use the value, under any shape, and the views on the way.
  struct Uses {
    std::vector<int> links;
    std::vector<int> views;
    bool is_output = false;
  };

  void collect(int value, Uses& uses) const {
    uses.is_output |= outputs_.contains(value);
    for (const int user : users_[value]) {
      const bool is_view = links_[user].work == Work::view;
      (is_view ? uses.views : uses.links).push_back(user);
      if (is_view) collect(links_[user].result, uses);
    }
  }

  void try_to_join(int id) {
    const Link& link = links_[id];
    Uses uses;
    collect(link.result, uses);
    if (uses.links.empty()) return;
    const int first = std::ranges::min(uses.links);
    const int end = links_[first].chain;
    size_t nodes = link.nodes.size() + uses.views.size();
    for (const int member : links_[end].members) nodes += links_[member].nodes.size();
    const auto is_inside = [&](int user) { return links_[user].chain == end; };
    const bool is_private = !uses.is_output && std::ranges::all_of(uses.links, is_inside);
    // The residual stream: a sum that a norm reads, and that is needed again later. A narrow one
    // is better off in a task of its own, which can store it wide.
    const bool is_residual =
        link.work == Work::elementwise && uses.views.empty() && has_reduction(end) &&
        count(end, [](Work work) { return work > Work::reduces; }) == 0 &&
        std::ranges::all_of(uses.links, [&](int user) {
          return is_inside(user) || (user > end && links_[user].work != Work::moves &&
                                     !is_narrow(graph_.values[link.result].type.dtype));
        });
    if (nodes > kMaxChainNodes ||
        !(is_private ? pays(link, links_[first], end, !uses.views.empty()) : is_residual)) {
      return;
    }
    uses.views.push_back(id);
    for (const int member : uses.views) {
      links_[member].chain = end;
      links_[member].members.clear();
      links_[end].members.push_back(member);
    }
  }

  size_t count(int end, const std::function<bool(Work)>& test) const {
    return std::ranges::count_if(links_[end].members,
                                 [&](int member) { return test(links_[member].work); });
  }

  bool has_reduction(int end) const {
    return count(end, [](Work work) { return work == Work::reduces; }) > 0;
  }

  // Whether the link's result reaches a sum in `user`, rather than only an epilogue.
  bool feeds_product(const Link& link, const Link& user) const {
    std::set<int> reached = {link.result};
    for (const int input : user.inputs) {
      if (source_of(input) == link.result) reached.insert(input);
    }
    for (const int index : user.nodes) {
      const Node& node = graph_.nodes[index];
      if (std::ranges::none_of(node.inputs, [&](int input) { return reached.contains(input); }))
        continue;
      if (std::ranges::any_of(definition_of(node).kernels,
                              [](const Kernel& kernel) { return kernel.reducer == Reducer::sum; }))
        return true;
      reached.insert(node.outputs[0]);
    }
    return false;
  }

  // What the value is a view of, or the value.
  int source_of(int value) const {
    const auto maker = makers_.find(value);
    const bool is_view = maker != makers_.end() && links_[maker->second].work == Work::view;
    return is_view ? source_of(links_[maker->second].inputs[0]) : value;
  }

  // Two products of one input, of which `second` takes the first into its epilogue.
  bool are_gate_and_value(const Link& first, const Link& second) const {
    return first.work == Work::pointwise && second.work == Work::pointwise &&
           size_of(first.result) == size_of(second.result) &&
           std::ranges::any_of(first.inputs, [&](int input) {
             return !constant_[input] && std::ranges::count(second.inputs, input) != 0;
           });
  }

  bool is_gated(const Link& link) const {
    return std::ranges::any_of(link.inputs, [&](int input) {
      return makers_.contains(input) && are_gate_and_value(links_[makers_.at(input)], link);
    });
  }

  bool pays(const Link& link, const Link& user, int end, bool through_view) const {
    const size_t products = count(end, [](Work work) { return work >= Work::depthwise; });
    const size_t streams = count(end, [](Work work) { return work == Work::streams; });
    const int64_t size = size_of(link.result);
    if (user.takes_movers && link.work == Work::moves)
      return link.inputs.size() == 1 && (!through_view || size > link.largest_input);
    if (link.work == Work::other || user.work == Work::other) return false;
    // Attention takes in what lies between its two products, and heads that are repeated.
    if (streams > 0) {
      if (link.work == Work::moves) return through_view && size > link.largest_input;
      // An MLP whose weights come with each call: every block of rows would read them again.
      if (link.work == Work::streams && !has_reduction(end) &&
          link.largest_input > std::max(size, kLargeFactor))
        return false;
      const bool is_multiplied = user.work != Work::streams || feeds_product(link, user);
      return link.follows_stream && streams == 1 && is_multiplied;
    }
    // Stencils and pools, one after another.
    const auto is_local = [](Work work) {
      return work == Work::elementwise || work == Work::pools;
    };
    if (products == 0 && is_local(link.work) && is_local(user.work) && !through_view &&
        size >= size_of(user.result)) {
      return true;
    }
    if (is_light(link.work)) {
      return products == 0 && is_light(user.work) &&
             (link.work == Work::reduces || has_reduction(end));
    }
    if (through_view || products >= kMaxChainProducts) return false;
    if (user.work == Work::pools)
      return link.work >= Work::depthwise && link.work != Work::streams &&
             size > size_of(user.result);
    if (are_gate_and_value(link, user)) return true;
    // A block that widens its tensor and narrows it again. Blocks of it read the weights again, so
    // those must be the smaller.
    const bool widens = link.work == Work::pointwise && size > link.largest_input;
    if (user.work == Work::depthwise) return widens && &user != &links_[end];
    if (user.work != Work::pointwise || &user != &links_[end] || size <= size_of(user.result))
      return false;
    return is_gated(link) ||
           ((widens || link.work == Work::depthwise) && link.weights + user.weights < size);
  }

  const Graph& graph_;
  const std::vector<bool>& constant_;
  Extents middle_;
  std::vector<Link> links_;
  // By value.
  std::vector<std::vector<int>> users_;
  std::map<int, int> makers_;
  std::set<int> outputs_;
};

}  // namespace

std::vector<std::vector<int>> join_chains(const Graph& graph, const std::vector<bool>& constant,
                                          std::vector<std::vector<int>> groups) {
  return Joiner(graph, constant, std::move(groups)).run();
}

std::vector<int> inputs_of(const Graph& graph, const std::vector<int>& group) {
  std::set<int> seen = {-1};
  std::vector<int> inputs;
  for (const int index : group) {
    const Node& node = graph.nodes[index];
    for (const int input : node.inputs) {
      if (seen.insert(input).second) inputs.push_back(input);
    }
    seen.insert(node.outputs.begin(), node.outputs.end());
  }
  return inputs;
}

}  // namespace opsmith
