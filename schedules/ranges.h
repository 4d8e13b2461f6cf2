#pragma once

#include "schedules/space.h"

// Templates know only fixed shapes. A schedule for a range is one for a sample of it, whose
// outermost loops go on as far as each call needs.
namespace opsmith {

// The named template's schedule at the extents of `sample`, for every extent of the definition's
// ranges. Dimensions that `sample` leaves out are in the middle of theirs.
Candidate range_schedule(const Definition& definition, const Target& target, const Extents& sample,
                         const std::string& template_name, const Config& config);

// The first default that fits the whole range. Throws InputError if none does.
Candidate default_for_range(const Definition& definition, const Target& target,
                            const Extents& sample = {});

}  // namespace opsmith
