#pragma once

#include "driver/history.h"
#include "server/fleet.h"
#include "server/time_limits.h"

namespace opsmith {

// A bound job's search, joined to the fleet and the log. For one thread.
class JobSearch {
 public:
  // Takes up `job` where the log leaves it, and keeps its progress up to date from then on.
  JobSearch(v1::Job& job, Log& log, Fleet& fleet);
  ~JobSearch();

  // Offers leases until `capacity` are under way. False if none is: the search is over.
  bool top_up(int capacity);
  // Counts the result in the job. Throws InputError if it says that the device cannot run the
  // target.
  void absorb(const v1::Result& result);
  // Logs the trials counted so far. Until then the job must not be shown.
  void commit();
  bool is_committed() const { return uncommitted_.empty(); }

  // Why the search, which is over and committed, failed; empty if it did not.
  std::string failure() const;
  // If it did not: why it left some of its budget, and whether its winners are in doubt.
  std::string remarks() const;
  // Notes which tasks' bests were never verified in a playoff, and so are not published.
  void abandon();

 private:
  v1::Lease lease_for(const Assignment& assignment) const;
  void absorb_trial(const Assignment& assignment, const v1::Result& result);
  void absorb_playoff(const Assignment& assignment, const v1::Result& result);
  void reject(int task, const SearchPoint& entrant, const std::string& message);
  void update_progress(int task);
  std::string why_it_ended() const;

  v1::Job& job_;
  Log& log_;
  Fleet& fleet_;
  Search search_;
  std::map<uint64_t, Assignment> under_way_;
  std::vector<TimeLimits> limits_;
  // As `memory_traffic`, by task.
  std::vector<double> traffic_;
  bool asked_for_limits_ = false;
  std::vector<v1::Trial> uncommitted_;
  std::string playoff_failure_;
};

}  // namespace opsmith
