#include "tuner/features.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "compiler/algorithms/algorithm.h"
#include "compiler/ir/costs.h"
#include "schedules/cuda_estimate.h"
#include "tuner/estimate.h"

namespace opsmith {
namespace {

// Trees only compare a feature with thresholds, so none needs scaling.
using Values = std::vector<double>;

// The heaviest kernel is described in full, and the two next in outline.
constexpr size_t kOutlineWidth = 17;
constexpr int kInnerLoops = 5;
constexpr int kOuterLoops = 2;

double unrolled(const Nest& nest, bool reducing) {
  double product = 1;
  for (const Loop& loop : nest.schedule().loops) {
    if (loop.kind == LoopKind::unroll && nest.reduces(loop) == reducing) product *= loop.extent;
  }
  return product;
}

// Which accesses the loop moves, as bits.
double role_of(const Nest& nest, const Loop& loop) {
  Loop whole = loop;
  whole.stride = nest.kernel().axes[loop.axis].extent - 1;
  int role = 0;
  for (int access = 0; access < Nest::kAccesses; ++access) {
    role |= (nest.step(access, whole) != 0) << access;
  }
  return role;
}

// The share of the machine that equal items keep busy.
double balance(double items, double units) { return items / (std::ceil(items / units) * units); }

// The innermost loop of a kind, and whether it walks each access contiguously.
void add_innermost(Values& values, const Nest& nest, LoopKind kind) {
  const Loop* found = nullptr;
  for (const Loop& loop : nest.schedule().loops) {
    if (loop.kind == kind && loop.extent > 1) found = &loop;
  }
  values.push_back(found ? found->extent : 1);
  for (int access = 0; access < Nest::kAccesses; ++access) {
    values.push_back(found ? nest.step(access, *found) : -1);
  }
}

Values outline(const Nest& nest, const Target& target) {
  const bool cuda = target.backend == Backend::cuda;
  const double items = nest.extent_of(LoopKind::parallel);
  const double padded = nest.trips(nest.depth());
  const int registers = nest.register_depth();
  Values values = {nest.points() / padded,
                   unrolled(nest, false),
                   unrolled(nest, true),
                   items,
                   balance(items, cuda ? target.multiprocessors : target.threads),
                   nest.extent_of(LoopKind::thread),
                   nest.trips(registers) / items / nest.extent_of(LoopKind::thread),
                   registers > 0 ? nest.schedule().loops[registers - 1].extent + 0.0 : 0,
                   registers > 0 ? nest.schedule().loops[registers - 1].axis + 0.0 : -1};
  add_innermost(values, nest, LoopKind::vector);
  add_innermost(values, nest, LoopKind::thread);
  return values;
}

// Bytes of an access that enter the loops inside `depth`, for each point of the kernel.
double traffic(const Nest& nest, int access, int depth) {
  return nest.bytes(access, depth) * nest.trips(depth) / nest.points();
}

void add_register_tile(Values& values, const Nest& nest) {
  const int depth = nest.register_depth();
  for (int access = 0; access < Nest::kAccesses; ++access) {
    values.push_back(nest.bytes(access, depth));
  }
  values.push_back(traffic(nest, 0, depth) + traffic(nest, 1, depth));
  values.push_back(unrolled(nest, false) * unrolled(nest, true));
  const auto [life, passes] = nest.accumulation();
  values.insert(values.end(), {life, passes});
}

void add_caches(Values& values, const Nest& nest, const Caches& caches) {
  for (const double capacity :
       {0.75 * caches.first, 0.375 * caches.second, 1.5 * caches.second, 0.25 * caches.last}) {
    const int depth = nest.depth_that_fits(capacity);
    for (int access = 0; access < Nest::kAccesses; ++access) {
      values.push_back(traffic(nest, access, depth));
    }
  }
}

void add_loop_order(Values& values, const Nest& nest) {
  std::vector<int> depths;
  for (int at = 0; at < nest.register_depth(); ++at) {
    if (nest.schedule().loops[at].extent > 1) depths.push_back(at);
  }
  const auto add = [&](int position) {
    if (position < 0 || position >= depths.size()) {
      values.insert(values.end(), 3, -1);
      return;
    }
    const Loop& loop = nest.schedule().loops[depths[position]];
    values.insert(values.end(), {static_cast<double>(loop.extent), role_of(nest, loop),
                                 nest.total_bytes(depths[position])});
  };
  for (int at = 1; at <= kInnerLoops; ++at) add(static_cast<int>(depths.size()) - at);
  for (int at = 0; at < kOuterLoops; ++at) add(at);
}

// Returns the bytes of local memory that the stages take.
double add_stages(Values& values, const Nest& nest) {
  double local_bytes = 0;
  for (int operand = 0; operand < 2; ++operand) {
    const Stage* stage = nest.stage(operand);
    if (!stage) {
      values.insert(values.end(), 3, -1);
    } else if (stage->depth == Stage::kAtLoad) {
      values.insert(values.end(), 3, 0);
    } else {
      const double bytes = nest.bytes(operand, stage->depth);
      values.insert(values.end(), {static_cast<double>(stage->buffers), bytes,
                                   traffic(nest, operand, stage->depth)});
      local_bytes += bytes * stage->buffers;
    }
  }
  values.push_back(local_bytes);
  return local_bytes;
}

void add_occupancy(Values& values, const Nest& nest, const Target& target, double shared_bytes) {
  if (target.backend != Backend::cuda) {
    values.insert(values.end(), 3, 0);
    return;
  }
  const double threads = nest.extent_of(LoopKind::thread);
  const double registers = 32 + 1.5 * unrolled(nest, false) * nest.extent_of(LoopKind::vector);
  const double limit = std::min({target.gpu_costs->threads / threads,
                                 target.gpu_costs->registers / (threads * registers),
                                 target.shared_bytes_per_block / std::max(shared_bytes, 1.0)});
  const double resident = std::max(1.0, std::floor(limit));
  const double blocks = nest.extent_of(LoopKind::parallel) / target.multiprocessors;
  values.insert(values.end(), {std::min(resident, blocks) * threads, blocks / resident,
                               balance(blocks, resident)});
}

void add_detail(Values& values, const Nest& nest, const Target& target) {
  values.insert(values.end(), {nest.points(), nest.points() / nest.total_bytes(0), nest.bytes(0, 0),
                               nest.bytes(1, 0), nest.bytes(2, 0)});
  values.push_back(nest.schedule().instruction.size());
  values.push_back(nest.schedule().prefetch);
  values.push_back(nest.schedule().fused.size());
  add_register_tile(values, nest);
  add_caches(values, nest, target.caches);
  add_loop_order(values, nest);
  add_occupancy(values, nest, target, add_stages(values, nest));
}

// A knob's slot follows from its name. Where two share one, their values add up.
void add_knobs(Values& values, const Config& config) {
  const std::hash<std::string> hash;
  Values slots(kKnobFeatures);
  for (const auto& [name, value] : config) {
    const bool is_number = std::isdigit(static_cast<unsigned char>(value[0]));
    slots[hash(name) % kKnobFeatures] +=
        is_number ? std::log2(1 + std::atof(value.c_str())) : hash(value) % 16;
  }
  values.insert(values.end(), slots.begin(), slots.end());
}

// The loops that kernels share, and the memory and the repeated work that come with them.
void add_sharing(Values& values, const std::vector<Nest>& nests) {
  const Nest& deepest = *std::ranges::max_element(nests, {}, &Nest::shared);
  double outer_block = 0;
  double inner_block = 0;
  for (const Loop& loop : std::span(deepest.schedule().loops).first(deepest.shared()))
    (loop.kind == LoopKind::parallel ? outer_block : inner_block) = loop.stride;
  values.insert(values.end(), {outer_block, inner_block, deepest.total_bytes(deepest.shared()),
                               std::ranges::max_element(nests, {}, &Nest::repeats)->repeats()});
}

}  // namespace

Features features_of(const Definition& definition, const SearchPoint& point, const Target& target,
                     bool cold_weights) {
  const Schedule& schedule = point.schedule;
  const Definition applied = apply_algorithms(definition, schedule);
  const std::vector<Nest> nests = Nest::all_of(applied, schedule, target.backend);
  Features features{};
  if (nests.empty()) return features;
  // For each of the task's operations.
  Values cycles;
  for (const Nest& nest : nests) {
    const double own = target.backend == Backend::cuda
                           ? estimate_cuda_cycles(nest, target)
                           : estimate_cpu_cycles(nest, target, cold_weights);
    cycles.push_back(own / std::max(1.0, operation_count(definition)));
  }
  const double total = std::accumulate(cycles.begin(), cycles.end(), 0.0);
  std::vector<size_t> by_weight(nests.size());
  std::iota(by_weight.begin(), by_weight.end(), 0);
  std::ranges::stable_sort(by_weight, std::greater(),
                           [&](size_t at) { return nests[at].points(); });
  const Nest& heaviest = nests[by_weight[0]];

  Values values = outline(heaviest, target);
  values.insert(values.begin() + kEstimateFeature, total > 0 ? std::log(total) : 0);
  add_detail(values, heaviest, target);
  add_sharing(values, nests);
  double parameters = 1;
  for (const AlgorithmStep& step : schedule.algorithms) {
    for (const auto& [name, value] : step.parameters) parameters *= value;
  }
  values.insert(values.end(), {error_growth_of(schedule), parameters, nests.size() + 0.0,
                               target.threads + 0.0, target.allow_tf32 + 0.0});
  for (size_t place = 1; place <= 2; ++place) {
    const bool exists = place < nests.size();
    const Values other =
        exists ? outline(nests[by_weight[place]], target) : Values(kOutlineWidth, -1);
    values.insert(values.end(), other.begin(), other.end());
    values.push_back(exists ? cycles[by_weight[place]] : -1);
  }
  if (values.size() != kScheduleFeatures) throw std::logic_error("the features were miscounted");
  add_knobs(values, point.config);
  std::ranges::copy(values, features.begin());
  return features;
}

}  // namespace opsmith
