#include "tuner/playoff.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace opsmith {
namespace {

// Everything here is in logarithms of times, so differences are relative.
using Samples = std::vector<double>;

constexpr double kNegligible = 0.01;
// In standard errors.
constexpr double kDropBeyond = 2.8;
constexpr double kUnseatBeyond = 2;

// The mean without the highest and the lowest quarter, which outliers do not move.
double central_mean(Samples samples) {
  std::ranges::sort(samples);
  const size_t cut = samples.size() / 4;
  return std::accumulate(samples.begin() + cut, samples.end() - cut, 0.0) /
         static_cast<double>(samples.size() - 2 * cut);
}

// Pairing by round cancels whatever slows the whole machine for a while.
Samples differences(const Samples& samples, const Samples& reference) {
  Samples result(std::min(samples.size(), reference.size()));
  for (size_t round = 0; round < result.size(); ++round) {
    result[round] = samples[round] - reference[round];
  }
  return result;
}

class Race {
 public:
  explicit Race(int entrants) : samples_(entrants), alive_(entrants) {
    std::iota(alive_.begin(), alive_.end(), 0);
  }

  const std::vector<int>& alive() const { return alive_; }

  void add_round(const std::vector<double>& times_us) {
    for (size_t at = 0; at < alive_.size(); ++at) {
      samples_[alive_[at]].push_back(std::log(times_us[at]));
    }
  }

  void drop_losers() {
    for (const int entrant : alive_) {
      if (gap(entrant, leader_) < 0) leader_ = entrant;
    }
    estimate_spread();
    std::erase_if(alive_, [&](int entrant) {
      return entrant != leader_ &&
             gap(entrant, leader_) + kNegligible > kDropBeyond * standard_error(entrant);
    });
  }

  PlayoffResult result(int favoured) const {
    PlayoffResult result{.winner = leader_, .noise = spread_ / std::sqrt(2)};
    for (int entrant = favoured - 1; entrant >= 0; --entrant) {
      const double margin = std::max(kNegligible, kUnseatBeyond * standard_error(entrant));
      if (gap(entrant, leader_) <= margin) result.winner = entrant;
    }
    const double leader = central_mean(samples_[leader_]);
    for (int entrant = 0; entrant < samples_.size(); ++entrant) {
      result.times_us.push_back(std::exp(leader + gap(entrant, leader_)));
    }
    return result;
  }

 private:
  double gap(int entrant, int other) const {
    return central_mean(differences(samples_[entrant], samples_[other]));
  }

  double standard_error(int entrant) const {
    return doubt_ * spread_ / std::sqrt(samples_[entrant].size());
  }

  // The standard deviation of a paired difference, pooled over all entrants.
  void estimate_spread() {
    Samples deviations;
    for (int entrant = 0; entrant < samples_.size(); ++entrant) {
      if (entrant == leader_) continue;
      const Samples paired = differences(samples_[entrant], samples_[leader_]);
      for (size_t round = 1; round < paired.size(); ++round) {
        deviations.push_back(std::abs(paired[round] - paired[round - 1]));
      }
    }
    // For normal noise, the central mean of those steps is 0.98 standard deviations, and a central
    // mean's own error is a tenth more than a mean's.
    spread_ = deviations.empty() ? 0 : 1.1 * central_mean(deviations) / 0.98;
    // A few steps can look calm by chance.
    doubt_ = 1 + 6.0 / static_cast<double>(deviations.size() + 1);
  }

  std::vector<Samples> samples_;
  std::vector<int> alive_;
  int leader_ = 0;
  double spread_ = 0;
  double doubt_ = 1;
};

}  // namespace

PlayoffResult run_playoff(int entrants, int favoured, int timings, const RoundTimer& time_round) {
  Race race(entrants);
  for (int round = 1;; ++round) {
    timings -= static_cast<int>(race.alive().size());
    race.add_round(time_round(race.alive()));
    // Looking after every round would give chance too many tries.
    if (round % kFewestPlayoffRounds != 0) continue;
    race.drop_losers();
    const int next = kFewestPlayoffRounds * static_cast<int>(race.alive().size());
    if (race.alive().size() == 1 || timings < next) return race.result(favoured);
  }
}

}  // namespace opsmith
