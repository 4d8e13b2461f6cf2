#pragma once

#include <SQLiteCpp/SQLiteCpp.h>

#include "store/log.h"

namespace opsmith {

// The open database, known to have the current schema.
class LogFile {
 public:
  LogFile(const std::filesystem::path& path, Log::Access access);
  ~LogFile();

  template <typename... Values>
  SQLite::Statement query(const std::string& sql, const Values&... values) {
    SQLite::Statement statement(*database_, sql);
    int position = 0;
    (statement.bind(++position, values), ...);
    return statement;
  }

  // Returns the number of rows changed.
  template <typename... Values>
  int run(const std::string& sql, const Values&... values) {
    return query(sql, values...).exec();
  }

  // The first column of the first row, if there is a row.
  template <typename... Values>
  std::optional<int64_t> number(const std::string& sql, const Values&... values) {
    SQLite::Statement statement = query(sql, values...);
    if (!statement.executeStep()) return std::nullopt;
    return statement.getColumn(0).getInt64();
  }

  int64_t last_id() const { return database_->getLastInsertRowid(); }
  // Runs `change` as one transaction.
  void write(const std::function<void()>& change);
  // Moves the commits so far into the main file and onto the disk.
  void checkpoint();

  // A series is one task under one set of conditions.
  std::optional<int64_t> find_series(const std::string& task, const v1::Conditions& conditions);
  int64_t add_series(const std::string& task, const v1::Conditions& conditions);
  void insert(int64_t series, const v1::Trial& trial);
  // In place of that template's winner.
  void insert(int64_t series, const v1::Best& best);

 private:
  class WriterLock;
  void open_to_read();
  void open_to_write();
  // Whether it has a schema yet.
  bool check_format();

  std::filesystem::path path_;
  // Outlives the database: closing any descriptor of a file drops SQLite's own locks on it.
  std::unique_ptr<WriterLock> lock_;
  std::unique_ptr<SQLite::Database> database_;
};

}  // namespace opsmith
