#pragma once

#include "tuner/family.h"

namespace opsmith {

// Another task that was tuned on the same device.
struct RelatedTask {
  Definition definition;
  std::vector<Timed> trials;
  std::vector<Timed> winners;
};

struct SearchSettings {
  Target target;
  std::string strategy = "xgb";
  uint64_t seed = 0;
  // Budgets for the whole job; 0 for none. With neither, it ends when gains stop.
  int64_t trials = 0;
  double seconds = 0;
  // How many threads the search itself may use.
  int threads = 1;
  HoldCores hold_cores;
  // Whether trials find their constants in no cache.
  bool cold_weights = false;
};

// A trial of one point, or a playoff among several.
struct Assignment {
  int task = 0;
  Standings::Lineup lineup;
  // The most timings that a playoff may take; 0 for a trial.
  int timings = 0;
  // The task's fastest trial so far, or kFailed.
  double fastest_us = kFailed;

  bool is_playoff() const { return timings > 0; }
};

// A job's search: one budget across tasks and templates. It does no I/O and reads no clock, so the
// same calls give the same answers. Any number of assignments may be under way at once.
class Search {
 public:
  Search(const std::vector<TaskSetup>& tasks, const std::vector<RelatedTask>& related,
         SearchSettings settings);

  // `elapsed` is the seconds that the job has had. Nothing means: not until an assignment that is
  // under way has been recorded. If there is none, the search is over.
  std::optional<Assignment> next(double elapsed);
  // `time_us` is kFailed for a trial that failed.
  void record_trial(const Assignment& assignment, double time_us);
  void record_playoff(const Assignment& assignment, const std::optional<PlayoffResult>& result);
  // The point gave a wrong result. For an entrant, call this before `record_playoff`.
  void disqualify(int task, const SearchPoint& point) { tasks_[task].disqualify(point.text); }

  const TaskSearch& task(int task) const { return tasks_[task]; }

 private:
  struct PlayoffState {
    bool under_way = false;
    int64_t trials_at_last = 0;
    // Playoffs since the task's last trial.
    int in_a_row = 0;
  };
  std::optional<Assignment> next_trial();
  std::optional<Assignment> next_playoff(bool closing, double seconds_left);
  Assignment start_trial(int task, PointPtr point);
  std::vector<Config> hints_for(int task, const std::string& template_name) const;
  PointPtr propose(int task);
  // Its part of the workload's time.
  double worth_us(int task) const;
  // The expected gain of one more trial, for what that costs.
  double promise_of(int task) const;
  std::optional<double> share_of(int task) const;
  double playoff_seconds(int task) const;
  // What the whole calls of a playoff add where calls are long; else 0.
  double final_seconds(int task) const;
  double seconds_to_close(double elapsed) const;

  SearchSettings settings_;
  Random random_;
  std::unique_ptr<Strategy> strategy_;
  std::deque<TaskSearch> tasks_;
  // By task; null for one that is no sample.
  std::vector<std::shared_ptr<Family>> families_;
  std::vector<PlayoffState> playoffs_;
  // Tasks are numbered as in StrategyContext.
  std::vector<std::vector<size_t>> similar_;
  std::vector<std::vector<Timed>> related_winners_;
  std::vector<std::map<std::string, std::vector<Config>>> seeds_;
  int64_t trials_started_ = 0;
  int64_t trials_done_ = 0;
  // The job's progress when `next` first saw a trial done.
  struct {
    int64_t trials = 0;
    double seconds = 0;
  } first_result_;
};

}  // namespace opsmith
