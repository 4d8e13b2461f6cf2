#include "bench/search/recorded_space.h"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <unordered_map>

#include "compiler/codegen/targets.h"
#include "compiler/graph/partition.h"
#include "schedules/knobs.h"

namespace opsmith {
namespace {

std::vector<std::string> fields_of(const std::string& line) {
  std::vector<std::string> fields;
  std::istringstream stream(line);
  for (std::string field; std::getline(stream, field, ',');) fields.push_back(field);
  return fields;
}

std::string next_line(std::istream& stream) {
  std::string line;
  if (!std::getline(stream, line)) throw std::runtime_error("a recorded space is missing or cut");
  return line;
}

Space named_space(const Definition& definition, const Target& target, const std::string& name) {
  const std::vector<Space> spaces = spaces_for(definition, target);
  const auto found = std::ranges::find(spaces, name, &Space::name);
  if (found == spaces.end()) throw std::runtime_error("the task has no template " + name);
  return *found;
}

}  // namespace

struct RecordedSpace::Recording {
  explicit Recording(std::ifstream file)
      : definition(parse_task(next_line(file)).definition),
        target(parse_target(next_line(file))),
        whole(named_space(definition, target, next_line(file))) {
    std::vector<std::string> names = fields_of(next_line(file));
    names.pop_back();
    for (std::string line; std::getline(file, line);) {
      const std::vector<std::string> fields = fields_of(line);
      Config& config = configs.emplace_back();
      for (size_t at = 0; at < names.size(); ++at) config[names[at]] = fields.at(at);
      const double time_us = std::stod(fields.back());
      times_us[to_json(whole.candidate(config).schedule)] = time_us;
      best_us = std::min(best_us, time_us);
    }
    if (configs.empty()) throw std::runtime_error("a recorded space has no times");
    for (Knob knob : whole.knobs()) {
      std::erase_if(knob.values, [&](const std::string& value) {
        return std::ranges::none_of(configs,
                                    [&](Config& config) { return config[knob.name] == value; });
      });
      grid.push_back(std::move(knob));
    }
  }

  // A schedule without a time comes back empty, which no task accepts.
  Schedule build(const Config& start, Knobs& knobs) const {
    Config config;
    for (const Knob& knob : grid) {
      const std::string& preferred = start.at(knob.name);
      if (std::isdigit(preferred[0])) {
        std::vector<int64_t> numbers;
        for (const std::string& value : knob.values) numbers.push_back(std::stoll(value));
        config[knob.name] = std::to_string(knobs.number(knob.name, numbers, std::stoll(preferred)));
      } else {
        config[knob.name] = knobs.word(knob.name, knob.values, preferred);
      }
    }
    const auto [known, is_new] = built.try_emplace(config);
    if (is_new) {
      Schedule schedule = whole.candidate(config).schedule;
      if (times_us.contains(to_json(schedule))) known->second = std::move(schedule);
    }
    return known->second;
  }

  Definition definition;
  Target target;
  Space whole;
  std::vector<Knob> grid;
  std::vector<Config> configs;
  // By the schedule's text.
  std::unordered_map<std::string, double> times_us;
  double best_us = kFailed;
  mutable std::map<Config, Schedule> built;
};

RecordedSpace::RecordedSpace(const std::filesystem::path& path)
    : recording_(std::make_shared<Recording>(std::ifstream(path))) {}

size_t RecordedSpace::size() const { return recording_->times_us.size(); }

double RecordedSpace::best_us() const { return recording_->best_us; }

int64_t RecordedSpace::count_within(double time_us) const {
  return std::ranges::count_if(recording_->times_us,
                               [&](const auto& entry) { return entry.second <= time_us; });
}

std::vector<Timed> RecordedSpace::search(const std::string& strategy, uint64_t seed, int64_t trials,
                                         double goal_us,
                                         const std::vector<RelatedTask>& history) const {
  const Recording& recording = *recording_;
  const Config start = Random(~seed).pick(recording.configs);
  const Space space(recording.whole.name(), recording.definition, recording.target,
                    [&](const Definition&, const Target&, Knobs& knobs) {
                      return recording.build(start, knobs);
                    });
  Search search({{recording.definition, 1, {{space}}}}, history,
                {recording.target, strategy, seed, trials});
  std::vector<Timed> made;
  while (const std::optional<Assignment> next = search.next(0)) {
    // Playoffs change no proposal, so they stay unanswered.
    if (next->is_playoff()) continue;
    const PointPtr& point = next->lineup.entrants.front();
    made.push_back({point, recording.times_us.at(point->text)});
    if (made.back().time_us <= goal_us) break;
    search.record_trial(*next, made.back().time_us);
  }
  return made;
}

RelatedTask RecordedSpace::history(uint64_t seed, int64_t trials) const {
  const std::vector<Timed> made = search("xgb", seed, trials, 0);
  return {recording_->definition, made, {std::ranges::min(made, {}, &Timed::time_us)}};
}

}  // namespace opsmith
