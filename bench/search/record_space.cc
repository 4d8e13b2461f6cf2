// Usage: record_space TASK > NAME.txt
// Thins the default template's knob values at random to a grid of at least 2,000 schedules, then
// verifies and times all of them on one thread. The default's values always stay.

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/execute/bench.h"
#include "schedules/sample.h"
#include "tuner/parallel.h"
#include "tuner/random.h"

namespace {

using namespace opsmith;

constexpr size_t kLeastSchedules = 2000;
constexpr double kLargestGrid = 40000;
// After the first pass, each pass times again those within this factor of the best.
constexpr double kContenders[] = {HUGE_VAL, 1.4, 1.15, 1.08, 1.06};
constexpr double kSecondsEach = 0.006;

struct Entry {
  Config config;
  Schedule schedule;
  std::string text;
  std::shared_ptr<const CompiledTask> code;
  double time_us = HUGE_VAL;
};

using Value = std::pair<std::string, std::string>;

// Every value but the default's, shuffled.
std::vector<Value> expendable_values(const Space& space) {
  Config preferred = space.candidate({}).config;
  std::vector<Value> values;
  for (const Knob& knob : space.knobs()) {
    preferred.emplace(knob.name, knob.values.front());
    for (const std::string& value : knob.values) {
      if (value != preferred[knob.name]) values.emplace_back(knob.name, value);
    }
  }
  Random random(0);
  for (size_t at = values.size(); at > 1; --at) std::swap(values[at - 1], values[random.below(at)]);
  return values;
}

std::vector<Config> every_config(const std::vector<Knob>& grid) {
  std::vector<Config> configs = {{}};
  for (const Knob& knob : grid) {
    for (const Config& stem : std::exchange(configs, {})) {
      for (const std::string& value : knob.values) configs.emplace_back(stem)[knob.name] = value;
    }
  }
  return configs;
}

std::vector<Entry> distinct(std::vector<Entry> entries) {
  std::set<std::string> seen;
  std::erase_if(entries, [&](const Entry& entry) { return !seen.insert(entry.text).second; });
  return entries;
}

std::vector<Entry> thinned(const Space& space) {
  std::vector<Value> expendable = expendable_values(space);
  std::vector<Knob> grid = space.knobs();
  for (double size = space.size(); size > kLargestGrid; expendable.pop_back()) {
    auto& values = std::ranges::find(grid, expendable.back().first, &Knob::name)->values;
    size *= 1 - 1.0 / values.size();
    std::erase(values, expendable.back().second);
  }
  std::vector<Entry> entries;
  for (const Config& config : every_config(grid)) {
    const Candidate candidate = space.candidate(config);
    if (!candidate.rejection)
      entries.push_back({config, candidate.schedule, to_json(candidate.schedule)});
  }
  for (const Value& value : expendable) {
    std::vector<Entry> fewer = entries;
    std::erase_if(fewer, [&](Entry& entry) { return entry.config[value.first] == value.second; });
    if (distinct(fewer).size() >= kLeastSchedules) entries = std::move(fewer);
  }
  return distinct(entries);
}

void measure(const Task& task, const Target& target, const Device& device,
             std::vector<Entry>& entries) {
  Bench bench(task, baseline_schedule(task.definition, target), target, device);
  double best_us = HUGE_VAL;
  for (const double factor : kContenders) {
    for (Entry& entry : entries) {
      if (entry.time_us > factor * best_us) continue;
      if (const auto wrong = factor == HUGE_VAL ? bench.verify(entry.code) : std::nullopt)
        throw std::runtime_error(*wrong + " under " + entry.text);
      entry.time_us = std::min(entry.time_us, bench.time({entry.code}, {kSecondsEach}).front());
      best_us = std::min(best_us, entry.time_us);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    fmt::print(stderr, "usage: record_space TASK\n");
    return 2;
  }
  const Task task = parse_task(argv[1]);
  const Device device = open_device("cpu");
  Target target = device.target;
  target.threads = 1;
  const Space space = spaces_for(task.definition, target).front();
  std::vector<Entry> entries = thinned(space);
  fmt::print(stderr, "compiling {} schedules\n", entries.size());
  parallel_for(entries.size(), device.target.threads, [&](size_t at) {
    entries[at].code = compile_task(task, entries[at].schedule, target, device);
  });
  fmt::print(stderr, "timing them\n");
  measure(task, target, device, entries);

  fmt::print("{}\n{}\n{}\n", task.text, target.name(), space.name());
  for (const auto& [name, value] : entries.front().config) fmt::print("{},", name);
  fmt::print("time_us\n");
  for (const Entry& entry : entries) {
    for (const auto& [name, value] : entry.config) fmt::print("{},", value);
    fmt::print("{:.5g}\n", entry.time_us);
  }
}
