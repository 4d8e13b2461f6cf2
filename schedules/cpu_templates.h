#pragma once

#include "schedules/knobs.h"

namespace opsmith {

// Schedules any definition.
Schedule cpu_direct(const Definition& definition, const Target& target, Knobs& knobs);
// For a definition that `winograd` accepts.
Schedule cpu_winograd(const Definition& definition, const Target& target, Knobs& knobs);
// Whether that template's default is expected to beat the direct one by a wide margin.
bool cpu_favours_winograd(const Definition& definition);

}  // namespace opsmith
