#include "driver/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "compiler/base/error.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

constexpr size_t kMostSamples = 8;
// Without typical extents. A task with no product has little to tune.
constexpr int kMostSpread = 6;
constexpr int kMostSpreadWithoutProduct = 4;
constexpr double kWorkBetweenSamples = 4;
// On a CPU, a call with this much work, and this many times the least, behaves as larger ones do,
// whose trials would only take longer.
constexpr double kAmpleWork = 1e9;
constexpr double kAmpleGrowth = 1024;
constexpr double kTypicalShare = 0.6;
constexpr int kPathSteps = 128;

// The nearest of 1, 2, 3, 4, 6, 8, 12 and so on, so that different ranges share their samples.
int64_t round_number(double extent) {
  const double power = std::exp2(std::floor(std::log2(std::max(extent, 2.0))) - 1);
  return std::llround(power * std::round(extent / power));
}

bool is_prime(int64_t number) {
  for (int64_t factor = 2; factor * factor <= number; ++factor) {
    if (number % factor == 0) return false;
  }
  return true;
}

int64_t next_prime(double extent) {
  int64_t number = std::max<int64_t>(std::llround(extent), 3);
  while (!is_prime(number)) ++number;
  return number;
}

// A way through the ranges from 0 to 1, along which all dimensions grow geometrically from 1 up.
class Path {
 public:
  explicit Path(const Definition& definition)
      : dimensions_(dimensions_of(definition)), work_(work_of(definition)) {}

  const std::vector<Dimension>& dimensions() const { return dimensions_; }
  int64_t work(const Extents& extents) const { return work_.at(extents); }

  using Rounding = int64_t (*)(double);
  Extents at(
      double place,
      Rounding rounded = [](double extent) -> int64_t { return std::llround(extent); }) const {
    Extents extents;
    for (const Dimension& dimension : dimensions_) {
      const int64_t first = std::max<int64_t>(dimension.least, 1);
      const double extent = first * std::pow(1.0 * dimension.most / first, place);
      extents[dimension.name] = place == 0   ? first
                                : place == 1 ? dimension.most
                                             : std::clamp(rounded(extent), first, dimension.most);
    }
    return extents;
  }

  // The last place whose work is at most `limit`, and the first whose work is more.
  std::pair<double, double> crossing(int64_t limit) const {
    if (work(at(1)) <= limit) return {1, 1};
    if (work(at(0)) > limit) return {0, 0};
    double low = 0;
    double high = 1;
    for (int step = 0; step < 48; ++step) {
      const double middle = (low + high) / 2;
      (work(at(middle)) <= limit ? low : high) = middle;
    }
    return {low, high};
  }

 private:
  std::vector<Dimension> dimensions_;
  Size work_;
};

std::optional<Task> fixed_task(const Task& task, const Extents& extents) {
  try {
    return task_at(task, extents);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

double distance(double work, double other) { return std::abs(std::log(work / other)); }

std::vector<Extents> spread_extents(const Task& task, const Path& path, Backend backend) {
  std::vector<Extents> stops;
  for (int step = 0; step <= kPathSteps; ++step) {
    // An extent of 1 has no loop, so it says nothing about the others.
    Extents extents = path.at(1.0 * step / kPathSteps,
                              [](double extent) { return round_number(std::max(extent, 2.0)); });
    if (!stops.empty() || step == kPathSteps || fixed_task(task, extents))
      stops.push_back(std::move(extents));
  }
  const auto [least, most] =
      std::ranges::minmax({1.0 * path.work(stops.front()), 1.0 * path.work(stops.back())});
  const double top =
      backend == Backend::cpu ? std::min(most, std::max(kAmpleWork, kAmpleGrowth * least)) : most;
  const int product = heaviest_reduction(task.definition);
  const bool has_product = product >= 0 && is_product(task.definition.kernels[product]);
  const int steps =
      std::clamp(static_cast<int>(std::ceil(distance(top, least) / std::log(kWorkBetweenSamples))),
                 1, (has_product ? kMostSpread : kMostSpreadWithoutProduct) - 1);
  std::vector<Extents> spread;
  for (int step = 0; step <= steps; ++step) {
    const double wanted = least * std::pow(top / least, 1.0 * step / steps);
    spread.push_back(std::ranges::min(
        stops, {}, [&](const Extents& extents) { return distance(path.work(extents), wanted); }));
  }
  return spread;
}

// A dimension that has none is in the middle of its range.
std::vector<Extents> typical_extents(const Path& path, const Typical& typical) {
  size_t count = 0;
  for (const Dimension& dimension : path.dimensions()) {
    if (typical.contains(dimension.name))
      count = std::max(count, typical.at(dimension.name).size());
  }
  std::vector<Extents> all(std::min(count, kMostSamples - 2), path.at(0.5, round_number));
  for (auto [name, extents] : typical) {
    std::ranges::sort(extents);
    for (size_t at = 0; at < all.size() && all[at].contains(name); ++at) {
      const size_t place = all.size() == 1 ? 0 : at * (extents.size() - 1) / (all.size() - 1);
      all[at][name] = std::max<int64_t>(extents[place], 1);
    }
  }
  return all;
}

void add_once(std::vector<Extents>& all, Extents extents) {
  if (std::ranges::count(all, extents) == 0) all.push_back(std::move(extents));
}

}  // namespace

bool has_ranges(const Task& task) { return !dimensions_of(task.definition).empty(); }

std::string text_of(const Extents& extents) {
  std::vector<std::string> parts;
  for (const auto& [name, extent] : extents) parts.push_back(fmt::format("{}={}", name, extent));
  return fmt::to_string(fmt::join(parts, ","));
}

std::vector<RangeSample> samples_of(const Task& task, const Typical& typical, Backend backend) {
  const Path path(task.definition);
  // Until the end, a weight says whether the sample is typical.
  std::vector<RangeSample> samples;
  const auto add = [&](const Extents& extents, bool is_typical) {
    const int64_t work = path.work(extents);
    if (std::ranges::count(samples, work, &RangeSample::work) > 0) return;
    if (std::optional<Task> fixed = fixed_task(task, extents))
      samples.push_back({extents, std::move(*fixed), work, is_typical ? 1.0 : 0.0});
  };
  for (const Extents& extents : typical_extents(path, typical)) add(extents, true);
  const double typicals = samples.size();
  for (const Extents& extents : spread_extents(task, path, backend)) add(extents, false);
  require(!samples.empty(), "a tensor is empty all through the ranges of {}", task.text);
  std::ranges::sort(samples, {}, &RangeSample::work);

  while (samples.size() > kMostSamples) {
    const auto gap_without = [&](size_t at) {
      return samples[at].weight > 0 ? HUGE_VAL
                                    : distance(samples[at - 1].work, samples[at + 1].work);
    };
    size_t idlest = 1;
    for (size_t at = 2; at + 1 < samples.size(); ++at) {
      if (gap_without(at) < gap_without(idlest)) idlest = at;
    }
    samples.erase(samples.begin() + static_cast<ptrdiff_t>(idlest));
  }
  const double even = (typicals > 0 ? 1 - kTypicalShare : 1) / samples.size();
  for (RangeSample& sample : samples)
    sample.weight = even + (sample.weight > 0 ? kTypicalShare / typicals : 0);
  return samples;
}

FixedTasks::FixedTasks(const std::vector<Task>& given, const Typical& typical, Backend backend) {
  for (const Task& task : given) {
    starts.push_back(tasks.size());
    samples.push_back(has_ranges(task) ? samples_of(task, typical, backend)
                                       : std::vector<RangeSample>());
    for (const RangeSample& sample : samples.back()) tasks.push_back(sample.task);
    if (samples.back().empty()) tasks.push_back(task);
  }
}

Extents extents_up_to(const Definition& definition, int64_t work) {
  const Path path(definition);
  return path.at(path.crossing(work).first);
}

std::vector<Extents> probes_of(const Definition& definition) {
  const Path path(definition);
  Extents least;
  for (const Dimension& dimension : path.dimensions()) least[dimension.name] = dimension.least;
  std::vector<Extents> probes = {least};
  add_once(probes, path.at(0));
  for (const double place : {0.3, 0.7}) add_once(probes, path.at(place, next_prime));
  for (const Dimension& dimension : path.dimensions()) {
    Extents corner = path.at(0);
    corner[dimension.name] = dimension.most;
    add_once(probes, corner);
    // Where it is empty and the others are not.
    corner = path.at(0.3, next_prime);
    corner[dimension.name] = 0;
    if (dimension.least == 0) add_once(probes, corner);
  }
  add_once(probes, path.at(1));
  return probes;
}

std::vector<Extents> probes_of(const Definition& definition, int64_t above, int64_t up_to) {
  const Path path(definition);
  const double first = path.crossing(above).second;
  const double last = path.crossing(up_to).first;
  std::vector<Extents> probes = probes_of(definition);
  add_once(probes, path.at(first));
  add_once(probes, path.at(last));
  add_once(probes, path.at((first + last) / 2, next_prime));
  std::erase_if(probes, [&](const Extents& extents) {
    return path.work(extents) <= above || path.work(extents) > up_to;
  });
  std::ranges::stable_sort(probes, {}, [&](const Extents& extents) { return path.work(extents); });
  return probes;
}

}  // namespace opsmith
