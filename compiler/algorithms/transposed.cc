// A strided transposed convolution as dense ones. The outputs that share a remainder modulo the
// stride, a phase, meet only some of the taps. Each run of phases that meet the same taps and the
// same inputs becomes a kernel over just those taps. It stores straight into the result, or with
// `interleave` into planes of its own, which a last kernel merges.
#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/algorithms/algorithm.h"
#include "compiler/base/arithmetic.h"
#include "compiler/ir/fuse_axes.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

constexpr int64_t kLongestPeriod = 256;
constexpr int64_t kMostKernels = 32;

// The definition as one kernel. Of two, the second may only rearrange and finish the first's sums.
std::optional<Kernel> as_one_kernel(const Definition& definition) {
  const Kernel& sums = definition.kernels[0];
  if (definition.kernels.size() == 1) return sums;
  Kernel kernel = definition.kernels[1];
  const Buffer& between = definition.buffers[sums.output];
  std::vector<Expr> reads;
  visit(kernel.epilogue, [&](const Expr& node) {
    if (node->buffer == sums.output) reads.push_back(node);
  });
  if (definition.kernels.size() > 2 || !sums.body || kernel.body ||
      between.role != Role::temporary || reads.size() != 1 || reads[0]->op != Op::read)
    return std::nullopt;
  Substitution at;
  for (const Index& index : reads[0]->indices) at.emplace(at.size(), index);
  for (size_t axis = at.size(); axis < sums.axes.size(); ++axis) {
    kernel.axes.push_back(sums.axes[axis]);
    at.emplace(axis, kernel.variable(static_cast<int>(kernel.axes.size()) - 1));
  }
  kernel.reducer = sums.reducer;
  kernel.body = substitute(sums.body, at);
  kernel.epilogue = rewrite(kernel.epilogue, [&](const Expr& node) {
    return node->buffer == sums.output ? substitute(sums.epilogue, at) : node;
  });
  if (bounds_inside(reads[0]->indices, between.type.shape).empty()) return kernel;
  // The epilogue ignores the sums that lie outside, but their reads need guards.
  kernel.body = rewrite(kernel.body, [&](const Expr& node) {
    if (node->op != Op::read) return node;
    return definition.read_or(node->buffer, node->indices, constant(node->type, 0));
  });
  return kernel;
}

// Makes a guard of `select(index == number and ..., value, 0)`, and one of a guard in a guard.
Expr as_zero_guard(const Expr& node) {
  if (node->op == Op::guard && is_constant(node->args[1], 0))
    return guard(zero_guard_of(node), without_zero_guard(node), node->args[1]);
  if (node->op != Op::select || !is_constant(node->args[2], 0)) return node;
  const std::vector<Expr>& sides = node->args[0]->args;
  const Op test = node->args[0]->op;
  const Expr& zero = node->args[2];
  if (test == Op::logical_and) {
    const Expr inner = as_zero_guard(select(sides[1], node->args[1], zero));
    return as_zero_guard(select(sides[0], inner, zero));
  }
  if (test != Op::equal || sides[0]->op != Op::index || sides[1]->op != Op::constant ||
      is_float(sides[1]->type))
    return node;
  return as_zero_guard(guard({{sides[0]->indices[0] - sides[1]->integer, 1}}, node->args[1], zero));
}

// The kernel's epilogue alone, on a sum that is known.
Kernel finishing(Kernel kernel, const Expr& sum) {
  std::erase_if(kernel.axes, [](const Axis& axis) { return axis.reduces; });
  const auto known = [&](const Expr& node) { return node->op == Op::reduced ? sum : node; };
  return {.axes = kernel.axes,
          .epilogue = rewrite(kernel.epilogue, known),
          .output = kernel.output,
          .store = kernel.store};
}

std::vector<Index> forms_of(const Expr& expr) {
  std::vector<Index> forms;
  visit(expr, [&](const Expr& node) {
    forms.insert(forms.end(), node->indices.begin(), node->indices.end());
    for (const Bound& bound : node->bounds) forms.push_back(bound.index);
  });
  return forms;
}

// A multiple of every number by which `form` divides the axis.
int64_t period_of(const Index& form, int axis) {
  int64_t period = 1;
  for (const auto& [atom, coefficient] : form.terms()) {
    if (!atom.operand || !atom.operand->uses(axis) || period > kLongestPeriod) continue;
    period = std::lcm(
        period, atom.operand->stride(axis) ? int64_t{atom.size} : period_of(*atom.operand, axis));
  }
  return period;
}

class Phases {
 public:
  // Nothing unless one factor repeats along a spatial axis, on which the other moves on.
  static std::optional<Phases> find(const Definition& definition) {
    const std::optional<Kernel> kernel = as_one_kernel(definition);
    if (!kernel || kernel->reducer != Reducer::sum) return std::nullopt;
    Phases phases(*kernel);
    return phases.weights_ >= 0 ? std::optional(std::move(phases)) : std::nullopt;
  }

  std::optional<Definition> rewritten(Definition result, bool interleave) const {
    std::vector<std::vector<Run>> choices = {{}};
    for (int axis = 0; axis < periods_.size(); ++axis) {
      const std::vector<Run> runs = runs_along(axis);
      if (choices.size() * runs.size() > kMostKernels) return std::nullopt;
      for (const std::vector<Run>& start : std::exchange(choices, {})) {
        for (const Run& run : runs) choices.emplace_back(start).push_back(run);
      }
    }
    result.kernels.clear();
    Kernel sums = whole_;
    if (interleave) {
      Shape shape = {element_count(periods_)};
      std::vector<Index> phases;
      sums.store = {0};
      for (int axis = 0; axis < periods_.size(); ++axis) {
        shape.push_back(steps_from(axis, 0));
        sums.store.push_back(whole_.variable(axis) / periods_[axis]);
        phases.push_back(whole_.variable(axis) % periods_[axis]);
      }
      sums.store[0] = flatten(phases, periods_);
      sums.epilogue = reduced(body_->type);
      sums.output = result.add_buffer({"planes", {body_->type, shape}});
    }
    for (const std::vector<Run>& runs : choices) {
      const Kernel& kernel = result.kernels.emplace_back(kernel_for(sums, runs));
      if (kernel.body && !zero_guard_of(kernel.body).empty()) return std::nullopt;
    }
    if (interleave)
      result.kernels.push_back(finishing(whole_, result.read(sums.output, sums.store)));
    return result;
  }

  // Integers stay with the direct template, where other algorithms fit them to dot instructions.
  Offer offer(const Target& target) const {
    const bool by_default = target.backend == Backend::cpu && is_float(body_->type);
    return {by_default ? Offer::Use::by_default : Offer::Use::on_request,
            {{"interleave", {0, 1}, scatters_}}};
  }

  // A term that is left out because of one factor would be NaN if the other is not finite.
  std::vector<Safeguard> safeguards(Definition& rewritten) const {
    std::vector<Expr> unseen;
    for (int id = 0; id < 2; ++id) {
      const auto drops_terms = [&](const Bound& bound) {
        return std::ranges::count(on_tap_, bound) != 0 &&
               std::ranges::count(zero_guard_of(body_), bound) == 0;
      };
      if (std::ranges::any_of(zero_guard_of(factors_[id]), drops_terms))
        unseen.push_back(factors_[1 - id]);
    }
    return dropped_term_safeguards(rewritten, whole_, unseen);
  }

 private:
  // The phases first, first + 1, ... of one axis.
  struct Run {
    int64_t first = 0;
    int64_t count = 1;
  };

  explicit Phases(const Kernel& whole)
      : whole_(whole),
        body_(rewrite(whole.body, as_zero_guard)),
        forms_(forms_of(body_)),
        factors_(operands_of({.reducer = Reducer::sum, .body = without_zero_guard(body_)})) {
    if (factors_.empty()) return;
    for (int axis = 0; axis < whole.axes.size() && !whole.axes[axis].reduces; ++axis) {
      int64_t period = 1;
      for (const Index& form : forms_) {
        if (period <= kLongestPeriod) period = std::lcm(period, period_of(form, axis));
      }
      periods_.push_back(period > kLongestPeriod ? 1 : period);
    }
    for (const Expr& vanishing : {body_, factors_[0], factors_[1]}) {
      for (const Bound& bound : zero_guard_of(vanishing)) {
        bool repeating = true;
        for (int axis = 0; axis < periods_.size(); ++axis)
          repeating = repeating && repeats(bound.index, axis);
        if (repeating) on_tap_.push_back(bound);
      }
    }
    for (int axis = 0; axis < periods_.size(); ++axis) {
      const auto stays = [&](int id) {
        return std::ranges::all_of(forms_of(factors_[id]),
                                   [&](const Index& form) { return repeats(form, axis); });
      };
      const auto tests = [&](const Bound& bound) { return bound.index.uses(axis); };
      if (periods_[axis] == 1 || stays(0) == stays(1)) continue;
      const int id = stays(0) ? 0 : 1;
      if (!uses(factors_[id], axis) && std::ranges::none_of(on_tap_, tests)) continue;
      weights_ = id;
      scatters_ = axis + 1 == periods_.size();
    }
  }

  bool repeats(const Index& form, int axis) const {
    return form.substitute({{axis, whole_.variable(axis) + periods_[axis]}}) == form;
  }

  Size steps_from(int axis, int64_t phase) const {
    return ceil_div(whole_.axes[axis].extent - phase, periods_[axis]);
  }

  // The steps of a reduction axis that the phases in `at` can meet. Nothing stands for all.
  std::optional<std::vector<int64_t>> taps_met(int axis, Substitution at) const {
    const auto tests = [&](const Bound& bound) { return bound.index.uses(axis); };
    if (whole_.axes[axis].extent.most() > kLongestPeriod || std::ranges::none_of(on_tap_, tests))
      return std::nullopt;
    std::vector<int64_t> taps;
    for (int64_t tap = 0; tap < whole_.axes[axis].extent; ++tap) {
      at[axis] = tap;
      if (meets_any(at)) taps.push_back(tap);
    }
    return taps;
  }

  bool meets_any(const Substitution& at) const {
    return std::ranges::none_of(on_tap_, [&](const Bound& bound) {
      return Bound{bound.index.substitute(at), bound.extent}.never();
    });
  }

  std::vector<Run> runs_along(int axis) const {
    std::vector<Index> moving = forms_;
    std::erase_if(moving, [&](const Index& form) { return repeats(form, axis); });
    std::vector<Run> runs;
    std::vector<Index> previous;
    for (int64_t phase = 0; phase < smaller(periods_[axis], whole_.axes[axis].extent.most());
         ++phase) {
      // What the phases of a run have in common.
      const Substitution at = {{axis, phase}};
      std::vector<Index> traits = {steps_from(axis, phase), meets_any(at)};
      for (const Index& form : moving) traits.push_back(form.substitute(at));
      for (size_t tap = periods_.size(); tap < whole_.axes.size(); ++tap) {
        const auto taps = taps_met(static_cast<int>(tap), at).value_or(std::vector<int64_t>());
        traits.insert(traits.end(), taps.begin(), taps.end());
        traits.emplace_back(-1);
      }
      if (traits == previous) {
        ++runs.back().count;
      } else {
        runs.push_back({phase});
      }
      previous = std::move(traits);
    }
    return runs;
  }

  Kernel kernel_for(const Kernel& sums, const std::vector<Run>& runs) const {
    Kernel kernel{.output = sums.output};
    const auto add_axis = [&](Axis axis) {
      kernel.axes.push_back(std::move(axis));
      return kernel.variable(static_cast<int>(kernel.axes.size()) - 1);
    };
    Substitution at;
    Substitution first_phases;
    for (int axis = 0; axis < runs.size(); ++axis) {
      const std::string& name = whole_.axes[axis].name;
      first_phases[axis] = runs[axis].first;
      at[axis] =
          add_axis({name, steps_from(axis, runs[axis].first)}) * periods_[axis] + runs[axis].first;
      if (runs[axis].count > 1) at[axis] = at[axis] + add_axis({name + "_phase", runs[axis].count});
    }
    const int spatial = static_cast<int>(kernel.axes.size());
    for (const Index& index : sums.store) kernel.store.push_back(index.substitute(at));
    kernel.epilogue = substitute(sums.epilogue, at);

    bool empty = !meets_any(first_phases);
    for (int axis = static_cast<int>(runs.size()); axis < whole_.axes.size() && !empty; ++axis) {
      const std::optional<std::vector<int64_t>> taps = taps_met(axis, first_phases);
      empty = taps && taps->empty();
      if (!taps || empty) {
        at[axis] = add_axis(whole_.axes[axis]);
        continue;
      }
      int64_t step = 0;
      for (const int64_t tap : *taps) step = std::gcd(step, tap - taps->front());
      const int64_t count = step == 0 ? 1 : (taps->back() - taps->front()) / step + 1;
      at[axis] = add_axis({whole_.axes[axis].name, count, true}) * step + taps->front();
    }
    if (empty) return finishing(kernel, constant(body_->type, 0));
    kernel.reducer = Reducer::sum;
    kernel.body = substitute(body_, at);

    // The phases join the output channels, so that all of them use an input while it is at hand.
    const Expr data = substitute(factors_[1 - weights_], at);
    std::vector<int> columns;
    for (int axis = 0; axis < spatial; ++axis) {
      if (kernel.axes[axis].extent != 1 && !uses(data, axis)) columns.push_back(axis);
    }
    return columns.size() > 1 ? fuse_axes(kernel, {columns}) : kernel;
  }

  Kernel whole_;
  Expr body_;
  std::vector<Index> forms_;
  std::vector<Expr> factors_;
  // For each spatial axis: its stride, or the channels of a group.
  Shape periods_;
  // The bounds that depend only on phases and taps, and outside which a term is zero.
  std::vector<Bound> on_tap_;
  // The factor that repeats.
  int weights_ = -1;
  // Whether neighbours in the result belong to different phases, as in NCHW.
  bool scatters_ = false;
};

std::optional<Definition> by_phases(const Definition& definition, const Parameters& parameters) {
  const std::optional<Phases> phases = Phases::find(definition);
  return phases ? phases->rewritten(definition, parameters.at("interleave") != 0) : std::nullopt;
}

std::optional<Offer> offer(const Definition& definition, const Target& target) {
  const std::optional<Phases> phases = Phases::find(definition);
  if (!phases || !phases->rewritten(definition, false)) return std::nullopt;
  return phases->offer(target);
}

std::vector<Safeguard> safeguards(Definition& rewritten, const Definition& original,
                                  const Parameters&, const Target&) {
  return Phases::find(original).value().safeguards(rewritten);
}

}  // namespace

extern const Algorithm kTransposed{"transposed", {"interleave"}, by_phases, offer, safeguards};

}  // namespace opsmith
