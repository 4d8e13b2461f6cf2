#include "compiler/graph/group_nodes.h"

#include <algorithm>

#include "compiler/graph/fuse_kernels.h"
#include "compiler/ir/overwrite.h"

namespace opsmith {
namespace {

// Keeps a task's text within the language's limits, and its kernel quick to compile.
constexpr size_t kMaxGroupNodes = 40;

struct Member {
  // It reduces, or has several kernels. A group has at most one such node.
  bool is_anchor = false;
  // Nothing joins a reshape, or a node of several kernels.
  bool takes_operands = true;
  // It could be in the epilogue of an anchor above it.
  bool follows_anchor = false;
  // The last anchor that reaches it through values with one use each, or -1.
  int own_anchor = -1;
  // A node for each use of its first result.
  std::vector<int> users;
  // The last nodes of the groups that it is in.
  std::set<int> roots;
  // If it is such a last node: the group, and whether that has an anchor.
  std::set<int> group;
  bool anchored = false;
};

// Whether the last axis of more than one element is read along the kernel's last such axis.
bool keeps_last_axis(const Definition& definition) {
  const Kernel& kernel = definition.kernels.back();
  const auto varies = [](const Index& index) { return !index.terms().empty(); };
  const auto last = std::find_if(kernel.store.rbegin(), kernel.store.rend(), varies);
  if (last == kernel.store.rend()) return true;
  return std::ranges::all_of(access_of(definition, kernel, 0).distinct, [&](const auto& point) {
    const auto inner = std::find_if(point.rbegin(), point.rend(), varies);
    return inner == point.rend() || inner->uses(last->terms()[0].atom.variable);
  });
}

// As `matching_axes`, without those of one element.
std::optional<std::vector<int>> order_of(const Definition& definition, int kernel, int buffer) {
  auto axes = matching_axes(definition, definition.kernels[kernel], buffer);
  if (axes) std::erase(*axes, -1);
  return axes;
}

class Grouper {
 public:
  Grouper(const Graph& graph, const std::vector<bool>& at_load)
      : graph_(graph), at_load_(at_load), members_(graph.nodes.size()), fuser_(link()) {
    std::vector<int> producer(graph.values.size(), -1);
    for (int node = 0; node < members_.size(); ++node) {
      producer[result_of(node)] = node;
      for (const int input : graph.nodes[node].inputs) {
        if (input >= 0 && producer[input] >= 0) members_[producer[input]].users.push_back(node);
      }
    }
    for (int node = 0; node < members_.size(); ++node) pass_anchor_on(node);
  }

  // In the order in which `fuse_kernels` will meet them in a task: anchors last.
  std::vector<std::vector<int>> run() && {
    for (const bool anchors : {false, true}) {
      for (int node = static_cast<int>(members_.size()); node-- > 0;) {
        if (members_[node].is_anchor == anchors) offer(node);
      }
    }
    std::vector<std::vector<int>> groups;
    for (const Member& member : members_) {
      if (!member.group.empty()) groups.emplace_back(member.group.begin(), member.group.end());
    }
    return groups;
  }

 private:
  int result_of(int node) const { return graph_.nodes[node].outputs[0]; }
  bool is_view(int node) const { return graph_.nodes[node].op == "reshape"; }
  const Kernel& kernel_of(int node) const { return fuser_.definition().kernels[node]; }

  // The last kernel of each node, at the node's position. Each value is the buffer of its id.
  Definition link() {
    Definition all;
    for (const Value& value : graph_.values) all.add_buffer({.type = value.type});
    for (const GraphOutput& output : graph_.outputs) all.buffers[output.value].role = Role::output;
    for (int index = 0; const Node& node : graph_.nodes) {
      Definition part = definition_of(node);
      if (part.kernels.size() > 1) part = fuse_kernels(std::move(part));
      std::vector<int> ids = node.inputs;
      std::erase(ids, -1);
      for (size_t id = ids.size(); id < part.buffers.size(); ++id) {
        const bool is_result = id == part.results()[0];
        ids.push_back(is_result ? node.outputs[0] : all.add_buffer(part.buffers[id]));
      }
      all.kernels.push_back(renumber_buffers(part.kernels.back(), ids));
      const bool is_anchor = part.kernels.size() > 1 || part.kernels[0].body;
      members_[index] = {.is_anchor = is_anchor,
                         .takes_operands = part.kernels.size() == 1 && !is_view(index),
                         .roots = {index},
                         .group = {index},
                         .anchored = is_anchor};
      ++index;
    }
    return all;
  }

  void pass_anchor_on(int node) {
    Member& member = members_[node];
    if (member.is_anchor) member.own_anchor = node;
    if (is_view(node) || at_load_[node]) return;
    for (const int index : member.users) {
      Member& user = members_[index];
      user.follows_anchor |= member.is_anchor || member.follows_anchor;
      if (member.users.size() == 1) user.own_anchor = std::max(user.own_anchor, member.own_anchor);
    }
  }

  // Moves the node's group into those of its users, if that pays and the fuser can do it.
  void offer(int node) {
    Member& member = members_[node];
    std::set<int> roots;
    for (const int user : member.users)
      roots.insert(members_[user].roots.begin(), members_[user].roots.end());
    if (!pays(node, roots) ||
        !(kernel_of(node).body ? fuser_.merge_into_reader(node) : fuser_.inline_into_readers(node)))
      return;
    for (const int root : roots) {
      members_[root].group.insert(member.group.begin(), member.group.end());
      members_[root].anchored |= member.is_anchor;
    }
    member.roots = std::move(roots);
    member.group.clear();
  }

  bool pays(int node, const std::set<int>& roots) const {
    const Member& member = members_[node];
    const auto has_room = [&](int root) {
      return members_[root].takes_operands && members_[root].group.size() < kMaxGroupNodes;
    };
    if (is_view(node) || graph_.nodes[node].outputs.size() > 1 || roots.empty() ||
        !std::ranges::all_of(roots, has_room) || is_overwritten(node)) {
      return false;
    }
    if (!member.is_anchor && is_free_to_inline(kernel_of(node)))
      return std::ranges::all_of(member.users, [&](int user) { return can_feed(node, user); });
    // Other work would slow a reduction's loops, or be done at each call instead of at load.
    const int root = *roots.begin();
    if (roots.size() > 1 || members_[root].anchored || at_load_[root] != at_load_[node])
      return false;
    if (member.is_anchor) return is_aligned(node, root);
    // What could be an epilogue above is not taken from there, unless it can be one here.
    return moves_data(kernel_of(node)) ||
           !(is_aligned(node, root) ? belongs_above(node, root) : member.follows_anchor);
  }

  // Whether its user only makes a few changes to it, which are best made in place.
  bool is_overwritten(int node) const {
    const std::vector<int>& users = members_[node].users;
    if (users.size() != 1 || at_load_[node]) return false;
    const Node& user = graph_.nodes[users[0]];
    const std::optional<Overwrite> changes = find_overwrite(definition_of(user));
    return changes && user.input(changes->kept) == result_of(node);
  }

  bool can_feed(int node, int user) const {
    // A reduction packs its constants at load anyway. Other kernels would move them at each call.
    if (at_load_[node]) return at_load_[user] || members_[user].is_anchor;
    // A sliding window reads across the channels many times over. That is worth it only for an
    // input of the graph, which usually has few.
    const Node& feed = graph_.nodes[node];
    return !graph_.nodes[user].is(Trait::image) ||
           graph_.values[feed.inputs[0]].source == Value::Source::input ||
           keeps_last_axis(definition_of(feed));
  }

  // Whether the group reads it at its own points. A final transpose may reorder the outer axes.
  bool is_aligned(int node, int root) const {
    const auto order = order_of(fuser_.definition(), root, result_of(node));
    if (!order || std::ranges::is_sorted(*order)) return order.has_value();
    const Definition& last = definition_of(graph_.nodes[root]);
    return graph_.nodes[root].inputs.size() == 1 && last.kernels.size() == 1 &&
           order_of(last, 0, 0) == order && keeps_last_axis(last);
  }

  // Where two epilogues meet, the earlier stays with its own anchor, up to its narrowest value.
  bool belongs_above(int node, int root) const {
    const int anchor = members_[node].own_anchor;
    const std::vector<Buffer>& buffers = definition_of(graph_.nodes[node]).buffers;
    return anchor >= 0 && anchor < members_[root].own_anchor &&
           graph_.values[result_of(node)].type.bytes().most() <=
               buffers.front().type.bytes().most();
  }

  const Graph& graph_;
  const std::vector<bool>& at_load_;
  std::vector<Member> members_;
  Fuser fuser_;
};

}  // namespace

std::vector<std::vector<int>> group_nodes(const Graph& graph, const std::vector<bool>& at_load) {
  return Grouper(graph, at_load).run();
}

}  // namespace opsmith
