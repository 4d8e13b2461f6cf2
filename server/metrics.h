#pragma once

#include <string>

namespace opsmith {

class Coordinator;

constexpr const char* kMetricsContentType = "text/plain; version=0.0.4; charset=utf-8";

// In Prometheus' text format. It reads nothing from the log, so it is cheap at any size.
std::string metrics_text(Coordinator& coordinator);

}  // namespace opsmith
