#pragma once

#include <unordered_set>

#include "tuner/point.h"
#include "tuner/random.h"
#include "tuner/restriction.h"

namespace opsmith {

using PointFilter = std::function<bool(const SearchPoint&)>;

// One template of one task: the moves through its space, and what has been tried there.
class Arm {
 public:
  Arm(int task, PinnedSpace space);

  int task() const { return task_; }
  const PinnedSpace& space() const { return space_; }
  // Those that are not pinned.
  const std::vector<Knob>& knobs() const { return knobs_; }
  // How many the default schedule has.
  size_t kernels() const { return default_.schedule.kernels.size(); }
  // What ran, fastest first.
  const std::vector<Timed>& ranked() const { return ranked_; }
  // Whether `point` belongs to this template and keeps to its pins.
  bool owns(const SearchPoint& point) const;

  // Null if `config` does not fit the target. Safe to call from several threads.
  PointPtr fit(const Config& config) const;
  // Also null if it has been tried.
  PointPtr untried(const Config& config) const;
  bool is_tried(const SearchPoint& point) const { return tried_.contains(point.text); }
  // Whether a proposal should take it now. It may be slow, so ask only about a favourite.
  bool admits(const SearchPoint& point) const { return !filter_ || filter_(point); }
  void set_filter(PointFilter filter) { filter_ = std::move(filter); }
  void mark_tried(const SearchPoint& point) { tried_.insert(point.text); }
  void add(const Timed& result);
  // It turned out wrong: it loses its rank, and is not tried again.
  void disqualify(const std::string& text);

  Config uniform(Random& random) const;
  // One of the fastest configs so far, or the default before there is any.
  Config parent(Random& random) const;
  // Changes `changes` knobs, mostly to nearby values.
  Config mutate(Config config, int changes, Random& random) const;
  Config cross(Config config, const Config& other, Random& random) const;
  // Every config that differs in one knob.
  std::vector<Config> neighbours(const Config& config) const;

  // The next untried point in the order of the knobs' values; null after a long run without one.
  PointPtr next_in_order();
  // Looks everywhere. Null means that the space has run out.
  PointPtr any_untried(Random& random);

 private:
  int task_;
  PinnedSpace space_;
  std::vector<Knob> knobs_;
  Candidate default_;
  std::unordered_set<std::string> tried_;
  PointFilter filter_;
  std::vector<Timed> ranked_;
  // A value's position for each knob; nothing once the enumeration has ended.
  std::optional<std::vector<size_t>> cursor_;
};

}  // namespace opsmith
