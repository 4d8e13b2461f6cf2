#include <gtest/gtest.h>

#include "tests/tuner/simulation.h"
#include "tuner/packing.h"

namespace opsmith {
namespace {

const std::vector<int> kRows = {8, 64, 512};

std::vector<TaskSetup> samples(const std::vector<double>& weights) {
  std::vector<TaskSetup> tasks;
  for (const int rows : kRows) {
    TaskSetup& task =
        tasks.emplace_back(setup_of(fmt::format("matmul(f32[{},96], const f32[96,192])", rows)));
    task.sample_of = "the product";
    task.weight = weights[tasks.size() - 1];
  }
  return tasks;
}

Simulation simulate(const std::vector<TaskSetup>& tasks, int trials,
                    const std::function<double(int, const SearchPoint&)>& truth,
                    const std::string& strategy = "ga") {
  Search search(tasks, {}, {test_target(), strategy, 1, trials});
  Simulation simulation{truth};
  simulation.run(search);
  return simulation;
}

TEST(Family, SamplesShareTheTrialsByWeightAndNotByTime) {
  const auto truth = [](int task, const SearchPoint&) { return 1.0 * kRows[task]; };
  const Simulation even = simulate(samples({1. / 3, 1. / 3, 1. / 3}), 36, truth);
  for (int task = 0; task < 3; ++task) EXPECT_NEAR(even.trials_of(task), 12, 2);
  EXPECT_GT(simulate(samples({0.8, 0.1, 0.1}), 36, truth).trials_of(0), 24);
}

TEST(Family, ASampleWhoseCallsAreLongGetsFewerTrials) {
  const auto truth = [](int task, const SearchPoint&) { return task == 2 ? 30000.0 : 100.0; };
  const Simulation run = simulate(samples({1. / 3, 1. / 3, 1. / 3}), 36, truth);
  EXPECT_LT(2 * run.trials_of(2), run.trials_of(0));
}

TEST(Family, NeighboursTryEachOthersBest) {
  const Simulation run = simulate(
      samples({1. / 3, 1. / 3, 1. / 3}), 60,
      [](int, const auto& point) { return point.config.at("unroll") == "8" ? 50.0 : 100.0; });
  const auto first_at = [&](int task) {
    const auto found = std::ranges::find_if(run.trials, [&](const Simulation::Trial& trial) {
      return trial.task == task && trial.point->config.at("unroll") == "8";
    });
    return found - run.trials.begin();
  };
  const auto [first, last] = std::ranges::minmax({first_at(0), first_at(1), first_at(2)});
  EXPECT_LT(last, run.trials.size());
  EXPECT_LE(last - first, 16);
}

TEST(Family, MostTrialsHaveThePackingThatLosesLeast) {
  const std::vector<TaskSetup> tasks = samples({1. / 3, 1. / 3, 1. / 3});
  const auto packing = [&](int task, const Schedule& schedule) {
    return packing_of(tasks[task].definition, schedule, test_target());
  };
  const std::string common = packing(1, tasks[1].spaces[0].candidate({}).schedule);
  // The first sample would rather have any other.
  const auto truth = [&](int task, const SearchPoint& point) {
    return packing(task, point.schedule) == common ? 100.0 : task == 0 ? 95.0 : 150.0;
  };
  const Simulation run = simulate(tasks, 36, truth, "xgb");
  const auto kept = std::ranges::count_if(run.trials, [&](const Simulation::Trial& trial) {
    return trial.task == 0 && packing(0, trial.point->schedule) == common;
  });
  EXPECT_GE(2 * kept, run.trials_of(0));
}

}  // namespace
}  // namespace opsmith
