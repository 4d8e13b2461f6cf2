#include "server/job_search.h"

#include <fmt/format.h>

#include <cmath>

#include "compiler/base/error.h"
#include "compiler/codegen/revision.h"
#include "compiler/execute/bench.h"
#include "driver/changes.h"
#include "server/nearness.h"
#include "service/notice.h"
#include "service/turns.h"
#include "store/status.h"

namespace opsmith {
namespace {

constexpr int kMostSearchThreads = 4;
// A job must fit in one message.
constexpr int kMostNotices = 100;
// A kernel this much slower than the best needs no exact time.
constexpr double kClearLoser = 1.4;
// A job that has had this share of its time has kept to it.
constexpr double kNearlyAll = 0.9;
constexpr double kMomentSeconds = 3;

Search resume_search(v1::Job& job, Log& log, const Fleet& fleet) {
  std::vector<TaskSetup> tasks = task_setups(job, fleet.loadable_target(job));
  RecordReader reader(log.name(), [&](const std::string& notice) {
    warn("record_left_out", notice, {{"job", job.id()}});
    if (job.notices_size() < kMostNotices && std::ranges::count(job.notices(), notice) == 0) {
      job.add_notices(notice);
    }
  });
  const std::vector<RelatedTask> related = recall(log, reader, job, tasks);
  const v1::JobOptions& options = job.options();
  return Search(tasks, related,
                {target_of(job), options.strategy(), options.seed(), options.trials(),
                 options.seconds(), std::min(kMostSearchThreads, open_device("cpu").target.threads),
                 Turns::prolong_cores, job.conditions().cold_weights()});
}

bool is_time(double time_us) { return std::isfinite(time_us) && time_us > 0; }

std::optional<PlayoffResult> playoff_of(const v1::Result& result, size_t entrants) {
  const PlayoffResult playoff{{result.times_us().begin(), result.times_us().end()},
                              result.winner(),
                              result.noise(),
                              {result.contenders().begin(), result.contenders().end()}};
  const auto is_winner = [&](const v1::Rejection& wrong) {
    return wrong.entrant() == playoff.winner;
  };
  const bool sound = std::ranges::none_of(result.rejections(), is_winner) &&
                     result.status() == status::kOk && playoff.times_us.size() == entrants &&
                     std::ranges::all_of(playoff.times_us,
                                         [](double time) { return time == 0 || is_time(time); }) &&
                     playoff.winner >= 0 && playoff.winner < entrants &&
                     playoff.times_us[playoff.winner] > 0 &&
                     (playoff.noise == 0 || is_time(playoff.noise));
  return sound ? std::optional(playoff) : std::nullopt;
}

// Of a playoff that failed as a whole.
std::string cause_of(const v1::Result& result) {
  if (result.status() != status::kOk) return result.status() + ": " + result.message();
  if (result.rejections().empty()) return "a worker reported invalid times";
  return fmt::format("{}: {}", status::kWrongResult, result.rejections(0).message());
}

// Measuring the device's limits takes some tenths of a second.
bool can_spare_a_moment(const v1::Job& job) {
  const v1::JobOptions& options = job.options();
  return job.seconds() > kMomentSeconds && options.timeout_seconds() > kMomentSeconds &&
         (options.seconds() == 0 || options.seconds() - job.seconds() > kMomentSeconds);
}

double known(double time_us) { return time_us == kFailed ? 0 : time_us; }

}  // namespace

JobSearch::JobSearch(v1::Job& job, Log& log, Fleet& fleet)
    : job_(job), log_(log), fleet_(fleet), search_(resume_search(job, log, fleet)) {
  job_.set_trials(0);
  for (int task = 0; task < job_.tasks_size(); ++task) {
    limits_.emplace_back(job_, job_.tasks(task).task());
    traffic_.push_back(memory_traffic(parse_task(job_.tasks(task).task()).definition, job_));
    update_progress(task);
    job_.set_trials(job_.trials() + job_.tasks(task).trials());
  }
}

JobSearch::~JobSearch() { fleet_.withdraw(job_.id()); }

bool JobSearch::top_up(int capacity) {
  while (under_way_.size() < capacity) {
    std::optional<Assignment> assignment = search_.next(job_.seconds());
    if (!assignment) break;
    v1::Lease lease = lease_for(*assignment);
    lease.set_measure_limits(can_spare_a_moment(job_) && job_.peak_gflops() == 0 &&
                             !std::exchange(asked_for_limits_, true));
    const uint64_t id = fleet_.offer(job_, std::move(lease));
    under_way_.emplace(id, std::move(*assignment));
  }
  if (!under_way_.empty()) return true;
  for (int task = 0; task < job_.tasks_size(); ++task) update_progress(task);
  return false;
}

v1::Lease JobSearch::lease_for(const Assignment& assignment) const {
  v1::Lease lease;
  lease.set_task(job_.tasks(assignment.task).task());
  *lease.mutable_conditions() = job_.conditions();
  for (const PointPtr& entrant : assignment.lineup.entrants) lease.add_schedules(entrant->text);
  if (assignment.is_playoff()) {
    lease.mutable_playoff()->set_favoured(assignment.lineup.favoured);
    lease.mutable_playoff()->set_timings(assignment.timings);
    for (const PointPtr& entrant : assignment.lineup.entrants)
      lease.mutable_playoff()->add_templates(entrant->template_name);
  } else {
    lease.set_give_up_above_us(kClearLoser * known(assignment.fastest_us));
  }
  limits_[assignment.task].apply(assignment, lease);
  return lease;
}

void JobSearch::absorb(const v1::Result& result) {
  if (result.status() == status::kUnsupported) throw InputError(result.message());
  const Assignment assignment = std::move(under_way_.extract(result.lease()).mapped());
  if (is_time(result.peak_gflops()) && is_time(result.bandwidth_gbs())) {
    job_.set_peak_gflops(result.peak_gflops());
    job_.set_bandwidth_gbs(result.bandwidth_gbs());
  }
  assignment.is_playoff() ? absorb_playoff(assignment, result) : absorb_trial(assignment, result);
  update_progress(assignment.task);
}

void JobSearch::commit() {
  log_.add_trials(uncommitted_, job_.seconds());
  uncommitted_.clear();
}

void JobSearch::absorb_trial(const Assignment& assignment, const v1::Result& result) {
  const SearchPoint& point = *assignment.lineup.entrants.front();
  v1::Trial& trial = uncommitted_.emplace_back(
      trial_of(job_.tasks(assignment.task).task(), job_.conditions(), point));
  trial.set_job(job_.id());
  if (result.status() != status::kOk && !result.status().empty()) {
    trial.set_status(result.status());
    trial.set_message(result.message());
  } else if (result.times_us_size() == 1 && is_time(result.times_us(0))) {
    trial.set_status(status::kOk);
    trial.set_time_us(result.times_us(0));
    trial.set_partial(result.partial());
  } else {
    trial.set_status(status::kInvalidTime);
    trial.set_message(fmt::format("a worker reported [{}] us", fmt::join(result.times_us(), ", ")));
  }
  job_.set_trials(job_.trials() + 1);
  count_failure(job_, trial);
  search_.record_trial(assignment, trial.status() == status::kOk ? trial.time_us() : kFailed);
  if (trial.status() == status::kWrongResult) search_.disqualify(assignment.task, point);
}

void JobSearch::reject(int task, const SearchPoint& entrant, const std::string& message) {
  v1::Trial wrong = trial_of(job_.tasks(task).task(), job_.conditions(), entrant);
  wrong.set_status(status::kWrongResult);
  wrong.set_message("in a playoff, " + message);
  log_.reject(wrong);
  count_failure(job_, wrong);
  search_.disqualify(task, entrant);
}

void JobSearch::absorb_playoff(const Assignment& assignment, const v1::Result& result) {
  commit();
  const std::vector<PointPtr>& entrants = assignment.lineup.entrants;
  std::optional<PlayoffResult> playoff = playoff_of(result, entrants.size());
  if (!playoff) playoff_failure_ = cause_of(result);
  for (const v1::Rejection& wrong : result.rejections()) {
    if (wrong.entrant() < 0 || wrong.entrant() >= entrants.size()) continue;
    reject(assignment.task, *entrants[wrong.entrant()], wrong.message());
    if (playoff) playoff->times_us[wrong.entrant()] = 0;
  }
  search_.record_playoff(assignment, playoff);
  if (!playoff) return;
  std::vector<v1::Best> winners;
  for (const Timed& winner : search_.task(assignment.task).standings().winners()) {
    v1::Best& best = winners.emplace_back();
    best.set_task(job_.tasks(assignment.task).task());
    *best.mutable_conditions() = job_.conditions();
    *best.mutable_candidate() = to_message(*winner.point);
    best.set_time_us(winner.time_us);
    best.set_overall(winners.size() == 1);
    best.set_logged_at_us(now_us());
    best.set_revision(kCodegenRevision);
  }
  log_.publish(winners, known(search_.task(assignment.task).standings().default_us()));
}

void JobSearch::update_progress(int task) {
  const TaskSearch& search = search_.task(task);
  const Timed best = search.standings().best();
  v1::TaskProgress& progress = *job_.mutable_tasks(task);
  progress.set_trials(search.trials());
  progress.set_default_us(known(search.standings().default_us()));
  progress.set_best_us(known(best.time_us));
  progress.clear_best();
  if (best.point) *progress.mutable_best() = to_message(*best.point);
  progress.set_note(search.note());
  const PointPtr& standard = search.standings().default_point();
  progress.set_confirmed(standard && search.standings().has_played());
  progress.set_changes(standard && best.point ? changes_between(*standard, *best.point) : "");
  set_nearness(progress, traffic_[task], job_);
}

std::string JobSearch::failure() const {
  bool any_ran = false;
  for (int task = 0; task < job_.tasks_size(); ++task) {
    const v1::TaskProgress& progress = job_.tasks(task);
    const bool ran = progress.best_us() > 0;
    any_ran = any_ran || ran;
    if (!ran && progress.trials() > 0) {
      const v1::Trial last = log_.latest_trials(progress.task(), job_.conditions(), 1).at(0);
      return fmt::format("every trial failed for {}, the last with {}: {}", progress.task(),
                         last.status(), last.message());
    }
    if (ran && !search_.task(task).standings().has_played()) {
      return fmt::format("re-timing failed for {}: {}", progress.task(), playoff_failure_);
    }
  }
  return any_ran ? "" : "nothing could be measured: " + job_.tasks(0).note();
}

std::string JobSearch::why_it_ended() const {
  const int64_t trials = job_.options().trials();
  const double seconds = job_.options().seconds();
  if (trials > 0 && job_.trials() >= trials) return "";
  const std::string spent =
      trials > 0 ? fmt::format("{} of {}", job_.trials(), trials) : std::to_string(job_.trials());
  bool exhausted = true;
  for (int task = 0; task < job_.tasks_size(); ++task) {
    exhausted = exhausted && search_.task(task).is_exhausted();
  }
  if (exhausted) {
    return fmt::format("it ended after {} trials, because every space is exhausted", spent);
  }
  if (seconds == 0) return fmt::format("it ended after {} trials, because gains stopped", spent);
  if (job_.seconds() < kNearlyAll * seconds) {
    return fmt::format(
        "it ended after {:.1f} of {:.1f} s, too late for another trial and the last playoffs",
        job_.seconds(), seconds);
  }
  return trials > 0 ? fmt::format("it ended after {} trials, because its time ran out", spent) : "";
}

std::string JobSearch::remarks() const {
  const std::string ending = why_it_ended();
  int doubtful = 0;
  for (int task = 0; task < job_.tasks_size(); ++task) {
    doubtful += search_.task(task).standings().is_in_doubt();
  }
  if (doubtful == 0) return ending;
  return fmt::format(
      "{}{}timings were too noisy to tell the fastest kernel of {} of {} tasks; the machine may be "
      "busy, and another job on a quiet one settles it",
      ending, ending.empty() ? "" : "; ", doubtful, job_.tasks_size());
}

void JobSearch::abandon() {
  for (int task = 0; task < job_.tasks_size(); ++task) {
    if (!job_.tasks(task).has_best() || search_.task(task).standings().has_played()) continue;
    job_.mutable_tasks(task)->set_note("its fastest trial had no playoff, and is not published");
  }
}

}  // namespace opsmith
