#pragma once

#include "schedules/space.h"

namespace opsmith {

// --template and --config.
struct Restriction {
  // Empty for all.
  std::string template_name;
  Config pins;
};

// A space, and those of the user's pins that it offers.
struct PinnedSpace {
  Space space;
  Config pins;

  // Whether `config` gives no pinned knob another value.
  bool allows(const Config& config) const;
  // With the pins laid over `config`. It is rejected if another knob rules a pinned value out.
  Candidate candidate(Config config) const;
};

// For each task, the spaces of the chosen template that offer the most of the pins; none if that
// template does not apply to it. Throws InputError, listing the choices, for a template, knob or
// value that no task has.
std::vector<std::vector<PinnedSpace>> restricted_spaces(
    const std::vector<std::vector<Space>>& spaces_by_task, const Restriction& restriction);

}  // namespace opsmith
