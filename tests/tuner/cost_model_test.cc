#include "tuner/cost_model.h"

#include <gtest/gtest.h>

#include <cmath>

#include "compiler/codegen/targets.h"
#include "compiler/graph/partition.h"

namespace opsmith {
namespace {

constexpr const char* kMatmul = "matmul(f32[96,256], const f32[256,192])";

double estimate(const char* text, const Config& config, int threads = 1) {
  Target target = parse_target("cpu:core-avx2");
  target.threads = threads;
  const Definition definition = parse_task(text).definition;
  const Schedule schedule = spaces_for(definition, target).front().candidate(config).schedule;
  return std::exp(features_of(definition, {.schedule = schedule}, target)[kEstimateFeature]);
}

Config tile(int rows, int vectors) {
  return {
      {"rows", std::to_string(rows)}, {"vectors", std::to_string(vectors)}, {"vector_axis", "1"}};
}

TEST(Estimate, PutsAGoodProductNearThePeakOf32OperationsACycle) {
  EXPECT_GT(estimate(kMatmul, tile(6, 2)), 1.0 / 32);
  EXPECT_LT(estimate(kMatmul, tile(6, 2)), 1.6 / 32);
}

TEST(Estimate, ChargesForLatencySpillsAndIdleLanes) {
  const double good = estimate(kMatmul, tile(6, 2));
  EXPECT_GT(estimate(kMatmul, tile(2, 1)), 3 * good);
  EXPECT_GT(estimate(kMatmul, tile(7, 2)), 1.1 * good);
  EXPECT_GT(estimate("matmul(f32[96,256], const f32[256,9])", tile(6, 2)), 1.5 * good);
}

TEST(Estimate, SharesOnlyParallelLoopsAmongThreads) {
  const double alone = estimate(kMatmul, {});
  EXPECT_DOUBLE_EQ(estimate(kMatmul, {{"parallel", "0"}}, 4), alone);
  EXPECT_NEAR(estimate(kMatmul, {{"parallel", "1"}}, 4) / alone, 0.25, 0.05);
}

TEST(CostModel, GoesByTheEstimateUntilTimesOverturnIt) {
  Features favoured{};
  Features other{};
  other[kEstimateFeature] = 0.2;
  std::fill(other.begin() + kEstimateFeature + 1, other.end(), 1);
  const std::vector<float> before = CostModel().predict({favoured, other});
  EXPECT_FLOAT_EQ(before[1] - before[0], 0.2);

  // A slow task that tried only one of the two says nothing about it.
  const CostModel model({{0, 20, favoured}, {0, 10, other}, {1, 9000, other}}, 0);
  const std::vector<float> after = model.predict({favoured, other});
  EXPECT_NEAR(after[0] - after[1], std::log(2), 0.25);
}

}  // namespace
}  // namespace opsmith
