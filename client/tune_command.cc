#include <fmt/core.h>

#include <charconv>

#include "client/commands.h"
#include "client/interrupt.h"
#include "client/job_report.h"
#include "client/options.h"
#include "client/table.h"
#include "client/variant_check.h"
#include "compiler/base/error.h"
#include "driver/history.h"
#include "driver/workload.h"
#include "server/coordinator.h"
#include "server/server.h"
#include "server/submission.h"
#include "store/text.h"
#include "tuner/strategy.h"
#include "worker/local_worker.h"

namespace opsmith {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kMostTrials = 1000000000;

struct TuneOptions {
  WorkloadOptions workload;
  TargetOptions target;
  SpaceOptions space;
  LogOptions log;
  std::string device_model;
  std::vector<std::string> ops;
  int64_t trials = 0;
  std::string time;
  std::string timeout;
  std::string strategy = strategy_names().front();
  int64_t seed = 0;
  std::string weights = "auto";
  // Negative if it was not given.
  int64_t gpu = -1;
  bool detach = false;
  bool json = false;
};

// 0 if it was not given.
double parse_seconds(const std::string& text, const std::string& option) {
  if (text.empty()) return 0;
  const std::map<std::string, double> units = {
      {"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
  double amount = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), amount);
  const auto unit = units.find(rest);
  require(error == std::errc() && unit != units.end() && amount > 0 && amount * unit->second <= 1e9,
          "{} takes a time such as 90s, 10m or 1.5h, not '{}'", option, text);
  return amount * unit->second;
}

v1::JobOptions job_options(const TuneOptions& given) {
  v1::JobOptions options;
  options.set_target(valid_utf8(given.target.target));
  options.set_device_model(valid_utf8(given.device_model));
  options.set_threads(static_cast<int>(given.target.threads));
  options.set_tf32(given.target.tf32);
  if (given.weights != "auto") options.set_cold_weights(given.weights == "cold");
  for (const std::string& op : given.ops) options.add_ops(valid_utf8(op));
  options.set_template_name(valid_utf8(given.space.template_name));
  for (const auto& [knob, value] : given.space.restriction().pins) {
    (*options.mutable_config())[valid_utf8(knob)] = valid_utf8(value);
  }
  options.set_trials(given.trials);
  options.set_seconds(parse_seconds(given.time, "--time"));
  options.set_timeout_seconds(parse_seconds(given.timeout, "--timeout"));
  options.set_strategy(given.strategy);
  options.set_seed(given.seed);
  return options;
}

std::string device_of(const TuneOptions& given) {
  if (!given.target.target.starts_with("cuda")) return "cpu";
  return fmt::format("cuda:{}", std::max<int64_t>(given.gpu, 0));
}

void tell_if_resumed(const v1::Job& job) {
  if (job.seconds() > 0.5) fmt::print(stderr, "continuing job {}\n", job.id());
}

// For a coordinator elsewhere. It would find the same faults, but a status cannot carry a long list
// of them.
v1::Workload checked_workload(const TuneOptions& given) {
  const Workload workload = without_weights(given.workload.read());
  check_ranges(workload);
  load_graph(workload);
  return to_message(workload);
}

void tune_on_server(const std::string& address, const v1::JobOptions& options,
                    const TuneOptions& given) {
  v1::Workload workload = checked_workload(given);
  Connection connection(address, given.log.credentials());
  v1::Job job = connection.submit(std::move(workload), options);
  tell_if_resumed(job);
  if (given.detach) {
    std::ranges::for_each(job.notices(), print_notice);
    return fmt::print("{}\n", given.json ? json_of(job) : std::to_string(job.id()));
  }
  catch_interrupts();
  job = follow_job(connection, job.id(), is_interrupted);
  if (has_ended(job)) {
    verify_variants(job, given.workload.typical_extents(), device_of(given), connection);
    return report_job(job, given.json);
  }
  throw std::runtime_error(
      fmt::format("interrupted; job {0} goes on. `opsmith watch {0}` follows it, and `opsmith "
                  "cancel {0}` ends it",
                  job.id()));
}

// No other worker can come, so a job that this one does not fit would wait for ever.
void require_fit(const v1::Hello& worker, v1::Job job) {
  const v1::JobOptions& options = job.options();
  require(names_device(options.device_model(), worker.device()),
          "--device-model '{}' is not this machine's device, '{}'", options.device_model(),
          worker.device());
  require(options.threads() <= worker.threads(),
          "--threads {} is more than the {} that this process may use", options.threads(),
          worker.threads());
  Fleet alone;
  alone.join(worker);
  alone.bind(job);
  task_setups(job);
}

void tune_embedded(const v1::JobOptions& options, const TuneOptions& given) {
  require(!given.detach, "--detach needs a coordinator to leave the job with: --server");
  // Whatever the coordinator would refuse is refused before there is a log for it.
  const v1::Job plan = plan_job(to_message(without_weights(given.workload.read())), options);
  catch_interrupts();
  std::optional<Server> server;
  LocalWorker worker(device_of(given));
  require_fit(worker.hello(), plan);
  server.emplace(ServerOptions{.log = given.log.path(), .waiter = wait_for_log});
  worker.start(server->channel());
  Connection connection(server->channel());
  while (connection.workers().empty()) {
    if (worker.has_stopped(1ms)) return worker.finish(Order::stop);
  }
  const v1::Job started = server->coordinator().admit(plan);
  tell_if_resumed(started);
  const int64_t id = started.id();
  // Why the one worker is set aside; empty while it is not.
  const auto complaint = [&] {
    const std::vector<v1::Worker> workers = server->coordinator().fleet().workers();
    return workers.empty() ? "" : workers.front().message();
  };
  const v1::Job job = follow_job(connection, id, [&] {
    return is_interrupted() || worker.has_stopped() || !complaint().empty();
  });
  const std::string fault = complaint();
  worker.finish(Order::stop);
  if (has_ended(job)) {
    Log& log = server->coordinator().log();
    verify_variants(job, given.workload.typical_extents(), device_of(given), log,
                    [&](const v1::Trial& wrong) { log.reject(wrong); });
    return report_job(job, given.json);
  }
  if (!fault.empty()) {
    throw std::runtime_error(fmt::format(
        "the device is not fit to measure; {}\nThe same command resumes job {}", fault, id));
  }
  throw std::runtime_error(fmt::format("interrupted; the same command resumes job {}", id));
}

void tune(const TuneOptions& given) {
  const v1::JobOptions options = job_options(given);
  const std::string address = given.log.address();
  if (given.gpu >= 0 && (!address.empty() || !options.target().starts_with("cuda")))
    throw InputError("--gpu chooses among this machine's GPUs: give a CUDA target, and no server");
  address.empty() ? tune_embedded(options, given) : tune_on_server(address, options, given);
}

// For the Python package, which sends it to a coordinator itself.
void print_request(const TuneOptions& given) {
  v1::SubmitJobRequest request;
  *request.mutable_options() = job_options(given);
  *request.mutable_workload() = checked_workload(given);
  fmt::print("{}", request.SerializeAsString());
}

void declare_job(Command& command, TuneOptions& given) {
  given.workload.declare(command);
  command.number("--trials", 1, kMostTrials, given.trials, "Candidates to measure, in all");
  command.text("--time", "TIME", given.time, "How long to search in all, such as 90s or 10m");
  command.choice("--strategy", strategy_names(), given.strategy, "How to choose candidates");
  command.number("--seed", 0, INT64_MAX, given.seed, "Seed for the search");
  declare_ops(command, given.ops);
  given.space.declare(command);
  given.target.declare(command);
  declare_device_model(command, given.device_model);
  command.choice("--weights", {"auto", "warm", "cold"}, given.weights,
                 "Time with constants in cache or out of it; auto is cold for a large model");
  command.text("--timeout", "TIME", given.timeout,
               "The longest that compiling or running a candidate may take (default: 20s)");
}

}  // namespace

void add_tune_command(Command& program) {
  const auto given = std::make_shared<TuneOptions>();
  Command command = program.subcommand("tune", "Search for fast schedules, and log them");
  declare_job(command, *given);
  given->log.declare(command);
  command.number("--gpu", 0, 999, given->gpu, "Which of this machine's GPUs measures (default: 0)");
  command.flag("--detach", given->detach, "Print the job's id and leave it with the coordinator");
  declare_json(command, given->json);
  command.footer(
      "With no budget, tuning stops when gains stop. Repeating an interrupted command resumes it.\n"
      "Example: opsmith tune 'conv2d(f32[1,512,7,7], const f32[512,512,3,3], pads=1)' --time 10s");
  command.action([given] { tune(*given); });

  Command request = program.hidden_subcommand("request");
  declare_job(request, *given);
  request.action([given] { print_request(*given); });
  add_variant_check_command(program);
}

}  // namespace opsmith
