#pragma once

#include <filesystem>

#include "tuner/search.h"

namespace opsmith {

// A grid of one template's knob values, with a measured time for every schedule in it. The file is
// what record_space prints, or bench/gpu writes. Cheap to copy.
class RecordedSpace {
 public:
  explicit RecordedSpace(const std::filesystem::path& path);

  size_t size() const;
  double best_us() const;
  // How many schedules are no slower than this.
  int64_t count_within(double time_us) const;

  // The trials of one search, in order, up to the first that takes at most `goal_us`. It starts
  // from a seeded point instead of the default.
  std::vector<Timed> search(const std::string& strategy, uint64_t seed, int64_t trials,
                            double goal_us, const std::vector<RelatedTask>& history = {}) const;
  // What a log would hold after a guided search of that many trials.
  RelatedTask history(uint64_t seed, int64_t trials) const;

 private:
  struct Recording;
  std::shared_ptr<const Recording> recording_;
};

}  // namespace opsmith
