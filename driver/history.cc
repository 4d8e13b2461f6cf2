#include "driver/history.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "compiler/codegen/revision.h"
#include "driver/seeds.h"
#include "driver/workload.h"
#include "store/status.h"

namespace opsmith {
namespace {

// Of the tuned tasks, the nearest lend their winners, and the first few of those their latest
// trials too.
constexpr size_t kNearestForEachTask = 3;
constexpr size_t kMostTeachers = 6;
constexpr int64_t kTrialsOfEachTeacher = 120;
constexpr size_t kMostTrialsOfAnotherRevision = 1000;

double time_of(const v1::Trial& trial) { return trial.time_us() > 0 ? trial.time_us() : kFailed; }

// Another revision's times are never compared with this one's. They teach the model as if they were
// another task's, and its fastest points are timed again.
void add_other_revisions(std::map<int, std::vector<Timed>> by_revision, TaskSetup& task,
                         RelatedTask& earlier) {
  if (by_revision.empty()) return;
  const std::vector<Timed>& newest = by_revision.rbegin()->second;
  earlier.trials.assign(newest.end() - std::min(newest.size(), kMostTrialsOfAnotherRevision),
                        newest.end());
  for (auto entry = by_revision.rbegin(); entry != by_revision.rend(); ++entry) {
    std::ranges::stable_sort(entry->second, {}, &Timed::time_us);
    for (const Timed& trial : entry->second) {
      if (trial.time_us == kFailed) break;
      task.veterans.push_back(trial.point);
      if (earlier.winners.empty()) earlier.winners.push_back(trial);
    }
  }
}

// Returns the task as other revisions knew it.
RelatedTask recall_task(Log& log, RecordReader& reader, v1::Job& job, const std::string& text,
                        TaskSetup& task) {
  RelatedTask earlier{task.definition};
  int64_t published_at_us = 0;
  for (const v1::Best& best : log.winners(text, job.conditions())) {
    const PointPtr point = reader.point_of(best);
    if (!point) continue;
    const bool comparable = best.revision() == kCodegenRevision;
    task.winners.push_back({point, comparable ? best.time_us() : kFailed});
    if (!comparable) earlier.winners.push_back({point, best.time_us()});
    published_at_us = std::max(published_at_us, best.logged_at_us());
  }
  task.wrong = log.wrong_schedules(text, job.conditions()).barred(kCodegenRevision);
  std::map<int, std::vector<Timed>> by_revision;
  for (const v1::Trial& trial : log.latest_trials(text, job.conditions(), INT64_MAX)) {
    const bool own = trial.job() == job.id();
    if (own) count_failure(job, trial);
    const Timed timed{reader.point_of(trial), time_of(trial)};
    if (timed.point && trial.revision() == kCodegenRevision) {
      task.records.push_back({timed, own, !own && trial.logged_at_us() < published_at_us});
      continue;
    }
    task.earlier_trials += own;
    if (timed.point) by_revision[trial.revision()].push_back(timed);
  }
  add_other_revisions(std::move(by_revision), task, earlier);
  return earlier;
}

std::vector<TunedTask> tuned_by_others(Log& log, RecordReader& reader, const v1::Job& job) {
  std::set<std::string> own;
  for (const v1::TaskProgress& task : job.tasks()) own.insert(task.task());
  v1::Filter filter;
  filter.set_target(job.conditions().target());
  filter.set_device(job.conditions().device());
  filter.set_threads(job.conditions().threads());
  std::vector<v1::Best> winners = log.best(filter);
  std::erase_if(winners, [&](const v1::Best& best) {
    return own.contains(best.task()) && best.conditions() == job.conditions();
  });
  return tuned_tasks(std::move(winners), reader);
}

std::vector<RelatedTask> related_tasks(Log& log, RecordReader& reader, std::vector<TunedTask> tuned,
                                       const std::vector<TaskSetup>& tasks) {
  std::vector<size_t> chosen;
  const auto choose = [&](size_t other) {
    if (std::ranges::count(chosen, other) == 0) chosen.push_back(other);
  };
  for (const TaskSetup& task : tasks) {
    const std::vector<size_t> nearest = nearest_tasks(task.definition, tuned);
    std::for_each_n(nearest.begin(), std::min(nearest.size(), kNearestForEachTask), choose);
  }
  // Even another operator shows the model what this device likes.
  for (size_t other = 0; other < tuned.size() && chosen.size() < kMostTeachers; ++other) {
    choose(other);
  }
  std::vector<RelatedTask> related;
  for (const size_t other : chosen) {
    auto& [best, definition, winners] = tuned[other];
    related.push_back({std::move(definition), {}, std::move(winners)});
    if (related.size() > kMostTeachers) continue;
    for (const v1::Trial& trial :
         log.latest_trials(best.task(), best.conditions(), kTrialsOfEachTeacher)) {
      const PointPtr point = trial.revision() == best.revision() ? reader.point_of(trial) : nullptr;
      if (point) related.back().trials.push_back({point, time_of(trial)});
    }
  }
  return related;
}

}  // namespace

std::vector<TaskSetup> task_setups(const v1::Job& job) { return task_setups(job, target_of(job)); }

std::vector<TaskSetup> task_setups(const v1::Job& job, const Target& target) {
  std::vector<Task> tasks;
  for (const v1::TaskProgress& task : job.tasks()) tasks.push_back(parse_task(task.task()));
  const v1::JobOptions& options = job.options();
  auto spaces = spaces_of(
      tasks, target, {options.template_name(), {options.config().begin(), options.config().end()}});
  std::vector<TaskSetup> setups;
  for (int at = 0; at < tasks.size(); ++at) {
    const v1::TaskProgress& task = job.tasks(at);
    setups.push_back({.definition = std::move(tasks[at].definition),
                      .count = task.count(),
                      .spaces = std::move(spaces[at]),
                      .sample_of = task.sample().of(),
                      .weight = task.has_sample() ? task.sample().weight() : 1});
  }
  return setups;
}

void count_failure(v1::Job& job, const v1::Trial& trial) {
  if (trial.status() == status::kOk) return;
  if (job.failures().empty()) job.set_first_failure(trial.message());
  ++(*job.mutable_failures())[trial.status()];
}

std::vector<RelatedTask> recall(Log& log, RecordReader& reader, v1::Job& job,
                                std::vector<TaskSetup>& tasks) {
  job.clear_failures();
  std::vector<RelatedTask> related;
  for (int at = 0; at < job.tasks_size(); ++at) {
    RelatedTask earlier = recall_task(log, reader, job, job.tasks(at).task(), tasks[at]);
    if (!earlier.winners.empty()) related.push_back(std::move(earlier));
  }
  std::vector<TunedTask> tuned = tuned_by_others(log, reader, job);
  for (TaskSetup& task : tasks) {
    if (!task.winners.empty()) continue;
    for (const PinnedSpace& pinned : task.spaces)
      task.seeds[pinned.space.name()] = seeds_from_parts(task.definition, pinned.space, tuned);
  }
  std::ranges::move(related_tasks(log, reader, std::move(tuned), tasks),
                    std::back_inserter(related));
  return related;
}

}  // namespace opsmith
