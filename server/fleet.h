#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "compiler/ir/target.h"
#include "opsmith/v1/jobs.pb.h"
#include "opsmith/v1/work.pb.h"

namespace opsmith {

// The state of a worker that keeps failing known-good kernels.
constexpr const char* kSetAside = "set_aside";

// The connected workers, and the leases on their way between them and the jobs. Each lease that is
// offered gets exactly one result, whatever happens to workers. Safe to use from several threads.
class Fleet {
 public:
  using Wait = std::chrono::milliseconds;
  using Clock = std::chrono::steady_clock;

  explicit Fleet(std::function<Clock::time_point()> now = Clock::now);
  ~Fleet();

  // For a worker's connection. `join` returns the id that the others take. Throws LimitError.
  int64_t join(const v1::Hello& hello);
  // Nothing if there is no lease for it for that long, or as soon as it has left.
  std::optional<v1::Lease> next_lease(int64_t worker, Wait wait);
  // A result for a lease that the worker does not hold is dropped. A failure goes to another worker
  // for a second opinion, if one fits.
  void complete(int64_t worker, v1::Result result);
  void drain(int64_t worker);
  // Its leases go to others.
  void leave(int64_t worker);

  // Gives the job its conditions and its workers' target. False if no worker fits its options.
  // Throws InputError if several devices do.
  bool bind(v1::Job& job) const;
  // How many leases a bound job should have under way; 0 if no worker fits.
  int capacity(const v1::Job& job) const;
  // A bound job's target, less what the driver of any of its workers cannot load.
  Target loadable_target(const v1::Job& job) const;
  // Returns the id that it gave the lease.
  uint64_t offer(const v1::Job& job, v1::Lease lease);
  // Returns early, with nothing, when a worker joins.
  std::optional<v1::Result> next_result(int64_t job, Wait wait);
  // Forgets the job's leases and results.
  void withdraw(int64_t job);

  std::vector<v1::Worker> workers() const;
  struct Totals {
    // Now.
    int64_t queued = 0;
    int64_t held = 0;
    // So far.
    int64_t lost = 0;
    double busy_seconds = 0;
  };
  Totals totals() const;

 private:
  struct Offer;
  struct Member;
  struct Queues;
  struct Pool;

  Queues& queues_of(int64_t job);
  // Hands out every lease that a worker has room for.
  void dispatch();
  // Null if none has room for the job's first offer.
  Member* taker_for(const Queues& queues) const;
  bool has_fresh_eyes(const Queues& queues, const Offer& offer) const;
  void give(Member& member, Offer offer);
  void give_check_if_due(Member& member);
  void settle(Member& member, Offer offer, v1::Result result);

  std::function<Clock::time_point()> now_;
  mutable std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<Member>> members_;
  std::map<int64_t, std::unique_ptr<Queues>> jobs_;
  // By device and target.
  std::map<std::pair<std::string, std::string>, std::unique_ptr<Pool>> pools_;
  int64_t joined_ = 0;
  uint64_t offered_ = 0;
  Totals totals_;
};

}  // namespace opsmith
