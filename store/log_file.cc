#include "store/log_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sqlite3.h>
#include <unistd.h>

#include <cstring>

#include "compiler/base/error.h"
#include "compiler/graph/partition.h"
#include "store/status.h"
#include "store/text.h"
#include "store/write_error.h"

namespace opsmith {
namespace {

constexpr int64_t kApplicationId = 0x4f50534d;  // "OPSM"
constexpr int64_t kFormatVersion = 1;
constexpr int kBusyMilliseconds = 10000;

// The tables are private. The views are public, and may only gain columns.
constexpr const char* kSchema = R"(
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
  logged_at_us INTEGER NOT NULL);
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
  PRIMARY KEY (series, template));
CREATE TABLE merged_winners (
  series INTEGER NOT NULL REFERENCES series,
  template TEXT NOT NULL,
  logged_at_us INTEGER NOT NULL,
  PRIMARY KEY (series, template, logged_at_us)) WITHOUT ROWID;

CREATE VIEW trials AS
  SELECT m.job, t.text AS task, s.target, s.device, s.threads, m.template, m.config, m.status,
         m.time_us, s.tf32, s.cold_weights, m.message, m.logged_at_us
  FROM measurements m JOIN series s ON s.id = m.series JOIN tasks t ON t.id = s.task
  ORDER BY m.id;
CREATE VIEW best AS
  SELECT t.text AS task, s.target, s.device, s.threads, w.template, w.config, w.time_us,
         t.operations / w.time_us / 1000 AS gflops, s.tf32, s.cold_weights, w.logged_at_us
  FROM winners w JOIN series s ON s.id = w.series JOIN tasks t ON t.id = s.task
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

// Holds the file's first byte, which SQLite never locks.
class LogFile::WriterLock {
 public:
  explicit WriterLock(const std::filesystem::path& path)
      : descriptor_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) {
      throw InputError(fmt::format("cannot write the log {}: {}", path.string(), strerror(errno)));
    }
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 0, .l_len = 1};
    if (fcntl(descriptor_, F_OFD_SETLK, &range) == 0) return;
    const int cause = errno;
    close(descriptor_);
    throw std::runtime_error(
        cause == EAGAIN
            ? fmt::format("the log {} is in use by another opsmith process; wait, give "
                          "another --log, or share one coordinator with --server",
                          path.string())
            : fmt::format("cannot lock the log {}: {}", path.string(), strerror(cause)));
  }
  ~WriterLock() { close(descriptor_); }

 private:
  int descriptor_;
};

LogFile::LogFile(const std::filesystem::path& path, Log::Access access) : path_(path) {
  try {
    access == Log::Access::read ? open_to_read() : open_to_write();
  } catch (const SQLite::Exception& error) {
    const std::string message =
        fmt::format("cannot open the log {}: {}", path.string(), error.what());
    const int code = error.getErrorCode();
    if (code == SQLITE_BUSY || code == SQLITE_FULL || code == SQLITE_IOERR) {
      throw std::runtime_error(message);
    }
    throw InputError(message);
  }
}

// At rest a log is one plain file, which can be copied, or read from a read-only folder.
LogFile::~LogFile() {
  if (!lock_) return;
  sqlite3_busy_timeout(database_->getHandle(), 0);
  database_->tryExec("PRAGMA journal_mode = DELETE");
}

void LogFile::open_to_read() {
  if (!std::filesystem::is_regular_file(path_)) {
    throw InputError(fmt::format("there is no log at {}", path_.string()));
  }
  const auto connect = [&](const std::string& parameters) {
    database_ = std::make_unique<SQLite::Database>(
        uri_of(path_) + parameters, SQLite::OPEN_READONLY | SQLite::OPEN_URI, kBusyMilliseconds);
  };
  // A copy taken from under a writer still asks for a write-ahead file, which cannot be made here.
  const std::filesystem::path real = std::filesystem::canonical(path_);
  const bool frozen = access(real.parent_path().c_str(), W_OK) != 0 &&
                      !std::filesystem::exists(real.string() + "-wal");
  connect(frozen ? "?immutable=1" : "");
  if (check_format()) return;
  database_ = std::make_unique<SQLite::Database>(":memory:", SQLite::OPEN_READWRITE);
  database_->exec(kSchema);
}

void LogFile::open_to_write() {
  lock_ = std::make_unique<WriterLock>(path_);
  database_ = std::make_unique<SQLite::Database>(
      uri_of(path_), SQLite::OPEN_READWRITE | SQLite::OPEN_URI, kBusyMilliseconds);
  if (!check_format()) {
    write([&] {
      database_->exec(kSchema);
      database_->exec(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}",
                                  kApplicationId, kFormatVersion));
    });
  }
  // Readers then never wait for the writer, nor it for them.
  database_->exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL");
}

bool LogFile::check_format() {
  const int64_t application = *number("PRAGMA application_id");
  // SQLite takes a file of one byte for an empty database.
  if (application == 0 && std::filesystem::file_size(path_) == 0) return false;
  if (application != kApplicationId) {
    throw InputError(fmt::format("{} is not an opsmith log", path_.string()));
  }
  const int64_t version = *number("PRAGMA user_version");
  if (version != kFormatVersion) {
    throw InputError(
        fmt::format("the log {} has format {}, and this opsmith knows only format {}; "
                    "use a newer opsmith",
                    path_.string(), version, kFormatVersion));
  }
  return true;
}

void LogFile::write(const std::function<void()>& change) {
  try {
    SQLite::Transaction transaction(*database_);
    change();
    transaction.commit();
  } catch (const SQLite::Exception& error) {
    throw WriteError(fmt::format("cannot write the log {}: {}", path_.string(), error.what()));
  }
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
  const Task parsed = parse_task(task);
  run("INSERT OR IGNORE INTO tasks (text, ops, operations) VALUES (?, ?, ?)", task,
      json_list(parsed.ops), operation_count(parsed.plain));
  run("INSERT INTO series (task, target, device, threads, tf32, cold_weights) "
      "SELECT id, ?, ?, ?, ?, ? FROM tasks WHERE text = ?",
      conditions.target(), conditions.device(), conditions.threads(), conditions.tf32(),
      conditions.cold_weights(), task);
  return last_id();
}

void LogFile::insert(int64_t series, const v1::Trial& trial) {
  const v1::Candidate& candidate = trial.candidate();
  run("INSERT INTO measurements "
      "(job, series, template, config, schedule, status, message, time_us, logged_at_us) "
      "VALUES (nullif(?, 0), ?, ?, ?, ?, ?, ?, nullif(?, 0), ?)",
      trial.job(), series, candidate.template_name(), config_of(candidate), candidate.schedule(),
      trial.status(), trial.message(), trial.status() == status::kOk ? trial.time_us() : 0,
      trial.logged_at_us());
}

void LogFile::insert(int64_t series, const v1::Best& best) {
  const v1::Candidate& candidate = best.candidate();
  run("INSERT OR REPLACE INTO winners VALUES (?, ?, ?, ?, ?, ?, ?)", series,
      candidate.template_name(), config_of(candidate), candidate.schedule(), best.time_us(),
      best.overall(), best.logged_at_us());
}

}  // namespace opsmith
