#include "server/dashboard/digest.h"

#include <algorithm>
#include <bit>

#include "store/status.h"

namespace opsmith {
namespace {

// Keeps the first, the third and so on.
void halve(std::vector<Digest::Point>& points) {
  for (size_t at = 0; at < points.size(); at += 2) points[at / 2] = points[at];
  points.resize((points.size() + 1) / 2);
}

// Keeps the first, and the last of each span of trials. Spans are powers of two, so that they nest.
void thin_evenly(std::vector<Digest::Point>& records, uint64_t trials) {
  const uint64_t span = std::bit_ceil(1 + 2 * trials / Digest::kMostPoints);
  const auto same_span = [&](const Digest::Point& a, const Digest::Point& b) {
    return a.trial / span == b.trial / span;
  };
  records.erase(records.begin() + 1,
                std::unique(records.rbegin(), records.rend() - 1, same_span).base());
}

}  // namespace

void Digest::add(const std::string& status, double time_us, const std::string& message) {
  const Point point{++trials, time_us};
  if (status != status::kOk) {
    ++failures.try_emplace(status, Cause{0, message}).first->second.count;
  } else if (records.empty() || time_us < records.back().time_us) {
    if (records.size() == kMostPoints) thin_evenly(records, trials);
    records.push_back(point);
  }
  if ((trials - 1) % stride == 0) samples.push_back(point);
  thin_to(kMostPoints);
}

void Digest::thin_to(size_t most) {
  for (; samples.size() > std::max<size_t>(most, 1); stride *= 2) halve(samples);
}

}  // namespace opsmith
