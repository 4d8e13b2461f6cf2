#pragma once

#include "compiler/ir/overwrite.h"
#include "compiler/ir/program.h"
#include "compiler/ir/target.h"

namespace opsmith {

// For a definition that has an Overwrite: one routine, which makes those changes in a result that
// already holds the kept operand. It only moves a few rows, so it has no schedule.
Program lower_overwrite(const Definition& definition, const Target& target);

}  // namespace opsmith
