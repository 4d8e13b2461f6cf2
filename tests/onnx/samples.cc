#include <cmath>

#include "tests/onnx/test_model.h"

namespace opsmith {
namespace {

using Ints = Shape;
using Numbers = std::vector<double>;

// One node, whose first input is x.
TestModel on(const std::string& x_type, TestNode node, std::vector<TestTensor> weights = {},
             int opset = 20) {
  return {{{"x", x_type}}, std::move(weights), {std::move(node)}, opset};
}

TestModel convolve_with_ones(const std::string& x_type, const std::string& w_type,
                             Attributes attributes, const std::string& op_type = "Conv") {
  return on(x_type, {op_type, {"x", "w"}, std::move(attributes)}, {{"w", w_type, {1}}});
}

TestModel ceiled_average_pool(int64_t count_include_pad) {
  return on("f32[1,1,6]", {"AveragePool",
                           {"x"},
                           {{"kernel_shape", Ints{3}},
                            {"strides", Ints{2}},
                            {"pads", Ints{1, 1}},
                            {"ceil_mode", 1},
                            {"count_include_pad", count_include_pad}}});
}

// How many taps of a 5x5 window lie inside a 6x7 image.
Numbers taps_inside() {
  Numbers counts;
  for (int rows : {3, 4, 5, 5, 4, 3}) {
    for (int columns : {3, 4, 5, 5, 5, 4, 3}) counts.push_back(rows * columns);
  }
  return counts;
}

void add_windows(std::vector<Sample>& all) {
  const auto strided = [](const char* auto_pad) {
    return Attributes{{"strides", Ints{1, 2}}, {"auto_pad", auto_pad}};
  };
  all.push_back({"ConvDilatedSame",
                 convolve_with_ones("f32[1,1,1,5]", "f32[1,1,1,3]",
                                    {{"dilations", Ints{1, 2}}, {"auto_pad", "SAME_UPPER"}}),
                 "f32[1,1,1,5]",
                 {4, 6, 9, 6, 8}});
  all.push_back({"ConvSameUpper",
                 convolve_with_ones("f32[1,1,1,4]", "f32[1,1,1,3]", strided("SAME_UPPER")),
                 "f32[1,1,1,2]",
                 {6, 7}});
  all.push_back({"ConvSameLower",
                 convolve_with_ones("f32[1,1,1,4]", "f32[1,1,1,3]", strided("SAME_LOWER")),
                 "f32[1,1,1,2]",
                 {3, 9}});
  all.push_back({"ConvUnevenPads",
                 convolve_with_ones("f32[1,1,2,2]", "f32[1,1,2,2]", {{"pads", Ints{1, 0, 0, 2}}}),
                 "f32[1,1,2,3]",
                 {3, 2, 0, 10, 6, 0}});
  all.push_back({"ConvFiveByFive",
                 {{{"x", "f32[1,1,6,7]", {1}}},
                  {{"w", "f32[1,1,5,5]", {1}}},
                  {{"Conv", {"x", "w"}, {{"pads", Ints{2, 2, 2, 2}}}}}},
                 "f32[1,1,6,7]",
                 taps_inside()});
  all.push_back(
      {"ConvTransposeSame",
       convolve_with_ones("f32[1,1,2]", "f32[1,1,3]",
                          {{"strides", Ints{2}}, {"auto_pad", "SAME_LOWER"}}, "ConvTranspose"),
       "f32[1,1,4]",
       {1, 3, 2, 2}});
  all.push_back(
      {"ConvTransposeLengthened",
       convolve_with_ones("f32[1,1,2]", "f32[1,1,2]",
                          {{"strides", Ints{2}}, {"output_shape", Ints{5}}}, "ConvTranspose"),
       "f32[1,1,5]",
       {1, 1, 2, 2, 0}});
  all.push_back({"ConvInteger",
                 on("u8[1,1,1,3]", {"ConvInteger", {"x", "w", "z"}, {{"pads", Ints{0, 1, 0, 0}}}},
                    {{"w", "i8[1,1,1,2]", {-1, 3}}, {"z", "u8[]", {2}}}),
                 "i32[1,1,1,3]",
                 {-3, 1, 3}});
  all.push_back({"DeformConv",
                 on("f32[1,1,2,2]", {"DeformConv", {"x", "w", "offset", "", "mask"}},
                    {{"w", "f32[1,1,1,1]"},
                     {"offset", "f32[1,2,2,2]", {0.5, 0.5, 0.5, 0.5, 0, 0, 0, 0}},
                     {"mask", "f32[1,1,2,2]", {2}}}),
                 "f32[1,1,2,2]",
                 {4, 6, 3, 4}});
  all.push_back({"AveragePoolCountingPads", ceiled_average_pool(1), "f32[1,1,4]", {1, 3, 5, 3}});
  all.push_back({"AveragePoolSkippingPads", ceiled_average_pool(0), "f32[1,1,4]", {1.5, 3, 5, 6}});
  all.push_back(
      {"MaxPoolIndices",
       on("f32[1,1,4]",
          {"MaxPool", {"x"}, {{"kernel_shape", Ints{2}}, {"auto_pad", "SAME_UPPER"}}, {"", "y"}}),
       "i64[1,1,4]",
       {1, 2, 3, 3}});
}

void add_arithmetic(std::vector<Sample>& all) {
  for (const auto& [opset, value] : {std::pair{11, 1.0 / 12}, {13, 1.0 / 4}}) {
    all.push_back({"SoftmaxOpset" + std::to_string(opset),
                   {{{"x", "f32[2,3,4]", {0}}}, {}, {{"Softmax", {"x"}}}, opset},
                   "f32[2,3,4]",
                   {value}});
  }
  all.push_back(
      {"Gemm",
       on("f32[2,1]",
          {"Gemm", {"x", "w", "c"}, {{"transA", 1}, {"transB", 1}, {"alpha", 2.0}, {"beta", 0.5}}},
          {{"w", "f32[3,2]"}, {"c", "f32[3]"}}),
       "f32[1,3]",
       {10.5, 23, 35.5}});
  all.push_back({"GemmOfNoFeatures",
                 on("f32[2,0]", {"Gemm", {"x", "w", "c"}, {{"transB", 1}}},
                    {{"w", "f32[2,0]"}, {"c", "f32[2]"}}),
                 "f32[2,2]",
                 {1, 2}});
  all.push_back({"GemmIgnoresBiasAtBetaZero",
                 on("f32[1,2]", {"Gemm", {"x", "w", "c"}, {{"beta", 0.0}}},
                    {{"w", "f32[2,1]"}, {"c", "f32[1]", {NAN}}}),
                 "f32[1,1]",
                 {5}});
  all.push_back({"ClipWithoutMinimum",
                 on("f32[3]", {"Clip", {"x", "", "top"}}, {{"top", "f32[]", {2}}}),
                 "f32[3]",
                 {1, 2, 2}});
  all.push_back(
      {"MaxOfThree",
       on("i32[3]", {"Max", {"x", "a", "b"}}, {{"a", "i32[]", {2}}, {"b", "i32[3]", {5, 0, 0}}}),
       "i32[3]",
       {5, 2, 3}});
  all.push_back(
      {"ReduceMeanAxesAttribute",
       on("f32[2,2]", {"ReduceMean", {"x"}, {{"axes", Ints{0}}, {"keepdims", 0}}}, {}, 13),
       "f32[2]",
       {2, 3}});
  all.push_back({"ReduceMeanAxesInput",
                 on("f32[1,2,1,2]", {"ReduceMean", {"x", "[-1,-2]"}}),
                 "f32[1,2,1,1]",
                 {1.5, 3.5}});
  all.push_back({"ReduceSumOfNoAxes",
                 on("f32[2]", {"ReduceSum", {"x", "[]"}, {{"noop_with_empty_axes", 1}}}),
                 "f32[2]",
                 {1, 2}});
  all.push_back(
      {"ReduceMaxOfNothing", on("f32[2,0]", {"ReduceMax", {"x", "[1]"}}), "f32[2,1]", {-HUGE_VAL}});
  all.push_back(
      {"BatchNorm",
       on("f32[1,2,1]",
          {"BatchNormalization", {"x", "p", "p", "p", "p"}, {{"epsilon", 0.0}, {"momentum", 0.5}}},
          {{"p", "f32[2]", {1, 4}}}),
       "f32[1,2,1]",
       {1, 0}});
  all.push_back({"LayerNormMean",
                 on("f32[2,2]", {"LayerNormalization", {"x", "w"}, {{"stash_type", 1}}, {"z", "y"}},
                    {{"w", "f32[2]"}}),
                 "f32[2,1]",
                 {1.5, 3.5}});
  all.push_back({"InstanceNorm",
                 on("f32[1,2,2]", {"InstanceNormalization", {"x", "w", "w"}, {{"epsilon", 0.0}}},
                    {{"w", "f32[2]"}}),
                 "f32[1,2,2]",
                 {0, 2, 0, 4}});
  all.push_back({"DropoutMask", on("f32[2]", {"Dropout", {"x"}, {}, {"z", "y"}}), "bool[2]", {1}});
  all.push_back({"ModOfHugeQuotients",
                 {{{"x", "f32[4]", {1e10, -0x1p127, 0x1p127, 5.5}}},
                  {{"b", "f32[4]", {3, 7, 0.375, HUGE_VAL}}},
                  {{"Mod", {"x", "b"}, {{"fmod", 1}}}}},
                 "f32[4]",
                 {1, -2, 0.125, 5.5}});
  all.push_back({"ReduceL2DoesNotOverflowHalves",
                 {{{"x", "f16[2]", {300, -400}}}, {}, {{"ReduceL2", {"x"}}}},
                 "f16[1]",
                 {500}});
  all.push_back(
      {"MishOfElu",
       {{{"x", "f32[2]", {-1, 1}}}, {}, {{"Elu", {"x"}, {{"alpha", 2.0}}, {"e"}}, {"Mish", {"e"}}}},
       "f32[2]",
       {-0.308180, 0.865098}});
  all.push_back(
      {"ArgMaxOfTiesAndNaN",
       {{{"x", "f32[2,3]", {1, 5, 5, 9, 0, NAN}}}, {}, {{"ArgMax", {"x"}, {{"axis", -1}}}}},
       "i64[2,1]",
       {1, 2}});
  all.push_back({"LowerTriangle",
                 on("f32[2,3]", {"Trilu", {"x", "[1]"}, {{"upper", 0}}}),
                 "f32[2,3]",
                 {1, 2, 0, 4, 5, 6}});
  all.push_back({"DynamicQuantisation",
                 {{{"x", "f32[3]", {-10, 0, 500}}},
                  {},
                  {{"DynamicQuantizeLinear", {"x"}, {}, {"y", "s", "z"}}}},
                 "u8[3]",
                 {0, 5, 255}});
  // The zero point of 0 is what is left of a ReLU.
  all.push_back({"QuantisedConvolution",
                 {{{"x", "f32[1,1,1,3]", {-1, 0.5, 1}}},
                  {{"s", "f32[]", {0.25}},
                   {"middle", "u8[]", {128}},
                   {"zero", "u8[]", {0}},
                   {"w", "i8[1,1,1,1]", {8}}},
                  {{"QuantizeLinear", {"x", "s", "middle"}, {}, {"q"}},
                   {"DequantizeLinear", {"q", "s", "middle"}, {}, {"a"}},
                   {"DequantizeLinear", {"w", "s"}, {}, {"b"}},
                   {"Conv", {"a", "b"}, {}, {"c"}},
                   {"QuantizeLinear", {"c", "s", "zero"}}}},
                 "u8[1,1,1,3]",
                 {0, 4, 8}});
}

void add_shapes(std::vector<Sample>& all) {
  all.push_back({"ShapeArithmetic",
                 {{{"x", "f32[2,3,2]"}},
                  {},
                  {{"Shape", {"x"}, {}, {"s"}},
                   {"Slice", {"s", "[-1]", "[9223372036854775807]"}, {}, {"last"}},
                   {"Slice", {"s", "[-9223372036854775808]", "[-3]"}, {}, {"none"}},
                   {"Constant", {}, {{"value_int", 1}}, {"one"}},
                   {"Gather", {"s", "one"}, {}, {"three"}},
                   {"Unsqueeze", {"three", "[0]"}, {}, {"list"}},
                   {"Mul", {"list", "last"}, {}, {"six"}},
                   {"Concat", {"none", "six", "[-1]"}, {{"axis", 0}}, {"shape"}},
                   {"Reshape", {"x", "shape"}}}},
                 "f32[6,2]",
                 {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}});
  all.push_back({"ProductOfExtents",
                 {{{"x", "f32[2,3,4]"}},
                  {},
                  {{"Shape", {"x"}, {}, {"s"}}, {"ReduceProd", {"s"}, {{"keepdims", 0}}}}},
                 "i64[]",
                 {24}});
  all.push_back({"RangeAndConstantOfShape",
                 {{{"x", "i64[3]"}},
                  {},
                  {{"Range", {"[10]", "[3]", "[-3]"}, {}, {"r"}},
                   {"ConstantOfShape", {"[2,1]"}, {}, {"c"}, "", TestTensor{"", "i64[1]", {2}}},
                   {"Sum", {"x", "r", "c"}}}},
                 "i64[2,3]",
                 {13, 11, 9}});
  all.push_back({"ReshapeCopiesZeros",
                 on("f32[2,1,2]", {"Reshape", {"x", "[0,-1]"}}),
                 "f32[2,2]",
                 {1, 2, 3, 4}});
  all.push_back(
      {"FlattenAll", on("f32[2,1]", {"Flatten", {"x"}, {{"axis", 2}}}), "f32[2,1]", {1, 2}});
  all.push_back({"SqueezeAll", on("f32[1,1]", {"Squeeze", {"x"}}), "f32[]", {1}});
  all.push_back(
      {"ExpandBothWays", on("f32[2,1]", {"Expand", {"x", "[1,1,2]"}}), "f32[1,2,2]", {1, 1, 2, 2}});
  all.push_back({"Tile", on("f32[2,1]", {"Tile", {"x", "[2,2]"}}), "f32[4,2]", {1, 1, 2, 2}});
  all.push_back({"SplitUnevenly",
                 on("f32[5]", {"Split", {"x"}, {{"num_outputs", 2}}, {"z", "y"}}),
                 "f32[2]",
                 {4, 5}});
  all.push_back({"SliceBackwards",
                 on("f32[3]", {"Slice", {"x", "[-1]", "[-9223372036854775808]", "[0]", "[-1]"}}),
                 "f32[3]",
                 {3, 2, 1}});
  all.push_back({"SliceToNothing", on("f32[2,3]", {"Slice", {"x", "[9]", "[9]"}}), "f32[0,3]", {}});
  all.push_back({"GatherElements",
                 on("f32[2,3]", {"GatherElements", {"x", "i"}, {{"axis", 1}}},
                    {{"i", "i32[2,2]", {-1, 0, 1, 1}}}),
                 "f32[2,2]",
                 {3, 1, 5, 5}});
  all.push_back({"GatherNdInBatches",
                 on("f32[2,2,2]", {"GatherND", {"x", "i"}, {{"batch_dims", 1}}},
                    {{"i", "i64[2,1]", {1, -2}}}),
                 "f32[2,2]",
                 {3, 4, 5, 6}});
  all.push_back({"ScatterNd",
                 on("f32[3,2]", {"ScatterND", {"x", "i", "u"}},
                    {{"i", "i64[1,1]", {-2}}, {"u", "f32[1,2]", {8, 9}}}),
                 "f32[3,2]",
                 {1, 2, 8, 9, 5, 6}});
  all.push_back({"PadWithAnInput",
                 {{{"x", "f32[3]"}, {"v", "f32[]", {7}}}, {}, {{"Pad", {"x", "[2,-1]", "v"}}}},
                 "f32[4]",
                 {7, 7, 1, 2}});
  all.push_back({"PadPastACrop", on("i32[3]", {"Pad", {"x", "[-4,2]"}}), "i32[1]", {0}});
  for (const auto& [mode, values] : std::map<std::string, Numbers>{{"edge", {1, 1, 1, 2, 3, 3}},
                                                                   {"reflect", {3, 2, 1, 2, 3, 2}},
                                                                   {"wrap", {2, 3, 1, 2, 3, 1}}}) {
    all.push_back({"Pad_" + mode,
                   on("f32[1,3]", {"Pad", {"x", "[2,1]", "", "[-1]"}, {{"mode", mode}}}),
                   "f32[1,6]", values});
  }
}

void add_resizes(std::vector<Sample>& all) {
  all.push_back({"ResizeNearest",
                 on("f32[1,1,1,2]",
                    {"Resize",
                     {"x", "", "s"},
                     {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}}},
                    {{"s", "f32[4]", {1, 1, 2, 2}}}),
                 "f32[1,1,2,4]",
                 {1, 1, 2, 2}});
  all.push_back({"ResizeLinear",
                 on("f32[1,2]", {"Resize", {"x", "", "", "[1,4]"}, {{"mode", "linear"}}}),
                 "f32[1,4]",
                 {1, 1.25, 1.75, 2}});
  all.push_back(
      {"ResizeCubicAlignedCorners",
       on("f32[3]", {"Resize",
                     {"x", "", "", "[5]"},
                     {{"mode", "cubic"}, {"coordinate_transformation_mode", "align_corners"}}}),
       "f32[5]",
       {1, 1.40625, 2, 2.59375, 3}});
  all.push_back({"ResizeAntialiased",
                 on("f32[3]", {"Resize",
                               {"x", "", "", "[1]"},
                               {{"mode", "linear"}, {"antialias", 1}, {"exclude_outside", 1}}}),
                 "f32[1]",
                 {2}});
  all.push_back({"ResizeCropped",
                 on("f32[3]",
                    {"Resize",
                     {"x", "roi", "", "[3]"},
                     {{"coordinate_transformation_mode", "tf_crop_and_resize"},
                      {"extrapolation_value", 9.0}}},
                    {{"roi", "f32[2]", {0.5, 1.5}}}),
                 "f32[3]",
                 {2, 3, 9}});
}

}  // namespace

std::vector<Sample> samples() {
  std::vector<Sample> all;
  for (const auto add : {add_windows, add_arithmetic, add_shapes, add_resizes}) add(all);
  return all;
}

}  // namespace opsmith
