#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace opsmith {

// What a chart needs of one task's trials, in a size that does not grow with their number.
struct Digest {
  static constexpr size_t kMostPoints = 256;

  struct Point {
    // Counted from 1.
    int64_t trial = 0;
    // 0 for a failure.
    double time_us = 0;
  };
  struct Cause {
    int64_t count = 0;
    std::string first_message;
  };

  void add(const std::string& status, double time_us, const std::string& message);
  // Halves `samples` until there are at most that many.
  void thin_to(size_t most);

  int64_t trials = 0;
  // Trials that beat all before them. The first and the fastest are always there.
  std::vector<Point> records;
  // The first trial, and then one in every `stride`.
  std::vector<Point> samples;
  int64_t stride = 1;
  // By status.
  std::map<std::string, Cause> failures;
};

}  // namespace opsmith
