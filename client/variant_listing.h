#pragma once

#include <nlohmann/json_fwd.hpp>

#include "driver/choice.h"

// How `compile` and `tasks` tell the variants of a task with ranges.
namespace opsmith {

// Each is indented, and ends its line.
std::string variant_lines(const Task& task, const std::vector<Choice>& variants);
nlohmann::ordered_json json_of_variants(const Task& task, const std::vector<Choice>& variants);

}  // namespace opsmith
