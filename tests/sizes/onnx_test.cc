// Shape arithmetic on ranges, as exporters write it.
#include <gmock/gmock.h>

#include "tests/onnx/test_model.h"
#include "tests/sizes/agreement.h"

namespace opsmith {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Workload workload_of(const TestModel& model, std::map<std::string, Range> ranges) {
  return {.kind = Workload::Kind::onnx,
          .name = "net.onnx",
          .content = model.serialised(),
          .ranges = std::move(ranges)};
}

testing::AssertionResult agrees(const Workload& workload, const std::vector<Extents>& points) {
  const Device device = test_device("cpu");
  return agrees_with_fixed_shapes(workload, points, device, {default_schedules(device.target)});
}

TEST(RangedOnnx, PositionsMasksAndAGrowingCache) {
  const TestModel model = {
      {{"ids", "i64[B,T]"}, {"past", "f32[B,P,4]"}, {"mask", "i64[B,P + T]"}},
      {{"words", "f32[2,4]"},
       {"places", "f32[32,4]"},
       {"one", "i64[]", {1}},
       {"zero", "f32[]", {0}}},
      {{"Shape", {"ids"}, {}, {"shape"}},
       {"Gather", {"shape", "one"}, {}, {"length"}},
       {"Shape", {"past"}, {}, {"past_shape"}},
       {"Gather", {"past_shape", "one"}, {}, {"before"}},
       {"Add", {"before", "length"}, {}, {"total"}},
       {"Range", {"before", "total", "one"}, {}, {"positions"}},
       {"Gather", {"places", "positions"}, {}, {"placed"}},
       {"Gather", {"words", "ids"}, {}, {"embedded"}},
       {"Add", {"embedded", "placed"}, {}, {"x"}},
       {"Concat", {"past", "x"}, {{"axis", 1}}, {"present"}},
       {"Transpose", {"present"}, {{"perm", Shape{0, 2, 1}}}, {"keys"}},
       {"MatMul", {"x", "keys"}, {}, {"scores"}},
       // expand(-1, T, -1), as PyTorch writes it.
       {"Unsqueeze", {"length", "[0]"}, {}, {"rows"}},
       {"Concat", {"[-1]", "rows", "[-1]"}, {{"axis", 0}}, {"asked"}},
       {"Equal", {"asked", "[-1]"}, {}, {"kept"}},
       {"Where", {"kept", "[1]", "asked"}, {}, {"wanted"}},
       {"Unsqueeze", {"mask", "[1]"}, {}, {"row"}},
       {"Expand", {"row", "wanted"}, {}, {"square"}},
       {"Trilu", {"square", "before"}, {{"upper", 0}}, {"causal"}},
       {"Cast", {"causal"}, {{"to", 9}}, {"seen"}},
       {"Where", {"seen", "scores", "zero"}, {}, {"masked"}},
       {"Slice", {"masked", "[-1]", "[9223372036854775807]", "[1]"}, {}, {"last"}},
       {"Cast", {"total"}, {{"to", 1}}, {"count"}},
       {"Div", {"last", "count"}, {}, {"y"}}},
      20,
      {"y", "masked", "present", "past_shape"}};
  EXPECT_TRUE(agrees(workload_of(model, {{"B", {1, 3}}, {"T", {1, 12}}, {"P", {0, 20}}}),
                     {{{"B", 1}, {"T", 1}, {"P", 0}},
                      {{"B", 2}, {"T", 5}, {"P", 0}},
                      {{"B", 1}, {"T", 1}, {"P", 7}},
                      {{"B", 3}, {"T", 12}, {"P", 20}}}));
}

TEST(RangedOnnx, SamePaddingUpsamplingAndFlattening) {
  const TestModel model = {
      {{"x", "f32[1,2,H,W]"}},
      {{"w", "f32[3,2,3,3]", {0.5, -1, 0.25, 2}}, {"scales", "f32[4]", {1, 1, 2, 3}}},
      {{"Conv", {"x", "w"}, {{"auto_pad", "SAME_UPPER"}, {"strides", Shape{2, 2}}}, {"small"}},
       {"Resize", {"small", "", "scales"}, {{"mode", "linear"}}, {"smooth"}},
       {"Resize", {"small", "", "scales"}, {}, {"coarse"}},
       {"Add", {"smooth", "coarse"}, {}, {"both"}},
       {"Pad", {"both", "[0,0,1,2,0,0,1,0]"}, {{"mode", "reflect"}}, {"wide"}},
       {"MaxPool",
        {"wide"},
        {{"kernel_shape", Shape{2, 2}},
         {"strides", Shape{3, 3}},
         {"dilations", Shape{2, 2}},
         {"ceil_mode", 1}},
        {"pooled"}},
       {"Reshape", {"pooled", "[0,3,-1]"}}}};
  EXPECT_TRUE(agrees(workload_of(model, {{"H", {1, 16}}, {"W", {4, 21}}}),
                     {{{"H", 1}, {"W", 4}}, {{"H", 7}, {"W", 10}}, {{"H", 16}, {"W", 21}}}));
}

TEST(RangedOnnx, RefusesByNodeWhatCannotVary) {
  const TestModel model = {{{"x", "f32[T,4]"}},
                           {{"table", "f32[8,4]"}},
                           {{"Shape", {"x"}, {{"end", 1}}, {"length"}},
                            {"Slice", {"table", "[0]", "length"}, {}, {"y"}, "positions"},
                            {"Squeeze", {"x"}, {}, {"z"}, "squeeze"}}};
  EXPECT_THAT([&] { load_graph(workload_of(model, {{"T", {1, 9}}})); },
              ThrowsMessage<InputError>(testing::AllOf(
                  HasSubstr("node 'positions' (Slice): 8 is below T in only a part of the range"),
                  HasSubstr("node 'squeeze' (Squeeze): it needs axes"))));
}

}  // namespace
}  // namespace opsmith
