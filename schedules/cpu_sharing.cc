#include "schedules/cpu_sharing.h"

#include <algorithm>
#include <cmath>

#include "compiler/base/arithmetic.h"
#include "compiler/base/error.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/substitution.h"
#include "compiler/lower/dependences.h"
#include "compiler/lower/placement.h"

namespace opsmith {
namespace {

using Groups = std::vector<std::vector<int>>;

// A wider halo means that the axes do not really correspond.
constexpr int64_t kWidestHalo = 16;

// How far `index` moves for a step of the variable, on average; 0 if it wraps around.
double slope(const Index& index, int variable) {
  double total = 0;
  for (const auto& [atom, coefficient] : index.terms()) {
    if (atom.kind == Atom::Kind::remainder) continue;
    total += coefficient * (atom.operand ? slope(*atom.operand, variable) / atom.size
                                         : atom.variable == variable);
  }
  return total;
}

bool reduces(const Kernel& kernel, const Expr& node) {
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    if (kernel.axes[axis].reduces && uses(node, axis)) return true;
  }
  return false;
}

// The position in a product's output, or in the largest tensor that another kernel touches.
Index largest_access(const Definition& definition, const Kernel& kernel) {
  Expr largest = definition.read(kernel.output, kernel.store);
  const auto type_of = [&](const Expr& node) { return definition.buffers[node->buffer].type; };
  if (!is_product(kernel)) {
    visit_kernel(kernel, [&](const Expr& node) {
      if (node->op == Op::read && type_of(node).elements() > type_of(largest).elements())
        largest = node;
    });
  }
  return flatten(largest->indices, type_of(largest).shape);
}

// The kernels in [first, last].
struct Run {
  int first = 0;
  int last = 0;
};

class Finder {
 public:
  Finder(const Definition& definition, const std::vector<Groups>& groups)
      : definition_(definition), kernels_(definition.kernels), groups_(groups) {
    std::pair<bool, int64_t> most;
    for (int id = 0; id < kernels_.size(); ++id) {
      const Buffer& output = definition.buffers[kernels_[id].output];
      if (output.role != Role::temporary) continue;
      bool is_reduced = false;
      for (const Read& read : reads_of(definition, id)) {
        Edge& edge = edges_.emplace_back(Edge{id, read.reader});
        for (int axis = 0; axis < kernels_[id].axes.size(); ++axis) {
          edge.positions.push_back(
              position_along(definition, kernels_[id], axis, read.node).value_or(0));
        }
        is_reduced = is_reduced || reduces(kernels_[read.reader], read.node);
      }
      if (std::pair(is_reduced, int64_t{output.type.bytes()}) <= most) continue;
      most = {is_reduced, output.type.bytes()};
      seed_ = id;
      seed_is_reduced_ = is_reduced;
    }
  }

  std::optional<Sharing> find() const {
    if (seed_ < 0) return std::nullopt;
    Sharing sharing;
    Run core{seed_, seed_};
    for (const Edge& edge : edges_) {
      if (edge.writer == seed_) core.last = edge.reader;
    }
    const Kernel& seed = kernels_[seed_];
    std::vector<int> axes;
    for (int axis = 0; axis < seed.axes.size() && !seed.axes[axis].reduces; ++axis) {
      if (seed.axes[axis].extent > 1) axes.push_back(axis);
    }
    const std::vector<int> all = axes;
    std::erase_if(axes, [&](int axis) { return !follow(core, axis, false); });
    // To give up an axis of a temporary that is reduced would multiply its block. That is right
    // only for a product over the axis, which needs all of it.
    const Run run = grown(core, [&](Run wider) {
      std::vector<int> kept = axes;
      std::erase_if(kept, [&](int axis) { return !follow(wider, axis, false); });
      const bool sums_over_rest =
          is_product(kernels_[wider.last]) && kept.size() + 1 == axes.size() &&
          kept == std::vector(axes.begin(), axes.end() - 1) && follow(wider, axes.back(), true);
      const bool accepts = !kept.empty() && (kept == axes || !seed_is_reduced_ || sums_over_rest);
      if (accepts) axes = kept;
      return accepts;
    });
    for (const int axis : axes) add_outer(*follow(run, axis, false), sharing.outer);
    if (sharing.outer.empty()) return std::nullopt;
    sharing.feeds_product =
        std::any_of(kernels_.begin() + seed_ + 1, kernels_.begin() + run.last + 1, is_product);
    choose_blocked_axis(sharing);
    for (const int axis : all) {
      if (seed.body && std::ranges::count(axes, axis) == 0) offer_inner(run, axis, sharing);
    }
    return sharing;
  }

 private:
  struct Edge {
    int writer = 0;
    int reader = 0;
    // For each of the writer's axes, over the reader's.
    std::vector<Index> positions;
  };

  // Takes in neighbours for as long as `accepts` does.
  template <typename Accepts>
  Run grown(Run run, const Accepts& accepts) const {
    while (run.last + 1 < kernels_.size() && accepts(Run{run.first, run.last + 1})) ++run.last;
    while (run.first > 0 && accepts(Run{run.first - 1, run.last})) --run.first;
    return run;
  }

  // The axis that each call-time kernel of the run has for the seed's, if they all have one.
  std::optional<SharedAxis> follow(Run run, int seed_axis, bool may_reduce) const {
    std::map<int, std::pair<int, double>> found = {{seed_, {seed_axis, 1}}};
    for (size_t before = 0; before != found.size();) {
      before = found.size();
      for (const auto& [writer, reader, positions] : edges_) {
        if (writer < run.first || reader > run.last ||
            found.contains(writer) == found.contains(reader)) {
          continue;
        }
        const bool forward = found.contains(writer);
        const int next = forward ? reader : writer;
        const auto [known, scale] = found[forward ? writer : reader];
        for (int axis = 0; axis < kernels_[next].axes.size() && !found.contains(next); ++axis) {
          const double rate =
              forward ? slope(positions[known], axis) : slope(positions[axis], known);
          if (rate > 0) found[next] = {axis, forward ? scale / rate : scale * rate};
        }
      }
    }
    double least = 1;
    for (const auto& [id, member] : found) least = std::min(least, member.second);
    SharedAxis shared;
    for (int id = run.first; id <= run.last; ++id) {
      if (runs_at_load(definition_, kernels_[id])) continue;
      if (!found.contains(id)) return std::nullopt;
      const auto [axis, scale] = found[id];
      if ((kernels_[id].axes[axis].reduces && !may_reduce) ||
          std::ranges::count(table_axes(definition_, kernels_[id]), axis) != 0) {
        return std::nullopt;
      }
      shared.members[id] = {{axis}, std::llround(scale / least)};
      shared.steps = ceil_div(kernels_[id].axes[axis].extent, shared.members[id].scale);
    }
    shared.contiguous = largest_access(definition_, kernels_[seed_]).stride(seed_axis) == 1;
    return shared;
  }

  // How many steps beyond its own a block of one computes; nothing if the loops cannot be shared.
  std::optional<int64_t> halo_of(const Sharing& sharing) const {
    std::vector<KernelSchedule> schedules(kernels_.size());
    share_loops(definition_, sharing, 1, 1, schedules);
    try {
      int64_t halo = 0;
      const std::vector<Place> places = place_kernels(definition_, schedules);
      for (const auto& [id, member] : sharing.outer.back().members) {
        for (const int axis : places[id].halos)
          halo = std::max({halo, int64_t{1}, places[id].span(axis) / member.scale - 1});
      }
      return halo;
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  // Makes it one with the axis before it, if every kernel treats the two as one.
  void add_outer(SharedAxis axis, std::vector<SharedAxis>& outer) const {
    const std::optional<int64_t> halo = halo_of({{axis}});
    if (!halo || *halo > kWidestHalo) return;
    axis.halo = *halo;
    const auto continues = [&](const auto& entry) {
      const auto& [id, member] = entry;
      const SharedAxis::Member& before = outer.back().members.at(id);
      if (before.axes.back() == member.axes[0]) return false;
      return member.scale == 1 && before.scale == 1 &&
             std::ranges::any_of(groups_[id], [&](const std::vector<int>& group) {
               auto next = std::ranges::find(group, before.axes.back());
               while (next != group.end() && ++next != group.end()) {
                 if (kernels_[id].axes[*next].extent > 1) return *next == member.axes[0];
               }
               return false;
             });
    };
    if (outer.empty() || !std::ranges::all_of(axis.members, continues))
      return outer.push_back(std::move(axis));
    for (auto& [id, member] : outer.back().members) member.axes.push_back(axis.members[id].axes[0]);
    outer.back().steps *= axis.steps;
    outer.back().contiguous = axis.contiguous;
  }

  // Blocks are rows of a window, or else as small as they can be without cutting a contiguous run.
  void choose_blocked_axis(Sharing& sharing) const {
    std::vector<SharedAxis>& outer = sharing.outer;
    const auto slides = [&](const SharedAxis& axis) {
      return axis.halo > 0 || std::ranges::any_of(axis.members, [](const auto& entry) {
               return entry.second.scale > 1;
             });
    };
    const auto window = std::ranges::find_if(outer, slides);
    if (window != outer.end()) outer.erase(window + 1, outer.end());
    if (outer.size() > 1 && outer.back().contiguous && !sharing.feeds_product) outer.pop_back();
    while (outer.size() > 1 && !is_valid(sharing)) outer.pop_back();
  }

  bool is_valid(const Sharing& sharing) const {
    Sharing unfused = sharing;
    unfused.outer.clear();
    for (const SharedAxis& axis : sharing.outer) {
      SharedAxis& first = unfused.outer.emplace_back(axis);
      for (auto& [id, member] : first.members) {
        member.axes.resize(1);
        first.steps = ceil_div(kernels_[id].axes[member.axes[0]].extent, member.scale);
      }
    }
    return halo_of(unfused).has_value();
  }

  void offer_inner(Run within, int axis, Sharing& sharing) const {
    const Run run = grown({seed_, seed_}, [&](Run wider) {
      return wider.first >= within.first && wider.last <= within.last && follow(wider, axis, true);
    });
    Sharing wider = sharing;
    wider.inner = follow(run, axis, true);
    if (!wider.inner) return;
    bool ends = false;
    for (const auto& [id, member] : wider.inner->members) {
      const Kernel& kernel = kernels_[id];
      if (!kernel.axes[member.axes[0]].reduces) continue;
      // Partial results wait in the output.
      if (definition_.buffers[kernel.output].type.dtype != kernel.body->type) return;
      ends = true;
    }
    if (ends && is_valid(wider)) sharing = std::move(wider);
  }

  const Definition& definition_;
  const std::vector<Kernel>& kernels_;
  const std::vector<Groups>& groups_;
  std::vector<Edge> edges_;
  // The writer of the largest temporary, among those that are reduced if any is.
  int seed_ = -1;
  bool seed_is_reduced_ = false;
};

// Splits the groups so that `axes` are one by themselves, but for axes of one step beside them.
void isolate(const Kernel& kernel, const std::vector<int>& axes, Groups& groups) {
  Groups split;
  for (const std::vector<int>& group : groups) {
    std::optional<bool> inside;
    split.emplace_back();
    for (const int axis : group) {
      if (kernel.axes[axis].extent > 1) {
        const bool here = std::ranges::count(axes, axis) != 0;
        if (inside && here != *inside) split.emplace_back();
        inside = here;
      }
      split.back().push_back(axis);
    }
  }
  std::erase_if(split, [](const std::vector<int>& group) { return group.size() == 1; });
  groups = std::move(split);
}

// Where the axis is once the groups, which hold neighbours, are fused.
int fused_position(int axis, const Groups& groups) {
  int position = axis;
  for (const std::vector<int>& group : groups) {
    position -= static_cast<int>(
        std::count_if(group.begin() + 1, group.end(), [&](int member) { return member <= axis; }));
  }
  return position;
}

}  // namespace

std::optional<Sharing> find_sharing(const Definition& definition,
                                    const std::vector<Groups>& groups) {
  return definition.kernels.size() > 1 ? Finder(definition, groups).find() : std::nullopt;
}

void share_loops(const Definition& definition, const Sharing& sharing, int64_t block,
                 int64_t inner_block, std::vector<KernelSchedule>& schedules) {
  std::vector<std::tuple<const SharedAxis*, int64_t, LoopKind>> loops;
  for (const SharedAxis& axis : sharing.outer)
    loops.emplace_back(&axis, &axis == &sharing.outer.back() ? block : 1, LoopKind::parallel);
  if (sharing.inner && inner_block > 0)
    loops.emplace_back(&*sharing.inner, inner_block, LoopKind::serial);
  for (const auto& [axis, steps, kind] : loops) {
    for (const auto& [id, member] : axis->members)
      isolate(definition.kernels[id], member.axes, schedules[id].fused);
  }
  for (const auto& [axis, steps, kind] : loops) {
    for (const auto& [id, member] : axis->members) {
      KernelSchedule& schedule = schedules[id];
      schedule.loops.push_back({fused_position(member.axes[0], schedule.fused),
                                ceil_div(axis->steps, steps), steps * member.scale, kind});
      if (id != axis->members.rbegin()->first) ++schedule.inside;
    }
  }
}

}  // namespace opsmith
