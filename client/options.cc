#include "client/options.h"

#include <fmt/core.h>

#include <cstdlib>
#include <sstream>

#include "compiler/base/error.h"
#include "compiler/base/text.h"
#include "compiler/codegen/targets.h"
#include "compiler/execute/bench.h"
#include "service/connection.h"

namespace opsmith {
namespace {

constexpr int64_t kMostThreads = 1024;

int64_t parse_extent(const std::string& text, const std::string& option, const std::string& whole) {
  const int64_t value = parse_number<int64_t>(text).value_or(-1);
  require(value >= 0, "{} {}: '{}' is not a whole number from 0 up", option, whole, text);
  return value;
}

template <typename Value>
void bind(std::map<std::string, Value>& bound, const std::string& name, const Value& value,
          const std::string& option) {
  require(bound.emplace(name, value).first->second == value, "{} gives '{}' two different values",
          option, name);
}

void bind_dimension(Workload& workload, const std::string& dim) {
  const auto [name, value] =
      split_assignment(dim, SplitAt::last, "--dim", "NAME=N or NAME=LEAST..MOST");
  if (const size_t dots = value.find(".."); dots != std::string::npos) {
    const Range range{parse_extent(value.substr(0, dots), "--dim", dim),
                      parse_extent(value.substr(dots + 2), "--dim", dim)};
    const Range& bound = workload.ranges.emplace(name, range).first->second;
    require(bound.min == range.min && bound.max == range.max,
            "--dim gives '{}' two different ranges", name);
  } else if (value.find_first_not_of("0123456789.+- ") == std::string::npos) {
    opsmith::bind(workload.dims, name, parse_extent(value, "--dim", dim), "--dim");
  } else {
    opsmith::bind(workload.derived, name, value, "--dim");
  }
}

std::string or_variable(const std::string& given, const char* variable) {
  const char* value = std::getenv(variable);
  return given.empty() && value ? value : given;
}

}  // namespace

std::pair<std::string, std::string> split_assignment(const std::string& text, SplitAt at,
                                                     const std::string& option,
                                                     const std::string& form) {
  const size_t equals = at == SplitAt::first ? text.find('=') : text.rfind('=');
  require(equals != std::string::npos && equals != 0 && equals + 1 != text.size(),
          "{} takes {}, not '{}'", option, form, text);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

void WorkloadOptions::declare(Command& command) {
  command.argument("WORKLOAD", argument, "An .onnx file, an .op file, or one expression");
  command.text("--rules", "FILE", rules, "Apply your operators and rewrite rules to the graph");
  command.list("--dim", "NAME=N", dims,
               "Bind a symbolic dimension: batch=1, a range T=1..512, or total=past+T");
  command.list("--typical", "NAME=N,N", typical, "The extents that most calls have in a range");
  command.repeated("--shape", "NAME=N,N", shapes, "Give an input's whole shape");
}

Workload WorkloadOptions::read() const {
  Workload workload = rules.empty() ? read_workload(argument) : read_workload(argument, rules);
  for (const std::string& dim : dims) bind_dimension(workload, dim);
  workload.typical = typical_extents();
  for (const std::string& text : shapes) {
    const auto [name, value] = split_assignment(text, SplitAt::last, "--shape", "NAME=N,N,...");
    Shape shape;
    std::istringstream extents(value);
    for (std::string extent; std::getline(extents, extent, ',');) {
      shape.push_back(parse_extent(extent, "--shape", text));
    }
    opsmith::bind(workload.shapes, name, shape, "--shape");
  }
  return workload;
}

std::map<std::string, std::vector<int64_t>> WorkloadOptions::typical_extents() const {
  std::map<std::string, std::vector<int64_t>> extents;
  std::string name;
  for (const std::string& item : typical) {
    std::string value = item;
    // Commas part both a dimension's extents and dimensions.
    if (name.empty() || item.find('=') != std::string::npos)
      std::tie(name, value) = split_assignment(item, SplitAt::last, "--typical", "NAME=N,N,...");
    extents[name].push_back(parse_extent(value, "--typical", name + "=" + value));
  }
  return extents;
}

void TargetOptions::declare(Command& command) {
  command.text("--target", "TARGET", target,
               "cpu or cuda for the device at hand, or cpu:core-avx2, cuda:sm_90 and the like");
  command.number("--threads", 1, kMostThreads, threads,
                 "CPU threads (default: what affinity and the cgroup quota allow)");
  command.flag("--tf32", tf32, "Let f32 products on CUDA round their operands to TF32");
}

Destination TargetOptions::resolve() const {
  Destination destination;
  if (target == "cpu" || target == "cuda") {
    const Device device = open_device(target);
    destination = {device.target, device.model};
  } else {
    destination.target = parse_target(target);
  }
  Target& resolved = destination.target;
  if (resolved.backend == Backend::cpu) {
    resolved.threads = threads > 0 ? static_cast<int>(threads) : open_device("cpu").target.threads;
  } else {
    resolved.allow_tf32 = tf32;
  }
  return destination;
}

void SpaceOptions::declare(Command& command) {
  command.text("--template", "NAME", template_name,
               "Keep to one template; `opsmith tasks` lists them");
  command.list("--config", "KNOB=VALUE", config, "Pin knobs; `opsmith tasks` lists them");
}

Restriction SpaceOptions::restriction() const {
  Config pins;
  for (const std::string& pin : config) {
    const auto [name, value] = split_assignment(pin, SplitAt::first, "--config", "KNOB=VALUE");
    opsmith::bind(pins, name, value, "--config");
  }
  return {template_name, pins};
}

void LogOptions::declare(Command& command) {
  command.text("--log", "FILE", log, "The tuning log (default: opsmith.db)");
  declare_server(command);
}

void LogOptions::declare_server(Command& command) {
  command.text("--server", "HOST:PORT", server, "A running coordinator (or set OPSMITH_SERVER)");
  command.text("--tls-ca", "FILE", tls.ca,
               "Reach it over TLS, and trust this authority (or set OPSMITH_TLS_CA)");
  command.text("--token-file", "FILE", token_file,
               "The token to show it (or set OPSMITH_TOKEN to the token)");
  command.text("--tls-cert", "FILE", tls.certificate,
               "The certificate to show it (or set OPSMITH_TLS_CERT)");
  command.text("--tls-key", "FILE", tls.key, "That certificate's key (or set OPSMITH_TLS_KEY)");
}

std::string LogOptions::address() const {
  if (!server.empty() && !log.empty()) {
    throw InputError("give --log or --server, not both: a coordinator has its own log");
  }
  return log.empty() ? or_variable(server, "OPSMITH_SERVER") : "";
}

Credentials LogOptions::credentials() const {
  const std::vector<std::string> tokens = read_tokens(token_file, "OPSMITH_TOKEN");
  require(tokens.size() <= 1, "{} holds {} tokens, and a caller shows one",
          token_file.empty() ? "OPSMITH_TOKEN" : token_file, tokens.size());
  return {{or_variable(tls.ca, "OPSMITH_TLS_CA"), or_variable(tls.certificate, "OPSMITH_TLS_CERT"),
           or_variable(tls.key, "OPSMITH_TLS_KEY")},
          tokens.empty() ? "" : tokens.front()};
}

std::string LogOptions::required_address() const {
  if (address().empty()) throw InputError("give --server HOST:PORT, or set OPSMITH_SERVER");
  return address();
}

std::unique_ptr<LogSource> LogOptions::open() const {
  if (address().empty()) return std::make_unique<Log>(path(), Log::Access::read);
  return std::make_unique<Connection>(address(), credentials());
}

void print_notice(const std::string& notice) { fmt::print(stderr, "{}\n", notice); }

void declare_json(Command& command, bool& json) {
  command.flag("--json", json, "Print one JSON document");
}

void declare_ops(Command& command, std::vector<std::string>& ops) {
  command.list("--ops", "OP", ops, "Only tasks with one of these operators, as conv2d or Conv");
}

void declare_device_model(Command& command, std::string& device_model) {
  command.text("--device-model", "NAME", device_model,
               "Which workers or records, when several fit the target");
}

}  // namespace opsmith
