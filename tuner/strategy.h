#pragma once

#include "tuner/arm.h"

namespace opsmith {

// Decides what to try next. One serves all the tasks and templates of a job.
class Strategy {
 public:
  virtual ~Strategy() = default;
  // An untried point of the arm, or null if it finds none. `hints` are the winning configs of
  // similar tasks, nearest first.
  virtual PointPtr propose(Arm& arm, const std::vector<Config>& hints, Random& random) = 0;
  // Told of every measurement, those from the log included.
  virtual void learn(int /*task*/, const Timed& /*result*/) {}
};

// Keeps timing off the search's cores for as long as the result lives.
using HoldCores = std::function<std::shared_ptr<void>()>;

// What a strategy may know about the job.
struct StrategyContext {
  // By task number: the job's own tasks, then the related ones from the log.
  std::vector<Definition> definitions;
  size_t own_tasks = 0;
  Target target;
  // How many threads it may use.
  int threads = 1;
  // Without this, nothing runs in the background.
  HoldCores hold_cores;
  // Whether trials find their constants in no cache.
  bool cold_weights = false;
};

// The default comes first.
const std::vector<std::string>& strategy_names();
// Throws InputError for an unknown name.
std::unique_ptr<Strategy> make_strategy(const std::string& name, StrategyContext context);

}  // namespace opsmith
