#pragma once

#include "compiler/execute/bench.h"

namespace opsmith {

// Verifies a task's code at one set of extents, which is empty if it has no ranges. Each buffer
// ends at a guard page. What is right comes from the baseline and the reference of the fixed task.
class Probe {
 public:
  // Compiles the baseline, and runs nothing. `target` and `device` must outlive it.
  Probe(const Task& task, Extents extents, const Target& target, const Device& device,
        double reference_budget = Bench::kReferenceBudget);

  // What is wrong with it, if anything, and at which extents. It throws as `Bench` does.
  std::optional<std::string> verify(const std::shared_ptr<const CompiledTask>& code,
                                    bool on_hostile_inputs);

 private:
  std::optional<std::string> fault_of(const std::shared_ptr<const CompiledTask>& code,
                                      bool on_hostile_inputs);

  Extents extents_;
  const Device& device_;
  double budget_;
  Task fixed_;
  // Null where a tensor is empty, which no fixed task's is.
  std::shared_ptr<const CompiledTask> baseline_;
  std::unique_ptr<Bench> bench_;
};

}  // namespace opsmith
