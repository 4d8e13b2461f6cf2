#pragma once

#include "compiler/ir/schedule.h"

namespace opsmith {

// Whether its constants are large enough for a second copy to matter.
bool has_weights(const Definition& definition);

// Schedules of one task that have the same text here share one packed copy of its weights. A
// constant that is tiny beside those, such as a bias, is left out. It lowers the schedule.
std::string packing_of(const Definition& definition, const Schedule& schedule,
                       const Target& target);

}  // namespace opsmith
