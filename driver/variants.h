#pragma once

#include "driver/choice.h"
#include "driver/samples.h"
#include "store/log.h"

namespace opsmith {

// What is known about one sample of a task with ranges.
struct SampleRecords {
  RangeSample sample;
  std::vector<PinnedSpace> spaces;
  // Its own choice, and then its other trials, fastest first.
  std::vector<Choice> choices;
  WrongSchedules wrong;
};

// The few variants that lose least over the samples, in rising order. They all pack the weights
// alike. Throws InputError if no config fits the range.
std::vector<Choice> choose_variants(const Task& task, const std::vector<SampleRecords>& samples,
                                    const Target& target, bool cold_weights);

// The record that keeps a variant from being chosen again: a wrong result of its sample.
v1::Trial wrong_result_of(const Task& task, const Choice& variant, const Target& target,
                          const v1::Conditions& conditions, const std::string& message);

}  // namespace opsmith
