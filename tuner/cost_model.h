#pragma once

#include <memory>
#include <vector>

#include "tuner/features.h"

namespace opsmith {

// Gradient-boosted trees that learn by what factor a schedule's time departs from its estimate.
// Everything runs on the calling thread, and is deterministic.
class CostModel {
 public:
  struct Example {
    // Times are compared only within a task.
    int task = 0;
    double time_us = 0;
    Features features;
    float weight = 1;
  };

  // Has learnt nothing, and so goes by the estimate.
  CostModel() = default;
  // There must be at least one example.
  CostModel(const std::vector<Example>& examples, uint64_t seed);

  // The logarithms of the times, less a constant for each task.
  std::vector<float> predict(const std::vector<Features>& features) const;

 private:
  // How closely the times follow the estimate, from 0 to 1: the slope of one over the other.
  float trust_ = 1;
  std::shared_ptr<void> booster_;
};

}  // namespace opsmith
