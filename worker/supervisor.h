#pragma once

#include <chrono>
#include <list>
#include <mutex>
#include <optional>

#include "opsmith/v1/work.pb.h"
#include "worker/child_process.h"
#include "worker/wire.h"

namespace opsmith {

// Runs leases in a long-lived child, which it replaces after a crash, a hang or a device fault.
// Such a failure costs only the lease that caused it. Only `submit` is for other threads.
class Supervisor {
 public:
  // Starts `command`, which must call `run_child`. Throws if the child has no device. A child
  // that holds more than `most_mib` of memory is killed; 0 means most of the machine's.
  explicit Supervisor(std::vector<std::string> command, int64_t most_mib = 0);

  const v1::Hello& hello() const { return hello_; }
  void submit(v1::Lease lease);
  // Works for a moment, and returns the results that came. Throws if no child can be kept alive.
  std::vector<v1::Result> poll();
  bool is_idle();
  // Forgets every lease.
  void clear();

 private:
  struct Entry {
    v1::Lease lease;
    bool sent = false;
    // It was under way when a child crashed. It runs alone now, so that a second crash is its own.
    bool suspect = false;
    Say phase = Say::resting;
    double phase_seconds = 0;
  };
  void feed();
  void receive();
  void count_time();
  void after_crash(const char* status, const std::string& cause);
  void fail(std::list<Entry>::iterator entry, const char* status, const std::string& message);
  void drop_child();

  std::vector<std::string> command_;
  int64_t most_mib_;
  v1::Hello hello_;
  std::optional<ChildProcess> child_;
  std::list<Entry> entries_;
  std::vector<v1::Result> results_;
  std::chrono::steady_clock::time_point counted_until_;
  double silent_seconds_ = 0;
  int unexplained_deaths_ = 0;

  std::mutex mutex_;
  std::vector<v1::Lease> submitted_;
  Descriptor doorbell_;
};

}  // namespace opsmith
