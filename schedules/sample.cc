#include "schedules/sample.h"

#include <algorithm>
#include <random>

#include "schedules/ranges.h"

namespace opsmith {

Schedule default_schedule(const Definition& definition, const Target& target) {
  if (!dimensions_of(definition).empty()) return default_for_range(definition, target).schedule;
  return spaces_for(definition, target).at(0).candidate({}).schedule;
}

Schedule baseline_schedule(const Definition& definition, const Target& target) {
  const std::vector<Space> spaces = spaces_for(definition, target);
  return std::ranges::find(spaces, "direct", &Space::name)->candidate({}).schedule;
}

std::vector<Candidate> random_candidates(const Space& space, int count, uint64_t seed,
                                         const Config& pinned) {
  constexpr int kMostFruitlessDraws = 400;
  std::mt19937_64 random(seed);
  std::vector<Candidate> found;
  for (int fruitless = 0; found.size() < count && fruitless < kMostFruitlessDraws; ++fruitless) {
    // Where few configs fit, later draws leave more knobs at their defaults, which do.
    const int kept_percent = std::min(fruitless / 2, 75);
    Config config = pinned;
    for (const Knob& knob : space.knobs()) {
      if (random() % 100 >= kept_percent)
        config.emplace(knob.name, knob.values[random() % knob.values.size()]);
    }
    Candidate candidate = space.candidate(config);
    const auto same = [&](const Candidate& other) { return other.schedule == candidate.schedule; };
    if (candidate.rejection || std::any_of(found.begin(), found.end(), same)) continue;
    found.push_back(std::move(candidate));
    fruitless = 0;
  }
  return found;
}

}  // namespace opsmith
