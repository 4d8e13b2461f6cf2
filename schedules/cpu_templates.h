#pragma once

#include "schedules/knobs.h"

namespace opsmith {

// Schedules any definition.
Schedule cpu_direct(const Definition& definition, const Target& target, Knobs& knobs);
// For a definition that `winograd` accepts.
Schedule cpu_winograd(const Definition& definition, const Target& target, Knobs& knobs);

}  // namespace opsmith
