#include "store/log.h"

#include "compiler/graph/partition.h"
#include "store/log_file.h"
#include "store/status.h"
#include "store/text.h"
#include "store/wrong_schedules.h"

namespace opsmith {
namespace {

// The lock is let go between pages, so that a slow reader holds up no trial.
constexpr int64_t kPageRows = 1000;

// Both kinds of record are selected as `r`, starting with these columns.
constexpr const char* kSharedColumns =
    "SELECT t.text, s.target, s.device, s.threads, s.tf32, s.cold_weights, r.template, r.config, "
    "r.schedule, r.time_us, r.logged_at_us, r.revision, ";
constexpr int kFirstOwnColumn = 12;
constexpr const char* kJoins =
    " r JOIN series s ON s.id = r.series JOIN tasks t ON t.id = s.task WHERE 1";

template <typename Record>
Record read_record(const Query& row) {
  Record record;
  record.set_task(row.text(0));
  v1::Conditions& conditions = *record.mutable_conditions();
  conditions.set_target(row.text(1));
  conditions.set_device(row.text(2));
  conditions.set_threads(row.getColumn(3).getInt());
  conditions.set_tf32(row.getColumn(4).getInt() != 0);
  conditions.set_cold_weights(row.getColumn(5).getInt() != 0);
  record.set_time_us(row.getColumn(9).getDouble());
  record.set_logged_at_us(row.getColumn(10).getInt64());
  record.set_revision(row.getColumn(11).getInt());
  if (!row.is_text(1) || !row.is_text(2) || !row.is_text(6) || !row.is_json(7) || !row.is_json(8)) {
    return record;
  }
  v1::Candidate& candidate = *record.mutable_candidate();
  candidate.set_template_name(row.text(6));
  const auto config = config_from_json(row.text(7));
  candidate.mutable_config()->insert(config.begin(), config.end());
  candidate.set_schedule(row.text(8));
  return record;
}

std::string select_best() {
  return std::string(kSharedColumns) + "r.overall, t.operations / r.time_us / 1000 FROM winners" +
         kJoins;
}

constexpr const char* kWinnersOrder =
    " ORDER BY t.id, s.id, r.overall DESC, r.revision DESC, r.time_us";

std::vector<v1::Best> read_winners(Query rows) {
  std::vector<v1::Best> winners;
  while (rows.executeStep()) {
    v1::Best& best = winners.emplace_back(read_record<v1::Best>(rows));
    best.set_overall(rows.getColumn(kFirstOwnColumn).getInt() != 0);
    best.set_gflops(rows.getColumn(kFirstOwnColumn + 1).getDouble());
  }
  return winners;
}

std::string select_trials() {
  return std::string(kSharedColumns) +
         "r.id, r.job, r.status, r.message, r.partial FROM measurements" + kJoins;
}

v1::Trial read_trial(const Query& row) {
  auto trial = read_record<v1::Trial>(row);
  trial.set_job(row.getColumn(kFirstOwnColumn + 1).getInt64());
  trial.set_status(row.text(kFirstOwnColumn + 2));
  trial.set_message(row.text(kFirstOwnColumn + 3));
  trial.set_partial(row.getColumn(kFirstOwnColumn + 4).getInt() != 0);
  return trial;
}

// The log's operators that the filter names.
std::vector<std::string> ops_named(LogFile& file, const v1::Filter& filter) {
  std::vector<std::string> named;
  for (const std::string& name : filter.ops()) {
    Query ops = file.query("SELECT DISTINCT value FROM tasks, json_each(ops)");
    while (ops.executeStep()) {
      const std::string op = ops.getColumn(0).getString();
      if (is_name_of(name, op)) named.push_back(op);
    }
  }
  return named;
}

// `select`, narrowed by the filter, and then `tail`. `of_job` is the condition for its job.
Query filtered(LogFile& file, std::string select, const v1::Filter& filter,
               const std::string& of_job, const std::string& tail) {
  std::vector<std::string> values;
  const auto require = [&](bool given, const std::string& condition, std::string value) {
    if (!given) return;
    select += " AND " + condition;
    values.push_back(std::move(value));
  };
  require(!filter.tasks().empty(), "t.text IN (SELECT value FROM json_each(?))",
          json_list({filter.tasks().begin(), filter.tasks().end()}));
  require(!filter.ops().empty(),
          "EXISTS (SELECT 1 FROM json_each(t.ops) JOIN json_each(?) USING (value))",
          json_list(ops_named(file, filter)));
  require(!filter.target().empty(),
          "? IN (s.target, substr(s.target, 1, instr(s.target, ':') - 1))", filter.target());
  require(!filter.device().empty(), "instr(lower(s.device), lower(?))", filter.device());
  require(filter.threads() != 0, "s.threads = ?", std::to_string(filter.threads()));
  require(!filter.template_name().empty(), "r.template = ?", filter.template_name());
  require(filter.job() != 0, of_job, std::to_string(filter.job()));
  Query statement = file.query(select + tail);
  for (int at = 0; at < values.size(); ++at) statement.bind(at + 1, values[at]);
  return statement;
}

void update_job(LogFile& file, int64_t id, const v1::Job& job) {
  const std::string record = job.SerializeAsString();
  Query update = file.query("UPDATE jobs SET ended = ?1, seconds = ?2, record = ?4 WHERE id = ?3",
                            has_ended(job), job.seconds(), id);
  update.bind(4, record.data(), static_cast<int>(record.size()));
  update.exec();
}

}  // namespace

bool has_ended(const v1::Job& job) { return job.state() >= v1::Job::DONE; }

std::string state_name(v1::Job::State state) {
  std::string name = v1::Job::State_Name(state);
  std::ranges::transform(name, name.begin(), ::tolower);
  return name;
}

bool operator==(const v1::Conditions& a, const v1::Conditions& b) {
  return a.target() == b.target() && a.device() == b.device() && a.threads() == b.threads() &&
         a.tf32() == b.tf32() && a.cold_weights() == b.cold_weights();
}

Log::Log(const std::filesystem::path& path, Access access, Summarizer summarize, Waiter waiter)
    : file_(std::make_unique<LogFile>(path, access, std::move(summarize), std::move(waiter))) {}

Log::~Log() = default;

std::string Log::name() const { return file_->path(); }

std::vector<v1::Best> Log::best(const v1::Filter& filter) {
  const std::lock_guard lock(mutex_);
  return read_winners(filtered(*file_, select_best(), filter,
                               "s.id IN (SELECT series FROM measurements WHERE job = ?)",
                               kWinnersOrder));
}

std::vector<v1::Best> Log::winners(const std::string& task, const v1::Conditions& conditions) {
  const std::lock_guard lock(mutex_);
  return select_winners(task, conditions);
}

std::vector<v1::Best> Log::select_winners(const std::string& task,
                                          const v1::Conditions& conditions) {
  const std::optional<int64_t> series = file_->find_series(task, conditions);
  if (!series) return {};
  return read_winners(file_->query(select_best() + " AND r.series = ?" + kWinnersOrder, *series));
}

void Log::trials(const v1::Filter& filter, const TrialVisitor& visit) {
  for (int64_t last = 0;;) {
    std::vector<v1::Trial> page;
    {
      const std::lock_guard lock(mutex_);
      Query rows = filtered(*file_, select_trials(), filter, "r.job = ?",
                            " AND r.id > :last ORDER BY r.id LIMIT :most");
      rows.bind(":last", last);
      rows.bind(":most", kPageRows);
      while (rows.executeStep()) {
        page.push_back(read_trial(rows));
        last = rows.getColumn(kFirstOwnColumn).getInt64();
      }
    }
    for (const v1::Trial& trial : page) visit(trial);
    if (page.size() < kPageRows) return;
  }
}

std::vector<v1::Trial> Log::latest_trials(const std::string& task, const v1::Conditions& conditions,
                                          int64_t most) {
  const std::lock_guard lock(mutex_);
  std::vector<v1::Trial> trials;
  const std::optional<int64_t> series = file_->find_series(task, conditions);
  if (!series) return trials;
  Query rows = file_->query(
      select_trials() + " AND r.series = ? ORDER BY r.logged_at_us DESC, r.id DESC LIMIT ?",
      *series, most);
  while (rows.executeStep()) trials.push_back(read_trial(rows));
  std::reverse(trials.begin(), trials.end());
  return trials;
}

WrongSchedules Log::wrong_schedules(const std::string& task, const v1::Conditions& conditions) {
  const std::lock_guard lock(mutex_);
  return opsmith::wrong_schedules(*file_, task, conditions);
}

void Log::add_trials(const std::vector<v1::Trial>& trials, double job_seconds) {
  if (trials.empty()) return;
  const std::lock_guard lock(mutex_);
  file_->write([&] {
    for (const v1::Trial& trial : trials) {
      if (trial.status() == status::kWrongResult) disqualify(*file_, trial);
      file_->insert(file_->add_series(trial.task(), trial.conditions()), trial);
    }
    file_->run("UPDATE jobs SET seconds = ? WHERE id = ?", job_seconds, trials.front().job());
  });
  for (const v1::Trial& trial : trials) ++written_.trials[trial.status()];
}

void Log::reject(const v1::Trial& wrong) {
  const std::lock_guard lock(mutex_);
  file_->write([&] {
    disqualify(*file_, wrong);
    if (!opsmith::wrong_schedules(*file_, wrong.task(), wrong.conditions())
             .bars(wrong.candidate().schedule(), wrong.revision())) {
      file_->insert(file_->add_series(wrong.task(), wrong.conditions()), wrong);
    }
  });
}

void Log::publish(const std::vector<v1::Best>& winners, double default_us) {
  if (winners.empty()) return;
  const std::lock_guard lock(mutex_);
  file_->write([&] {
    const int64_t series = file_->add_series(winners[0].task(), winners[0].conditions());
    file_->run("DELETE FROM winners WHERE series = ?", series);
    if (default_us > 0) {
      file_->run("REPLACE INTO defaults VALUES (?, ?, ?)", series, winners[0].logged_at_us(),
                 default_us);
    }
    // Another job may have found one wrong since its playoff began.
    const WrongSchedules wrong =
        opsmith::wrong_schedules(*file_, winners[0].task(), winners[0].conditions());
    for (const v1::Best& best : winners) {
      if (!wrong.bars(best.candidate().schedule(), best.revision())) {
        file_->insert(series, best);
      }
    }
    fill_title(*file_, series);
  });
  file_->checkpoint();
}

int64_t Log::add_job(const v1::Job& job) {
  const std::lock_guard lock(mutex_);
  int64_t id = 0;
  file_->write([&] {
    file_->run("INSERT INTO jobs (ended, seconds, record) VALUES (0, 0, '')");
    id = file_->last_id();
    update_job(*file_, id, job);
  });
  return id;
}

void Log::save_job(const v1::Job& job) {
  const std::lock_guard lock(mutex_);
  file_->write([&] { update_job(*file_, job.id(), job); });
  if (has_ended(job)) ++written_.ended_jobs[job.state()];
}

Log::Written Log::written() {
  const std::lock_guard lock(mutex_);
  return written_;
}

std::optional<v1::Job> Log::job(int64_t id) {
  const std::lock_guard lock(mutex_);
  Query row = file_->query("SELECT record, seconds FROM jobs WHERE id = ?", id);
  if (!row.executeStep()) return std::nullopt;
  v1::Job job;
  const google::protobuf::LogSilencer quiet;
  if (!job.ParseFromString(row.getColumn(0).getString())) {
    file_->fail_as_damaged("the record of job " + std::to_string(id) + " cannot be read");
  }
  job.set_id(id);
  job.set_seconds(row.getColumn(1).getDouble());
  // The record is not rewritten for each trial.
  if (!has_ended(job)) {
    job.set_trials(*file_->number("SELECT count(*) FROM measurements WHERE job = ?", id));
  }
  return job;
}

v1::Job Log::listed_job(int64_t id) {
  if (std::optional<v1::Job> found = job(id)) return std::move(*found);
  file_->fail_as_damaged("the record of job " + std::to_string(id) + " is missing");
}

std::vector<v1::Job> Log::jobs() {
  std::vector<v1::Job> all;
  for (const int64_t id : job_ids(false)) all.push_back(listed_job(id));
  return all;
}

std::vector<int64_t> Log::job_ids(bool unfinished_only) {
  const std::lock_guard lock(mutex_);
  Query rows = file_->query(unfinished_only ? "SELECT id FROM jobs WHERE NOT ended ORDER BY id"
                                            : "SELECT id FROM jobs ORDER BY id");
  std::vector<int64_t> ids;
  while (rows.executeStep()) ids.push_back(rows.getColumn(0).getInt64());
  return ids;
}

void Log::remember_request(const std::string& request_id, int64_t job) {
  const std::lock_guard lock(mutex_);
  file_->write([&] { file_->run("INSERT INTO requests VALUES (?, ?)", request_id, job); });
}

std::optional<int64_t> Log::job_of_request(const std::string& request_id) {
  const std::lock_guard lock(mutex_);
  return file_->number("SELECT job FROM requests WHERE id = ?", request_id);
}

}  // namespace opsmith
