#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <optional>

#include "opsmith/v1/jobs.pb.h"
#include "opsmith/v1/work.pb.h"

namespace opsmith {

// The connected workers, and the leases on their way between them and the jobs. Each lease that is
// offered gets exactly one result, whatever happens to workers. Safe to use from several threads.
class Fleet {
 public:
  using Wait = std::chrono::milliseconds;

  // For a worker's connection. `join` returns the id that the others take.
  int64_t join(const v1::Hello& hello);
  // Nothing if it has no room, or there is no lease for it, for that long.
  std::optional<v1::Lease> next_lease(int64_t worker, Wait wait);
  // A result for a lease that the worker does not hold is dropped.
  void complete(int64_t worker, v1::Result result);
  void drain(int64_t worker);
  // Its leases go to others.
  void leave(int64_t worker);

  // What a job with these options would be bound to; nothing if no worker fits. Throws InputError
  // if several devices do.
  std::optional<v1::Conditions> match(const v1::JobOptions& options) const;
  // How many leases the workers that fit can hold.
  int capacity(const v1::Conditions& conditions) const;
  // Returns the id that it gave the lease.
  uint64_t offer(int64_t job, v1::Lease lease);
  // Returns early, with nothing, when a worker joins.
  std::optional<v1::Result> next_result(int64_t job, Wait wait);
  // Forgets the job's leases and results.
  void withdraw(int64_t job);

  std::vector<v1::Worker> workers() const;

 private:
  struct Offer {
    int64_t job = 0;
    v1::Lease lease;
    // How many workers were lost while they held it.
    int losses = 0;
  };
  struct Member {
    v1::Hello hello;
    std::map<uint64_t, Offer> held;
    bool draining = false;
    int64_t completed = 0;
  };
  struct Queues {
    std::deque<Offer> offers;
    std::deque<v1::Result> results;
    uint64_t last_served = 0;
  };
  // The job whose turn it is with this worker, or null.
  Queues* due_for(const Member& member);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<int64_t, Member> members_;
  std::map<int64_t, Queues> jobs_;
  int64_t joined_ = 0;
  uint64_t offered_ = 0;
  uint64_t served_ = 0;
};

}  // namespace opsmith
