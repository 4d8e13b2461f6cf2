#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "client/commands.h"
#include "client/compilation.h"
#include "client/interrupt.h"
#include "client/outputs.h"
#include "client/table.h"
#include "client/variant_listing.h"
#include "compiler/base/error.h"
#include "compiler/codegen/codegen.h"
#include "compiler/library/header_file.h"
#include "compiler/library/library.h"
#include "store/text.h"

namespace opsmith {
namespace {

using Json = nlohmann::ordered_json;

struct CompileOptions {
  WorkloadOptions workload;
  TargetOptions target;
  LookupOptions lookup;
  std::string output;
  std::string emit;
  bool strict = false;
  bool json = false;
};

bool is_hit(const Choice& choice) { return choice.source == Choice::Source::tuned; }

std::string describe(const Choice& choice) {
  if (is_hit(choice) && !choice.variants.empty()) return "all its samples are tuned";
  if (is_hit(choice)) return fmt::format("{}, {:.1f} us", choice.template_name, choice.time_us);
  if (choice.source == Choice::Source::adapted)
    return fmt::format("{}, adapted from {}", choice.template_name, one_line(choice.adapted_from));
  return choice.template_name + ", untuned";
}

Json json_of(const Task& task, int count, const Choice& choice) {
  Json entry = {{"task", task.text},
                {"count", count},
                {"hit", is_hit(choice)},
                {"template", choice.template_name},
                {"config", Json::parse(config_to_json(choice.config))}};
  if (choice.time_us > 0) entry["time_us"] = choice.time_us;
  if (!choice.variants.empty()) entry["variants"] = json_of_variants(task, choice.variants);
  if (choice.source == Choice::Source::adapted) entry["adapted_from"] = choice.adapted_from;
  return entry;
}

Paths outputs_of(const CompileOptions& options) {
  return {options.output, header_path(options.output)};
}

void check_usage(const CompileOptions& options) {
  require(options.output.empty() != options.emit.empty(),
          "give either -o FILE to write a library, or --emit STAGE to print a stage");
  if (!options.output.empty()) {
    check_library_path(options.output);
    check_outputs(outputs_of(options), options.lookup.log, files_of(options.workload));
  }
  if (options.emit == "ptx" && !options.target.target.starts_with("cuda"))
    throw InputError("--emit ptx needs a CUDA target, such as --target cuda:sm_90");
}

std::string stage_text(const Plan& plan, const std::string& stage) {
  if (stage != "loops") {
    return generate_code(plan.programs, plan.target,
                         stage == "llvm" ? CodeFormat::llvm : CodeFormat::assembly);
  }
  std::vector<std::string> parts;
  for (size_t index = 0; index < plan.programs.size(); ++index) {
    parts.push_back(
        fmt::format("# {}\n{}", one_line(plan.tasks[index]), to_string(plan.programs[index])));
  }
  return fmt::to_string(fmt::join(parts, "\n"));
}

void print_document(const Json& document) {
  fmt::print("{}\n", document.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_stage(const CompileOptions& options, const std::string& text) {
  if (options.json) return print_document({{"stage", options.emit}, {"text", text}});
  fmt::print("{}", text);
}

// If the plan has sm_90a's code: the same, with the best portable schedules for those tasks.
std::optional<Plan> portable_plan(const Plan& plan, const Partition& partition,
                                  const WorkloadTasks& workload, std::vector<Choice> choices,
                                  const CompileOptions& options, Destination destination) {
  std::set<std::string> exact;
  for (size_t index = 0; index < plan.programs.size(); ++index) {
    if (std::ranges::any_of(plan.programs[index].routines, &Routine::exact_generation))
      exact.insert(plan.tasks[index]);
  }
  if (exact.empty()) return std::nullopt;
  destination.target.has_wgmma = false;
  // Pins may ask for that very code.
  LookupOptions lookup = options.lookup;
  lookup.space = {};
  const std::vector<Choice> portable =
      lookup.choose(workload, destination, options.workload.typical_extents());
  for (size_t index = 0; index < choices.size(); ++index) {
    if (exact.contains(workload.tasks[index].text)) choices[index] = portable[index];
  }
  return plan_with(partition, workload.tasks, choices, destination.target);
}

void compile(const CompileOptions& options) {
  exit_on_interrupt();
  check_usage(options);
  const Destination destination = resolve_without_gpu(options.target);
  const Partition partition = load_partition(options.workload.read(), print_notice);
  if (options.emit == "graph") return print_stage(options, to_string(partition.graph));

  const WorkloadTasks workload = tasks_of(partition);
  const auto& [tasks, counts] = workload;
  const std::vector<Choice> choices =
      options.lookup.choose(workload, destination, options.workload.typical_extents());
  const size_t hits = std::count_if(choices.begin(), choices.end(), is_hit);
  std::FILE* const report = options.json || !options.emit.empty() ? stderr : stdout;
  Json entries = Json::array();
  for (size_t index = 0; index < tasks.size(); ++index) {
    fmt::print(report, "{:4}  {}  ({})\n{}", is_hit(choices[index]) ? "hit" : "miss",
               one_line(tasks[index].text), describe(choices[index]),
               variant_lines(tasks[index], choices[index].variants));
    entries.push_back(json_of(tasks[index], counts[index], choices[index]));
  }
  const Target& target = destination.target;
  if (options.strict && hits < tasks.size()) {
    throw std::runtime_error(fmt::format(
        "--strict: the log lacks {} of {} tasks for {}{}; `opsmith tune` adds them",
        tasks.size() - hits, tasks.size(), target.name(),
        target.backend == Backend::cpu ? fmt::format(" with --threads {}", target.threads) : ""));
  }

  const Plan plan = plan_with(partition, tasks, choices, target);
  if (!options.emit.empty()) return print_stage(options, stage_text(plan, options.emit));
  const std::optional<Plan> portable =
      portable_plan(plan, partition, workload, choices, options, destination);
  replace_outputs(outputs_of(options), [&](const Paths& drafts) {
    write_library(plan, drafts[0], portable);
    std::filesystem::copy_file(header_path(drafts[0]), drafts[1]);
  });
  const std::string header = header_path(options.output);
  fmt::print(report, "Wrote {} and {} for {}; the log had {} of {} tasks.\n", options.output,
             header, target.name(), hits, tasks.size());
  if (!options.json) return;
  print_document({{"library", options.output},
                  {"header", header},
                  {"prefix", symbol_prefix(options.output)},
                  {"target", target.name()},
                  {"threads", target.threads},
                  {"tasks", entries}});
}

}  // namespace

void add_compile_command(Command& program) {
  const auto options = std::make_shared<CompileOptions>();
  Command command =
      program.subcommand("compile", "Write a standalone library with the log's best schedules");
  options->workload.declare(command);
  command.text("-o,--output", "FILE", options->output,
               "The library; its header and its functions are named after it");
  command.flag("--strict", options->strict, "Fail if the log lacks any task");
  command.choice("--emit", {"graph", "loops", "llvm", "asm", "ptx"}, options->emit,
                 "Print this stage instead");
  options->target.declare(command);
  options->lookup.declare(command);
  declare_json(command, options->json);
  command.footer("Example: opsmith compile model.onnx --dim batch=1 -o model.so");
  command.action([options] { compile(*options); });
}

}  // namespace opsmith
