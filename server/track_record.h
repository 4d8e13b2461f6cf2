#pragma once

#include <chrono>
#include <string>

namespace opsmith {

// Tells a broken worker from a run of bad candidates. A check is a lease that has already succeeded
// on the same kind of device.
class TrackRecord {
 public:
  using Time = std::chrono::steady_clock::time_point;

  void succeeded(bool was_check) {
    if (was_check || !is_set_aside()) *this = {};
  }
  void failed() { ++failures_in_a_row_; }
  // It failed a check, or a lease that another worker then completed.
  void failed_known_good(const std::string& cause, Time now) {
    cause_ = cause;
    if (++strikes_ >= kPatience) next_check_ = now + kRest;
  }

  bool has_just_failed() const { return failures_in_a_row_ > 0; }
  // It should get nothing but checks.
  bool is_in_doubt() const { return failures_in_a_row_ >= kPatience || is_set_aside(); }
  bool is_due_for_check(Time now) const { return is_in_doubt() && now >= next_check_; }
  bool is_set_aside() const { return strikes_ >= kPatience; }
  // Of its latest failure of a known-good kernel.
  const std::string& cause() const { return cause_; }

 private:
  static constexpr int kPatience = 3;
  static constexpr std::chrono::seconds kRest{30};

  int failures_in_a_row_ = 0;
  int strikes_ = 0;
  std::string cause_;
  Time next_check_;
};

}  // namespace opsmith
