#include "compiler/ir/index.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <random>

#include "compiler/base/arithmetic.h"
#include "compiler/base/tensor.h"

namespace opsmith {
namespace {

constexpr std::array<int64_t, 3> kExtents = {4, 6, 7};
using Point = std::array<int64_t, 3>;

// A form, and the same arithmetic on plain numbers.
struct Formula {
  Index form;
  std::function<int64_t(const Point&)> value;
};

Formula random_formula(std::mt19937& random, int depth) {
  const auto pick = [&](int count) { return static_cast<int>(random() % count); };
  if (depth == 0) {
    const int id = pick(3);
    return {Index::variable(id, kExtents[id]), [id](const Point& point) { return point[id]; }};
  }
  const Formula a = random_formula(random, depth - 1);
  const Formula b = random_formula(random, pick(depth));
  const int64_t n = std::array{2, 3, 4, 6, 8, 12}[pick(6)];
  switch (pick(7)) {
    case 0:
      return {a.form * n + b.form, [=](const Point& p) { return a.value(p) * n + b.value(p); }};
    case 1:
      return {a.form - b.form, [=](const Point& p) { return a.value(p) - b.value(p); }};
    case 2:
      return {a.form - n, [=](const Point& p) { return a.value(p) - n; }};
    case 3:
      return {a.form / n, [=](const Point& p) { return floor_div(a.value(p), n); }};
    case 4:
      return {a.form % n, [=](const Point& p) { return floor_mod(a.value(p), n); }};
    case 5:
      return {a.form * n, [=](const Point& p) { return a.value(p) * n; }};
    default:
      return {a.form / n % 3 * n + a.form % n,
              [=](const Point& p) { return floor_mod(a.value(p), 3 * n); }};
  }
}

TEST(Index, SimplifyingKeepsEveryValueAndRangesContainIt) {
  std::mt19937 random(1);
  for (int sample = 0; sample < 1500; ++sample) {
    const Formula formula = random_formula(random, 1 + sample % 5);
    const Range range = formula.form.range();
    for (int64_t n = 0; n < kExtents[0] * kExtents[1] * kExtents[2]; n += 5) {
      const Point point = {n % 4, n / 4 % 6, n / 24};
      const int64_t expected = formula.value(point);
      const Index actual =
          formula.form.substitute({{0, point[0]}}).substitute({{1, point[1]}, {2, point[2]}});
      ASSERT_TRUE(actual == expected) << "sample " << sample;
      ASSERT_TRUE(range.min <= expected && expected <= range.max) << "sample " << sample;
    }
  }
}

TEST(Index, FlatteningUndoesAReshape) {
  const Index position = Index::variable(0, 2 * 3 * 5 * 7);
  EXPECT_TRUE(flatten(unflatten(position, {2, 3, 5, 7}), {2, 3, 5, 7}) == position);
  const Index tiled = Index::variable(0, 35) * 6 + Index::variable(1, 6);
  EXPECT_TRUE(flatten(unflatten(tiled, {2, 3, 5, 7}), {2, 3, 5, 7}) == tiled);
}

TEST(Index, AGroupIsTheSameInEveryLaneOfAnAlignedVector) {
  const Index channel = Index::variable(0, 16) * 8 + Index::variable(1, 8);
  EXPECT_FALSE((channel / 32).uses(1));
  EXPECT_TRUE((channel / 4).uses(1));
}

TEST(Tensor, EveryNarrowFloatSurvivesARoundTrip) {
  for (const DType type : {DType::f16, DType::bf16}) {
    Tensor tensor({type, {2}});
    auto* bits = reinterpret_cast<uint16_t*>(tensor.data());
    for (int pattern = 0; pattern < 65536; ++pattern) {
      bits[0] = pattern;
      tensor.set(1, tensor.get(0));
      ASSERT_TRUE(std::isnan(tensor.get(0)) ? std::isnan(tensor.get(1)) : bits[1] == pattern)
          << pattern;
    }
  }
}

TEST(Tensor, RoundsTiesToEvenAndOverflowsToInfinity) {
  EXPECT_EQ(round_to(DType::f16, 2049), 2048);
  EXPECT_EQ(round_to(DType::f16, 2051), 2052);
  EXPECT_EQ(round_to(DType::f16, 65519), 65504);
  EXPECT_EQ(round_to(DType::f16, -65520), -HUGE_VAL);
  EXPECT_EQ(round_to(DType::bf16, 257), 256);
}

}  // namespace
}  // namespace opsmith
