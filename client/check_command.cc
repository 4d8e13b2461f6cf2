#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "client/commands.h"
#include "client/compilation.h"
#include "client/table.h"
#include "compiler/codegen/targets.h"
#include "driver/check.h"
#include "store/text.h"

namespace opsmith {
namespace {

using Json = nlohmann::ordered_json;

struct CheckOptions {
  WorkloadOptions workload;
  TargetOptions target;
  SpaceOptions space;
  std::vector<std::string> ops;
  int64_t samples = 20;
  int64_t seed = 0;
  bool emulate = false;
  bool json = false;
};

// Returns the same as JSON.
Json report_space(const std::string& name, const std::vector<CheckedSchedule>& verdicts,
                  std::FILE* progress) {
  Json failures = Json::array();
  for (const auto& [config, options, sample, fault] : verdicts) {
    if (!fault) continue;
    fmt::print(progress, "  WRONG {}{}: {}\n", options,
               sample.empty() ? "" : ", made for " + text_of(sample), *fault);
    failures.push_back({{"config", Json::parse(config_to_json(config))}, {"error", *fault}});
    if (!sample.empty()) failures.back()["sample"] = sample;
  }
  fmt::print(progress, "  {}: {} of {} schedules are right\n", name,
             verdicts.size() - failures.size(), verdicts.size());
  std::fflush(progress);
  return {{"name", name}, {"checked", verdicts.size()}, {"failures", failures}};
}

void check(const CheckOptions& options) {
  Target target = resolve_without_gpu(options.target).target;
  const Device device = device_to_check(target, options.emulate);
  keep_loadable(target, device.target);
  const std::vector<Task> tasks =
      tasks_of(load_partition(options.workload.read(), print_notice), options.ops).tasks;
  const Typical typical = options.workload.typical_extents();
  const FixedTasks fixed(tasks, typical, target.backend);
  const auto spaces = spaces_of(fixed.tasks, target, options.space.restriction());
  std::FILE* const progress = options.json ? stderr : stdout;
  fmt::print(progress, "Checking {} on: {}\n", target.name(), device.model);

  Json entries = Json::array();
  size_t wrong = 0;
  for (size_t index = 0; index < tasks.size(); ++index) {
    const std::vector<RangeSample>& points = fixed.samples[index];
    const auto own =
        std::span(spaces).subspan(fixed.starts[index], std::max<size_t>(points.size(), 1));
    if (std::ranges::all_of(own, &std::vector<PinnedSpace>::empty)) continue;
    fmt::print(progress, "{}\n", one_line(tasks[index].text));
    std::fflush(progress);
    Json templates = Json::array();
    const auto report = [&](const std::string& name, const std::vector<CheckedSchedule>& verdicts) {
      templates.push_back(report_space(name, verdicts, progress));
      wrong += templates.back()["failures"].size();
    };
    const int samples = static_cast<int>(options.samples);
    if (points.empty()) {
      check_task(tasks[index], own[0], target, device, samples, options.seed, report);
    } else {
      check_ranged_task(tasks[index], points, own, untuned_variants(tasks[index], typical, target),
                        target, device, samples, options.seed, report);
    }
    entries.push_back({{"task", tasks[index].text}, {"templates", templates}});
  }
  if (options.json) {
    const Json report = {{"target", target.name()},
                         {"device", device.model},
                         {"emulated", device.emulated},
                         {"wrong", wrong},
                         {"tasks", entries}};
    fmt::print("{}\n", report.dump(2));
  }
  if (wrong > 0) throw std::runtime_error(fmt::format("wrong schedules: {}", wrong));
}

}  // namespace

void add_check_command(Command& program) {
  const auto options = std::make_shared<CheckOptions>();
  Command command = program.subcommand(
      "check", "Compare random schedules of every template with the reference evaluator");
  options->workload.declare(command);
  command.number("--samples", 0, 100'000, options->samples,
                 "Random schedules of each template, beside its default");
  command.number("--seed", 0, INT64_MAX, options->seed, "Which random schedules");
  command.flag("--emulate", options->emulate, "Use the emulator even if there is a GPU");
  declare_ops(command, options->ops);
  options->target.declare(command);
  options->space.declare(command);
  declare_json(command, options->json);
  command.footer(
      "A CUDA target runs on the GPU if one fits it, and otherwise in the emulator.\n\n"
      "Example: opsmith check 'matmul(f32[127,131], f32[131,113])' --target cuda:sm_80");
  command.action([options] { check(*options); });
}

}  // namespace opsmith
