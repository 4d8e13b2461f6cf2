#include "server/fleet.h"

#include <algorithm>

#include "store/status.h"
#include "store/text.h"

namespace opsmith {
namespace {

// A lease that keeps being lost may be what kills its workers. It first travels alone, so that it
// takes no others with it, and is then retired.
constexpr int kLossesToTravelAlone = 2;
constexpr int kLossesToRetire = 4;

// "cpu" or "cuda".
std::string kind_of(const std::string& target) { return target.substr(0, target.find(':')); }

bool can_time(const v1::Hello& worker, const std::string& target, int threads) {
  return kind_of(worker.target()) == kind_of(target) && worker.threads() >= threads;
}

bool fits(const v1::Hello& worker, const v1::Conditions& conditions) {
  return worker.device() == conditions.device() &&
         can_time(worker, conditions.target(), conditions.threads());
}

}  // namespace

int64_t Fleet::join(const v1::Hello& hello) {
  const std::lock_guard lock(mutex_);
  members_[++joined_].hello = hello;
  changed_.notify_all();
  return joined_;
}

Fleet::Queues* Fleet::due_for(const Member& member) {
  const auto alone = [](const Offer& offer) { return offer.losses >= kLossesToTravelAlone; };
  if (member.draining || member.held.size() >= member.hello.capacity()) return nullptr;
  if (!member.held.empty() && alone(member.held.begin()->second)) return nullptr;
  Queues* due = nullptr;
  for (auto& [job, queues] : jobs_) {
    if (queues.offers.empty() || !fits(member.hello, queues.offers[0].lease.conditions())) continue;
    if (!due || queues.last_served < due->last_served) due = &queues;
  }
  return due && alone(due->offers.front()) && !member.held.empty() ? nullptr : due;
}

std::optional<v1::Lease> Fleet::next_lease(int64_t worker, Wait wait) {
  std::unique_lock lock(mutex_);
  Member& member = members_.at(worker);
  Queues* due = nullptr;
  if (!changed_.wait_for(lock, wait, [&] { return (due = due_for(member)) != nullptr; })) return {};
  const v1::Lease lease = due->offers.front().lease;
  member.held[lease.id()] = std::move(due->offers.front());
  due->offers.pop_front();
  due->last_served = ++served_;
  changed_.notify_all();
  return lease;
}

void Fleet::complete(int64_t worker, v1::Result result) {
  const std::lock_guard lock(mutex_);
  Member& member = members_.at(worker);
  const auto held = member.held.extract(result.lease());
  if (!held) return;
  ++member.completed;
  const auto job = jobs_.find(held.mapped().job);
  if (job != jobs_.end()) job->second.results.push_back(std::move(result));
  changed_.notify_all();
}

void Fleet::drain(int64_t worker) {
  const std::lock_guard lock(mutex_);
  members_.at(worker).draining = true;
}

void Fleet::leave(int64_t worker) {
  const std::lock_guard lock(mutex_);
  Member member = std::move(members_.extract(worker).mapped());
  for (auto held = member.held.rbegin(); held != member.held.rend(); ++held) {
    Offer& offer = held->second;
    const auto job = jobs_.find(offer.job);
    if (job == jobs_.end()) continue;
    offer.losses += !member.draining;
    if (offer.losses < kLossesToRetire) {
      job->second.offers.push_front(std::move(offer));
      continue;
    }
    v1::Result& result = job->second.results.emplace_back();
    result.set_lease(offer.lease.id());
    result.set_status(status::kWorkerLost);
    result.set_message(std::to_string(offer.losses) + " workers were lost while they held it");
  }
  changed_.notify_all();
}

std::optional<v1::Conditions> Fleet::match(const v1::JobOptions& options) const {
  const std::lock_guard lock(mutex_);
  std::vector<const v1::Hello*> able;
  std::vector<std::string> devices;
  for (const auto& [id, member] : members_) {
    if (member.draining || !can_time(member.hello, options.target(), options.threads())) continue;
    able.push_back(&member.hello);
    devices.push_back(member.hello.device());
  }
  const std::string device = pick_device(devices, options.device_model());
  std::erase_if(able, [&](const v1::Hello* worker) { return worker->device() != device; });
  if (able.empty()) return std::nullopt;
  const v1::Hello& least = **std::ranges::min_element(able, {}, &v1::Hello::threads);
  v1::Conditions conditions;
  conditions.set_target(options.target() == kind_of(options.target()) ? least.target()
                                                                      : options.target());
  conditions.set_device(device);
  conditions.set_threads(options.threads() > 0 ? options.threads() : least.threads());
  conditions.set_tf32(options.tf32());
  conditions.set_cold_weights(options.cold_weights());
  return conditions;
}

int Fleet::capacity(const v1::Conditions& conditions) const {
  const std::lock_guard lock(mutex_);
  int total = 0;
  for (const auto& [id, member] : members_) {
    if (!member.draining && fits(member.hello, conditions)) total += member.hello.capacity();
  }
  return total;
}

uint64_t Fleet::offer(int64_t job, v1::Lease lease) {
  const std::lock_guard lock(mutex_);
  lease.set_id(++offered_);
  jobs_[job].offers.push_back({job, std::move(lease)});
  changed_.notify_all();
  return offered_;
}

std::optional<v1::Result> Fleet::next_result(int64_t job, Wait wait) {
  std::unique_lock lock(mutex_);
  std::deque<v1::Result>& results = jobs_[job].results;
  const int64_t joined = joined_;
  changed_.wait_for(lock, wait, [&] { return !results.empty() || joined_ != joined; });
  if (results.empty()) return std::nullopt;
  v1::Result result = std::move(results.front());
  results.pop_front();
  return result;
}

void Fleet::withdraw(int64_t job) {
  const std::lock_guard lock(mutex_);
  jobs_.erase(job);
  changed_.notify_all();
}

std::vector<v1::Worker> Fleet::workers() const {
  const std::lock_guard lock(mutex_);
  std::vector<v1::Worker> workers;
  for (const auto& [id, member] : members_) {
    v1::Worker& worker = workers.emplace_back();
    worker.set_id(id);
    worker.set_name(member.hello.name());
    worker.set_target(member.hello.target());
    worker.set_device(member.hello.device());
    worker.set_threads(member.hello.threads());
    worker.set_limits(member.hello.limits());
    worker.set_state(member.draining ? "draining" : member.held.empty() ? "idle" : "busy");
    worker.set_completed(member.completed);
  }
  return workers;
}

}  // namespace opsmith
