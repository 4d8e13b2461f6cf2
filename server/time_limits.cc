#include "server/time_limits.h"

#include "compiler/graph/partition.h"
#include "compiler/lower/placement.h"

namespace opsmith {
namespace {

// Far below what any default schedule reaches, even on a busy machine.
constexpr double kSlowestCpuOperationsASecond = 2e8;
constexpr double kSlowestGpuOperationsASecond = 2e10;
constexpr double kSlowestBytesASecond = 5e7;
// To verify a kernel and to time it.
constexpr double kCallsInATrial = 4;
// Once a task has a time, running may take this share of the timeout, and this many calls.
constexpr double kRunShareOfTimeout = 0.1;
constexpr double kRunLimitInCalls = 200;
// If that passes the timeout, a candidate may still be this many times as slow as the best.
constexpr double kSlowestRival = 5;
// In trials, for each entrant: the harder verification, and the first rounds.
constexpr double kTrialsInAPlayoff = 4 + kFewestPlayoffRounds;

}  // namespace

TimeLimits::TimeLimits(const v1::Job& job, const std::string& task)
    : timeout_(job.options().timeout_seconds()), grows_(!job.timeout_given()) {
  const Task parsed = parse_task(task);
  const bool on_cpu = job.conditions().target().starts_with("cpu");
  call_seconds_ = operation_count(parsed.plain) /
                  (on_cpu ? kSlowestCpuOperationsASecond : kSlowestGpuOperationsASecond);
  check_seconds_ += static_cast<double>(bytes_in_use(parsed.definition)) / kSlowestBytesASecond;
}

void TimeLimits::apply(const Assignment& assignment, v1::Lease& lease) const {
  const double entrants = lease.schedules_size();
  const double slowest_trial = grows_ ? kCallsInATrial * call_seconds_ + check_seconds_ : 0;
  lease.set_compile_limit_seconds(timeout_ * entrants);
  lease.set_baseline_limit_seconds(kTrialsInAPlayoff * slowest_trial);
  const double best_seconds = assignment.fastest_us * 1e-6;
  if (assignment.is_playoff()) {
    const double call_seconds = assignment.fastest_us == kFailed ? call_seconds_ : best_seconds;
    const double timing_seconds = std::max(kPlayoffTimingSeconds, kCallsInATrial * call_seconds);
    return lease.set_run_limit_seconds(
        entrants * kTrialsInAPlayoff * std::max(timeout_, slowest_trial) +
        kSlowestRival * kPlayoffOvertime * assignment.timings * timing_seconds);
  }
  double longest = timeout_;
  if (grows_ && assignment.fastest_us == kFailed) {
    longest = std::max(longest, slowest_trial);
  } else if (grows_) {
    longest = std::max(longest, kCallsInATrial * kSlowestRival * best_seconds + check_seconds_);
  }
  lease.set_run_limit_seconds(std::min(
      longest, kRunShareOfTimeout * timeout_ + kRunLimitInCalls * best_seconds + check_seconds_));
}

void TimeLimits::apply_to_probes(v1::Lease& lease) const {
  const double slowest_trial = kCallsInATrial * call_seconds_ + check_seconds_;
  lease.set_compile_limit_seconds(timeout_ * (1 + lease.probes_size()));
  lease.set_run_limit_seconds((kTrialsInAPlayoff + lease.probes_size()) *
                              std::max(timeout_, slowest_trial));
}

}  // namespace opsmith
