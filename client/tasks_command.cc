#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "client/commands.h"
#include "client/compilation.h"
#include "client/table.h"
#include "client/variant_listing.h"
#include "store/text.h"

namespace opsmith {
namespace {

using Json = nlohmann::ordered_json;

struct TasksOptions {
  WorkloadOptions workload;
  TargetOptions target;
  SpaceOptions space;
  std::vector<std::string> ops;
  bool json = false;
};

// A template as the user's pins leave it.
struct Listing {
  explicit Listing(const PinnedSpace& pinned)
      : name(pinned.space.name()),
        size(pinned.space.size()),
        knobs(pinned.space.knobs()),
        defaults(pinned.candidate({}).config) {
    for (Knob& knob : knobs) {
      if (!pinned.pins.contains(knob.name)) continue;
      size = std::max(1.0, std::round(size / knob.values.size()));
      knob.values = {pinned.pins.at(knob.name)};
    }
  }

  std::string name;
  double size;
  std::vector<Knob> knobs;
  // A knob that only another variant has is absent.
  Config defaults;
};

Json json_of(const Listing& listing) {
  Json defaults = Json::parse(config_to_json(listing.defaults));
  Json knobs = Json::array();
  for (const Knob& knob : listing.knobs) {
    Json values = Json::array();
    for (const std::string& value : knob.values) {
      values.push_back(Json::parse(config_to_json({{knob.name, value}}))[knob.name]);
    }
    knobs.push_back({{"name", knob.name}, {"values", values}, {"default", defaults[knob.name]}});
  }
  const Json size =
      listing.size < 0x1p63 ? Json(static_cast<int64_t>(listing.size)) : Json(listing.size);
  return {{"name", listing.name}, {"size", size}, {"knobs", knobs}};
}

void print(const Listing& listing) {
  fmt::print("  {}: {:.0f} config{}\n", listing.name, listing.size, listing.size == 1 ? "" : "s");
  size_t width = 0;
  for (const Knob& knob : listing.knobs) width = std::max(width, knob.name.size());
  for (Knob knob : listing.knobs) {
    const auto chosen = listing.defaults.find(knob.name);
    for (std::string& value : knob.values) {
      if (chosen != listing.defaults.end() && value == chosen->second) value = "[" + value + "]";
    }
    fmt::print("    {:{}}  {}\n", knob.name, width, fmt::join(knob.values, " "));
  }
}

// Prints them too, unless `quiet`.
Json list_ranges(const Task& task, const std::vector<RangeSample>& samples, const Typical& typical,
                 const Target& target, bool quiet) {
  Json entries = Json::array();
  std::vector<std::string> places;
  for (const RangeSample& sample : samples) {
    entries.push_back(
        {{"extents", sample.extents}, {"weight", sample.weight}, {"task", sample.task.text}});
    places.push_back(text_of(sample.extents));
  }
  const std::vector<Choice> variants =
      samples.empty() ? std::vector<Choice>() : untuned_variants(task, typical, target);
  if (!quiet)
    fmt::print("  samples: {}\n{}", fmt::join(places, "  "), variant_lines(task, variants));
  return {{"samples", entries}, {"variants", json_of_variants(task, variants)}};
}

void list_tasks(const TasksOptions& options) {
  const Target target = resolve_without_gpu(options.target).target;
  const auto [tasks, counts] =
      tasks_of(load_partition(options.workload.read(), print_notice), options.ops);
  const Typical typical = options.workload.typical_extents();
  const FixedTasks fixed(tasks, typical, target.backend);
  const auto spaces = spaces_of(fixed.tasks, target, options.space.restriction());
  Json document = Json::array();
  for (size_t index = 0; index < tasks.size(); ++index) {
    if (!options.json)
      fmt::print("{}{}x {}\n", index == 0 ? "" : "\n", counts[index], one_line(tasks[index].text));
    const std::vector<RangeSample>& samples = fixed.samples[index];
    const Json ranges =
        list_ranges(tasks[index], samples, typical, target, options.json || samples.empty());
    Json templates = Json::array();
    // Those of the largest sample.
    const size_t last = fixed.starts[index] + std::max<size_t>(samples.size(), 1) - 1;
    for (const PinnedSpace& space : spaces[last]) {
      const Listing listing(space);
      templates.push_back(json_of(listing));
      if (!options.json) print(listing);
    }
    document.push_back(
        {{"task", tasks[index].text}, {"count", counts[index]}, {"templates", templates}});
    document.back().update(ranges);
  }
  if (options.json) fmt::print("{}\n", document.dump(2));
}

}  // namespace

void add_tasks_command(Command& program) {
  const auto options = std::make_shared<TasksOptions>();
  Command command = program.subcommand("tasks", "List a workload's tasks and their templates");
  options->workload.declare(command);
  declare_ops(command, options->ops);
  options->target.declare(command);
  options->space.declare(command);
  declare_json(command, options->json);
  command.footer(
      "Each task shows how often it occurs, and each knob its default in brackets.\n\n"
      "Example: opsmith tasks 'matmul(f32[128,768], const f32[768,3072])' --target cuda:sm_90");
  command.action([options] { list_tasks(*options); });
}

}  // namespace opsmith
