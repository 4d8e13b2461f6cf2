#pragma once

#include <memory>
#include <vector>

#include "tuner/features.h"

namespace opsmith {

// Gradient-boosted trees that predict a schedule's speed, on a scale up to its task's best.
// Everything runs on the calling thread, and is deterministic.
class CostModel {
 public:
  struct Examples {
    std::vector<Features> features;
    // From 0 (it failed) to 1.
    std::vector<float> speeds;
    std::vector<float> weights;
  };

  // There must be at least one example.
  CostModel(const Examples& examples, uint64_t seed);

  std::vector<float> predict(const std::vector<Features>& features) const;

 private:
  std::shared_ptr<void> booster_;
};

}  // namespace opsmith
