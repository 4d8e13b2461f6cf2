#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "client/commands.h"
#include "client/compilation.h"
#include "client/interrupt.h"
#include "client/outputs.h"
#include "client/run_extents.h"
#include "client/run_files.h"
#include "client/table.h"
#include "compiler/base/error.h"
#include "compiler/codegen/targets.h"
#include "compiler/execute/peak.h"
#include "compiler/library/library.h"
#include "compiler/npy/npy.h"
#include "compiler/runtime/pool.h"

namespace opsmith {
namespace {

using Json = nlohmann::ordered_json;

constexpr double kTimingSeconds = 0.3;

struct RunOptions {
  WorkloadOptions workload;
  TargetOptions target;
  LookupOptions lookup;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  int64_t repeat = 0;
  bool profile = false;
  bool emulate = false;
  bool json = false;
};

struct Subject {
  Executable executable;
  Target target;
  Device device;
  // Those that --dim chooses inside the executable's ranges.
  Extents extents;
};

Subject from_library(const RunOptions& options) {
  const WorkloadOptions& workload = options.workload;
  const SpaceOptions& space = options.lookup.space;
  for (const auto& [given, name] : {std::pair(options.emulate, "--emulate"),
                                    {options.target.tf32, "--tf32"},
                                    {!workload.rules.empty(), "--rules"},
                                    {!workload.shapes.empty(), "--shape"},
                                    {!space.template_name.empty(), "--template"},
                                    {!space.config.empty(), "--config"}}) {
    if (given) throw InputError(fmt::format("{} needs the workload, not a compiled library", name));
  }
  Executable executable = open_library(workload.argument);
  const Extents extents = extents_for_library(workload.dims, executable.signature);
  Target target = parse_target(executable.signature.target);
  const Device device = device_for(target);
  if (target.backend == Backend::cpu) {
    target.threads = options.target.threads > 0
                         ? static_cast<int>(options.target.threads)
                         : std::min(executable.signature.threads, device.target.threads);
  }
  return {executable, target, device, extents};
}

Subject from_workload(const RunOptions& options) {
  Destination destination =
      options.emulate ? resolve_without_gpu(options.target) : options.target.resolve();
  const Target& target = destination.target;
  if (options.emulate && target.backend != Backend::cuda)
    throw InputError("--emulate needs a CUDA target, such as --target cuda:sm_90");
  WorkloadOptions stated = options.workload;
  const Extents extents = take_extents_in_ranges(stated.dims);
  Workload fitted = stated.read();
  fit_to_files(fitted, options.inputs);
  const Partition partition = load_partition(fitted, print_notice);
  const Device device = options.emulate ? emulated_device(target) : device_for(target);
  keep_loadable(destination.target, device.target);
  const WorkloadTasks workload = tasks_of(partition);
  const auto& [tasks, counts] = workload;
  const std::vector<Choice> choices =
      options.lookup.choose(workload, destination, stated.typical_extents());
  const auto hits = std::count_if(choices.begin(), choices.end(), [](const Choice& choice) {
    return choice.source == Choice::Source::tuned;
  });
  fmt::print(stderr, "The log had {} of {} tasks.\n", hits, tasks.size());
  return {executable_of(plan_with(partition, tasks, choices, target)), target, device, extents};
}

bool names_library(const RunOptions& options) {
  const std::string& argument = options.workload.argument;
  return argument.ends_with(".so") || is_elf_file(argument);
}

OutputFiles checked_outputs(const RunOptions& options, const Signature& signature) {
  OutputFiles files = output_files(signature, options.outputs);
  if (files.paths.empty()) return files;
  Paths inputs =
      names_library(options) ? Paths{options.workload.argument} : files_of(options.workload);
  std::ranges::copy(input_files(signature, options.inputs), std::back_inserter(inputs));
  check_outputs(files.paths, options.lookup.log, inputs);
  return files;
}

Subject subject_of(const RunOptions& options) {
  if (names_library(options)) return from_library(options);
  try {
    return from_workload(options);
  } catch (const NoDevice& error) {
    throw NoDevice(std::string(error.what()) + "; --emulate runs a CUDA target on the CPU");
  }
}

double median_of(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// The median microseconds of each step.
std::vector<double> profile_steps(const Session& session, size_t steps, size_t calls) {
  std::vector<std::vector<double>> samples(steps);
  for (size_t call = 0; call < calls; ++call) {
    const std::vector<double> times = session.profile();
    for (size_t step = 0; step < steps; ++step) samples[step].push_back(times[step]);
  }
  std::vector<double> medians;
  for (const std::vector<double>& times : samples) medians.push_back(median_of(times));
  return medians;
}

std::vector<Signature::Work> steps_at(std::vector<Signature::Work> steps, const Extents& extents) {
  if (extents.empty()) return steps;
  for (Signature::Work& step : steps) step = listing_at(parse_task(step.task), extents);
  return steps;
}

// One row for each distinct task, the slowest first.
Json json_of_profile(const std::vector<Signature::Work>& steps, const std::vector<double>& times,
                     double peak_gflops, double bandwidth_gbs) {
  struct Total {
    int count = 0;
    double microseconds = 0;
    double operations = 0;
    double bytes = 0;
  };
  std::map<std::string, Total> totals;
  for (size_t step = 0; step < times.size(); ++step) {
    Total& total = totals[steps[step].task];
    ++total.count;
    total.microseconds += times[step];
    total.operations += steps[step].operations;
    total.bytes += steps[step].bytes;
  }
  const double whole = std::accumulate(times.begin(), times.end(), 0.0);
  std::vector<Json> rows;
  for (const auto& [task, total] : totals) {
    const double gflops = total.operations / total.microseconds * 1e-3;
    const double gbs = total.bytes / total.microseconds * 1e-3;
    rows.push_back({{"task", task},
                    {"count", total.count},
                    {"time_us", total.microseconds},
                    {"share", total.microseconds / whole},
                    {"gflops", gflops},
                    {"of_peak", gflops / peak_gflops},
                    {"gbs", gbs},
                    {"of_bandwidth", gbs / bandwidth_gbs}});
  }
  std::sort(rows.begin(), rows.end(),
            [](const Json& a, const Json& b) { return a["time_us"] > b["time_us"]; });
  return rows;
}

void print_profile(const Json& report) {
  const auto percent = [](double share) { return fmt::format("{:.1f}%", share * 100); };
  std::vector<Row> rows = {
      {">time", ">share", ">GFLOP/s", ">of peak", ">GB/s", ">of memory", ">count", "task"}};
  for (const Json& row : report["profile"]) {
    rows.push_back({readable_time(row["time_us"]), percent(row["share"]),
                    fmt::format("{:.1f}", row["gflops"].get<double>()), percent(row["of_peak"]),
                    fmt::format("{:.1f}", row["gbs"].get<double>()), percent(row["of_bandwidth"]),
                    row["count"].dump(), one_line(row["task"])});
  }
  print_table(rows);
  fmt::print(
      "The peak is {:.0f} GFLOP/s of f32 multiply-adds. Winograd, skipped padding and narrow types "
      "can pass it.\nMemory is read at {:.1f} GB/s. A task whose data is in a cache can pass "
      "that.\n",
      report["peak_gflops"].get<double>(), report["bandwidth_gbs"].get<double>());
}

std::string readable_extents(const Extents& extents) {
  std::vector<std::string> parts;
  for (const auto& [name, extent] : extents) parts.push_back(fmt::format("{}={}", name, extent));
  return fmt::to_string(fmt::join(parts, ", "));
}

void print_report(const Json& report) {
  if (report.contains("profile")) print_profile(report);
  if (report.contains("extents")) {
    fmt::print("With {}.\n", readable_extents(report["extents"]));
  }
  const std::string target = report["target"];
  if (report["emulated"]) {
    fmt::print("Ran in the emulator for {}, whose time says nothing about a GPU.\n", target);
    return;
  }
  const int threads = report["threads"];
  fmt::print("min {:.2f} us, median {:.2f} us, of {} on {} ({}{})\n",
             report["min_us"].get<double>(), report["median_us"].get<double>(),
             report["repeat"].get<int>(), report["device"].get<std::string>(), target,
             target.starts_with("cpu")
                 ? fmt::format(", {} thread{}", threads, threads == 1 ? "" : "s")
                 : "");
}

struct Measurement {
  std::unique_ptr<Session> session;
  std::vector<Tensor> results;
  std::vector<double> times;
};

Measurement measure(const RunOptions& options, const Subject& subject,
                    const NamedTensors& operands) {
  auto session =
      std::make_unique<Session>(subject.executable, subject.target, subject.device, operands);
  check_agreement(subject.extents, session->extents());
  const double started = opsmith_microseconds();
  std::vector<Tensor> results = session->run();
  std::vector<double> times = {opsmith_microseconds() - started};
  if (!subject.device.emulated)
    times = session->time(static_cast<int>(options.repeat), kTimingSeconds);
  return {std::move(session), std::move(results), std::move(times)};
}

// Seeded wide integers are 0 or 1, and only 0 is an index into a table of one row.
Measurement measure_on_operands(const RunOptions& options, const Subject& subject) {
  NamedTensors operands =
      read_operands(subject.executable.signature, options.inputs, subject.extents);
  try {
    return measure(options, subject, operands);
  } catch (const InputError&) {
    if (!options.inputs.empty()) throw;
  }
  for (auto& [name, tensor] : operands) {
    const DType type = tensor.type().dtype;
    if (type == DType::i32 || type == DType::i64) tensor = Tensor(tensor.type());
  }
  return measure(options, subject, operands);
}

void run(const RunOptions& options) {
  exit_on_interrupt();
  if (options.emulate && options.profile)
    throw InputError("--profile needs a real device: the emulator's times mean nothing");
  const Subject subject = subject_of(options);
  const auto& [executable, target, device, chosen] = subject;
  const Signature& signature = executable.signature;
  check_ranges(chosen, signature);
  const OutputFiles files = checked_outputs(options, signature);
  const auto [session, results, times] = measure_on_operands(options, subject);

  Json report = {{"min_us", *std::min_element(times.begin(), times.end())},
                 {"median_us", median_of(times)},
                 {"repeat", times.size()},
                 {"target", target.name()},
                 {"device", device.model},
                 {"threads", target.threads},
                 {"emulated", device.emulated}};
  if (!signature.dimensions.empty()) report["extents"] = session->extents();
  if (options.profile) {
    const std::vector<double> steps = profile_steps(*session, signature.steps.size(), times.size());
    const double peak = measure_peak_gflops(target, device);
    const double bandwidth = measure_bandwidth_gbs(target, device);
    report["peak_gflops"] = peak;
    report["bandwidth_gbs"] = bandwidth;
    report["profile"] =
        json_of_profile(steps_at(signature.steps, session->extents()), steps, peak, bandwidth);
  }
  replace_outputs(files.paths, [&](const Paths& drafts) {
    for (size_t at = 0; at < drafts.size(); ++at) write_npy(drafts[at], results[files.outputs[at]]);
  });
  if (!options.json) return print_report(report);
  fmt::print("{}\n", report.dump(2));
}

}  // namespace

void add_run_command(Command& program) {
  const auto options = std::make_shared<RunOptions>();
  Command command = program.subcommand("run", "Run and time a compiled library or a workload");
  options->workload.declare(command);
  command.repeated("--input", "NAME=FILE", options->inputs,
                   "A .npy file for an input or const (default: seeded random data for all)");
  command.repeated("--output", "NAME=FILE", options->outputs, "Save an output as a .npy file");
  command.number("--repeat", 1, 1'000'000, options->repeat,
                 "How many timings to take (default: about 0.3 s of them)");
  command.flag("--profile", options->profile,
               "Also give each task's time and its shares of the machine's peak and bandwidth");
  command.flag("--emulate", options->emulate, "Run a workload's CUDA code on the CPU");
  options->target.declare(command);
  options->lookup.declare(command);
  declare_json(command, options->json);
  command.footer(
      "WORKLOAD may also be a library that `opsmith compile` wrote. A dimension with a range takes "
      "its extent from the --input files, or from --dim NAME=N, and is otherwise the largest.\n\n"
      "Example: opsmith run model.so --input x=x.npy --output y=y.npy");
  command.action([options] { run(*options); });
}

}  // namespace opsmith
