#pragma once

#include <map>

#include "tuner/playoff.h"
#include "tuner/point.h"

namespace opsmith {

// Which of a task's candidates holds the title. A trial is a single sample, so it only earns a
// place in a playoff; titles and published times come from playoffs alone.
class Standings {
 public:
  struct Lineup {
    std::vector<PointPtr> entrants;
    int favoured = 0;
  };
  // Whether a point is inside what this job searches.
  using Eligible = std::function<bool(const SearchPoint&)>;

  // `winners` are the log's, the overall one first.
  Standings(std::vector<Timed> winners, Eligible eligible);

  // A trial that ran. One that is `settled` was logged before the last playoff.
  void add(const Timed& trial, bool is_default, bool settled);
  // A point without a time. The first few get a place in the next playoff.
  void invite(PointPtr point);
  // Forgets the point with this text.
  void disqualify(const std::string& text);

  // Whether a trial looks clearly faster than the title holder.
  bool is_challenged() const;
  // Whether the job should not end without another playoff.
  bool is_open() const;
  Lineup lineup() const;
  void record(const Lineup& lineup, const PlayoffResult& result);
  // The playoff as a whole failed.
  void forfeit(const Lineup& lineup);

  // One for each template, the overall one first.
  const std::vector<Timed>& winners() const { return winners_; }
  // The best eligible point and the default, from the last playoff. Before one, from their trials.
  Timed best() const { return best_.point ? best_ : fastest_trial(); }
  double default_us() const { return default_.time_us; }
  // Null until it has run.
  const PointPtr& default_point() const { return default_.point; }
  // The relative standard deviation of one timing, from the last playoff.
  double noise() const { return noise_; }
  bool has_played() const { return best_.point != nullptr; }
  // Whether the last playoff could not rule out that another point is much faster.
  bool is_in_doubt() const { return !contenders_.empty(); }

 private:
  // Points by the times of their trials.
  using Trials = std::multimap<double, PointPtr>;

  Timed fastest_trial() const;
  // kFailed if it had none.
  double trial_us(const PointPtr& point) const;
  void find_contenders(const Lineup& lineup, const PlayoffResult& result);
  std::vector<PointPtr> challengers() const;
  void retire(const SearchPoint& point);

  Eligible eligible_;
  std::vector<Timed> winners_;
  Timed default_;
  Timed best_;
  Trials trials_;
  // It was ahead in the last playoff, but not beyond noise, and gets another.
  PointPtr runner_up_;
  // These lost the last playoff, but perhaps only to a busy machine, and get another.
  std::vector<PointPtr> contenders_;
  std::vector<PointPtr> invited_;
  // Those that have not been in a playoff.
  Trials waiting_;
  // The time of the title holder's own trial, if that is higher than its playoff's: the machine may
  // have been slower then.
  double bar_us_ = kFailed;
  double noise_ = 0.02;
  int forfeits_ = 0;
};

}  // namespace opsmith
