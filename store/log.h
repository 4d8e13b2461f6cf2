#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "opsmith/v1/jobs.pb.h"

namespace opsmith {

class LogFile;

// Winners and trials, from a file or from a coordinator. They are as they were stored, so this
// build may not be able to use them all. A damaged one comes without its candidate.
class LogSource {
 public:
  using TrialVisitor = std::function<void(const v1::Trial&)>;

  virtual ~LogSource() = default;
  // By task and conditions, the overall winner first.
  virtual std::vector<v1::Best> best(const v1::Filter& filter) = 0;
  // Oldest first, and never all in memory.
  virtual void trials(const v1::Filter& filter, const TrialVisitor& visit) = 0;
  // Oldest first. An export has none.
  virtual std::vector<v1::Job> jobs() { return {}; }
};

// Told again and again what is in a writer's way. Returns whether to go on waiting.
using Waiter = std::function<bool(const std::string& obstacle, bool is_news)>;

// What the log keeps beside a task's text, which it does not parse.
struct TaskSummary {
  std::vector<std::string> ops;
  double operations = 0;
};
using Summarizer = std::function<TaskSummary(const std::string& task)>;

// The schedules that gave a wrong result for one task. Verification changes with the code
// generator, so a verdict holds against its own revision and earlier ones, and not against later.
class WrongSchedules {
 public:
  void add(const std::string& schedule, int revision);
  bool bars(const std::string& schedule, int revision) const;
  std::vector<std::string> barred(int revision) const;

 private:
  std::map<std::string, int> revisions_;
};

// The tuning log. Safe to use from several threads. A write is on the disk when it returns, and one
// that throws has changed nothing. Any member may throw LogError or DamagedLog. Schedules are
// compared as text, so writers give them in canonical form.
class Log : public LogSource {
 public:
  // Those who `write` take turns. One who would `serve` neither waits for them nor is waited for.
  enum class Access { read, write, serve };

  // Writing creates a missing log, converts one of an older format, and needs `summarize` for new
  // tasks. Reading changes nothing. Throws InputError, with the file untouched, if it is no log, is
  // of a newer format, or is missing and to be read.
  Log(const std::filesystem::path& path, Access access, Summarizer summarize = {},
      Waiter waiter = {});
  ~Log() override;

  std::string name() const;
  std::vector<v1::Best> best(const v1::Filter& filter) override;
  void trials(const v1::Filter& filter, const TrialVisitor& visit) override;
  std::vector<v1::Job> jobs() override;
  // Of a task under exactly these conditions, the overall one first.
  std::vector<v1::Best> winners(const std::string& task, const v1::Conditions& conditions);
  // The latest trials of the same, oldest first.
  std::vector<v1::Trial> latest_trials(const std::string& task, const v1::Conditions& conditions,
                                       int64_t most);
  // On this target and device. A record that they bar neither is nor becomes a winner.
  WrongSchedules wrong_schedules(const std::string& task, const v1::Conditions& conditions);

  // One job's trials, in one commit. Also notes how long the job has run.
  void add_trials(const std::vector<v1::Trial>& trials, double job_seconds);
  // A wrong result of a schedule that passed before. It replaces the status of its trial, or if it
  // has none here becomes one.
  void reject(const v1::Trial& wrong);
  // Replaces the winners of one task under one set of conditions. `default_us`, unless 0, is the
  // default's time in the same playoff.
  void publish(const std::vector<v1::Best>& winners, double default_us = 0);

  // Returns the new job's id.
  int64_t add_job(const v1::Job& job);
  void save_job(const v1::Job& job);
  std::optional<v1::Job> job(int64_t id);
  // For an id that the log itself gave.
  v1::Job listed_job(int64_t id);
  // Oldest first.
  std::vector<int64_t> job_ids(bool unfinished_only);
  void remember_request(const std::string& request_id, int64_t job);
  std::optional<int64_t> job_of_request(const std::string& request_id);

  struct Merged {
    int64_t trials = 0;
    int64_t winners = 0;
  };
  // Adds what is new in `source`, whose records have been checked, all or nothing. Of two winners
  // the newer revision's stays, or else the faster. One of this log's that is not usable gives way.
  Merged merge(
      LogSource& source,
      const std::function<bool(const v1::Best&)>& is_usable = [](const v1::Best&) { return true; });

  // What `add_trials` and `save_job` have committed since the log was opened.
  struct Written {
    // By status.
    std::map<std::string, int64_t> trials;
    std::map<v1::Job::State, int64_t> ended_jobs;
  };
  Written written();

 private:
  // As `winners`, for one who holds the lock.
  std::vector<v1::Best> select_winners(const std::string& task, const v1::Conditions& conditions);

  std::mutex mutex_;
  Written written_;
  std::unique_ptr<LogFile> file_;
};

bool has_ended(const v1::Job& job);
// "running", "done" and so on.
std::string state_name(v1::Job::State state);
bool operator==(const v1::Conditions& a, const v1::Conditions& b);

}  // namespace opsmith
