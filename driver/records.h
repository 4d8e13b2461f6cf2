#pragma once

#include "compiler/graph/partition.h"
#include "store/log.h"
#include "store/omissions.h"
#include "tuner/point.h"

// What a log's rows mean to this build.
namespace opsmith {

// Throw InputError.
Target target_of(const v1::Conditions& conditions);
// With the caches that the job's workers report, if they do.
Target target_of(const v1::Job& job);
TaskSummary summary_of(const std::string& task);

v1::Candidate to_message(const SearchPoint& point);
// Of this moment and this revision, and as yet without an outcome.
v1::Trial trial_of(const std::string& task, const v1::Conditions& conditions,
                   const SearchPoint& point);
// Microseconds since 1970.
int64_t now_us();

// Reads records strictly, and guesses at nothing. For one thread.
class RecordReader {
 public:
  // `source` names the log in notices.
  RecordReader(std::string source, Tell tell)
      : source_(std::move(source)), omissions_(std::move(tell)) {}

  // Null, with a notice, if this build cannot read the record, or if its schedule does not fit its
  // task and target.
  PointPtr point_of(const v1::Trial& trial);
  PointPtr point_of(const v1::Best& best);
  // The same, but it need not fit: a trial that is only listed or copied is history.
  PointPtr readable_point_of(const v1::Trial& trial);
  // Those that have a point, with their schedules in canonical form. The next winner of a task
  // takes the title of one that is left out.
  std::vector<v1::Best> usable(std::vector<v1::Best> winners);
  // Of a record that has a point. Valid until the next call of any member.
  const Definition& definition_of(const std::string& task);

 private:
  template <typename Record>
  PointPtr read(const Record& record, const std::string& status, bool must_fit);

  const Target& target_for(const v1::Conditions& conditions);

  std::string source_;
  Omissions omissions_;
  std::map<std::string, Definition> definitions_;
  std::map<std::tuple<std::string, int, bool>, Target> targets_;
};

// Another source's winners that this build can use, and its trials that it can read, with their
// schedules in canonical form.
class UsableRecords : public LogSource {
 public:
  UsableRecords(std::unique_ptr<LogSource> source, RecordReader reader)
      : source_(std::move(source)), reader_(std::move(reader)) {}

  std::vector<v1::Best> best(const v1::Filter& filter) override;
  void trials(const v1::Filter& filter, const TrialVisitor& visit) override;
  std::vector<v1::Job> jobs() override { return source_->jobs(); }

 private:
  std::unique_ptr<LogSource> source_;
  RecordReader reader_;
};

// A task under one set of conditions, whose knobs may suit another.
struct TunedTask {
  v1::Best overall;
  Definition definition;
  // One for each template, the overall one first.
  std::vector<Timed> winners;
};
// The last few hundred tasks of `winners`, which are in a log's order. The newest comes first.
std::vector<TunedTask> tuned_tasks(std::vector<v1::Best> winners, RecordReader& reader);
// The indices of those that are like `definition`, nearest first.
std::vector<size_t> nearest_tasks(const Definition& definition,
                                  const std::vector<TunedTask>& tuned);

}  // namespace opsmith
