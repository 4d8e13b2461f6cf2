#include "driver/records.h"

#include <chrono>
#include <cmath>

#include "compiler/algorithms/algorithm.h"
#include "compiler/base/error.h"
#include "compiler/codegen/revision.h"
#include "compiler/codegen/targets.h"
#include "compiler/lower/lower.h"
#include "store/status.h"
#include "tuner/similarity.h"

namespace opsmith {
namespace {

// Each costs a parse.
constexpr size_t kMostTunedTasks = 300;
constexpr size_t kMostDefinitionsKept = 2000;

template <typename Record>
void require_fields(const Record& record, const std::string& status) {
  const v1::Conditions& conditions = record.conditions();
  if (!record.has_candidate()) throw InputError("it is damaged");
  if (conditions.target().empty() || conditions.device().empty() || conditions.threads() < 1 ||
      record.candidate().template_name().empty() || status.empty() || record.revision() < 1) {
    throw InputError("it lacks its target, device, threads, template, status or revision");
  }
  if (status == status::kOk && !(std::isfinite(record.time_us()) && record.time_us() > 0)) {
    throw InputError("its time is not a positive number");
  }
}

bool same_series(const v1::Best& a, const v1::Best& b) {
  return a.task() == b.task() && a.conditions() == b.conditions();
}

}  // namespace

Target target_of(const v1::Conditions& conditions) {
  Target target = parse_target(conditions.target(), conditions.threads());
  target.allow_tf32 = conditions.tf32();
  return target;
}

Target target_of(const v1::Job& job) {
  Target target = target_of(job.conditions());
  const v1::Caches& caches = job.caches();
  if (caches.first() > 0 && caches.second() > 0 && caches.last() > 0)
    target.caches = {caches.first(), caches.second(), caches.last()};
  return target;
}

TaskSummary summary_of(const std::string& task) {
  const Task parsed = parse_task(task);
  return {parsed.ops, operation_count(parsed.plain)};
}

v1::Candidate to_message(const SearchPoint& point) {
  v1::Candidate candidate;
  candidate.set_template_name(point.template_name);
  candidate.mutable_config()->insert(point.config.begin(), point.config.end());
  candidate.set_schedule(point.text);
  return candidate;
}

v1::Trial trial_of(const std::string& task, const v1::Conditions& conditions,
                   const SearchPoint& point) {
  v1::Trial trial;
  trial.set_task(task);
  *trial.mutable_conditions() = conditions;
  *trial.mutable_candidate() = to_message(point);
  trial.set_logged_at_us(now_us());
  trial.set_revision(kCodegenRevision);
  return trial;
}

int64_t now_us() {
  using namespace std::chrono;
  return duration_cast<microseconds>(system_clock::now().time_since_epoch()).count();
}

const Definition& RecordReader::definition_of(const std::string& task) {
  if (const auto known = definitions_.find(task); known != definitions_.end()) return known->second;
  if (definitions_.size() == kMostDefinitionsKept) definitions_.clear();
  return definitions_[task] = parse_task(task).definition;
}

const Target& RecordReader::target_for(const v1::Conditions& conditions) {
  const std::tuple key(conditions.target(), conditions.threads(), conditions.tf32());
  if (const auto known = targets_.find(key); known != targets_.end()) return known->second;
  return targets_[key] = target_of(conditions);
}

template <typename Record>
PointPtr RecordReader::read(const Record& record, const std::string& status, bool must_fit) {
  const v1::Candidate& candidate = record.candidate();
  try {
    require_fields(record, status);
    const Definition& definition = definition_of(record.task());
    Schedule schedule = parse_schedule(candidate.schedule());
    const Target& target = target_for(record.conditions());
    for (const AlgorithmStep& step : schedule.algorithms) algorithm_of(step);
    if (const auto misfit = must_fit ? check(definition, schedule, target) : std::nullopt) {
      throw InputError("its schedule does not fit: " + *misfit);
    }
    std::string text = to_json(schedule);
    return std::make_shared<const SearchPoint>(
        SearchPoint{candidate.template_name(),
                    {candidate.config().begin(), candidate.config().end()},
                    std::move(schedule),
                    std::move(text)});
  } catch (const InputError& error) {
    omissions_.add(source_, record.task(), error.what());
    return nullptr;
  }
}

PointPtr RecordReader::point_of(const v1::Trial& trial) {
  return read(trial, trial.status(), true);
}

PointPtr RecordReader::readable_point_of(const v1::Trial& trial) {
  return read(trial, trial.status(), false);
}

PointPtr RecordReader::point_of(const v1::Best& best) { return read(best, status::kOk, true); }

std::vector<v1::Best> RecordReader::usable(std::vector<v1::Best> winners) {
  std::vector<v1::Best> kept;
  for (auto best = winners.begin(); best != winners.end(); ++best) {
    if (const PointPtr point = point_of(*best)) {
      best->mutable_candidate()->set_schedule(point->text);
      kept.push_back(std::move(*best));
    } else if (best->overall() && best + 1 != winners.end() && same_series(*best, best[1])) {
      best[1].set_overall(true);
    }
  }
  return kept;
}

std::vector<v1::Best> UsableRecords::best(const v1::Filter& filter) {
  return reader_.usable(source_->best(filter));
}

void UsableRecords::trials(const v1::Filter& filter, const TrialVisitor& visit) {
  source_->trials(filter, [&](v1::Trial trial) {
    const PointPtr point = reader_.readable_point_of(trial);
    if (!point) return;
    trial.mutable_candidate()->set_schedule(point->text);
    visit(trial);
  });
}

std::vector<TunedTask> tuned_tasks(std::vector<v1::Best> winners, RecordReader& reader) {
  std::vector<TunedTask> tuned;
  while (!winners.empty() && tuned.size() < kMostTunedTasks) {
    auto first = winners.end() - 1;
    while (first != winners.begin() && same_series(first[-1], *first)) --first;
    TunedTask task;
    for (auto best = first; best != winners.end(); ++best) {
      const PointPtr point = reader.point_of(*best);
      if (!point) continue;
      if (task.winners.empty()) task = {*best, reader.definition_of(best->task())};
      task.winners.push_back({point, best->time_us()});
    }
    if (!task.winners.empty()) tuned.push_back(std::move(task));
    winners.erase(first, winners.end());
  }
  return tuned;
}

std::vector<size_t> nearest_tasks(const Definition& definition,
                                  const std::vector<TunedTask>& tuned) {
  std::vector<const Definition*> definitions;
  for (const TunedTask& other : tuned) definitions.push_back(&other.definition);
  return similar_tasks(definition, definitions);
}

}  // namespace opsmith
