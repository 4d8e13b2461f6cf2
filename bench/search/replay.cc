// Usage: replay [NAME...] or replay FILE...
// Prints the median number of trials that each strategy takes to come within 3% of the best. The
// grids are those in spaces/, or files of one device, such as bench/gpu writes.

#include <fmt/format.h>

#include <algorithm>

#include "bench/search/recorded_space.h"

namespace {

using namespace opsmith;

constexpr int kSeeds = 20;
constexpr double kNearBest = 1.03;
constexpr int64_t kHistoryTrials = 128;

double median_trials(const RecordedSpace& space, const std::string& strategy,
                     const std::vector<RelatedTask>& history = {}) {
  std::vector<double> counts;
  for (int seed = 0; seed < kSeeds; ++seed) {
    const double goal_us = kNearBest * space.best_us();
    counts.push_back(space.search(strategy, seed, space.size(), goal_us, history).size());
  }
  std::ranges::sort(counts);
  return (counts[kSeeds / 2 - 1] + counts[kSeeds / 2]) / 2;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::filesystem::path> arguments(argv + 1, argv + argc);
  const bool are_files = argc > 1 && arguments[0].has_extension();
  std::vector<std::filesystem::path> paths = arguments;
  if (!are_files) paths.assign(std::filesystem::directory_iterator(RECORDED_SPACES), {});
  std::map<std::string, RecordedSpace> spaces;
  std::map<std::string, RelatedTask> histories;
  for (const std::filesystem::path& path : paths) {
    const RecordedSpace& space = spaces.emplace(path.stem(), path).first->second;
    histories[path.stem()] = space.history(kSeeds, kHistoryTrials);
  }
  fmt::print("| Space | Schedules | Within 3% | `xgb` with history | `{}` |\n",
             fmt::join(strategy_names(), "` | `"));
  for (const auto& [name, space] : spaces) {
    if (argc > 1 && !are_files && std::count(argv + 1, argv + argc, name) == 0) continue;
    std::vector<RelatedTask> others;
    for (const auto& [other, history] : histories) {
      if (other != name) others.push_back(history);
    }
    std::vector<double> medians = {median_trials(space, "xgb", others)};
    for (const std::string& strategy : strategy_names())
      medians.push_back(median_trials(space, strategy));
    fmt::print("| {} | {} | {} | {} |\n", name, space.size(),
               space.count_within(kNearBest * space.best_us()), fmt::join(medians, " | "));
    std::fflush(stdout);
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "replay: {}\n", error.what());
  return 1;
}
