#include "tuner/cost_model.h"

#include <gtest/gtest.h>

#include <cmath>

#include "compiler/codegen/targets.h"
#include "compiler/graph/partition.h"
#include "tuner/arm.h"

namespace opsmith {
namespace {

constexpr const char* kMatmul = "matmul(f32[96,256], const f32[256,192])";

double estimate(const char* text, const Config& config, int threads = 1,
                bool cold_weights = false) {
  Target target = parse_target("cpu:core-avx2");
  target.threads = threads;
  const Definition definition = parse_task(text).definition;
  const Schedule schedule = spaces_for(definition, target).front().candidate(config).schedule;
  return std::exp(
      features_of(definition, {.schedule = schedule}, target, cold_weights)[kEstimateFeature]);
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

TEST(Estimate, FavoursTheSmallerWinogradWeightsWhenTheyAreCold) {
  const auto large_over_small = [](bool cold) {
    const char* conv = "conv2d(f32[1,8,8,320], const f32[320,320,3,3], pads=1, layout=NHWC)";
    return estimate(conv, {{"tile", "4"}}, 1, cold) / estimate(conv, {{"tile", "2"}}, 1, cold);
  };
  EXPECT_LT(large_over_small(false), 1);
  EXPECT_GT(large_over_small(true), 1);
}

// XGBoost refuses a label that is not finite, which would end the job.
TEST(Estimate, IsFiniteForEveryKindOfKernel) {
  for (const char* target_name : {"cpu:znver4", "cpu:neoverse-n1"}) {
    Target target = parse_target(target_name);
    target.threads = 3;
    for (const char* text :
         {"relu(f32[1])", "matmul(f32[1,1], f32[1,1])", "matmul(f32[1,77], f32[77,1])",
          "matmul(u8[5,7], const i8[7,33])", "matmul(bf16[2,9,6], bf16[2,6,40])",
          "conv2d(f32[1,3,9,9], const f32[3,1,3,3], group=3, pads=1, dilations=2)",
          "conv2d(f32[1,5,5,32], const f32[32,32,3,3], layout=NHWC)",
          "softmax(f32[3,70], axis=0)"}) {
      const Definition definition = parse_task(text).definition;
      for (const Space& space : spaces_for(definition, target)) {
        const Arm arm(0, {space});
        Random random(0);
        for (int attempt = 0; attempt < 20; ++attempt) {
          const PointPtr point = arm.fit(attempt == 0 ? Config() : arm.uniform(random));
          if (!point) continue;
          EXPECT_TRUE(std::isfinite(features_of(definition, *point, target)[kEstimateFeature]))
              << text << point->text;
        }
      }
    }
  }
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
