#include "tuner/cost_model.h"

#include <xgboost/c_api.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>

namespace opsmith {
namespace {

constexpr int kRounds = 32;
// The estimate is taken as right on the strength of one example that it puts 35% from the mean.
constexpr double kPriorTrust = 0.09;
// Defaults differ between versions, so everything that matters is set.
constexpr std::pair<const char*, const char*> kParameters[] = {{"objective", "reg:squarederror"},
                                                               {"tree_method", "hist"},
                                                               {"max_bin", "32"},
                                                               {"max_depth", "5"},
                                                               {"eta", "0.25"},
                                                               {"lambda", "0.3"},
                                                               {"gamma", "0"},
                                                               {"min_child_weight", "0.3"},
                                                               {"colsample_bytree", "0.4"},
                                                               {"base_score", "0"},
                                                               {"nthread", "1"},
                                                               {"verbosity", "0"}};

void check(int status) {
  if (status != 0) throw std::runtime_error(std::string("XGBoost: ") + XGBGetLastError());
}

std::shared_ptr<void> matrix_of(const std::vector<Features>& rows) {
  DMatrixHandle matrix = nullptr;
  check(XGDMatrixCreateFromMat(rows.front().data(), rows.size(), kFeatureCount, NAN, &matrix));
  return {matrix, XGDMatrixFree};
}

// A figure of each example, less its weighted mean over the example's task.
std::vector<float> centred(const std::vector<CostModel::Example>& examples, auto figure_of) {
  std::vector<float> figures;
  std::map<int, double> sums;
  std::map<int, double> weights;
  for (const CostModel::Example& example : examples) {
    sums[example.task] += example.weight * figures.emplace_back(figure_of(example));
    weights[example.task] += example.weight;
  }
  for (size_t at = 0; at < figures.size(); ++at)
    figures[at] -= sums[examples[at].task] / weights[examples[at].task];
  return figures;
}

}  // namespace

CostModel::CostModel(const std::vector<Example>& examples, uint64_t seed) {
  std::vector<Features> features;
  std::vector<float> weights;
  std::vector<float> labels =
      centred(examples, [](const Example& example) { return std::log(example.time_us); });
  const std::vector<float> estimates =
      centred(examples, [](const Example& example) { return example.features[kEstimateFeature]; });
  double covariance = kPriorTrust;
  double variance = kPriorTrust;
  for (size_t at = 0; at < examples.size(); ++at) {
    features.push_back(examples[at].features);
    weights.push_back(examples[at].weight);
    covariance += weights[at] * estimates[at] * labels[at];
    variance += weights[at] * estimates[at] * estimates[at];
  }
  trust_ = std::clamp(covariance / variance, 0.0, 1.0);
  for (size_t at = 0; at < labels.size(); ++at) labels[at] -= trust_ * estimates[at];

  const std::shared_ptr<void> matrix = matrix_of(features);
  DMatrixHandle data = matrix.get();
  check(XGDMatrixSetFloatInfo(data, "label", labels.data(), labels.size()));
  check(XGDMatrixSetFloatInfo(data, "weight", weights.data(), weights.size()));
  BoosterHandle booster = nullptr;
  check(XGBoosterCreate(&data, 1, &booster));
  booster_ = {booster, XGBoosterFree};
  for (const auto& [name, value] : kParameters) check(XGBoosterSetParam(booster, name, value));
  check(XGBoosterSetParam(booster, "seed", std::to_string(seed % INT32_MAX).c_str()));
  for (int round = 0; round < kRounds; ++round) check(XGBoosterUpdateOneIter(booster, round, data));
}

std::vector<float> CostModel::predict(const std::vector<Features>& features) const {
  std::vector<float> costs;
  costs.reserve(features.size());
  for (const Features& row : features) costs.push_back(trust_ * row[kEstimateFeature]);
  if (!booster_ || features.empty()) return costs;
  constexpr const char* kRequest = R"({"type": 0, "training": false, "iteration_begin": 0,
                                       "iteration_end": 0, "strict_shape": false})";
  const bst_ulong* shape = nullptr;
  bst_ulong rank = 0;
  const float* errors = nullptr;
  const std::shared_ptr<void> matrix = matrix_of(features);
  check(
      XGBoosterPredictFromDMatrix(booster_.get(), matrix.get(), kRequest, &shape, &rank, &errors));
  for (size_t at = 0; at < costs.size(); ++at) costs[at] += errors[at];
  return costs;
}

}  // namespace opsmith
