#pragma once

#include <deque>

#include "tuner/standings.h"
#include "tuner/strategy.h"

namespace opsmith {

constexpr const char* kExhaustedNote = "its space is exhausted";

// One task of a job, and what the log knows about it under the job's conditions.
struct TaskSetup {
  struct Record {
    Timed trial;
    // Made by this job, before it was interrupted.
    bool own = false;
    // Logged before the winners were published.
    bool settled = false;
  };
  Definition definition;
  int count = 1;
  std::vector<PinnedSpace> spaces;
  // Oldest first.
  std::vector<Record> records;
  // The overall one first. One whose time cannot be compared with this job's has kFailed.
  std::vector<Timed> winners;
  // Points that ran under another revision of the code generator, the most promising first.
  std::vector<PointPtr> veterans;
  // How many trials this job made under another revision. They count against its budget.
  int64_t earlier_trials = 0;
  // The texts of schedules that gave a wrong result.
  std::vector<std::string> wrong;
  // Configs to try first, by template.
  std::map<std::string, std::vector<Config>> seeds;
  // For a sample: its task with ranges, and its share of that one's calls.
  std::string sample_of;
  double weight = 1;
};

// A template, and which of its points will do; all if `filter` is null.
struct Confinement {
  std::string template_name;
  PointFilter filter;
};

// The search of one task: which of its templates deserves the next trial, and how much.
class TaskSearch {
 public:
  TaskSearch(int task, const TaskSetup& setup);
  TaskSearch(const TaskSearch&) = delete;

  // A template's default that has not been tried, or null. Like `propose`, it counts as a trial
  // under way.
  PointPtr next_default();
  bool has_untried_default(bool first_only) const;
  // The microseconds that one more trial is expected to take off the workload; 0 if there is none
  // to make now. With `share` of the workload's time given, also 0 once gains have stopped.
  double expected_gain(std::optional<double> share) const;
  using Hints = std::function<std::vector<Config>(const std::string& template_name)>;
  // Null if the template that was due has run out. It keeps to `confinement` where it can.
  PointPtr propose(Strategy& strategy, const Hints& hints, std::optional<double> share,
                   Random& random, const std::optional<Confinement>& confinement = {});
  // Proposes another task's config. Null if it does not fit, has been tried, or is outside.
  PointPtr adopt(const Config& config, const Confinement& confinement);
  void record(const Timed& trial);
  // The schedule with this text gave a wrong result, whatever its trial showed.
  void disqualify(const std::string& text);

  int64_t trials() const { return trials_; }
  int under_way() const { return under_way_; }
  // The fastest trial's time, or kFailed.
  double fastest_us() const;
  // That time for all the task's occurrences, or 0.
  double total_us() const { return fastest_us() == kFailed ? 0 : count_ * fastest_us(); }
  // The fastest config of a template, or null.
  const Config* fastest_config(const std::string& template_name) const;
  // Of all templates, fastest first.
  std::vector<Timed> fastest_trials(size_t most) const;
  // Whether nothing is left to try.
  bool is_exhausted() const;
  // Why it ended early, or why its winner is in doubt.
  std::string note() const;
  Standings& standings() { return standings_; }
  const Standings& standings() const { return standings_; }

 private:
  struct Template {
    Arm arm;
    PointPtr default_point;
    // Those under way and those from the log included.
    int64_t trials = 0;
    int64_t trials_without_gain = 0;
    // The time at its last gain, and a moving average of the relative gain of a trial.
    double mark_us = kFailed;
    double gain_rate = 0;
    bool exhausted = false;
  };
  double expected_gain(const Template& entry, std::optional<double> share) const;
  void start(Template& entry, const SearchPoint& point);
  void absorb(Template& entry, const Timed& trial, bool settled);
  Template* owner_of(const SearchPoint& point);
  // Null if it has run out, or there is none.
  Template* template_named(const std::string& name);
  bool has_given_up() const;

  int count_;
  // Strategies remember arms by address.
  std::deque<Template> templates_;
  Standings standings_;
  int64_t trials_ = 0;
  int under_way_ = 0;
};

}  // namespace opsmith
