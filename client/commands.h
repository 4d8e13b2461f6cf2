#pragma once

#include "client/command.h"

namespace opsmith {

// Each adds one or more subcommands to the program.

}  // namespace opsmith
