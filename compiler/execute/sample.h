#pragma once

#include <atomic>
#include <deque>

#include "compiler/execute/loaded_task.h"

namespace opsmith {

// A part of a CPU task's call that stands for the whole. Of each routine it runs two stretches of
// work items: within one, items find the caches as their neighbours left them, and the two lie as
// far from either end, which evens out work that grows along an axis, as under a causal mask.
class Sample {
 public:
  // Takes about `share` of the items. The task's temporaries must hold what a whole call leaves in
  // them, since a routine may read what the sample of an earlier one leaves out.
  Sample(const Runner& runner, std::shared_ptr<const LoadedTask> task, double share);
  Sample(const Sample&) = delete;

  const LoadedTask& task() const { return *task_; }
  void run(const Addresses& addresses);
  // The microseconds that a whole call takes, going by the last run.
  double whole_us() const;
  // The share of that time that the last run took.
  double share() const;
  // Says how much of the results it wrote. Where items are cut short, that is a better measure of
  // its work than their number. Returns whether that is about as much as it should have.
  bool wrote(double share);

 private:
  struct Part {
    int index = 0;
    opsmith_routine routine{};
    int64_t items = 0;
    std::vector<void*> parameters;
    // The first stretch, which the second mirrors. Together they may cover every item.
    int64_t first = 0;
    int64_t count = 0;
    double share = 1;
    // Summed over the threads.
    std::atomic<double> busy_us = 0;
  };
  static void run_items(void* const* parameters, int64_t first, int64_t end, void* local);

  const Runner& runner_;
  std::shared_ptr<const LoadedTask> task_;
  std::deque<Part> parts_;
  std::vector<opsmith_routine> routines_;
  opsmith_code code_{};
  std::shared_ptr<void> module_;
};

// The same order of work, cut into as many items as a sample needs, where that is possible without
// changing how the threads share it.
Schedule with_fine_items(const Definition& definition, Schedule schedule, const Target& target);

}  // namespace opsmith
