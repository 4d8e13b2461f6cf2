#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "compiler/algorithms/algorithm.h"
#include "compiler/base/cache.h"
#include "compiler/base/error.h"
#include "compiler/ir/fuse_axes.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/substitution.h"

namespace opsmith {

// Each is defined in the file of its name.
extern const Algorithm kAttention, kRecompute, kWinograd, kTransposed, kZeroPoints, kUnsignedFactor,
    kSplitK, kSplitKernel, kWideFactor, kNarrowWeights;

namespace {

constexpr std::array kAlgorithms = {&kAttention,  &kRecompute,      &kWinograd, &kTransposed,
                                    &kZeroPoints, &kUnsignedFactor, &kSplitK,   &kSplitKernel,
                                    &kWideFactor, &kNarrowWeights};

void mark_prepared(Definition& definition) {
  for (const Kernel& kernel : definition.kernels) {
    Role& role = definition.buffers[kernel.output].role;
    const bool alone = std::ranges::count(definition.kernels, kernel.output, &Kernel::output) == 1;
    if (role == Role::temporary && alone &&
        std::ranges::none_of(kernel.axes, &Size::varies, &Axis::extent) &&
        is_known_at_load(definition, kernel.epilogue) &&
        (!kernel.body || is_known_at_load(definition, kernel.body))) {
      role = Role::prepared;
    }
  }
}

constexpr int64_t kRememberedRewrites = 64;

// Tells rewrites apart for as long as the definition's expressions live, by their addresses.
std::string key_of(const Definition& definition, const Schedule& schedule) {
  std::string key;
  const auto out = std::back_inserter(key);
  for (const AlgorithmStep& step : schedule.algorithms) {
    key += step.name + ";";
    for (const auto& [name, value] : step.parameters) fmt::format_to(out, "{}={};", name, value);
  }
  for (const Buffer& buffer : definition.buffers)
    fmt::format_to(out, "{} {} {};", buffer.name, to_string(buffer.type),
                   static_cast<int>(buffer.role));
  for (const Kernel& kernel : definition.kernels) {
    fmt::format_to(out, "{} {} {} {};", fmt::ptr(kernel.body.get()),
                   fmt::ptr(kernel.epilogue.get()), name_of(kernel.reducer), kernel.output);
    for (const Axis& axis : kernel.axes) fmt::format_to(out, "{} {};", axis.extent, axis.reduces);
    for (const Index& index : kernel.store)
      key += to_string(index, [](int axis) { return fmt::format("[{}]", axis); }) + ";";
  }
  return key;
}

// Drops the kernels whose temporaries nothing reads. Those keep their ids, but need no memory.
void drop_unread(Definition& definition) {
  std::vector<Kernel>& kernels = definition.kernels;
  std::set<int> read;
  for (auto kernel = kernels.end(); kernel != kernels.begin();) {
    --kernel;
    if (definition.buffers[kernel->output].role == Role::temporary &&
        !read.contains(kernel->output)) {
      kernel = kernels.erase(kernel);
    } else {
      visit_kernel(*kernel, [&](const Expr& node) { read.insert(node->buffer); });
    }
  }
  for (int id = 0; Buffer & buffer : definition.buffers) {
    if (!read.contains(id++) && buffer.role == Role::temporary) buffer.type.shape = {};
  }
}

Definition after_steps(const Definition& definition, const Schedule& schedule) {
  Definition result = definition;
  // Each applies once, or once to each kernel that it can name.
  std::set<std::pair<std::string, int64_t>> applied;
  for (const AlgorithmStep& step : schedule.algorithms) {
    const Algorithm& algorithm = algorithm_of(step);
    const int64_t kernel = step.parameters.contains("kernel") ? step.parameters.at("kernel") : 0;
    // No algorithm knows what to do with a block's sum.
    const auto has_blocks = [](const Kernel& each) { return block_sum_of(each) != nullptr; };
    const bool in_place = std::ranges::none_of(result.kernels, has_blocks) &&
                          (applied.empty() || !algorithm.safeguards) &&
                          applied.emplace(step.name, kernel).second;
    std::optional<Definition> rewritten =
        in_place ? algorithm.rewrite(result, step.parameters) : std::nullopt;
    if (!rewritten) throw InputError(fmt::format("the algorithm {} does not apply", step.name));
    result = std::move(*rewritten);
    drop_unread(result);
  }
  return result;
}

}  // namespace

std::span<const Algorithm* const> all_algorithms() { return kAlgorithms; }

const Algorithm& algorithm_of(const AlgorithmStep& step) {
  const auto* found = std::ranges::find(kAlgorithms, step.name, &Algorithm::name);
  if (found == kAlgorithms.end())
    throw InputError(fmt::format("unknown algorithm '{}'", step.name));
  const std::vector<std::string>& names = (*found)->parameters;
  const auto is_given = [&](const std::string& name) { return step.parameters.contains(name); };
  if (step.parameters.size() != names.size() || !std::ranges::all_of(names, is_given))
    throw InputError(
        fmt::format("the parameters of {} are [{}]", step.name, fmt::join(names, ", ")));
  return **found;
}

Definition apply_algorithms(const Definition& definition, const Schedule& schedule) {
  // A search asks for the same rewrite thousands of times. An entry keeps its original alive.
  using Rewrite = std::pair<Definition, Definition>;
  static Cache<const Rewrite> rewrites(kRememberedRewrites);
  const auto make = [&] {
    return std::make_shared<const Rewrite>(definition, after_steps(definition, schedule));
  };
  Definition result = schedule.algorithms.empty()
                          ? definition
                          : rewrites.get(key_of(definition, schedule), 1, make)->second;
  for (size_t id = 0; id < std::min(schedule.kernels.size(), result.kernels.size()); ++id) {
    result.kernels[id] = fuse_axes(result.kernels[id], schedule.kernels[id].fused);
  }
  mark_prepared(result);
  return result;
}

size_t safeguarded_kernels(const Definition& definition, const Definition& applied,
                           const Schedule& schedule) {
  const std::vector<Kernel>& kernels = applied.kernels;
  if (schedule.algorithms.empty() || !algorithm_of(schedule.algorithms[0]).safeguards)
    return kernels.size();
  const auto last = std::ranges::find(kernels.rbegin(), kernels.rend(),
                                      definition.kernels[0].output, &Kernel::output);
  return last == kernels.rend() ? kernels.size() : kernels.rend() - last;
}

double error_growth_of(const Schedule& schedule) {
  double growth = 0;
  for (const AlgorithmStep& step : schedule.algorithms) {
    if (const auto own = algorithm_of(step).error_growth)
      growth = std::max(growth, 1.0) * own(step.parameters);
  }
  return growth;
}

}  // namespace opsmith
