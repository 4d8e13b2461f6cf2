#include "server/fleet.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <set>

#include "compiler/base/error.h"
#include "compiler/codegen/targets.h"
#include "driver/records.h"
#include "driver/workload.h"
#include "server/limits.h"
#include "server/track_record.h"
#include "service/notice.h"
#include "store/status.h"
#include "store/text.h"

namespace opsmith {
namespace {

// A lease that keeps being lost may be what kills its workers. It first travels alone, so that it
// takes no others with it, and is then retired.
constexpr int kLossesToTravelAlone = 2;
constexpr int kLossesToRetire = 4;
constexpr size_t kMostOpinions = 3;
// How long a job's leases are taken to be until some have come back, and how many it then averages.
constexpr double kUsualLeaseSeconds = 0.1;
constexpr double kLeaseMemory = 8;
constexpr int64_t kNoJob = 0;

// "cpu" or "cuda".
std::string kind_of(const std::string& target) { return target.substr(0, target.find(':')); }

bool has_a_time(const v1::Result& result) {
  return result.status() == status::kOk && std::ranges::any_of(result.times_us(), [](double time) {
           return std::isfinite(time) && time > 0;
         });
}

std::string cause_of(const v1::Result& failure) {
  if (failure.status() == status::kOk) return status::kInvalidTime;
  return failure.status() + ": " + failure.message();
}

}  // namespace

struct Fleet::Offer {
  // kNoJob for a check.
  int64_t job = kNoJob;
  v1::Lease lease;
  // How many workers were lost while they held it.
  int losses = 0;
  // The workers that failed it, and how.
  std::map<int64_t, std::string> failures;

  bool travels_alone() const { return losses >= kLossesToTravelAlone; }
};

// What workers with the same device and target have in common.
struct Fleet::Pool {
  // The latest trial that succeeded, by its threads.
  std::map<int, v1::Lease> known_good;
  // How far its jobs' `served_seconds` have come. One that had nothing to offer catches up.
  double served_seconds = 0;
};

struct Fleet::Queues {
  // Null until its first offer.
  Pool* pool = nullptr;
  int threads = 0;
  std::deque<Offer> offers;
  std::deque<v1::Result> results;
  std::condition_variable changed;
  // The job that has had the least of the workers' time goes first.
  double served_seconds = 0;
  double lease_seconds = kUsualLeaseSeconds;
};

struct Fleet::Member {
  int64_t id = 0;
  v1::Hello hello;
  Pool* pool = nullptr;
  std::map<uint64_t, Offer> held;
  // Those of `held` that have not been sent.
  std::deque<uint64_t> unsent;
  std::condition_variable changed;
  Clock::time_point busy_since;
  TrackRecord record;
  bool draining = false;
  bool gone = false;
  int64_t completed = 0;

  bool is_available() const { return !draining && !record.is_set_aside(); }
  bool fits(const Queues& job) const {
    return pool == job.pool && hello.threads() >= job.threads && is_available();
  }
  // Null if there is none that it could run.
  const v1::Lease* known_good() const {
    const auto beyond = pool->known_good.upper_bound(hello.threads());
    return beyond == pool->known_good.begin() ? nullptr : &std::prev(beyond)->second;
  }
  bool has_room_for(const Offer& offer) const {
    if (record.is_in_doubt() && known_good()) return false;
    return held.empty() || (held.size() < hello.capacity() && !offer.travels_alone() &&
                            !held.begin()->second.travels_alone());
  }
  std::string complaint() const { return "it keeps failing known-good kernels: " + record.cause(); }
  void blame(const std::string& cause, Clock::time_point now) {
    const bool was_set_aside = record.is_set_aside();
    record.failed_known_good(cause, now);
    if (was_set_aside || !record.is_set_aside()) return;
    warn("worker_set_aside", fmt::format("worker {} is set aside; {}", id, complaint()),
         {{"worker", id}, {"name", hello.name()}});
  }
};

Fleet::Fleet(std::function<Clock::time_point()> now) : now_(std::move(now)) {}

Fleet::~Fleet() = default;

int64_t Fleet::join(const v1::Hello& hello) {
  const std::lock_guard lock(mutex_);
  if (members_.size() >= kMostWorkers) {
    throw LimitError(fmt::format("the coordinator already has {} workers", kMostWorkers));
  }
  std::unique_ptr<Pool>& pool = pools_[{hello.device(), hello.target()}];
  if (!pool) pool = std::make_unique<Pool>();
  const auto member = std::make_shared<Member>();
  member->id = ++joined_;
  member->hello = hello;
  member->pool = pool.get();
  members_[member->id] = member;
  dispatch();
  for (const auto& [job, queues] : jobs_) queues->changed.notify_one();
  return member->id;
}

bool Fleet::has_fresh_eyes(const Queues& queues, const Offer& offer) const {
  return std::ranges::any_of(members_, [&](const auto& entry) {
    return entry.second->fits(queues) && !offer.failures.contains(entry.first);
  });
}

Fleet::Member* Fleet::taker_for(const Queues& queues) const {
  const Offer& offer = queues.offers.front();
  const bool only_fresh = !offer.failures.empty() && has_fresh_eyes(queues, offer);
  Member* taker = nullptr;
  for (const auto& [id, member] : members_) {
    if (taker && member->held.size() >= taker->held.size()) continue;
    if (only_fresh && offer.failures.contains(id)) continue;
    if (member->fits(queues) && member->has_room_for(offer)) taker = member.get();
  }
  return taker;
}

void Fleet::dispatch() {
  std::vector<Queues*> waiting;
  for (const auto& [job, queues] : jobs_) {
    if (!queues->offers.empty()) waiting.push_back(queues.get());
  }
  while (!waiting.empty()) {
    Queues& due = **std::ranges::min_element(waiting, {}, &Queues::served_seconds);
    Member* taker = taker_for(due);
    if (taker) {
      due.pool->served_seconds = std::max(due.pool->served_seconds, due.served_seconds);
      due.served_seconds += due.lease_seconds;
      give(*taker, std::move(due.offers.front()));
      due.offers.pop_front();
    } else if (due.offers.front().travels_alone() && has_fresh_eyes(due, {})) {
      // Other jobs must let a worker run dry for it.
      std::erase_if(waiting, [&](const Queues* other) { return other->pool == due.pool; });
    }
    if (!taker || due.offers.empty()) std::erase(waiting, &due);
  }
}

void Fleet::give(Member& member, Offer offer) {
  if (member.held.empty()) member.busy_since = now_();
  const uint64_t id = offer.lease.id();
  member.held.emplace(id, std::move(offer));
  member.unsent.push_back(id);
  member.changed.notify_one();
}

void Fleet::give_check_if_due(Member& member) {
  if (!member.held.empty() || member.draining || !member.record.is_due_for_check(now_())) return;
  if (const v1::Lease* known_good = member.known_good()) {
    Offer check{.lease = *known_good};
    check.lease.set_id(++offered_);
    give(member, std::move(check));
  }
}

std::optional<v1::Lease> Fleet::next_lease(int64_t worker, Wait wait) {
  std::unique_lock lock(mutex_);
  if (!members_.contains(worker)) return std::nullopt;
  const std::shared_ptr<Member> member = members_[worker];
  give_check_if_due(*member);
  member->changed.wait_for(lock, wait, [&] { return member->gone || !member->unsent.empty(); });
  if (member->gone || member->unsent.empty()) return std::nullopt;
  const uint64_t id = member->unsent.front();
  member->unsent.pop_front();
  return member->held.at(id).lease;
}

void Fleet::complete(int64_t worker, v1::Result result) {
  const std::lock_guard lock(mutex_);
  Member& member = *members_.at(worker);
  if (std::ranges::count(member.unsent, result.lease()) > 0) return;
  const auto held = member.held.extract(result.lease());
  if (!held) return;
  ++member.completed;
  const Clock::time_point now = now_();
  const std::chrono::duration<double> took = now - std::exchange(member.busy_since, now);
  totals_.busy_seconds += took.count();
  if (const auto job = jobs_.find(held.mapped().job); job != jobs_.end()) {
    job->second->lease_seconds += (took.count() - job->second->lease_seconds) / kLeaseMemory;
  }
  settle(member, std::move(held.mapped()), std::move(result));
  give_check_if_due(member);
  dispatch();
}

void Fleet::settle(Member& member, Offer offer, v1::Result result) {
  const auto job = jobs_.find(offer.job);
  if (has_a_time(result)) {
    if (offer.job == kNoJob && member.record.is_set_aside()) {
      notice("worker_restored", fmt::format("worker {} passed its check, and is back", member.id),
             {{"worker", member.id}});
    }
    member.record.succeeded(offer.job == kNoJob);
    for (const auto& [other, cause] : offer.failures) {
      if (other != member.id && members_.contains(other)) members_[other]->blame(cause, now_());
    }
    if (offer.job != kNoJob && !offer.lease.has_playoff()) {
      member.pool->known_good[offer.lease.conditions().threads()].Swap(&offer.lease);
    }
  } else if (offer.job == kNoJob) {
    member.blame(cause_of(result), now_());
  } else if (result.status() != status::kUnsupported) {
    // A second failure decides, unless it comes from a worker that was failing anyway.
    const bool confirmed = !offer.failures.empty() && !member.record.has_just_failed();
    member.record.failed();
    offer.failures[member.id] = cause_of(result);
    if (job != jobs_.end() && !confirmed && offer.failures.size() < kMostOpinions &&
        has_fresh_eyes(*job->second, offer)) {
      return job->second->offers.push_front(std::move(offer));
    }
  }
  if (job == jobs_.end()) return;
  job->second->results.push_back(std::move(result));
  job->second->changed.notify_one();
}

void Fleet::drain(int64_t worker) {
  const std::lock_guard lock(mutex_);
  members_.at(worker)->draining = true;
  dispatch();
}

void Fleet::leave(int64_t worker) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<Member> member = members_.extract(worker).mapped();
  member->gone = true;
  member->changed.notify_one();
  for (auto held = member->held.rbegin(); held != member->held.rend(); ++held) {
    Offer& offer = held->second;
    const auto job = jobs_.find(offer.job);
    if (job == jobs_.end()) continue;
    const bool lost = !member->draining && std::ranges::count(member->unsent, held->first) == 0;
    offer.losses += lost;
    totals_.lost += lost;
    if (offer.losses < kLossesToRetire) {
      job->second->offers.push_front(std::move(offer));
      continue;
    }
    v1::Result& result = job->second->results.emplace_back();
    result.set_lease(offer.lease.id());
    result.set_status(status::kWorkerLost);
    result.set_message(std::to_string(offer.losses) + " workers were lost while they held it");
    job->second->changed.notify_one();
  }
  dispatch();
}

bool Fleet::bind(v1::Job& job) const {
  const v1::JobOptions& options = job.options();
  const std::lock_guard lock(mutex_);
  std::vector<const v1::Hello*> able;
  std::vector<std::string> devices;
  for (const auto& [id, member] : members_) {
    const v1::Hello& hello = member->hello;
    if (!member->is_available() || kind_of(hello.target()) != kind_of(options.target()) ||
        hello.threads() < options.threads()) {
      continue;
    }
    able.push_back(&hello);
    devices.push_back(hello.device());
  }
  const std::string device = pick_device(devices, options.device_model());
  std::erase_if(able, [&](const v1::Hello* worker) { return worker->device() != device; });
  if (able.empty()) return false;

  std::set<std::string> targets;
  for (const v1::Hello* worker : able) targets.insert(worker->target());
  if (targets.size() > 1 && !targets.contains(options.target())) {
    throw InputError("several devices are named '{}'; choose one with --target: {}", device,
                     fmt::join(targets, ", "));
  }
  const std::string target = targets.size() > 1 ? options.target() : *targets.begin();
  std::erase_if(able, [&](const v1::Hello* worker) { return worker->target() != target; });
  const int threads = (*std::ranges::min_element(able, {}, &v1::Hello::threads))->threads();

  job.set_worker_target(target);
  v1::Conditions& conditions = *job.mutable_conditions();
  conditions.set_target(options.target() == kind_of(target) ? target : options.target());
  conditions.set_device(device);
  conditions.set_threads(options.threads() > 0 ? options.threads() : threads);
  conditions.set_tf32(options.tf32());
  *job.mutable_caches() = able.front()->caches();
  conditions.set_cold_weights(
      options.has_cold_weights()
          ? options.cold_weights()
          : are_cold({job.weight_bytes(), job.matrix_vector()}, target_of(job).caches));
  return true;
}

Target Fleet::loadable_target(const v1::Job& job) const {
  Target target = target_of(job);
  const std::lock_guard lock(mutex_);
  for (const auto& [id, member] : members_) {
    const v1::Hello& hello = member->hello;
    if (hello.device() == job.conditions().device())
      keep_loadable(target, hello.has_wgmma(), hello.has_mixed_wgmma());
  }
  return target;
}

int Fleet::capacity(const v1::Job& job) const {
  const std::lock_guard lock(mutex_);
  const auto pool = pools_.find({job.conditions().device(), job.worker_target()});
  if (pool == pools_.end()) return 0;
  const Queues need{pool->second.get(), job.conditions().threads()};
  int total = 0;
  for (const auto& [id, member] : members_) total += member->fits(need) * member->hello.capacity();
  // A job can only take its turn if it has a lease ready when a worker has room.
  const bool contested = std::ranges::any_of(jobs_, [&](const auto& other) {
    return other.first != job.id() && other.second->pool == need.pool;
  });
  return contested ? total + (total + 1) / 2 : total;
}

Fleet::Queues& Fleet::queues_of(int64_t job) {
  std::unique_ptr<Queues>& queues = jobs_[job];
  if (!queues) queues = std::make_unique<Queues>();
  return *queues;
}

uint64_t Fleet::offer(const v1::Job& job, v1::Lease lease) {
  const std::lock_guard lock(mutex_);
  const uint64_t id = ++offered_;
  lease.set_id(id);
  Queues& queues = queues_of(job.id());
  queues.pool = pools_.at({job.conditions().device(), job.worker_target()}).get();
  queues.threads = job.conditions().threads();
  queues.served_seconds = std::max(queues.served_seconds, queues.pool->served_seconds);
  queues.offers.push_back({job.id(), std::move(lease)});
  dispatch();
  return id;
}

std::optional<v1::Result> Fleet::next_result(int64_t job, Wait wait) {
  std::unique_lock lock(mutex_);
  Queues& queues = queues_of(job);
  const int64_t joined = joined_;
  queues.changed.wait_for(lock, wait, [&] { return !queues.results.empty() || joined_ != joined; });
  if (queues.results.empty()) return std::nullopt;
  v1::Result result = std::move(queues.results.front());
  queues.results.pop_front();
  return result;
}

void Fleet::withdraw(int64_t job) {
  const std::lock_guard lock(mutex_);
  jobs_.erase(job);
  dispatch();
}

std::vector<v1::Worker> Fleet::workers() const {
  const std::lock_guard lock(mutex_);
  std::vector<v1::Worker> workers;
  for (const auto& [id, member] : members_) {
    v1::Worker& worker = workers.emplace_back();
    worker.set_id(id);
    worker.set_name(member->hello.name());
    worker.set_target(member->hello.target());
    worker.set_device(member->hello.device());
    worker.set_threads(member->hello.threads());
    worker.set_limits(member->hello.limits());
    worker.set_state(member->draining ? "draining" : member->held.empty() ? "idle" : "busy");
    worker.set_completed(member->completed);
    if (!member->record.is_set_aside()) continue;
    worker.set_state(kSetAside);
    worker.set_message(member->complaint());
  }
  return workers;
}

Fleet::Totals Fleet::totals() const {
  const std::lock_guard lock(mutex_);
  Totals totals = totals_;
  for (const auto& [job, queues] : jobs_) totals.queued += std::ssize(queues->offers);
  for (const auto& [id, member] : members_) totals.held += std::ssize(member->held);
  return totals;
}

}  // namespace opsmith
