#pragma once

#include <array>

#include "compiler/schedule/schedule.h"

namespace opsmith {

constexpr size_t kFeatureCount = 115;
using Features = std::array<float, kFeatureCount>;

// What a cost model sees of a schedule that fits `definition`. A feature means the same for every
// task of a target, so that a model carries over to new shapes. Nothing is lowered.
Features features_of(const Definition& definition, const Schedule& schedule, const Target& target);

}  // namespace opsmith
