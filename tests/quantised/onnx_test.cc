// Quantised ONNX operators, against their definitions in plain arithmetic.
#include <fmt/core.h>

#include "compiler/ir/substitution.h"
#include "tests/numbers/on_device.h"

namespace opsmith {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class QuantisedOnnx : public OnDevice {};
INSTANTIATE_TEST_SUITE_P(, QuantisedOnnx, testing::Values("cpu", "cuda:sm_80"), target_label);

Numbers seeded(size_t count, int low, int high, double unit = 1) {
  std::mt19937 random(count);
  Numbers numbers(count);
  for (double& number : numbers)
    number = (low + static_cast<int>(random() % (high - low + 1))) * unit;
  return numbers;
}

std::string refusal_of(const TestModel& model) {
  return refusal(
      [&] { partition(load_graph({Workload::Kind::onnx, "net.onnx", model.serialised()})); });
}

// 2 rows, K = 40 in 3 blocks of 16, and N = 5.
TestModel n_bits(int64_t bits, bool has_zero_points, int64_t accuracy = 0) {
  const int blob = 2 * static_cast<int>(bits);
  const int zero_bytes = bits == 4 ? 2 : 3;
  return {
      .inputs = {{"x", "f32[2,40]", seeded(80, -99, 99, 0.01)}},
      .weights = {{"codes", fmt::format("u8[5,3,{}]", blob), seeded(15 * blob, 0, 255)},
                  {"scales", "f32[15]", seeded(15, -8, 8, 0.125)},
                  {"zeros", fmt::format("u8[5,{}]", zero_bytes), seeded(5 * zero_bytes, 0, 255)},
                  {"bias", "f32[5]"}},
      .nodes = {{"com.microsoft:MatMulNBits",
                 {"x", "codes", "scales", has_zero_points ? "zeros" : "", "", "bias"},
                 {{"K", 40},
                  {"N", 5},
                  {"bits", bits},
                  {"block_size", 16},
                  {"accuracy_level", accuracy}}}}};
}

Numbers n_bits_result(const TestModel& model, const Numbers& x) {
  const int64_t bits = std::get<Size>(model.nodes[0].attributes.at("bits"));
  const auto code = [&](const Numbers& bytes, int row, int at) {
    const int byte = static_cast<int>(bytes[row * bytes.size() / 5 + at * bits / 8]);
    return bits == 8 ? byte : byte >> (at % 2 * 4) & 15;
  };
  Numbers y;
  for (int m = 0; m < 2; ++m) {
    for (int n = 0; n < 5; ++n) {
      double& sum = y.emplace_back(n + 1);
      for (int k = 0; k < 40; ++k) {
        const int zero = model.nodes[0].inputs[3].empty()
                             ? 1 << (bits - 1)
                             : code(model.weights[2].values, n, k / 16);
        sum += x[m * 40 + k] * (code(model.weights[0].values, n, k) - zero) *
               model.weights[1].values[n * 3 + k / 16];
      }
    }
  }
  return y;
}

TEST_P(QuantisedOnnx, MatMulNBitsIsExactByDefault) {
  for (const int64_t bits : {4, 8}) {
    for (const bool has_zero_points : {false, true}) {
      const TestModel model = n_bits(bits, has_zero_points, has_zero_points ? 1 : 0);
      EXPECT_TRUE(close(run(model), n_bits_result(model, model.inputs[0].values))) << bits;
    }
  }
}

TEST_P(QuantisedOnnx, MatMulNBitsRoundsActivationsAtLevel4) {
  TestModel model = n_bits(4, true, 4);
  Numbers& x = model.inputs[0].values;
  std::fill_n(x.begin(), 16, 0);
  // The other blocks get steps of 1/127, among which only a half would be a tie.
  std::ranges::replace_if(x, [](double value) { return std::abs(value) == 0.5; }, 0.25);
  for (const int start : {16, 32, 40, 56, 72}) x[start] = -1;
  Numbers rounded = x;
  std::ranges::transform(x, rounded.begin(),
                         [](double value) { return std::round(value * 127) / 127; });
  EXPECT_TRUE(close(run(model), n_bits_result(model, rounded)));
}

TEST_P(QuantisedOnnx, BlockedInt4) {
  const TestModel model = {.inputs = {{"x", "f32[1,3]", {1, 10, 100}}},
                           .weights = {{.name = "w",
                                        .type = "i4[3,3]",
                                        .values = {-8, 7, 0, 1, -1, 2, 3, 4, -5},
                                        .in_typed_field = true},
                                       {"scale", "f32[2,3]", {1, 2, 3, 4, 5, 6}},
                                       {"zero", "i4[2,3]", {1, 0, 0, -2, 0, 0}}},
                           .nodes = {{"DequantizeLinear",
                                      {"w", "scale", "zero"},
                                      {{"axis", 0}, {"block_size", 2}},
                                      {"real"}},
                                     {"MatMul", {"x", "real"}}},
                           .opset = 21};
  EXPECT_THAT(run(model), ElementsAre(-9 + 2000, 14 - 20 + 2000, 60 - 3000));
}

TEST_P(QuantisedOnnx, GatherBlockQuantized) {
  const auto rows = [](const TestTensor& table) {
    return run(TestModel{
        .inputs = {{"i", "i64[2]", {-1, 0}}},
        .weights = {table, {"scale", "f32[2,1]", {1, 10}}},
        .nodes = {
            {"com.microsoft:GatherBlockQuantized", {"w", "i", "scale"}, {{"block_size", 16}}}}});
  };
  EXPECT_THAT(rows({"w", "i4[2,3]", {1, -2, 3, -4, 5, -6}}), ElementsAre(-40, 50, -60, 1, -2, 3));
  EXPECT_THAT(rows({"w", "u8[2,1]", {0x9f, 0x07}}), ElementsAre(-10, -80, 7, 1));
}

TEST_P(QuantisedOnnx, EightBitProducts) {
  TestModel model = {.inputs = {{"a", "u8[1,2]", {10, 200}}},
                     .weights = {{"b", "i8[2,2]", {1, -2, 3, 4}},
                                 {"as", "f32[]", {0.5}},
                                 {"az", "u8[]", {100}},
                                 {"bs", "f32[2]", {1, 0.25}},
                                 {"bz", "i8[2]", {0, 1}},
                                 {"ys", "f32[]", {4}},
                                 {"yz", "u8[]", {3}},
                                 {"bias", "f32[2]", {1, 2}}}};
  // The sums are 210 and 570.
  model.nodes = {
      {"com.microsoft:MatMulIntegerToFloat", {"a", "b", "as", "bs", "az", "bz", "bias"}}};
  EXPECT_THAT(run(model), ElementsAre(106, 73.25));
  model.nodes = {{"QLinearMatMul", {"a", "as", "az", "b", "bs", "bz", "ys", "yz"}}};
  EXPECT_THAT(run(model), ElementsAre(29, 21));
  model.inputs = {{"a", "f32[1,2]", {-50, 77.5}}};
  model.nodes = {{"com.microsoft:DynamicQuantizeMatMul", {"a", "b", "bs", "bz", "bias"}}};
  EXPECT_THAT(run(model), ElementsAre(-50 + 232.5 + 1, (150 + 232.5) / 4 + 2));
}

TEST_P(QuantisedOnnx, QLinearConvPadsWithTheZeroPoint) {
  const TestModel model = {.inputs = {{"x", "u8[1,1,3]", {12, 14, 6}}},
                           .weights = {{"w", "u8[1,1,2]", {8, 4}},
                                       {"one", "f32[]", {1}},
                                       {"two", "f32[]", {2}},
                                       {"xz", "u8[]", {10}},
                                       {"wz", "u8[]", {5}},
                                       {"yz", "u8[]", {50}},
                                       {"bias", "i32[1]", {7}}},
                           .nodes = {{"QLinearConv",
                                      {"x", "two", "xz", "w", "one", "wz", "two", "yz", "bias"},
                                      {{"pads", Shape{1, 1}}}}}};
  EXPECT_THAT(run(model), ElementsAre(57 - 2, 57 + 6 - 4, 57 + 12 + 4, 57 - 12));
}

TEST_P(QuantisedOnnx, BitOperators) {
  const TestModel model = {
      .inputs = {{"x", "u8[2]", {0xa5, 0x3c}}},
      .weights = {{"four", "u8[]", {4}}},
      .nodes = {{"BitShift", {"x", "four"}, {{"direction", "RIGHT"}}, {"high"}},
                {"BitwiseNot", {"x"}, {}, {"inverse"}},
                {"BitwiseXor", {"high", "inverse"}}}};
  EXPECT_THAT(run(model), ElementsAre(0x50, 0xc0));
}

TEST(DynamicQuantisation, IsOneTaskThatReadsItsInputTwice) {
  const TestModel model = {.inputs = {{"x", "f32[4,64]"}},
                           .nodes = {{"DynamicQuantizeLinear", {"x"}, {}, {"y", "s", "z"}}},
                           .outputs = {"y", "s", "z"}};
  const Partition parts =
      partition(load_graph({Workload::Kind::onnx, "net.onnx", model.serialised()}));
  ASSERT_EQ(parts.steps.size(), 1);
  const Definition definition = parse_task(parts.steps[0].task).definition;
  EXPECT_EQ(std::ranges::count_if(
                definition.kernels,
                [&](const Kernel& kernel) { return access_of(definition, kernel, 0).any(); }),
            2);
  for (const char* target : {"cpu", "cuda:sm_80"})
    EXPECT_TRUE(schedules_agree(parts.steps[0].task, test_device(target), 2));
}

TEST(MalformedWeights, AreRefusedByName) {
  const auto with_type = [](size_t weight, const std::string& type) {
    TestModel model = n_bits(4, true);
    model.weights[weight].type = type;
    return refusal_of(model);
  };
  EXPECT_THAT(with_type(0, "u8[5,3,7]"), HasSubstr("tensor 'codes' is u8[5,3,7], but"));
  EXPECT_THAT(with_type(0, "i8[5,3,8]"), HasSubstr("need u8[5,3,8]"));
  EXPECT_THAT(with_type(1, "f32[3,5]"), HasSubstr("tensor 'scales' is f32[3,5], but"));
  EXPECT_THAT(with_type(2, "u8[15]"), HasSubstr("tensor 'zeros' is u8[15], but"));
  for (const auto& [attribute, value] :
       {std::pair("block_size", 24), {"block_size", 0}, {"bits", 3}, {"N", -1}}) {
    TestModel model = n_bits(4, true);
    model.nodes[0].attributes[attribute] = value;
    EXPECT_THAT(refusal_of(model), HasSubstr("tensor 'codes'")) << attribute;
  }
  EXPECT_THAT(refusal_of({.weights = {{"w", "u4[4,8]"}, {"w_scale", "f32[4,3]"}},
                          .nodes = {{"DequantizeLinear", {"w", "w_scale"}, {{"block_size", 4}}}}}),
              HasSubstr("tensor 'w_scale'"));
  EXPECT_THAT(refusal_of({.inputs = {{"x", "i4[2]"}}, .nodes = {{"Cast", {"x"}, {{"to", 1}}}}}),
              HasSubstr("input 'x': only constants can be INT4"));
}

}  // namespace
}  // namespace opsmith
