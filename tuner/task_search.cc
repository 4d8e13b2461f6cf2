#include "tuner/task_search.h"

#include <algorithm>
#include <cmath>

namespace opsmith {
namespace {

constexpr int64_t kFailuresBeforeGivingUp = 8;
constexpr double kRealGain = 0.01;
constexpr double kGainMemory = 16;

}  // namespace

TaskSearch::TaskSearch(int task, const TaskSetup& setup)
    : count_(setup.count),
      standings_(setup.winners,
                 [this](const SearchPoint& point) { return owner_of(point) != nullptr; }),
      trials_(setup.earlier_trials) {
  for (const PinnedSpace& space : setup.spaces) {
    Template& entry = templates_.emplace_back(Template{Arm(task, space)});
    entry.default_point = entry.arm.fit({});
  }
  for (const auto& [trial, own, settled] : setup.records) {
    trials_ += own;
    Template* entry = owner_of(*trial.point);
    // What failed in another job may have lacked only a longer timeout.
    if (!entry || (!own && trial.time_us == kFailed)) continue;
    entry->arm.mark_tried(*trial.point);
    ++entry->trials;
    entry->trials_without_gain += own;
    absorb(*entry, trial, settled);
  }
  for (const PointPtr& point : setup.veterans) {
    const Template* entry = owner_of(*point);
    if (entry && !entry->arm.is_tried(*point)) standings_.invite(point);
  }
  for (const std::string& text : setup.wrong) disqualify(text);
}

TaskSearch::Template* TaskSearch::owner_of(const SearchPoint& point) {
  const auto found = std::ranges::find_if(
      templates_, [&](const Template& entry) { return entry.arm.owns(point); });
  return found == templates_.end() ? nullptr : &*found;
}

TaskSearch::Template* TaskSearch::template_named(const std::string& name) {
  const auto found = std::ranges::find_if(templates_, [&](const Template& entry) {
    return !entry.exhausted && entry.arm.space().space.name() == name;
  });
  return found == templates_.end() ? nullptr : &*found;
}

void TaskSearch::start(Template& entry, const SearchPoint& point) {
  entry.arm.mark_tried(point);
  ++entry.trials;
  ++entry.trials_without_gain;
  ++under_way_;
}

bool TaskSearch::has_untried_default(bool first_only) const {
  for (const Template& entry : templates_) {
    if (entry.default_point && !entry.arm.is_tried(*entry.default_point)) return true;
    if (first_only) break;
  }
  return false;
}

PointPtr TaskSearch::next_default() {
  for (Template& entry : templates_) {
    if (!entry.default_point || entry.arm.is_tried(*entry.default_point)) continue;
    start(entry, *entry.default_point);
    return entry.default_point;
  }
  return nullptr;
}

bool TaskSearch::has_given_up() const {
  return fastest_us() == kFailed && trials_ >= kFailuresBeforeGivingUp;
}

double TaskSearch::expected_gain(const Template& entry, std::optional<double> share) const {
  if (entry.exhausted) return 0;
  // Until something has run, go one trial at a time, ahead of every other task.
  if (fastest_us() == kFailed) {
    return under_way_ > 0 || has_given_up() ? 0 : 1e30 / static_cast<double>(1 + entry.trials);
  }
  const double closeness =
      entry.arm.ranked().empty() ? 0.5 : fastest_us() / entry.arm.ranked().front().time_us;
  // The longer a template has stayed behind, the less likely it is to catch up.
  const double trials = static_cast<double>(entry.trials);
  const double hope = std::max(1e-6, std::pow(closeness, 1 + trials / 10));
  if (share) {
    const double patience = (32 + 4.0 * entry.arm.knobs().size()) * std::sqrt(*share * hope);
    if (entry.trials_without_gain > std::max(patience, 4.0)) return 0;
  }
  return total_us() * hope * (0.5 * entry.gain_rate + 0.2 / (trials + 4));
}

double TaskSearch::expected_gain(std::optional<double> share) const {
  double most = 0;
  for (const Template& entry : templates_) most = std::max(most, expected_gain(entry, share));
  return most;
}

PointPtr TaskSearch::propose(Strategy& strategy, const Hints& hints, std::optional<double> share,
                             Random& random, const std::optional<Confinement>& confinement) {
  Template* const confined = confinement ? template_named(confinement->template_name) : nullptr;
  const auto promise = [&](const Template& other) { return expected_gain(other, share); };
  Template& entry = confined ? *confined : *std::ranges::max_element(templates_, {}, promise);
  entry.arm.set_filter(confined ? confinement->filter : nullptr);
  PointPtr point = strategy.propose(entry.arm, hints(entry.arm.space().space.name()), random);
  if (!point) point = entry.arm.any_untried(random);
  entry.exhausted = !point;
  if (point) start(entry, *point);
  return point;
}

PointPtr TaskSearch::adopt(const Config& config, const Confinement& confinement) {
  Template* const entry = template_named(confinement.template_name);
  PointPtr point = entry ? entry->arm.untried(config) : nullptr;
  if (!point || (confinement.filter && !confinement.filter(*point))) return nullptr;
  start(*entry, *point);
  return point;
}

void TaskSearch::record(const Timed& trial) {
  --under_way_;
  ++trials_;
  absorb(*owner_of(*trial.point), trial, false);
}

void TaskSearch::disqualify(const std::string& text) {
  standings_.disqualify(text);
  for (Template& entry : templates_) {
    entry.arm.disqualify(text);
    const std::vector<Timed>& ranked = entry.arm.ranked();
    entry.mark_us = ranked.empty() ? kFailed : std::max(entry.mark_us, ranked.front().time_us);
  }
}

void TaskSearch::absorb(Template& entry, const Timed& trial, bool settled) {
  entry.gain_rate *= 1 - 1 / kGainMemory;
  if (trial.time_us == kFailed) return;
  entry.arm.add(trial);
  const PointPtr& task_default = templates_.front().default_point;
  standings_.add(trial, task_default && task_default->text == trial.point->text, settled);
  const double gain = 1 - trial.time_us / entry.mark_us;
  if (gain < kRealGain) return;
  if (entry.mark_us != kFailed) entry.gain_rate += gain / kGainMemory;
  entry.mark_us = trial.time_us;
  entry.trials_without_gain = 0;
}

double TaskSearch::fastest_us() const {
  double fastest = kFailed;
  for (const Template& entry : templates_) {
    if (!entry.arm.ranked().empty()) fastest = std::min(fastest, entry.arm.ranked()[0].time_us);
  }
  return fastest;
}

const Config* TaskSearch::fastest_config(const std::string& template_name) const {
  for (const Template& entry : templates_) {
    if (entry.arm.space().space.name() == template_name && !entry.arm.ranked().empty()) {
      return &entry.arm.ranked().front().point->config;
    }
  }
  return nullptr;
}

std::vector<Timed> TaskSearch::fastest_trials(size_t most) const {
  std::vector<Timed> trials;
  for (const Template& entry : templates_) {
    const std::vector<Timed>& ranked = entry.arm.ranked();
    std::copy_n(ranked.begin(), std::min(most, ranked.size()), std::back_inserter(trials));
  }
  std::ranges::stable_sort(trials, {}, &Timed::time_us);
  trials.resize(std::min(most, trials.size()));
  return trials;
}

bool TaskSearch::is_exhausted() const {
  return std::ranges::all_of(templates_, &Template::exhausted);
}

std::string TaskSearch::note() const {
  if (templates_.empty()) return "the chosen template does not apply";
  if (standings_.is_in_doubt()) {
    return "its timings were too noisy to tell whether another candidate is much faster";
  }
  const bool exhausted = is_exhausted();
  if (fastest_us() != kFailed || standings_.has_played()) return exhausted ? kExhaustedNote : "";
  if (trials_ > 0) return "every trial failed";
  if (!exhausted) return "";
  const std::optional<std::string> misfit = templates_.front().arm.space().candidate({}).rejection;
  return misfit ? "nothing in its space fits the device: " + *misfit
                : "everything in its space has given a wrong result";
}

}  // namespace opsmith
