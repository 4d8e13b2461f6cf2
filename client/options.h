#pragma once

#include "client/command.h"
#include "compiler/ir/target.h"
#include "compiler/workload/workload.h"
#include "service/credentials.h"
#include "tuner/restriction.h"

// Options that several commands share. Functions that interpret them throw InputError.
namespace opsmith {

class LogSource;

// The WORKLOAD argument, --rules, --dim, --typical and --shape.
struct WorkloadOptions {
  std::string argument;
  std::string rules;
  std::vector<std::string> dims;
  std::vector<std::string> typical;
  std::vector<std::string> shapes;

  void declare(Command& command);
  Workload read() const;
  // As `Workload::typical`.
  std::map<std::string, std::vector<int64_t>> typical_extents() const;
};

// A target, and the model of device that it stands for.
struct Destination {
  Target target;
  // Empty if any will do.
  std::string device_model;
};

// --target, --threads and --tf32.
struct TargetOptions {
  std::string target = "cpu";
  // 0 if not given.
  int64_t threads = 0;
  bool tf32 = false;

  void declare(Command& command);
  // "cpu" and "cuda" mean this machine's, and give its model; "cuda" opens the driver.
  Destination resolve() const;
};

// --template and --config.
struct SpaceOptions {
  std::string template_name;
  std::vector<std::string> config;

  void declare(Command& command);
  Restriction restriction() const;
};

// --log, and --server with its credentials.
struct LogOptions {
  // Empty if not given.
  std::string log;
  std::string server;
  TlsFiles tls;
  std::string token_file;

  void declare(Command& command);
  // For commands that only talk to a coordinator.
  void declare_server(Command& command);
  // The coordinator's address, or empty to use `path()`. --log overrides OPSMITH_SERVER.
  std::string address() const;
  // For commands that have no use for a log.
  std::string required_address() const;
  // From the options, or else the environment.
  Credentials credentials() const;
  std::string path() const { return log.empty() ? "opsmith.db" : log; }
  // Of the log or the coordinator, for messages.
  std::string name() const { return address().empty() ? path() : address(); }
  // The coordinator, or the log for reading, which must exist.
  std::unique_ptr<LogSource> open() const;
};

// On standard error.
void print_notice(const std::string& notice);

void declare_json(Command& command, bool& json);
void declare_ops(Command& command, std::vector<std::string>& ops);
void declare_device_model(Command& command, std::string& device_model);

// Splits "NAME=VALUE" at its last '=', or its first. `option` and `form` word the error.
enum class SplitAt { first, last };
std::pair<std::string, std::string> split_assignment(const std::string& text, SplitAt at,
                                                     const std::string& option,
                                                     const std::string& form);

}  // namespace opsmith
