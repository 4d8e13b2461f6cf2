#include "driver/choice.h"

#include <algorithm>

#include "compiler/base/error.h"
#include "compiler/codegen/revision.h"
#include "compiler/lower/lower.h"
#include "driver/records.h"
#include "schedules/sample.h"
#include "store/status.h"
#include "store/text.h"

namespace opsmith {
namespace {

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
  // Settles the device, and loads the workload's winners.
  Records(const WorkloadTasks& workload, const Lookup& lookup)
      : source_(lookup.log),
        reader_(lookup.log_name, lookup.tell),
        target_(lookup.target),
        cold_weights_(are_cold(weights_of(workload), target_.caches)) {
    if (!source_ || workload.tasks.empty()) return;
    filter_.set_target(target_.name());
    filter_.set_threads(target_.threads);
    v1::Filter filter = filter_;
    for (const Task& task : workload.tasks) filter.add_tasks(task.text);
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
        const PointPtr point = record.task() == task.text ? reader_.point_of(record) : nullptr;
        if (!point) continue;
        const PinnedSpace* space = space_named(spaces, point->template_name);
        if (restricted && !(space && space->allows(point->config))) continue;
        // A record may need more than this machine's driver can load.
        if (check(task.definition, point->schedule, target_)) continue;
        return Choice{Choice::Source::tuned, point->schedule, point->template_name, point->config,
                      record.time_us()};
      }
      return std::nullopt;
    };
    if (std::optional<Choice> winner = first_allowed(winners_)) return winner;
    if (!restricted || device_.empty()) return std::nullopt;
    // No winner has the pinned values, so the fastest trial that has them stands in.
    return first_allowed(good_trials(task));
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

}  // namespace

std::vector<Choice> choose_schedules(const WorkloadTasks& workload, const Lookup& lookup) {
  const std::vector<Task>& tasks = workload.tasks;
  std::vector<std::vector<Space>> offered;
  for (const Task& task : tasks) offered.push_back(spaces_for(task.definition, lookup.target));
  std::vector<std::vector<PinnedSpace>> spaces = restricted_spaces(offered, lookup.restriction);
  Records records(workload, lookup);

  std::vector<Choice> choices;
  for (size_t at = 0; at < tasks.size(); ++at) {
    std::vector<PinnedSpace>& own = spaces[at];
    // A task that the chosen template does not apply to must still be compiled.
    if (own.empty()) own = restricted_spaces({offered[at]}, {}).front();
    const bool pinned = !own.front().pins.empty();
    std::optional<Choice> choice =
        records.hit(tasks[at], own, pinned || own.size() < offered[at].size());
    const WrongSchedules wrong = choice ? WrongSchedules() : records.wrong_schedules(tasks[at]);
    if (!choice && !pinned) choice = records.adapt(tasks[at], own, wrong);
    choices.push_back(choice ? std::move(*choice) : untuned(tasks[at], own, wrong));
  }
  return choices;
}

Plan plan_with(const Partition& partition, const std::vector<Task>& tasks,
               const std::vector<Choice>& choices, const Target& target) {
  return make_plan(partition, target, [&](const Task& task) -> std::vector<Variant> {
    for (size_t index = 0; index < tasks.size(); ++index) {
      if (tasks[index].text == task.text) return {{choices[index].schedule}};
    }
    return {{default_schedule(task.definition, target)}};
  });
}

}  // namespace opsmith
