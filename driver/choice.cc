#include "driver/choice.h"

#include <algorithm>

#include "compiler/base/error.h"
#include "compiler/codegen/revision.h"
#include "compiler/lower/lower.h"
#include "driver/records.h"
#include "driver/variants.h"
#include "schedules/sample.h"
#include "store/status.h"
#include "store/text.h"

namespace opsmith {
namespace {

constexpr size_t kMostRivals = 24;

const PinnedSpace* space_named(const std::vector<PinnedSpace>& spaces, const std::string& name) {
  const auto found = std::ranges::find_if(
      spaces, [&](const PinnedSpace& pinned) { return pinned.space.name() == name; });
  return found == spaces.end() ? nullptr : &*found;
}

bool can_compile(const Candidate& candidate, const WrongSchedules& wrong) {
  return !candidate.rejection && !wrong.bars(to_json(candidate.schedule), kCodegenRevision);
}

// What a log holds for one workload and destination.
class Records {
 public:
  // Settles the device, and loads the winners of the workload's fixed tasks and samples.
  Records(const std::vector<Task>& tasks, const Lookup& lookup, bool cold_weights)
      : source_(lookup.log),
        reader_(lookup.log_name, lookup.tell),
        target_(lookup.target),
        cold_weights_(cold_weights) {
    if (!source_ || tasks.empty()) return;
    filter_.set_target(target_.name());
    filter_.set_threads(target_.threads);
    v1::Filter filter = filter_;
    for (const Task& task : tasks) filter.add_tasks(task.text);
    winners_ = reader_.usable(source_->best(filter));
    device_ = lookup.device_at_hand;
    if (device_.empty() || !lookup.device_wanted.empty()) {
      std::vector<std::string> devices;
      for (const v1::Best& best : winners_) {
        if (permits(best.conditions())) devices.push_back(best.conditions().device());
      }
      device_ = pick_device(devices, lookup.device_wanted);
    }
    filter_.set_device(valid_utf8(device_.empty() ? lookup.device_wanted : device_));
    keep_applicable(winners_);
  }

  std::optional<Choice> hit(const Task& task, const std::vector<PinnedSpace>& spaces,
                            bool restricted) {
    const auto first_allowed = [&](const auto& records) -> std::optional<Choice> {
      for (const auto& record : records) {
        if (std::optional<Choice> choice = choice_of(record, task, spaces, restricted))
          return choice;
      }
      return std::nullopt;
    };
    if (std::optional<Choice> winner = first_allowed(winners_)) return winner;
    if (!restricted || device_.empty()) return std::nullopt;
    // No winner has the pinned values, so the fastest trial that has them stands in.
    return first_allowed(good_trials(task));
  }

  // The fastest few that can be compared with each other, fastest first.
  std::vector<Choice> rivals(const Task& task, const std::vector<PinnedSpace>& spaces) {
    const std::vector<v1::Trial> trials = good_trials(task);
    std::vector<Choice> choices;
    for (const v1::Trial& trial : trials) {
      if (choices.size() == kMostRivals || trial.revision() != trials[0].revision() ||
          trial.conditions() != trials[0].conditions())
        break;
      if (std::optional<Choice> choice = choice_of(trial, task, spaces, true))
        choices.push_back(std::move(*choice));
    }
    return choices;
  }

  // The log has none of them as a winner.
  WrongSchedules wrong_schedules(const Task& task) const {
    WrongSchedules wrong;
    if (!source_) return wrong;
    v1::Filter filter = filter_;
    filter.clear_threads();
    filter.add_tasks(task.text);
    source_->trials(filter, [&](const v1::Trial& trial) {
      if (trial.status() == status::kWrongResult && permits(trial.conditions())) {
        wrong.add(trial.candidate().schedule(), trial.revision());
      }
    });
    return wrong;
  }

  std::optional<Choice> adapt(const Task& task, const std::vector<PinnedSpace>& spaces,
                              const WrongSchedules& wrong) {
    if (!source_) return std::nullopt;
    if (!models_) {
      std::vector<v1::Best> winners = source_->best(filter_);
      // The last are the first to be looked at.
      std::ranges::reverse(winners);
      keep_applicable(winners);
      std::ranges::reverse(winners);
      models_ = tuned_tasks(std::move(winners), reader_);
    }
    for (const size_t nearest : nearest_tasks(task.definition, *models_)) {
      const TunedTask& model = (*models_)[nearest];
      const SearchPoint& winner = *model.winners.front().point;
      const PinnedSpace* space = space_named(spaces, winner.template_name);
      if (!space) continue;
      Candidate candidate = space->candidate(winner.config);
      if (!can_compile(candidate, wrong)) continue;
      return Choice{Choice::Source::adapted,
                    std::move(candidate.schedule),
                    space->space.name(),
                    std::move(candidate.config),
                    0,
                    model.overall.task()};
    }
    return std::nullopt;
  }

 private:
  template <typename Record>
  std::optional<Choice> choice_of(const Record& record, const Task& task,
                                  const std::vector<PinnedSpace>& spaces, bool restricted) {
    const PointPtr point = record.task() == task.text ? reader_.point_of(record) : nullptr;
    if (!point) return std::nullopt;
    const PinnedSpace* space = space_named(spaces, point->template_name);
    if (restricted && !(space && space->allows(point->config))) return std::nullopt;
    // A record may need more than this machine's driver can load.
    if (check(task.definition, point->schedule, target_)) return std::nullopt;
    return Choice{Choice::Source::tuned, point->schedule, point->template_name, point->config,
                  record.time_us()};
  }

  // Those that were verified whole. The newest revision's come first, and of those the fastest.
  std::vector<v1::Trial> good_trials(const Task& task) const {
    v1::Filter filter = filter_;
    filter.add_tasks(task.text);
    const WrongSchedules wrong = wrong_schedules(task);
    std::vector<v1::Trial> trials;
    source_->trials(filter, [&](const v1::Trial& trial) {
      if (trial.time_us() > 0 && !trial.partial() &&
          !wrong.bars(trial.candidate().schedule(), trial.revision())) {
        trials.push_back(trial);
      }
    });
    std::ranges::stable_sort(trials, [](const v1::Trial& a, const v1::Trial& b) {
      return std::pair(b.revision(), a.time_us()) < std::pair(a.revision(), b.time_us());
    });
    keep_applicable(trials);
    return trials;
  }

  bool permits(const v1::Conditions& conditions) const {
    return target_.allow_tf32 || !conditions.tf32();
  }

  // Those under matching conditions come first.
  template <typename Record>
  void keep_applicable(std::vector<Record>& records) const {
    std::erase_if(records, [&](const Record& record) {
      const v1::Conditions& conditions = record.conditions();
      const bool on_device = device_.empty() ? names_device(filter_.device(), conditions.device())
                                             : conditions.device() == device_;
      return !permits(conditions) || !on_device;
    });
    std::ranges::stable_sort(records, {}, [&](const Record& record) {
      return std::pair(record.conditions().tf32() != target_.allow_tf32,
                       record.conditions().cold_weights() != cold_weights_);
    });
  }

  LogSource* source_;
  RecordReader reader_;
  Target target_;
  bool cold_weights_;
  v1::Filter filter_;
  // Empty if no device at hand or in the winners fits.
  std::string device_;
  std::vector<v1::Best> winners_;
  std::optional<std::vector<TunedTask>> models_;
};

Choice untuned(const Task& task, const std::vector<PinnedSpace>& spaces,
               const WrongSchedules& wrong) {
  for (const PinnedSpace& space : spaces) {
    Candidate candidate = space.candidate({});
    if (!can_compile(candidate, wrong)) continue;
    return {Choice::Source::untuned, std::move(candidate.schedule), space.space.name(),
            std::move(candidate.config)};
  }
  if (const std::optional<std::string> misfit = spaces.front().candidate({}).rejection) {
    throw InputError("--config does not fit " + task.text + ": " + *misfit);
  }
  throw std::runtime_error("the log shows that the untuned schedule of " + task.text +
                           " gives a wrong result; `opsmith tune` looks for another");
}

// If `narrowed`, only a record that belongs to the spaces `own` will do.
Choice choose_fixed(Records& records, const Task& task, const std::vector<PinnedSpace>& own,
                    bool narrowed) {
  const bool pinned = !own.front().pins.empty();
  std::optional<Choice> choice = records.hit(task, own, pinned || narrowed);
  const WrongSchedules wrong = choice ? WrongSchedules() : records.wrong_schedules(task);
  if (!choice && !pinned) choice = records.adapt(task, own, wrong);
  return choice ? std::move(*choice) : untuned(task, own, wrong);
}

Choice choose_ranged(const Task& task, const std::vector<SampleRecords>& samples,
                     const Target& target, bool cold_weights) {
  const std::vector<Choice> variants = choose_variants(task, samples, target, cold_weights);
  Choice choice{Choice::Source::tuned, variants.back().schedule, variants.back().template_name,
                variants.back().config};
  choice.variants = variants;
  bool all_hit = true;
  for (const SampleRecords& records : samples) {
    const Choice& own = records.choices.front();
    all_hit = all_hit && own.source == Choice::Source::tuned;
    if (own.source == Choice::Source::untuned) continue;
    choice.adapted_from = own.adapted_from.empty() ? records.sample.task.text : own.adapted_from;
  }
  if (!all_hit)
    choice.source = choice.adapted_from.empty() ? Choice::Source::untuned : Choice::Source::adapted;
  return choice;
}

}  // namespace

std::vector<Choice> choose_schedules(const WorkloadTasks& workload, const Lookup& lookup) {
  const Target& target = lookup.target;
  const FixedTasks fixed(workload.tasks, lookup.typical, target.backend);
  std::vector<std::vector<Space>> offered;
  for (const Task& task : fixed.tasks) offered.push_back(spaces_for(task.definition, target));
  std::vector<std::vector<PinnedSpace>> spaces = restricted_spaces(offered, lookup.restriction);
  const bool cold_weights =
      lookup.cold_weights.value_or(are_cold(weights_of(workload), target.caches));
  Records records(fixed.tasks, lookup, cold_weights);

  const auto choose = [&](size_t at, bool is_sample) {
    // A task that the chosen template does not apply to must still be compiled.
    if (spaces[at].empty()) spaces[at] = restricted_spaces({offered[at]}, {}).front();
    return choose_fixed(records, fixed.tasks[at], spaces[at],
                        is_sample || spaces[at].size() < offered[at].size());
  };
  std::vector<Choice> choices;
  for (size_t at = 0; at < workload.tasks.size(); ++at) {
    std::vector<SampleRecords> known;
    for (const RangeSample& sample : fixed.samples[at]) {
      const size_t place = fixed.starts[at] + known.size();
      std::vector<Choice> own = {choose(place, true)};
      if (own[0].source == Choice::Source::tuned)
        std::ranges::move(records.rivals(sample.task, spaces[place]), std::back_inserter(own));
      known.push_back(
          {sample, spaces[place], std::move(own), records.wrong_schedules(sample.task)});
    }
    choices.push_back(known.empty()
                          ? choose(fixed.starts[at], false)
                          : choose_ranged(workload.tasks[at], known, target, cold_weights));
  }
  return choices;
}

std::vector<Choice> untuned_variants(const Task& task, const Typical& typical,
                                     const Target& target) {
  return choose_schedules({{task}, {1}}, {.target = target, .typical = typical})[0].variants;
}

Plan plan_with(const Partition& partition, const std::vector<Task>& tasks,
               const std::vector<Choice>& choices, const Target& target) {
  return make_plan(partition, target, [&](const Task& task) -> std::vector<Variant> {
    for (size_t index = 0; index < tasks.size(); ++index) {
      if (tasks[index].text != task.text) continue;
      std::vector<Variant> variants;
      for (const Choice& variant : choices[index].variants)
        variants.push_back({variant.schedule, variant.up_to});
      return variants.empty() ? std::vector<Variant>{{choices[index].schedule}} : variants;
    }
    return {{default_schedule(task.definition, target)}};
  });
}

}  // namespace opsmith
