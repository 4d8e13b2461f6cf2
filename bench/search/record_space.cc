// Usage: record_space TASK > NAME.txt
// Thins the default template's knob values at random to a grid of at least 2,000 schedules, then
// verifies and times all of them on one thread. The default's values always stay.

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "compiler/execute/bench.h"
#include "schedules/sample.h"
#include "tuner/parallel.h"
#include "tuner/random.h"

namespace {

using namespace opsmith;

constexpr size_t kLeastSchedules = 2000;
constexpr double kLargestGrid = 60000;
constexpr double kRoughSeconds = 0.004;
constexpr double kRoundMicroseconds = 8000;

// After a first rough timing, those within `factor` of the best are timed `rounds` more times.
struct Heat {
  double factor = 0;
  int rounds = 0;
};
constexpr Heat kHeats[] = {{5, 1}, {1.6, 2}, {1.3, 4}, {1.15, 10}, {1.08, 30}};

struct Entry {
  Config config;
  Schedule schedule;
  std::string text;
  std::shared_ptr<const CompiledTask> code;
  double time_us = HUGE_VAL;
  // Its times over the pacer's.
  std::vector<double> ratios;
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

// Compiles, verifies and roughly times entries. Several threads may share `next`.
void survey(const Task& task, const Target& target, const Device& device,
            std::vector<Entry>& entries, std::atomic<size_t>& next) {
  Bench bench(task, baseline_schedule(task.definition, target), target, device);
  double best_us = HUGE_VAL;
  for (size_t at = next++; at < entries.size(); at = next++) {
    Entry& entry = entries[at];
    entry.code = compile_task(task, entry.schedule, target, device);
    if (const auto wrong = bench.verify(entry.code))
      throw std::runtime_error(*wrong + " under " + entry.text);
    entry.time_us = bench.time({entry.code}, {kRoughSeconds, best_us}).front();
    best_us = std::min(best_us, entry.time_us);
  }
}

// Times the contenders interleaved with one pacer, which cancels the machine's changes of speed.
void settle(const Task& task, const Target& target, const Device& device,
            std::vector<Entry>& entries) {
  Bench bench(task, baseline_schedule(task.definition, target), target, device);
  const Entry pacer = std::ranges::min(entries, {}, &Entry::time_us);
  for (const auto& [factor, rounds] : kHeats) {
    const double limit_us =
        factor * std::ranges::min_element(entries, {}, &Entry::time_us)->time_us;
    for (int round = 0; round < rounds; ++round) {
      for (Entry& entry : entries) {
        for (double spent_us = 0; entry.time_us <= limit_us && spent_us < kRoundMicroseconds;) {
          const std::vector<double> pair = bench.time({entry.code, pacer.code}, {.seconds = 0});
          entry.ratios.push_back(pair[0] / pair[1]);
          spent_us += pair[0] + pair[1];
        }
      }
    }
    for (Entry& entry : entries) {
      if (entry.ratios.empty()) continue;
      std::ranges::sort(entry.ratios);
      entry.time_us = pacer.time_us * entry.ratios[entry.ratios.size() / 2];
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
  fmt::print(stderr, "surveying {} schedules\n", entries.size());
  const int cores = device.target.threads;
  std::atomic<size_t> next = 0;
  parallel_for(cores, cores, [&](size_t) { survey(task, target, device, entries, next); });
  fmt::print(stderr, "timing the fastest\n");
  settle(task, target, device, entries);

  fmt::print("{}\n{}\n{}\n", task.text, target.name(), space.name());
  for (const auto& [name, value] : entries.front().config) fmt::print("{},", name);
  fmt::print("time_us\n");
  for (const Entry& entry : entries) {
    for (const auto& [name, value] : entry.config) fmt::print("{},", value);
    fmt::print("{:.5g}\n", entry.time_us);
  }
}
