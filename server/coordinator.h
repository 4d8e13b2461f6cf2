#pragma once

#include "server/job_runner.h"

namespace opsmith {

// The jobs of one log, of which it is the only writer. Safe to use from several threads.
class Coordinator {
 public:
  explicit Coordinator(const std::filesystem::path& log) : log_(log, Log::Access::write) {}

  // Takes up every unfinished job in the log.
  void resume_all();
  // `request` is whole. Throws InputError.
  v1::Job submit(v1::SubmitJobRequest request);
  // The job after `wait`, or as soon as it has ended. Nothing for an unknown id.
  std::optional<v1::Job> status(int64_t job, std::chrono::milliseconds wait = {});
  // It ends a moment later.
  void cancel(int64_t job);

  Log& log() { return log_; }
  Fleet& fleet() { return fleet_; }

 private:
  std::optional<v1::Job> unfinished_twin(const v1::Job& job);
  // Runs it unless it is running or has ended, and returns its status.
  v1::Job start(const v1::Job& job);
  std::shared_ptr<JobRunner> runner(int64_t job);

  Log log_;
  Fleet fleet_;
  std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<JobRunner>> runners_;
};

}  // namespace opsmith
