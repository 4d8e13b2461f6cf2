#pragma once

#include "compiler/ir/definition.h"

namespace opsmith {

// Those of `others` whose best knobs are likely to suit `definition`, nearest first, by position.
// They have the same kind of heaviest kernel and differ in its extents.
std::vector<size_t> similar_tasks(const Definition& definition,
                                  const std::vector<const Definition*>& others);

}  // namespace opsmith
