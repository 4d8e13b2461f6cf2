#pragma once

#include <cstdint>

// What the front end accepts; docs/language.md lists the same figures.
namespace opsmith {

constexpr int64_t kMaxSourceBytes = 1 << 20;
// The depth of an expression's tree, and of operators that call operators.
constexpr int kMaxNesting = 200;
constexpr int kMaxRank = 8;
// For a tensor's elements and an index's magnitude, so that generated code can index in 32 bits.
constexpr int64_t kMaxElements = INT32_MAX;
// The points that one kernel visits, reduction axes included.
constexpr double kMaxPoints = 0x1p48;
// Operators in a graph, counting those inside users' operators.
constexpr int kMaxNodes = 50'000;
constexpr int kMaxRules = 256;
constexpr int kMaxTaskKernels = 500;

}  // namespace opsmith
