#include "server/coordinator.h"

#include <fmt/core.h>

#include "compiler/base/error.h"
#include "server/history.h"
#include "server/submission.h"
#include "worker/notice.h"

namespace opsmith {
namespace {

// Each has a thread, and a search in memory.
constexpr size_t kMostUnfinishedJobs = 256;

}  // namespace

void Coordinator::resume_all() {
  const std::lock_guard lock(mutex_);
  for (const int64_t id : log_.job_ids(true)) start(*log_.job(id));
}

v1::Job Coordinator::submit(v1::SubmitJobRequest request) {
  const std::string& request_id = request.request_id();
  v1::Job job = plan_job(std::move(*request.mutable_workload()), request.options());
  if (const std::optional<v1::Conditions> conditions = fleet_.match(job.options())) {
    *job.mutable_conditions() = *conditions;
    task_setups(job);
  }

  const std::lock_guard lock(mutex_);
  if (const std::optional<int64_t> id = log_.job_of_request(request_id)) {
    return start(*log_.job(*id));
  }
  std::erase_if(runners_, [](const auto& entry) { return entry.second->is_done(); });
  if (std::optional<v1::Job> twin = unfinished_twin(job)) {
    job = std::move(*twin);
  } else if (runners_.size() >= kMostUnfinishedJobs) {
    throw std::runtime_error(
        fmt::format("the coordinator already has {} unfinished jobs; wait for "
                    "one, or cancel one",
                    kMostUnfinishedJobs));
  } else {
    job.set_id(log_.add_job(job));
  }
  if (!request_id.empty()) log_.remember_request(request_id, job.id());
  return start(job);
}

std::optional<v1::Job> Coordinator::unfinished_twin(const v1::Job& job) {
  for (const int64_t id : log_.job_ids(true)) {
    const v1::Job other = *log_.job(id);
    const bool both_bound = job.has_conditions() && other.has_conditions();
    if (!is_same_work(job, other) || (both_bound && job.conditions() != other.conditions()))
      continue;
    // One that failed because the log could not be written is still unfinished there.
    if (runners_.contains(id) && has_ended(runners_[id]->status())) {
      if (runners_[id]->is_done()) continue;
      runners_.erase(id);
    }
    return other;
  }
  return std::nullopt;
}

v1::Job Coordinator::start(const v1::Job& job) {
  if (has_ended(job)) return job;
  std::shared_ptr<JobRunner>& runner = runners_[job.id()];
  if (!runner) {
    notice(fmt::format("job {} starts: {}", job.id(), job.name()));
    runner = std::make_shared<JobRunner>(job, log_, fleet_);
  }
  return runner->status();
}

std::shared_ptr<JobRunner> Coordinator::runner(int64_t job) {
  const std::lock_guard lock(mutex_);
  const auto found = runners_.find(job);
  return found == runners_.end() ? nullptr : found->second;
}

std::optional<v1::Job> Coordinator::status(int64_t job, std::chrono::milliseconds wait) {
  if (const std::shared_ptr<JobRunner> running = runner(job)) return running->status(wait);
  return log_.job(job);
}

void Coordinator::cancel(int64_t job) {
  if (const std::shared_ptr<JobRunner> running = runner(job)) running->cancel();
}

}  // namespace opsmith
