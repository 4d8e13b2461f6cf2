#include "store/log_file.h"

#include <fmt/format.h>
#include <google/protobuf/stubs/common.h>
#include <sqlite3.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "store/errors.h"
#include "store/format_1.h"
#include "store/status.h"
#include "store/text.h"

namespace opsmith {
namespace {

constexpr int64_t kApplicationId = 0x4f50534d;  // "OPSM"
constexpr int64_t kFormatVersion = 2;
constexpr int kBusyMilliseconds = 10000;
// A writer that waits inside SQLite keeps new readers out, so one that can try again soon leaves.
constexpr int kAttemptMilliseconds = 200;
constexpr std::chrono::milliseconds kPause{100};

class Busy : public LogError {
  using LogError::LogError;
};

// These are private.
constexpr const char* kTables = R"(
CREATE TABLE tasks (
  id INTEGER PRIMARY KEY,
  text TEXT NOT NULL UNIQUE,
  ops TEXT NOT NULL,
  operations REAL NOT NULL);
CREATE TABLE series (
  id INTEGER PRIMARY KEY,
  task INTEGER NOT NULL REFERENCES tasks,
  target TEXT NOT NULL,
  device TEXT NOT NULL,
  threads INTEGER NOT NULL,
  tf32 INTEGER NOT NULL,
  cold_weights INTEGER NOT NULL,
  UNIQUE (task, target, device, threads, tf32, cold_weights));
CREATE TABLE jobs (
  id INTEGER PRIMARY KEY,
  ended INTEGER NOT NULL,
  seconds REAL NOT NULL,
  record BLOB NOT NULL);
CREATE INDEX unfinished_jobs ON jobs (id) WHERE NOT ended;
CREATE TABLE requests (
  id TEXT PRIMARY KEY,
  job INTEGER NOT NULL REFERENCES jobs) WITHOUT ROWID;
CREATE TABLE measurements (
  id INTEGER PRIMARY KEY,
  job INTEGER REFERENCES jobs,
  series INTEGER NOT NULL REFERENCES series,
  template TEXT NOT NULL,
  config TEXT NOT NULL,
  schedule TEXT NOT NULL,
  status TEXT NOT NULL,
  message TEXT NOT NULL,
  time_us REAL CHECK ((status = 'ok') = (coalesce(time_us, 0) > 0)),
  logged_at_us INTEGER NOT NULL,
  revision INTEGER NOT NULL,
  partial INTEGER NOT NULL DEFAULT 0);
CREATE INDEX measurements_by_series ON measurements (series, logged_at_us);
CREATE INDEX measurements_by_job ON measurements (job);
CREATE TABLE winners (
  series INTEGER NOT NULL REFERENCES series,
  template TEXT NOT NULL,
  config TEXT NOT NULL,
  schedule TEXT NOT NULL,
  time_us REAL NOT NULL CHECK (time_us > 0),
  overall INTEGER NOT NULL,
  logged_at_us INTEGER NOT NULL,
  revision INTEGER NOT NULL,
  PRIMARY KEY (series, template));
CREATE TABLE merged_winners (
  series INTEGER NOT NULL REFERENCES series,
  template TEXT NOT NULL,
  logged_at_us INTEGER NOT NULL,
  PRIMARY KEY (series, template, logged_at_us)) WITHOUT ROWID;
)";

// The views are public, and may only gain columns. A default's time belongs to the winner that was
// published with it. Only `best` reads it, so a build that knows nothing of it loses nothing.
constexpr const char* kViews = R"(
CREATE TABLE IF NOT EXISTS defaults (
  series INTEGER PRIMARY KEY REFERENCES series,
  logged_at_us INTEGER NOT NULL,
  time_us REAL NOT NULL);
DROP VIEW IF EXISTS trials;
DROP VIEW IF EXISTS best;
CREATE VIEW trials AS
  SELECT m.job, t.text AS task, s.target, s.device, s.threads, m.template, m.config, m.status,
         m.time_us, s.tf32, s.cold_weights, m.message, m.logged_at_us, m.revision, m.partial
  FROM measurements m JOIN series s ON s.id = m.series JOIN tasks t ON t.id = s.task
  ORDER BY m.id;
CREATE VIEW best AS
  SELECT t.text AS task, s.target, s.device, s.threads, w.template, w.config, w.time_us,
         t.operations / w.time_us / 1000 AS gflops, s.tf32, s.cold_weights, w.logged_at_us,
         w.revision, d.time_us AS default_us
  FROM winners w JOIN series s ON s.id = w.series JOIN tasks t ON t.id = s.task
    LEFT JOIN defaults d ON (d.series, d.logged_at_us) = (w.series, w.logged_at_us)
  WHERE w.overall AND NOT EXISTS (
    SELECT 1 FROM series o JOIN winners ON winners.series = o.id
    WHERE (o.task, o.target, o.device, o.threads) = (s.task, s.target, s.device, s.threads)
      AND (o.tf32, o.cold_weights) < (s.tf32, s.cold_weights));
)";

std::string uri_of(const std::filesystem::path& path) {
  std::string uri = "file://";
  for (const unsigned char byte : std::filesystem::absolute(path).string()) {
    uri += std::isalnum(byte) || byte == '/' ? std::string(1, byte) : fmt::format("%{:02X}", byte);
  }
  return uri;
}

std::string config_of(const v1::Candidate& candidate) {
  return config_to_json({candidate.config().begin(), candidate.config().end()});
}

}  // namespace

template <typename Step>
auto LogFile::attempt(const Step& step) const {
  try {
    return step();
  } catch (const SQLite::Exception& error) {
    fail(error);
  }
}

bool Query::executeStep() {
  return file_.attempt([&] { return SQLite::Statement::executeStep(); });
}

int Query::exec() {
  return file_.attempt([&] { return SQLite::Statement::exec(); });
}

std::string Query::text(int column) const {
  std::string value = getColumn(column).getString();
  return is_text(column) ? value : valid_utf8(value);
}

bool Query::is_text(int column) const {
  return google::protobuf::internal::IsStructurallyValidUTF8(getColumn(column).getString());
}

bool Query::is_json(int column) const {
  const std::string value = getColumn(column).getString();
  return value.starts_with('{') && nlohmann::json::accept(value);
}

LogFile::LogFile(const std::filesystem::path& path, Log::Access access, Summarizer summarize,
                 Waiter waiter)
    : path_(path), summarize_(std::move(summarize)), waiter_(std::move(waiter)) {
  if (access != Log::Access::read) take_lock(access);
  attempt([&] { lock_ ? open_to_write() : open_to_read(); });
}

void LogFile::fail(const SQLite::Exception& error) const {
  const auto message = [&](const char* verb) {
    return fmt::format("cannot {} the log {}: {}", verb, path_.string(), error.what());
  };
  switch (error.getErrorCode()) {
    case SQLITE_BUSY:
      throw Busy(
          fmt::format("another program is in the way: it holds a transaction on the log {}, "
                      "as a reader or a writer",
                      path_.string()));
    case SQLITE_CORRUPT:
    // The statements are right, so a table or a column is missing, or stored JSON is malformed.
    case SQLITE_ERROR:
      fail_as_damaged(error.what());
    case SQLITE_NOTADB:
    case SQLITE_CANTOPEN:
      throw InputError(message("open"));
    default:
      throw LogError(message(lock_ ? "write" : "read"));
  }
}

void LogFile::fail_as_damaged(const std::string& symptom) const {
  throw DamagedLog(path_, valid_utf8(symptom));
}

Query LogFile::prepare(const std::string& sql) const {
  return attempt([&] { return Query(*this, *database_, sql); });
}

// At rest a log is one plain file, which can be copied, or read from a read-only folder.
LogFile::~LogFile() {
  if (!lock_) return;
  sqlite3_busy_timeout(database_->getHandle(), 0);
  database_->tryExec("PRAGMA journal_mode = DELETE");
}

void LogFile::open_to_read() {
  require(std::filesystem::is_regular_file(path_), "there is no log at {}", path_.string());
  const auto connect = [&](const std::string& parameters) {
    database_ = std::make_unique<SQLite::Database>(
        uri_of(path_) + parameters, SQLite::OPEN_READONLY | SQLite::OPEN_URI, kBusyMilliseconds);
  };
  // A copy taken from under a writer still asks for a write-ahead file, which cannot be made here.
  const std::filesystem::path real = std::filesystem::canonical(path_);
  const bool frozen = access(real.parent_path().c_str(), W_OK) != 0 &&
                      !std::filesystem::exists(real.string() + "-wal");
  connect(frozen ? "?immutable=1" : "");
  const int64_t format = check_format();
  if (format == 1) format_1::overlay_tables(*database_);
  if (format != 0) return;
  database_ = std::make_unique<SQLite::Database>(":memory:", SQLite::OPEN_READWRITE);
  database_->exec(kTables);
}

void LogFile::take_lock(Log::Access access) {
  using Holder = WriterLock::Holder;
  const Holder self = access == Log::Access::serve ? Holder::server : Holder::command;
  lock_.emplace(path_);
  const std::string in_use =
      fmt::format("the log {} is in use by another opsmith process", path_.string());
  for (bool is_news = true;; is_news = false) {
    const Holder other = lock_->try_take(self);
    if (other == Holder::nobody) return;
    if (other == Holder::server) {
      throw LogError(in_use + ", a coordinator; share it with --server, or give another --log");
    }
    if (self == Holder::server) throw LogError(in_use + "; wait, or give another --log");
    wait_for(in_use, is_news);
  }
}

void LogFile::open_to_write() {
  database_ =
      std::make_unique<SQLite::Database>(uri_of(path_), SQLite::OPEN_READWRITE | SQLite::OPEN_URI,
                                         waiter_ ? kAttemptMilliseconds : kBusyMilliseconds);
  int64_t format = 0;
  when_free([&] {
    format = check_format();
    database_->exec("PRAGMA synchronous = EXTRA");
  });
  const auto set_format = [&](const std::function<void()>& make_tables) {
    write([&] {
      make_tables();
      database_->exec(kViews);
      database_->exec(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}",
                                  kApplicationId, kFormatVersion));
    });
  };
  if (format == 0) set_format([&] { database_->exec(kTables); });
  // Readers then never wait for the writer, nor it for them.
  when_free([&] { database_->exec("PRAGMA journal_mode = WAL"); });
  // Killed before that, it would leave a journal which only a writer could roll back.
  if (format == 1) set_format([&] { format_1::convert_tables(*database_); });
  if (!number("SELECT 1 FROM sqlite_master WHERE name = 'defaults'")) set_format([] {});
}

void LogFile::when_free(const std::function<void()>& step) {
  for (bool is_news = true;; is_news = false) {
    try {
      return attempt(step);
    } catch (const Busy& busy) {
      wait_for(busy.what(), is_news);
    }
  }
}

void LogFile::wait_for(const std::string& obstacle, bool is_news) const {
  if (!waiter_) throw LogError(obstacle);
  if (!waiter_(obstacle, is_news)) throw LogError("interrupted while waiting; " + obstacle);
  std::this_thread::sleep_for(kPause);
}

int64_t LogFile::check_format() {
  // SQLite takes a file of one byte for an empty database. A writer may fill an empty file at any
  // moment, and reading may undo one that was never finished.
  const bool was_empty = std::filesystem::file_size(path_) == 0;
  const int64_t application = *number("PRAGMA application_id");
  if (application == 0 && (was_empty || std::filesystem::file_size(path_) == 0)) return 0;
  require(application == kApplicationId, "{} is not an opsmith log", path_.string());
  const int64_t version = *number("PRAGMA user_version");
  require(version >= 1 && version <= kFormatVersion,
          "the log {} has format {}, and this opsmith knows none past {}; "
          "use a newer opsmith",
          path_.string(), version, kFormatVersion);
  return version;
}

void LogFile::write(const std::function<void()>& change) {
  when_free([&] {
    SQLite::Transaction transaction(*database_, SQLite::TransactionBehavior::IMMEDIATE);
    change();
    transaction.commit();
  });
}

// If it fails, the commits are still safe where they are.
void LogFile::checkpoint() { database_->tryExec("PRAGMA wal_checkpoint(PASSIVE)"); }

std::optional<int64_t> LogFile::find_series(const std::string& task,
                                            const v1::Conditions& conditions) {
  return number(
      "SELECT s.id FROM tasks t JOIN series s ON s.task = t.id "
      "WHERE (text, target, device, threads, tf32, cold_weights) = (?, ?, ?, ?, ?, ?)",
      task, conditions.target(), conditions.device(), conditions.threads(), conditions.tf32(),
      conditions.cold_weights());
}

int64_t LogFile::add_series(const std::string& task, const v1::Conditions& conditions) {
  if (const std::optional<int64_t> known = find_series(task, conditions)) return *known;
  const TaskSummary summary = summarize_(task);
  run("INSERT OR IGNORE INTO tasks (text, ops, operations) VALUES (?, ?, ?)", task,
      json_list(summary.ops), summary.operations);
  run("INSERT INTO series (task, target, device, threads, tf32, cold_weights) "
      "SELECT id, ?, ?, ?, ?, ? FROM tasks WHERE text = ?",
      conditions.target(), conditions.device(), conditions.threads(), conditions.tf32(),
      conditions.cold_weights(), task);
  return last_id();
}

void LogFile::insert(int64_t series, const v1::Trial& trial) {
  const v1::Candidate& candidate = trial.candidate();
  run("INSERT INTO measurements "
      "VALUES (NULL, nullif(?, 0), ?, ?, ?, ?, ?, ?, nullif(?, 0), ?, ?, ?)",
      trial.job(), series, candidate.template_name(), config_of(candidate), candidate.schedule(),
      trial.status(), trial.message(), trial.status() == status::kOk ? trial.time_us() : 0,
      trial.logged_at_us(), trial.revision(), trial.partial());
}

void LogFile::insert(int64_t series, const v1::Best& best) {
  const v1::Candidate& candidate = best.candidate();
  run("INSERT OR REPLACE INTO winners VALUES (?, ?, ?, ?, ?, ?, ?, ?)", series,
      candidate.template_name(), config_of(candidate), candidate.schedule(), best.time_us(),
      best.overall(), best.logged_at_us(), best.revision());
}

}  // namespace opsmith
