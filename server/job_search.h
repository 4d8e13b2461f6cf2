#pragma once

#include "server/fleet.h"
#include "server/history.h"

namespace opsmith {

// A bound job's search, joined to the fleet and the log. For one thread.
class JobSearch {
 public:
  // Takes up `job` where the log leaves it, and keeps its progress up to date from then on.
  JobSearch(v1::Job& job, Log& log, Fleet& fleet);
  ~JobSearch();

  // Offers leases until `capacity` are under way. False if none is: the search is over.
  bool top_up(int capacity);
  // Logs the result, and only then counts it. Throws InputError if it says that the device cannot
  // run the target.
  void absorb(const v1::Result& result);
  // Why the search, which is over, failed; empty if it did not.
  std::string failure() const;

 private:
  v1::Lease lease_for(const Assignment& assignment) const;
  void absorb_trial(const Assignment& assignment, const v1::Result& result);
  void absorb_playoff(const Assignment& assignment, const v1::Result& result);
  void update_progress(int task);

  v1::Job& job_;
  Log& log_;
  Fleet& fleet_;
  Search search_;
  std::map<uint64_t, Assignment> under_way_;
  std::string playoff_failure_;
};

}  // namespace opsmith
