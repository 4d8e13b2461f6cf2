#include <gmock/gmock.h>

#include <random>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/index.h"
#include "compiler/language/constants.h"

namespace opsmith {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

NamedSizes dimensions() {
  return {{"A", dimension_named("A", 0, 9)}, {"b c", dimension_named("b c", 3, 14)}};
}

// A size, and its value worked out with plain integers.
struct Drawn {
  Size size;
  std::function<int64_t(const Extents&)> value;
};

Drawn draw(std::mt19937& random, int depth) {
  const int64_t number = 1 + random() % 5;
  if (depth == 0) {
    if (number > 2) return {number, [number](const Extents&) { return number; }};
    const std::string name = number == 1 ? "A" : "b c";
    return {dimensions().at(name), [name](const Extents& at) { return at.at(name); }};
  }
  const Drawn a = draw(random, depth - 1);
  const Drawn b = draw(random, static_cast<int>(random() % depth));
  switch (random() % 5) {
    case 0:
      return {a.size + b.size, [=](const Extents& at) { return a.value(at) + b.value(at); }};
    case 1:
      return {a.size - b.size, [=](const Extents& at) { return a.value(at) - b.value(at); }};
    case 2:
      return {a.size * b.size, [=](const Extents& at) { return a.value(at) * b.value(at); }};
    case 3:
      return {floor_div(a.size, number),
              [=](const Extents& at) { return floor_div(a.value(at), number); }};
    default:
      return {floor_mod(a.size, number),
              [=](const Extents& at) { return floor_mod(a.value(at), number); }};
  }
}

TEST(Size, AgreesWithIntegersAtEveryExtentAndReadsBack) {
  std::mt19937 random(1);
  for (int round = 0; round < 150; ++round) {
    const auto [size, value] = draw(random, 3);
    SCOPED_TRACE(to_string(size));
    EXPECT_EQ(evaluate_size("", to_string(size), dimensions()), size);
    const Range limits{size.least(), size.most()};
    for (int64_t a = 0; a <= 9; ++a) {
      for (int64_t b = 3; b <= 14; b += 1 + a % 3) {
        const Extents at = {{"A", a}, {"b c", b}};
        ASSERT_EQ(int64_t{size.at(at)}, value(at));
        ASSERT_TRUE(limits.min <= value(at) && value(at) <= limits.max);
      }
    }
  }
}

TEST(Size, HasOneFormForTheExtentsOfStridedWindows) {
  const Size side = dimension_named("H", 160, 448);
  const auto halved = [](const Size& extent) { return (extent + 2 - 3) / 2 + 1; };
  EXPECT_EQ(to_string(halved(halved(side))), "(H+3)/4");
  EXPECT_EQ(halved(side), (side - 1) / 2 + 1);
  EXPECT_EQ((side % 2).most(), 1);
  EXPECT_EQ(((side - 2) * halved(side) * 6).over(halved(side) * 2), side * 3 - 6);
}

TEST(Size, KnowsTheLimitsOfASquareImageWithoutItsBorder) {
  for (const int64_t most : {9, 30000}) {
    const Size inner = (dimension_named("H", 8, most) + 1) / 2 - 2;
    EXPECT_EQ((inner * inner).least(), 4);
    EXPECT_EQ((inner * inner).most(), inner.most() * inner.most());
  }
}

TEST(Size, RefusesWhatHoldsInOnlyAPartOfTheRange) {
  const Size length = dimension_named("T", 1, 512);
  EXPECT_TRUE(length <= 512);
  EXPECT_THAT([&] { return length < 512; },
              ThrowsMessage<InputError>(HasSubstr("only a part of the range (T=1..512)")));
  EXPECT_THAT([&] { return int64_t{length + 1}; },
              ThrowsMessage<InputError>(HasSubstr("T+1 varies")));
}

TEST(Size, AnIndexUndoesAReshapeOfExtentsThatVary) {
  const Shape shape = {dimension_named("B", 1, 8), dimension_named("T", 1, 512), 384};
  const std::vector<Index> point = {Index::variable(0, shape[0]), Index::variable(1, shape[1]),
                                    Index::variable(2, shape[2])};
  EXPECT_EQ(unflatten(flatten(point, shape), shape), point);
  const Index position = Index::variable(0, element_count(shape));
  EXPECT_EQ(flatten(unflatten(position, shape), shape), position);
  EXPECT_FALSE((Bound{point[1] + 1, shape[1]}.always()));
  EXPECT_TRUE((Bound{Index(shape[1] - 1) - point[1], shape[1]}.always()));
}

}  // namespace
}  // namespace opsmith
