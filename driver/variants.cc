#include "driver/variants.h"

#include <algorithm>
#include <cmath>

#include "compiler/algorithms/algorithm.h"
#include "compiler/base/arithmetic.h"
#include "compiler/base/error.h"
#include "compiler/codegen/revision.h"
#include "driver/records.h"
#include "schedules/knobs.h"
#include "schedules/ranges.h"
#include "store/status.h"
#include "tuner/features.h"
#include "tuner/packing.h"

namespace opsmith {
namespace {

// A loss is the logarithm of a time over that of the sample's own choice.
constexpr double kUnfit = HUGE_VAL;
// What an estimate may hide, where it stands against a measurement.
constexpr double kDoubt = 0.05;
// A trial that loses more than this is no better than a guess.
constexpr double kPoorTrial = 0.25;
// A variant has to gain this to be worth its code.
constexpr double kNegligible = 0.03;
// For using threads where the sample does not, or the reverse. The estimate wakes them for nothing.
constexpr double kThreadingLoss = 0.7;
// For a neighbour's variant, where its config does not fit the sample.
constexpr double kBorrowedLoss = 1;
// The packings of each sample's first few trials compete.
constexpr size_t kNominees = 3;
constexpr size_t kMostPackings = 6;
// How far a switch lies toward the next sample. A schedule for more work takes less more gracefully
// than the reverse.
constexpr double kSwitchPlace = 0.4;

// A config of one sample, made to fit the whole range.
struct Option {
  Choice choice;
  std::string packing;
  double loss = kUnfit;
};

bool is_parallel(const Schedule& schedule) {
  return std::ranges::any_of(schedule.kernels, [](const KernelSchedule& kernel) {
    return std::ranges::count(kernel.loops, LoopKind::parallel, &Loop::kind) > 0;
  });
}

bool is_like(const Option& option, const Option& donor) {
  return option.loss != kUnfit && option.packing == donor.packing;
}

class Chooser {
 public:
  Chooser(const Task& task, const std::vector<SampleRecords>& samples, const Target& target,
          bool cold_weights)
      : task_(task), samples_(samples), target_(target), cold_weights_(cold_weights) {
    for (const SampleRecords& records : samples) {
      const Choice& own = records.choices.front();
      own_estimates_.push_back(estimate(records.sample.task.definition, own.schedule));
    }
  }

  std::vector<Choice> choose() {
    std::vector<Option> best;
    double least = kUnfit;
    for (const Option& donor : nominees()) {
      std::vector<Option> options;
      double loss = 0;
      for (size_t at = 0; at < samples_.size() && loss < least; ++at) {
        options.push_back(option_like(at, donor));
        loss += samples_[at].sample.weight * options.back().loss;
      }
      if (loss < least) std::tie(least, best) = std::pair(loss, std::move(options));
    }
    require(!best.empty(), "no schedule fits the ranges of {}: {}", task_.text, rejection_);
    return merged(best);
  }

 private:
  double estimate(const Definition& definition, const Schedule& schedule) const {
    return features_of(definition, {.schedule = schedule}, target_,
                       cold_weights_)[kEstimateFeature];
  }

  // Nothing if it does not fit the sample, or gave a wrong result there.
  std::optional<Candidate> candidate_of(size_t at, const Choice& choice) const {
    for (const PinnedSpace& space : samples_[at].spaces) {
      if (space.space.name() != choice.template_name) continue;
      Candidate candidate = space.candidate(choice.config);
      if (!candidate.rejection &&
          !samples_[at].wrong.bars(to_json(candidate.schedule), kCodegenRevision))
        return candidate;
    }
    return std::nullopt;
  }

  double loss_of(size_t at, const Schedule& schedule) const {
    const std::vector<Choice>& choices = samples_[at].choices;
    const auto known = std::ranges::find(choices, schedule, &Choice::schedule);
    if (known == choices.begin()) return 0;
    // The first has a playoff's time, so trials are compared with each other.
    if (known != choices.end()) return std::log(known->time_us / choices[1].time_us);
    const double excess =
        estimate(samples_[at].sample.task.definition, schedule) - own_estimates_[at];
    return std::max(excess, 0.0) + (choices[0].source == Choice::Source::untuned ? 0 : kDoubt) +
           (is_parallel(schedule) == is_parallel(choices[0].schedule) ? 0 : kThreadingLoss);
  }

  // An extent of 1 has no axis, so a position may mean another in the range. The template's own
  // choice of an axis is left to it.
  Config config_for_range(size_t at, const Choice& choice, Config config) const {
    const auto is_one = [](const auto& extent) { return extent.second == 1; };
    if (std::ranges::none_of(samples_[at].sample.extents, is_one)) return config;
    const auto standard = candidate_of(at, {.template_name = choice.template_name});
    std::erase_if(config, [&](const auto& setting) {
      return setting.first.ends_with("_axis") && standard &&
             std::ranges::count(standard->config, setting) > 0;
    });
    return config;
  }

  // Its loss is kUnfit if it does not fit the sample or the range.
  const Option& option_of(size_t at, const Choice& choice) {
    const auto [entry, is_new] = options_.try_emplace({at, choice.template_name, choice.config});
    Option& option = entry->second;
    const std::optional<Candidate> fixed = is_new ? candidate_of(at, choice) : std::nullopt;
    if (!fixed) return option;
    const Extents& extents = samples_[at].sample.extents;
    Candidate ranged = range_schedule(task_.definition, target_, extents, choice.template_name,
                                      config_for_range(at, choice, fixed->config));
    if (ranged.rejection) {
      rejection_ = *ranged.rejection;
      return option;
    }
    option = {choice, packing_of(task_.definition, ranged.schedule, target_),
              loss_of(at, fixed->schedule)};
    option.choice.config = fixed->config;
    option.choice.schedule = std::move(ranged.schedule);
    option.choice.sample = extents;
    return option;
  }

  // The sample's choices, and then its defaults, with and without shared loops.
  std::vector<Choice> choices_of(size_t at) const {
    std::vector<Choice> choices = samples_[at].choices;
    for (const PinnedSpace& space : samples_[at].spaces) {
      for (const Config& config : {Config(), Config{{kSharedBlockKnob, "0"}}})
        choices.push_back({.template_name = space.space.name(), .config = config});
    }
    return choices;
  }

  // One for each packing that is worth a look. The larger samples' come first, and win a tie.
  std::vector<Option> nominees() {
    std::vector<std::vector<const Option*>> fitting(samples_.size());
    for (size_t at = 0; at < samples_.size(); ++at) {
      const size_t wanted =
          has_weights(task_.definition) ? std::min(kNominees, samples_[at].choices.size()) : 1;
      for (const Choice& choice : choices_of(at)) {
        if (fitting[at].size() == wanted) break;
        const Option& option = option_of(at, choice);
        if (option.loss != kUnfit) fitting[at].push_back(&option);
      }
    }
    std::vector<Option> nominees;
    for (size_t rank = 0; rank < kNominees; ++rank) {
      for (auto options = fitting.rbegin(); options != fitting.rend(); ++options) {
        if (rank >= options->size() || nominees.size() == kMostPackings) continue;
        const Option& option = *(*options)[rank];
        if (std::ranges::count(nominees, option.packing, &Option::packing) == 0)
          nominees.push_back(option);
      }
    }
    return nominees;
  }

  // The sample's best with the donor's packing.
  Option option_like(size_t at, const Option& donor) {
    Option best{donor.choice, donor.packing, kBorrowedLoss};
    for (const Choice& choice : samples_[at].choices) {
      if (!is_like(option_of(at, choice), donor)) continue;
      best = option_of(at, choice);
      if (best.loss < kPoorTrial) return best;
      break;
    }
    const Option& guessed = option_of(at, config_like(at, donor));
    return is_like(guessed, donor) && guessed.loss < best.loss ? guessed : best;
  }

  // The default if that has the donor's packing. Otherwise the donor's config, less each knob that
  // the template chooses no worse for this sample.
  Choice config_like(size_t at, const Option& donor) {
    Choice guess{.template_name = donor.choice.template_name};
    const std::optional<Candidate> standard = candidate_of(at, guess);
    if (is_like(option_of(at, guess), donor)) return guess;
    guess.config = donor.choice.config;
    const auto loss_for = [&](const Choice& choice) {
      const std::optional<Candidate> fixed = candidate_of(at, choice);
      return fixed ? loss_of(at, fixed->schedule) : kUnfit;
    };
    double loss = loss_for(guess);
    for (const auto& setting : donor.choice.config) {
      if (standard && std::ranges::count(standard->config, setting) > 0) continue;
      Choice freer = guess;
      freer.config.erase(setting.first);
      const double freer_loss = loss_for(freer);
      if (freer_loss > loss || !is_like(option_of(at, freer), donor)) continue;
      guess = std::move(freer);
      loss = freer_loss;
    }
    return guess;
  }

  // What a larger sample's variant loses at this one. Its blocks and threads are still cut for the
  // larger, so it may be slower than its config is here.
  double loss_of_larger(size_t at, const Choice& variant) const {
    const std::optional<Candidate> fixed = candidate_of(at, variant);
    if (!fixed) return kUnfit;
    try {
      const Definition definition = definition_at(task_.definition, samples_[at].sample.extents);
      Schedule schedule = variant.schedule;
      const Definition applied = apply_algorithms(definition, schedule);
      if (applied.kernels.size() != schedule.kernels.size()) return kUnfit;
      for (size_t kernel = 0; kernel < schedule.kernels.size(); ++kernel) {
        const std::vector<Axis>& axes = applied.kernels[kernel].axes;
        for (Loop& loop : schedule.kernels[kernel].loops) {
          if (loop.axis >= axes.size()) return kUnfit;
          if (loop.kind != LoopKind::serial && loop.kind != LoopKind::parallel) continue;
          loop.extent =
              std::min<int64_t>(loop.extent, ceil_div(axes[loop.axis].extent, loop.stride));
        }
      }
      const double excess = estimate(definition, schedule) -
                            estimate(samples_[at].sample.task.definition, fixed->schedule);
      return loss_of(at, fixed->schedule) + std::max(excess, 0.0);
    } catch (const InputError&) {
      return kUnfit;
    }
  }

  std::vector<Choice> merged(const std::vector<Option>& options) const {
    std::vector<Choice> variants = {options.back().choice};
    for (size_t at = options.size() - 1; at-- > 0;) {
      const Option& own = options[at];
      if (own.choice.schedule == variants.back().schedule ||
          loss_of_larger(at, variants.back()) <= own.loss + kNegligible)
        continue;
      const double work = samples_[at].sample.work;
      variants.emplace_back(own.choice).up_to =
          static_cast<int64_t>(work * std::pow(samples_[at + 1].sample.work / work, kSwitchPlace));
    }
    std::ranges::reverse(variants);
    return variants;
  }

  const Task& task_;
  const std::vector<SampleRecords>& samples_;
  const Target& target_;
  bool cold_weights_;
  std::vector<double> own_estimates_;
  std::map<std::tuple<size_t, std::string, Config>, Option> options_;
  std::string rejection_ = "each has given a wrong result";
};

}  // namespace

std::vector<Choice> choose_variants(const Task& task, const std::vector<SampleRecords>& samples,
                                    const Target& target, bool cold_weights) {
  return Chooser(task, samples, target, cold_weights).choose();
}

v1::Trial wrong_result_of(const Task& task, const Choice& variant, const Target& target,
                          const v1::Conditions& conditions, const std::string& message) {
  const Task fixed = task_at(task, variant.sample);
  const std::vector<Space> spaces = spaces_for(fixed.definition, target);
  const Candidate candidate =
      std::ranges::find(spaces, variant.template_name, &Space::name)->candidate(variant.config);
  v1::Trial trial = trial_of(
      fixed.text, conditions,
      {variant.template_name, candidate.config, candidate.schedule, to_json(candidate.schedule)});
  trial.set_status(status::kWrongResult);
  trial.set_message("as a variant for a range, " + message);
  return trial;
}

}  // namespace opsmith
