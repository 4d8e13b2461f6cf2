#pragma once

#include "schedules/space.h"

namespace opsmith {

// The default of the first template.
Schedule default_schedule(const Definition& definition, const Target& target);

// The direct template's default, which gives the outputs that other schedules must match.
Schedule baseline_schedule(const Definition& definition, const Target& target);

// Up to `count` different schedules that fit the target, seeded; fewer if the space seems to have
// no more. Knobs in `pinned` keep their values.
std::vector<Candidate> random_candidates(const Space& space, int count, uint64_t seed,
                                         const Config& pinned = {});

}  // namespace opsmith
