#pragma once

#include "compiler/workload/workload.h"

namespace opsmith {

// An axis of a named input whose extent is a dimension that nothing binds.
struct OpenAxis {
  std::string input;
  size_t position = 0;
  std::string dimension;
};

// None for a workload that cannot be read, which `load_graph` reports.
std::vector<OpenAxis> open_axes(const Workload& workload);

}  // namespace opsmith
