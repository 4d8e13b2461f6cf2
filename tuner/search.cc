#include "tuner/search.h"

#include <algorithm>
#include <cmath>

#include "tuner/similarity.h"

namespace opsmith {
namespace {

constexpr size_t kMostHints = 3;
// The log's most recent trials of a task are enough for the model.
constexpr size_t kMostRecordsLearnt = 1000;
// Playoffs along the way leave a winner behind if the job is stopped. The trials between a task's
// playoffs double from the first figure to the second.
constexpr int64_t kShortestInterval = 12;
constexpr int64_t kLongestInterval = 96;
constexpr int kMostPlayoffsInARow = 4;
// A playoff may time for about an eighth of what its task's trials took.
constexpr double kPlayoffSecondsPerTrial = 0.008;
constexpr double kShortestPlayoff = 0.1;
constexpr double kLongestPlayoff = 4;
// The most of a time budget that is kept for the last playoffs, which may not need it.
constexpr double kClosingShare = 0.05;
constexpr double kOrdinaryNoise = 0.03;
constexpr double kMostStretch = 4;
// What getting a playoff's entrants ready costs, in trials.
constexpr double kPlayoffOverhead = 3;
// Where calls are long, trials come between playoffs as if each took this long, so that whole calls
// take about a fifth of the time.
constexpr double kFinalSecondsPerTrial = 0.02;
// A trial of a call this long takes twice as long as that of a short one.
constexpr double kCostlyCallUs = 15000;

StrategyContext context_of(const std::vector<TaskSetup>& tasks,
                           const std::vector<RelatedTask>& related,
                           const SearchSettings& settings) {
  StrategyContext context{.own_tasks = tasks.size(),
                          .target = settings.target,
                          .threads = settings.threads,
                          .hold_cores = settings.hold_cores,
                          .cold_weights = settings.cold_weights};
  for (const TaskSetup& task : tasks) context.definitions.push_back(task.definition);
  for (const RelatedTask& task : related) context.definitions.push_back(task.definition);
  return context;
}

}  // namespace

Search::Search(const std::vector<TaskSetup>& tasks, const std::vector<RelatedTask>& related,
               SearchSettings settings)
    : settings_(std::move(settings)), random_(settings_.seed), playoffs_(tasks.size()) {
  const StrategyContext context = context_of(tasks, related, settings_);
  strategy_ = make_strategy(settings_.strategy, context);
  std::vector<const Definition*> definitions;
  for (const Definition& definition : context.definitions) definitions.push_back(&definition);
  std::map<std::string, std::shared_ptr<Family>> by_text = {{"", nullptr}};
  for (int task = 0; task < tasks.size(); ++task) {
    const TaskSetup& setup = tasks[task];
    trials_done_ += tasks_.emplace_back(task, setup).trials();
    if (!by_text.contains(setup.sample_of))
      by_text[setup.sample_of] = std::make_shared<Family>(settings_.target);
    if (const auto& family = families_.emplace_back(by_text[setup.sample_of]))
      family->add(tasks_.back(), setup);
    seeds_.push_back(setup.seeds);
    std::erase(similar_.emplace_back(similar_tasks(setup.definition, definitions)), task);
    const size_t skipped =
        setup.records.size() - std::min(setup.records.size(), kMostRecordsLearnt);
    for (size_t at = skipped; at < setup.records.size(); ++at) {
      strategy_->learn(task, setup.records[at].trial);
    }
  }
  trials_started_ = trials_done_;
  for (const RelatedTask& other : related) {
    const int task = static_cast<int>(tasks.size() + related_winners_.size());
    for (const Timed& trial : other.trials) strategy_->learn(task, trial);
    related_winners_.push_back(other.winners);
  }
}

std::optional<Assignment> Search::next(double elapsed) {
  if (first_result_.trials == 0 && trials_done_ > 0) first_result_ = {trials_done_, elapsed};
  const double seconds_left = settings_.seconds > 0 ? settings_.seconds - elapsed : kFailed;
  const bool out_of_trials = settings_.trials > 0 && trials_started_ >= settings_.trials;
  const bool out_of_time = trials_started_ > 0 && seconds_left < seconds_to_close(elapsed);
  if (!out_of_trials && !out_of_time) {
    if (std::optional<Assignment> playoff = next_playoff(false, seconds_left)) return playoff;
    if (std::optional<Assignment> trial = next_trial()) return trial;
  }
  return next_playoff(true, seconds_left);
}

// What is under way, and the playoffs that must follow, at the pace so far.
double Search::seconds_to_close(double elapsed) const {
  if (settings_.seconds == 0) return 0;
  double trials = static_cast<double>(trials_started_ - trials_done_) + 1 + kPlayoffOverhead;
  double seconds = 0;
  for (int task = 0; task < tasks_.size(); ++task) {
    if (!playoffs_[task].under_way && !tasks_[task].standings().is_open()) continue;
    trials += kPlayoffOverhead;
    seconds += playoff_seconds(task) + final_seconds(task);
  }
  double pace = elapsed / static_cast<double>(trials_done_ + 1);
  // The first result also waited for a worker to start, and for the expected outputs.
  if (const int64_t since = trials_done_ - first_result_.trials; since > 0)
    pace = std::min(pace, (elapsed - first_result_.seconds) / static_cast<double>(since));
  return seconds + trials * pace;
}

double Search::final_seconds(int task) const {
  const double call_us = tasks_[task].fastest_us();
  const bool is_long =
      settings_.target.backend == Backend::cpu && call_us > kLongCallUs && call_us != kFailed;
  return is_long ? kCallsInAFinal * 1e-6 * call_us : 0;
}

double Search::playoff_seconds(int task) const {
  const TaskSearch& search = tasks_[task];
  const double seconds = std::clamp(kPlayoffSecondsPerTrial * static_cast<double>(search.trials()),
                                    kShortestPlayoff, kLongestPlayoff);
  // Without a deadline, a noisy machine gets the time that a sound verdict takes.
  const double stretch = std::clamp(search.standings().noise() / kOrdinaryNoise, 1.0, kMostStretch);
  if (settings_.seconds == 0) return seconds * stretch;
  const double share = static_cast<double>(search.trials()) / static_cast<double>(trials_done_ + 1);
  return std::clamp(kClosingShare * settings_.seconds * share, kShortestPlayoff, seconds);
}

std::optional<Assignment> Search::next_playoff(bool closing, double seconds_left) {
  for (int task = 0; task < tasks_.size(); ++task) {
    const TaskSearch& search = tasks_[task];
    const Standings& standings = search.standings();
    PlayoffState& state = playoffs_[task];
    if (state.under_way) continue;
    double seconds = playoff_seconds(task);
    const double whole_seconds = final_seconds(task);
    if (closing) {
      const bool urgent =
          !standings.has_played() || (state.in_a_row == 0 && standings.is_challenged());
      const bool affordable = state.in_a_row < (whole_seconds > 0 ? 1 : kMostPlayoffsInARow) &&
                              seconds_left > seconds + whole_seconds;
      if (search.under_way() > 0 || !(urgent || affordable) || !standings.is_open()) continue;
    } else {
      const int64_t interval =
          std::max(std::clamp(state.trials_at_last, kShortestInterval, kLongestInterval),
                   static_cast<int64_t>(whole_seconds / kFinalSecondsPerTrial));
      if (search.trials() < state.trials_at_last + interval || !standings.is_challenged()) continue;
      seconds /= 2;
    }
    Standings::Lineup lineup = standings.lineup();
    if (lineup.entrants.empty()) continue;
    state = {true, search.trials(), closing ? state.in_a_row + 1 : 0};
    const double call_us = search.fastest_us() == kFailed ? 0 : search.fastest_us();
    const double timing_seconds = std::max(kPlayoffTimingSeconds, 3e-6 * call_us);
    const double timings = std::min(seconds, seconds_left / 2) / timing_seconds;
    return Assignment{task, std::move(lineup), static_cast<int>(std::max(1.0, timings)),
                      search.fastest_us()};
  }
  return std::nullopt;
}

double Search::worth_us(int task) const {
  return tasks_[task].total_us() * (families_[task] ? families_[task]->scale_of(tasks_[task]) : 1);
}

double Search::promise_of(int task) const {
  const TaskSearch& search = tasks_[task];
  const double gain = search.expected_gain(share_of(task));
  if (!families_[task] || search.fastest_us() == kFailed) return gain;
  return gain * families_[task]->scale_of(search) / (1 + search.fastest_us() / kCostlyCallUs);
}

std::optional<double> Search::share_of(int task) const {
  if (settings_.trials > 0 || settings_.seconds > 0) return std::nullopt;
  double total_us = 0;
  for (int other = 0; other < tasks_.size(); ++other) total_us += worth_us(other);
  return total_us > 0 ? worth_us(task) / total_us : 1;
}

std::optional<Assignment> Search::next_trial() {
  // Every task's own default comes before any other template's.
  for (const bool first_only : {true, false}) {
    for (int task = 0; task < tasks_.size(); ++task) {
      if (tasks_[task].has_untried_default(first_only)) {
        return start_trial(task, tasks_[task].next_default());
      }
    }
  }
  while (true) {
    int chosen = -1;
    double most = 0;
    for (int task = 0; task < tasks_.size(); ++task) {
      const double gain = promise_of(task);
      if (gain > most) std::tie(most, chosen) = std::pair(gain, task);
    }
    if (chosen < 0) return std::nullopt;
    if (PointPtr point = propose(chosen)) return start_trial(chosen, std::move(point));
  }
}

PointPtr Search::propose(int task) {
  TaskSearch& search = tasks_[task];
  Family* const family = families_[task].get();
  if (PointPtr seed = family ? family->next_seed(search) : nullptr) return seed;
  const auto hints = [&](const std::string& name) { return hints_for(task, name); };
  return search.propose(*strategy_, hints, share_of(task), random_,
                        family ? family->next_confinement(search) : std::nullopt);
}

Assignment Search::start_trial(int task, PointPtr point) {
  ++trials_started_;
  playoffs_[task].in_a_row = 0;
  return {task, {{std::move(point)}}, 0, tasks_[task].fastest_us()};
}

std::vector<Config> Search::hints_for(int task, const std::string& template_name) const {
  std::vector<Config> hints;
  if (seeds_[task].contains(template_name)) hints = seeds_[task].at(template_name);
  for (const size_t other : similar_[task]) {
    if (hints.size() >= kMostHints) break;
    if (other < tasks_.size()) {
      if (const Config* config = tasks_[other].fastest_config(template_name)) {
        hints.push_back(*config);
      }
      continue;
    }
    for (const Timed& winner : related_winners_[other - tasks_.size()]) {
      if (winner.point->template_name == template_name) hints.push_back(winner.point->config);
    }
  }
  return hints;
}

void Search::record_trial(const Assignment& assignment, double time_us) {
  const Timed trial{assignment.lineup.entrants.front(), time_us};
  ++trials_done_;
  tasks_[assignment.task].record(trial);
  strategy_->learn(assignment.task, trial);
}

void Search::record_playoff(const Assignment& assignment,
                            const std::optional<PlayoffResult>& result) {
  playoffs_[assignment.task].under_way = false;
  Standings& standings = tasks_[assignment.task].standings();
  if (result) {
    standings.record(assignment.lineup, *result);
  } else {
    standings.forfeit(assignment.lineup);
  }
}

}  // namespace opsmith
