#pragma once

#include "worker/measurer.h"

namespace opsmith {

// The whole life of a worker's child process: it serves its daemon's leases in order, and exits
// when the daemon goes, even from under a kernel that never returns.
[[noreturn]] void run_child(const std::function<std::unique_ptr<Measurer>()>& make_measurer);

}  // namespace opsmith
