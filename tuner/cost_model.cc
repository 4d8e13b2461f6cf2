#include "tuner/cost_model.h"

#include <xgboost/c_api.h>

#include <cmath>
#include <stdexcept>

namespace opsmith {
namespace {

constexpr int kRounds = 32;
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
                                                               {"base_score", "0.5"},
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

}  // namespace

CostModel::CostModel(const Examples& examples, uint64_t seed) {
  const std::shared_ptr<void> matrix = matrix_of(examples.features);
  DMatrixHandle data = matrix.get();
  check(XGDMatrixSetFloatInfo(data, "label", examples.speeds.data(), examples.speeds.size()));
  check(XGDMatrixSetFloatInfo(data, "weight", examples.weights.data(), examples.weights.size()));
  BoosterHandle booster = nullptr;
  check(XGBoosterCreate(&data, 1, &booster));
  booster_ = {booster, XGBoosterFree};
  for (const auto& [name, value] : kParameters) check(XGBoosterSetParam(booster, name, value));
  check(XGBoosterSetParam(booster, "seed", std::to_string(seed % INT32_MAX).c_str()));
  for (int round = 0; round < kRounds; ++round) check(XGBoosterUpdateOneIter(booster, round, data));
}

std::vector<float> CostModel::predict(const std::vector<Features>& features) const {
  if (features.empty()) return {};
  constexpr const char* kRequest = R"({"type": 0, "training": false, "iteration_begin": 0,
                                       "iteration_end": 0, "strict_shape": false})";
  const bst_ulong* shape = nullptr;
  bst_ulong rank = 0;
  const float* speeds = nullptr;
  const std::shared_ptr<void> matrix = matrix_of(features);
  check(
      XGBoosterPredictFromDMatrix(booster_.get(), matrix.get(), kRequest, &shape, &rank, &speeds));
  return {speeds, speeds + features.size()};
}

}  // namespace opsmith
