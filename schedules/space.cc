#include "schedules/space.h"

#include <algorithm>
#include <set>

#include "compiler/lower/lower.h"
#include "schedules/cpu_templates.h"
#include "schedules/cuda_estimate.h"
#include "schedules/cuda_templates.h"
#include "schedules/knobs.h"

namespace opsmith {
namespace {

// Adds the knob, or those of its values that are new. Numbers stay in order.
void merge(std::vector<Knob>& knobs, const Knob& knob) {
  const auto known = std::find_if(knobs.begin(), knobs.end(),
                                  [&](const Knob& other) { return other.name == knob.name; });
  if (known == knobs.end()) return knobs.push_back(knob);
  std::vector<std::string>& values = known->values;
  for (const std::string& value : knob.values) {
    if (std::count(values.begin(), values.end(), value) == 0) values.push_back(value);
  }
  const auto is_number = [](const std::string& text) {
    return text.find_first_not_of("0123456789") == std::string::npos;
  };
  if (std::all_of(values.begin(), values.end(), is_number)) {
    std::sort(values.begin(), values.end(), [](const std::string& a, const std::string& b) {
      return std::stoll(a) < std::stoll(b);
    });
  }
}

}  // namespace

Space::Space(std::string name, Definition definition, Target target, Template build)
    : name_(std::move(name)),
      definition_(std::make_shared<const Definition>(std::move(definition))),
      target_(std::move(target)),
      build_(std::move(build)) {
  // The knobs are those of the default and of each value of each variant.
  std::vector<Config> pending = {{}};
  std::set<std::string> variants;
  for (size_t next = 0; next < pending.size(); ++next) {
    const Config config = pending[next];
    Knobs asked(config);
    build_(*definition_, target_, asked);
    for (const auto& [knob, is_variant] : asked.declared()) {
      merge(knobs_, knob);
      if (!is_variant || !variants.insert(knob.name).second) continue;
      for (const std::string& value : knob.values) {
        pending.push_back(config);
        pending.back()[knob.name] = value;
      }
    }
  }
}

double Space::size() const {
  double count = 1;
  for (const Knob& knob : knobs_) count *= knob.values.size();
  return count;
}

Candidate Space::candidate(const Config& config) const {
  Knobs knobs(config);
  Candidate candidate{.schedule = build_(*definition_, target_, knobs)};
  candidate.config = knobs.chosen();
  candidate.rejection = check(*definition_, candidate.schedule, target_);
  return candidate;
}

std::vector<Space> spaces_for(const Definition& definition, const Target& target) {
  // Makes a space whose schedules start with the algorithms on offer, their knobs first.
  using Offers = std::vector<std::pair<std::string, Offer>>;
  const auto space_of = [&](const std::string& name, const Offers& offers) {
    const auto build = [offers](const Definition& task, const Target& machine, Knobs& knobs) {
      Schedule schedule;
      for (const auto& [algorithm, offer] : offers) {
        Parameters& parameters =
            schedule.algorithms.emplace_back(AlgorithmStep{algorithm}).parameters;
        for (const auto& [knob, values, preferred] : offer.choices)
          parameters[knob] = knobs.parameter(knob, values, preferred);
      }
      return (machine.backend == Backend::cuda ? cuda_template : cpu_template)(
          task, std::move(schedule), offers.empty() ? Offer() : offers.back().second, machine,
          knobs);
    };
    return Space(name, definition, target, build);
  };
  const auto cycles = [&](const Space& space) {
    return estimate_cuda_cycles(definition, space.candidate({}).schedule, target);
  };
  Offers always;
  std::vector<Space> spaces;
  ptrdiff_t by_default = 0;
  for (const Algorithm* algorithm : all_algorithms()) {
    const std::optional<Offer> offer =
        algorithm->offer ? algorithm->offer(definition, target) : std::nullopt;
    if (!offer) continue;
    const std::string name(algorithm->name);
    if (offer->use == Offer::Use::always) {
      always.emplace_back(name, *offer);
    } else {
      const Space space = space_of(name, {{name, *offer}});
      const bool is_default = offer->use == Offer::Use::by_default ||
                              (offer->use == Offer::Use::if_faster &&
                               cycles(space) < cycles(space_of("direct", always)));
      spaces.insert(is_default ? spaces.begin() + by_default++ : spaces.end(), space);
    }
  }
  spaces.insert(spaces.begin() + by_default, space_of("direct", always));
  return spaces;
}

}  // namespace opsmith
