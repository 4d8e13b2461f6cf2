#include "tuner/family.h"

#include <algorithm>
#include <cmath>

#include "tuner/packing.h"

namespace opsmith {
namespace {

constexpr size_t kTrialsConsidered = 16;
// What a packing is taken to lose where it has no trial, as a logarithm.
constexpr double kUnknownLoss = 0.15;
// One proposal in this many may have any packing.
constexpr int kFreeProposal = 3;

}  // namespace

void Family::add(TaskSearch& search, const TaskSetup& setup) {
  members_.push_back({&search, setup.definition, setup.weight});
}

size_t Family::place_of(const TaskSearch& search) const {
  return std::ranges::find(members_, &search, &Member::search) - members_.begin();
}

double Family::scale_of(const TaskSearch& search) const {
  if (search.fastest_us() == kFailed) return 1;
  double log_sum = 0;
  double weights = 0;
  for (const Member& member : members_) {
    if (member.search->fastest_us() == kFailed) continue;
    log_sum += member.weight * std::log(member.search->fastest_us());
    weights += member.weight;
  }
  return members_[place_of(search)].weight * std::exp(log_sum / weights) / search.fastest_us();
}

size_t Family::packing_at(size_t place, const SearchPoint& point) {
  Member& member = members_[place];
  const auto [known, is_new] = member.packings.try_emplace(point.text);
  if (is_new) {
    known->second = packing_numbers_
                        .try_emplace(packing_of(member.definition, point.schedule, target_),
                                     packing_numbers_.size())
                        .first->second;
  }
  return known->second;
}

std::optional<Family::Leader> Family::leader() {
  if (!has_weights(members_.front().definition)) return std::nullopt;
  std::map<size_t, std::vector<Timed>> by_packing;
  for (size_t place = 0; place < members_.size(); ++place) {
    for (const Timed& trial : members_[place].search->fastest_trials(kTrialsConsidered)) {
      Timed& fastest = by_packing.try_emplace(packing_at(place, *trial.point), members_.size())
                           .first->second[place];
      if (!fastest.point) fastest = trial;
    }
  }
  const auto loss_of = [&](const auto& entry) {
    double loss = 0;
    for (size_t place = 0; const Member& member : members_) {
      const Timed& trial = entry.second[place++];
      loss += member.weight *
              (trial.point ? std::log(trial.time_us / member.search->fastest_us()) : kUnknownLoss);
    }
    return loss;
  };
  const auto least = std::ranges::min_element(by_packing, {}, loss_of);
  if (least == by_packing.end()) return std::nullopt;
  return Leader{least->first, least->second};
}

PointPtr Family::next_seed(const TaskSearch& search) {
  const size_t place = place_of(search);
  TaskSearch& own = *members_[place].search;
  const std::optional<Leader> leading = leader();
  for (size_t gap = 1; leading && !leading->trials[place].point && gap < members_.size(); ++gap) {
    for (const size_t other : {place + gap, place - gap}) {
      const PointPtr model = other < members_.size() ? leading->trials[other].point : nullptr;
      if (!model) continue;
      const auto has_it = [&](const SearchPoint& point) {
        return packing_at(place, point) == leading->packing;
      };
      if (PointPtr point = own.adopt(model->config, {model->template_name, has_it})) return point;
    }
  }
  for (const size_t other : {place + 1, place - 1}) {
    if (other >= members_.size()) continue;
    for (const auto& [model, time_us] : members_[other].search->fastest_trials(1)) {
      if (PointPtr point = own.adopt(model->config, {model->template_name})) return point;
    }
  }
  return nullptr;
}

std::optional<Confinement> Family::next_confinement(const TaskSearch& search) {
  const size_t place = place_of(search);
  if (members_[place].proposals++ % kFreeProposal == 0) return std::nullopt;
  const std::optional<Leader> leading = leader();
  if (!leading || !leading->trials[place].point) return std::nullopt;
  return Confinement{leading->trials[place].point->template_name,
                     [this, place, packing = leading->packing](const SearchPoint& point) {
                       return packing_at(place, point) == packing;
                     }};
}

}  // namespace opsmith
