#include "tuner/guided_strategy.h"

#include <algorithm>
#include <utility>

#include "compiler/base/error.h"
#include "tuner/cost_model.h"
#include "tuner/parallel.h"

namespace opsmith {
namespace {

// The model is first trained at this many examples, and again after each further twelfth.
constexpr size_t kFewestExamples = 4;
constexpr size_t kLongestInterval = 128;
constexpr size_t kMostExamples = 1200;
// A failed trial teaches as one this many times slower than the best would.
constexpr double kFailurePenalty = 8;
// From this many examples on, a model takes over some proposals after its training began.
constexpr size_t kExamplesForBackground = 128;
constexpr int kSwapDelay = 4;
// A proposal is the best of the prospects: those kept from before, and a brood of new ones.
// The brood is smaller where a schedule has many kernels, and so is slow to make.
constexpr size_t kBrood = 40;
constexpr size_t kSmallBrood = 12;
// With more trials than this under way, proposals must come quickly: a brood then serves one more
// for each dozen of them.
constexpr size_t kLargeFleet = 32;
constexpr size_t kTrialsForASharedBrood = 12;
constexpr size_t kMostProspects = 192;
constexpr size_t kElite = 24;
constexpr int kLeastDifference = 2;
constexpr int kHintsTriedFirst = 2;
// An arm's first proposals have few measured parents, so they search the model itself further.
constexpr int kOpeningTurns = 12;
constexpr int kOpeningGenerations = 3;

enum class Move {
  exploit,  // what the model likes best
  descend,  // what it likes best among the fastest config's neighbours
  explore,  // a mutation that it has no say in
};
constexpr Move kMoves[] = {Move::exploit, Move::descend, Move::exploit,
                           Move::explore, Move::exploit, Move::descend};

struct Prospect {
  PointPtr point;
  Features features;
  float cost = 0;
  // It is known to differ enough from this many of the first that the model has chosen.
  size_t unlike = 0;
};

struct ArmState {
  int proposals = 0;
  int model_version = 0;
  size_t proposals_since_brood = 0;
  // What this version of the model has proposed.
  std::vector<PointPtr> chosen;
  // Most promising first.
  std::vector<Prospect> prospects;
  PointPtr centre;
  std::vector<Config> unvisited_neighbours;
  std::vector<Prospect> neighbours;
};

using Example = CostModel::Example;

bool differ_enough(const Config& a, const Config& b) {
  int differences = 0;
  for (const auto& [knob, value] : a) {
    const auto other = b.find(knob);
    differences += other == b.end() || other->second != value;
    if (differences == kLeastDifference) return true;
  }
  return false;
}

// Which variant wins varies from task to task, so the model's opinion must not rule one out.
PointPtr leader_as_other_variant(const Arm& arm) {
  for (const Knob& knob : arm.knobs()) {
    if (!knob.switches_variants || arm.ranked().empty()) continue;
    for (const std::string& value : knob.values) {
      Config config = arm.ranked().front().point->config;
      if (std::exchange(config[knob.name], value) == value) continue;
      if (PointPtr point = arm.untried(config)) return point;
    }
  }
  return nullptr;
}

size_t brood_size(const Arm& arm) { return arm.kernels() > 2 ? kSmallBrood : kBrood; }

class GuidedStrategy : public Strategy {
 public:
  explicit GuidedStrategy(StrategyContext context)
      : context_(std::move(context)), best_us_(context_.definitions.size(), kFailed) {}

  void learn(int task, const Timed& result) override {
    unread_.emplace_back(task, result);
    under_way_ -= under_way_ > 0;
  }

  PointPtr propose(Arm& arm, const std::vector<Config>& hints, Random& random) override {
    ArmState& state = arms_[&arm];
    const int turn = state.proposals++;
    ++under_way_;
    for (size_t at = 0; turn < kHintsTriedFirst && at < hints.size(); ++at) {
      if (PointPtr point = arm.untried(hints[at])) return point;
    }
    if (!training_.valid()) train_if_due(random);
    swap_model_if_due();
    const bool opening = turn < kOpeningTurns && under_way_ <= kLargeFleet;
    if (PointPtr point = opening ? nullptr : leader_as_other_variant(arm)) return point;
    const bool blind = model_version_ == 0 && context_.target.backend != Backend::cpu;
    const Move move = blind     ? Move::explore
                      : opening ? Move::exploit
                                : kMoves[turn % std::size(kMoves)];
    if (move == Move::explore) return explore(arm, random);
    if (std::exchange(state.model_version, model_version_) != model_version_) {
      state.chosen.clear();
      score(state.prospects);
      score(state.neighbours);
    }
    if (PointPtr point = move == Move::descend ? descend(arm, state, random) : nullptr)
      return point;
    if (is_brood_due(state) || state.prospects.size() < kElite) {
      // Where proposals are slow, the prospects that the first one leaves serve the next.
      const bool deep = opening && (turn == 0 || brood_size(arm) == kBrood);
      for (int generation = deep ? kOpeningGenerations : 1; generation > 0; --generation)
        admit(arm, brood(arm, state, hints, random), state.prospects);
    }
    return take_best(arm, state, state.prospects);
  }

 private:
  Features describe(int task, const SearchPoint& point) const {
    return features_of(context_.definitions[task], point, context_.target, context_.cold_weights);
  }

  bool is_brood_due(ArmState& state) const {
    if (under_way_ > kLargeFleet &&
        ++state.proposals_since_brood <= under_way_ / kTrialsForASharedBrood)
      return false;
    state.proposals_since_brood = 0;
    return true;
  }

  void read_results() {
    std::vector<std::optional<Features>> features(unread_.size());
    parallel_for(unread_.size(), context_.threads, [&](size_t at) {
      const auto& [task, result] = unread_[at];
      try {
        features[at] = describe(task, *result.point);
      } catch (const InputError&) {
        // A record that no longer fits its task teaches nothing.
      }
    });
    for (size_t at = 0; at < unread_.size(); ++at) {
      const auto& [task, result] = unread_[at];
      if (!features[at]) continue;
      examples_.push_back({task, result.time_us, *features[at]});
      best_us_[task] = std::min(best_us_[task], result.time_us);
    }
    unread_.clear();
  }

  void train_if_due(Random& random) {
    const size_t interval = model_version_ > 0
                                ? std::clamp<size_t>(own_examples_ / 12, 1, kLongestInterval)
                                : kFewestExamples;
    const bool large_fleet = model_version_ > 0 && under_way_ > kLargeFleet;
    if (unread_.size() < (large_fleet ? std::max(interval, under_way_) : interval)) return;
    read_results();
    own_examples_ = std::ranges::count_if(
        examples_, [&](const Example& example) { return example.task < context_.own_tasks; });
    const double share = static_cast<double>(kMostExamples) / examples_.size();
    std::vector<Example> chosen;
    for (Example example : examples_) {
      const double best_us = best_us_[example.task];
      if (best_us == kFailed) continue;
      if (example.time_us == kFailed) example.time_us = kFailurePenalty * best_us;
      // Telling the fast from the very fast matters most.
      const double speed = best_us / example.time_us;
      if (!random.chance(speed > 0.95 ? 3 * share : share)) continue;
      example.weight = (0.2 + speed * speed) * (example.task < context_.own_tasks ? 1 : 0.3);
      chosen.push_back(example);
    }
    if (chosen.empty()) return;
    const bool late = model_version_ > 0 && own_examples_ >= kExamplesForBackground;
    const bool background = late && context_.threads > 1 && context_.hold_cores;
    training_ = std::async(background ? std::launch::async : std::launch::deferred,
                           [chosen = std::move(chosen), seed = random.below(INT32_MAX),
                            hold = background ? context_.hold_cores() : nullptr]() mutable {
                             const std::shared_ptr<void> held = std::move(hold);
                             return CostModel(chosen, seed);
                           });
    proposals_until_swap_ = late ? kSwapDelay : 0;
  }

  // Counting proposals, not seconds, lets a seed repeat on any machine.
  void swap_model_if_due() {
    if (!training_.valid() || proposals_until_swap_-- > 0) return;
    model_ = training_.get();
    ++model_version_;
  }

  static PointPtr explore(const Arm& arm, Random& random) {
    for (size_t attempt = 0; attempt < kBrood; ++attempt) {
      const int changes = 1 + static_cast<int>(random.below(arm.knobs().size() + 1));
      PointPtr point = arm.untried(arm.mutate(arm.parent(random), changes, random));
      if (point && arm.admits(*point)) return point;
    }
    return nullptr;
  }

  PointPtr descend(const Arm& arm, ArmState& state, Random& random) const {
    if (arm.ranked().empty()) return nullptr;
    if (state.centre != arm.ranked().front().point) {
      state.centre = arm.ranked().front().point;
      state.unvisited_neighbours = arm.neighbours(state.centre->config);
      state.neighbours.clear();
    }
    if (!is_brood_due(state)) return take_best(arm, state, state.neighbours);
    std::vector<Config> configs;
    for (auto& left = state.unvisited_neighbours;
         !left.empty() && configs.size() < brood_size(arm);) {
      std::swap(left[random.below(left.size())], left.back());
      configs.push_back(std::move(left.back()));
      left.pop_back();
    }
    admit(arm, configs, state.neighbours);
    return take_best(arm, state, state.neighbours);
  }

  static std::vector<Config> brood(const Arm& arm, const ArmState& state,
                                   const std::vector<Config>& hints, Random& random) {
    const auto parent = [&] {
      const size_t elite = std::min(kElite, state.prospects.size());
      if (elite == 0 || random.chance(0.6)) return arm.parent(random);
      return state.prospects[random.favouring_first(elite)].point->config;
    };
    std::vector<Config> configs;
    while (configs.size() < brood_size(arm) / 6) configs.push_back(arm.uniform(random));
    if (!hints.empty()) configs.push_back(random.pick(hints));
    while (configs.size() < brood_size(arm)) {
      Config config = parent();
      if (random.chance(0.3)) config = arm.cross(std::move(config), parent(), random);
      configs.push_back(arm.mutate(std::move(config), 1 + random.favouring_first(5), random));
    }
    return configs;
  }

  // Adds the configs that fit and are new to `prospects`.
  void admit(const Arm& arm, const std::vector<Config>& configs,
             std::vector<Prospect>& prospects) const {
    std::vector<Prospect> added(configs.size());
    parallel_for(configs.size(), context_.threads, [&](size_t at) {
      const PointPtr point = arm.untried(configs[at]);
      const auto is_same = [&](const Prospect& old) { return old.point->text == point->text; };
      if (!point || std::ranges::any_of(prospects, is_same)) return;
      added[at] = {point, describe(arm.task(), *point)};
    });
    std::erase_if(added, [](const Prospect& prospect) { return !prospect.point; });
    score(added);
    prospects.insert(prospects.end(), added.begin(), added.end());
    std::ranges::stable_sort(prospects, {}, &Prospect::cost);
    if (prospects.size() > kMostProspects) prospects.resize(kMostProspects);
  }

  // For new prospects, or a new model.
  void score(std::vector<Prospect>& prospects) const {
    std::vector<Features> features;
    for (const Prospect& prospect : prospects) features.push_back(prospect.features);
    const std::vector<float> costs = model_.predict(features);
    for (size_t at = 0; at < costs.size(); ++at) {
      prospects[at].cost = costs[at];
      prospects[at].unlike = 0;
    }
  }

  static PointPtr take_best(const Arm& arm, ArmState& state, std::vector<Prospect>& prospects) {
    std::erase_if(prospects, [&](const Prospect& old) { return arm.is_tried(*old.point); });
    // Until the model learns more, it would choose a crowd of near twins.
    const auto is_novel = [&](Prospect& prospect) {
      for (size_t& at = prospect.unlike; at < state.chosen.size(); ++at) {
        if (!differ_enough(prospect.point->config, state.chosen[at]->config)) return false;
      }
      return true;
    };
    for (const bool only_novel : {true, false}) {
      for (Prospect& prospect : prospects) {
        if ((!only_novel || is_novel(prospect)) && arm.admits(*prospect.point))
          return state.chosen.emplace_back(prospect.point);
      }
    }
    return nullptr;
  }

  StrategyContext context_;
  std::vector<double> best_us_;
  std::vector<std::pair<int, Timed>> unread_;
  std::vector<Example> examples_;
  size_t own_examples_ = 0;
  // Proposals whose times have not come.
  size_t under_way_ = 0;
  CostModel model_;
  std::future<CostModel> training_;
  int proposals_until_swap_ = 0;
  int model_version_ = 0;
  std::map<const Arm*, ArmState> arms_;
};

}  // namespace

std::unique_ptr<Strategy> make_guided_strategy(StrategyContext context) {
  return std::make_unique<GuidedStrategy>(std::move(context));
}

}  // namespace opsmith
