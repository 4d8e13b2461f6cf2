// Built-in operators against plain loops and the C library.
#include <numeric>

#include "tests/numbers/on_device.h"

namespace opsmith {
namespace {

constexpr double kInf = HUGE_VAL;

class BuiltIns : public OnDevice {
 protected:
  static void expect(const std::string& text, const std::map<std::string, Numbers>& given,
                     const Numbers& expected) {
    EXPECT_TRUE(close(run(text, given), expected, 1e-6)) << text;
  }
};

// Whole numbers from 0 to below `limit`.
Numbers drawn(size_t count, unsigned limit) {
  std::mt19937 random(limit);
  Numbers numbers(count);
  for (double& number : numbers) number = static_cast<double>(random() % limit);
  return numbers;
}

TEST_P(BuiltIns, FunctionsAreAccurateOverTheirRange) {
  Numbers x = {0, 1, -1, kInf, -kInf, NAN, 89, -89};
  for (double size = 1e-20; size < 1e30; size *= size > 1e-3 && size < 100 ? 1.03 : 7)
    x.insert(x.end(), {static_cast<float>(size), static_cast<float>(-size)});
  const std::map<std::string, double (*)(double)> functions = {
      {"expm1", std::expm1}, {"log1p", std::log1p}, {"tan", std::tan},    {"asin", std::asin},
      {"acos", std::acos},   {"atan", std::atan},   {"sinh", std::sinh},  {"cosh", std::cosh},
      {"asinh", std::asinh}, {"acosh", std::acosh}, {"atanh", std::atanh}};
  for (const auto& [name, function] : functions) {
    const Numbers y = run(fmt::format("{}(f32[{}])", name, x.size()), {{"x", x}});
    for (size_t i = 0; i < x.size(); ++i) {
      ASSERT_TRUE(close({y[i]}, {round_to(DType::f32, function(x[i]))}, 6e-7))
          << name << " of " << x[i];
    }
  }
}

TEST_P(BuiltIns, Atan2KnowsItsQuadrants) {
  Numbers x, b, expected;
  const Numbers all = {0.0, -0.0, 2, -3, kInf, -kInf, NAN};
  for (const double rise : all) {
    for (const double across : all) {
      x.push_back(rise);
      b.push_back(across);
      expected.push_back(std::atan2(rise, across));
    }
  }
  expect("atan2(f32[49], f32[49])", {{"x", x}, {"b", b}}, expected);
}

TEST_P(BuiltIns, Activations) {
  const std::map<std::string, Numbers> x = {{"x", {-1, 0.25, 2, NAN}}};
  expect("selu(f32[4])", x, {-1.1113307, 0.26267525, 2.101402, NAN});
  expect("celu(f32[4], alpha=2)", x, {2 * std::expm1(-0.5), 0.25, 2, NAN});
  expect("shrink(f32[4], bias=0.5)", x, {-0.5, 0, 1.5, NAN});
  expect("thresholded_relu(f32[4])", x, {0, 0, 2, NAN});
}

TEST_P(BuiltIns, GeluKeepsItsDigitsBelowZero) {
  Numbers x;
  for (int step = -256; step < 512; ++step) x.push_back(step / 64.0);
  const Numbers y = run("gelu(f32[768])", {{"x", x}});
  for (size_t i = 0; i < x.size(); ++i) {
    const double expected = x[i] * std::erfc(-x[i] / std::sqrt(2)) / 2;
    ASSERT_TRUE(close({y[i]}, {expected}, x[i] < -1 ? 3e-5 : 1e-6)) << x[i];
  }
}

TEST_P(BuiltIns, AConfidentScoreKeepsItsSmallLoss) {
  const std::map<std::string, Numbers> given = {{"x", {5, -15}}, {"target", {0}}};
  expect("cross_entropy(f32[1,2], i32[1])", given, {std::exp(-20)});
  const Numbers y = run(
      "input x = f32[2]; s = x - reduce_max(x); y = s - log(reduce_sum(exp(s))); output y", given);
  EXPECT_TRUE(close({y[0]}, {-std::exp(-20)}));
}

TEST_P(BuiltIns, Scans) {
  const Numbers x = drawn(100, 9);
  Numbers sums(x.size());
  std::inclusive_scan(x.begin(), x.end(), sums.begin());
  expect("cumsum(f32[100])", {{"x", x}}, sums);
  std::exclusive_scan(x.rbegin(), x.rend(), sums.rbegin(), 0.0);
  expect("cumsum(i32[100,1], axis=0, exclusive=1, reverse=1)", {{"x", x}}, sums);
  expect("log_cumsum_exp(f32[5])", {{"x", {-kInf, 200, 200, kInf, NAN}}},
         {-kInf, 200, 200 + std::log(2), kInf, NAN});
}

TEST_P(BuiltIns, ARunningProductOverflowsOnlyWhereItsValueDoes) {
  expect("cumprod(f32[2,6])",
         {{"x", {0, 1e30, 1e30, 1e30, 2, kInf, 0x1p-100, 0x1p100, 0x1p100, 0x1p100, 0x1p-100, -1}}},
         {0, 0, 0, 0, 0, NAN, 0x1p-100, 1, 0x1p100, kInf, 0x1p100, -0x1p100});
  // Blocks, and blocks of blocks, pass far out of range and return.
  Numbers x, products;
  for (int at = 0, exponent = 0; at < 150; ++at) {
    const int step = at == 0 ? -149 : at < 75 ? 127 : -127;
    x.push_back(std::ldexp(-1, step));
    exponent += step;
    const double size = exponent > 127 ? kInf : exponent < -149 ? 0 : std::ldexp(1, exponent);
    products.push_back(at % 2 == 0 ? -size : size);
  }
  expect("cumprod(f32[150])", {{"x", x}}, products);
}

TEST_P(BuiltIns, Reductions) {
  expect("reduce_prod(i64[2,17], axes=1)", {{"x", padded({2, -3, 5}, 33, 1)}}, {-30, 2});
  expect("reduce_log_sum_exp(f32[4,2], axes=1)", {{"x", {500, 500, -kInf, -kInf, kInf, 1, NAN, 1}}},
         {500 + std::log(2), -kInf, kInf, NAN});
  expect("argmax(f32[2,4])", {{"x", {1, 3, 3, 2, 9, NAN, 1, NAN}}}, {1, 1});
  expect("argmin(u8[4], select_last_index=1)", {{"x", {1, 0, 0, 2}}}, {2});
}

TEST_P(BuiltIns, MishHoldsOverItsWholeRange) {
  const Numbers x = {-80, -20, -1, -1e-3, 0, 0.5, 9, 20, 44, 3e38, kInf, NAN};
  Numbers y;
  for (const double each : x) y.push_back(each * std::tanh(std::log1p(std::exp(each))));
  expect("mish(f32[12])", {{"x", x}}, y);
}

// One run; runs that are merged; the best blocks of a long row; and the best of those.
TEST_P(BuiltIns, TopKIsAStableSortWithNanAsTheLargest) {
  for (const auto& [length, k, largest] :
       {std::tuple(20, 20, 0), {530, 530, 1}, {777, 3, 1}, {2001, 4, 0}}) {
    Numbers x = drawn(length, 50);
    std::ranges::copy(Numbers{kInf, NAN, -kInf, -0.0, 0, 1e-40, -1e-40, -3e38}, x.begin() + 3);
    Numbers order(length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&, descending = largest](double first, double second) {
      const double a = x[descending ? second : first], b = x[descending ? first : second];
      return a < b || (std::isnan(b) && !std::isnan(a));
    });
    order.resize(k);
    expect(fmt::format("v, y = top_k(f32[{}], k={}, largest={}); output y", length, k, largest),
           {{"x", x}}, order);
  }
  expect("top_k(f16[3,2], k=1, axis=0)", {{"x", {1, -5, 4, -2, 3, -7}}}, {4, -2});
}

TEST_P(BuiltIns, ScattersTakeRepeatedIndicesInOrder) {
  for (const size_t count : {7, 150}) {
    Numbers indices = drawn(count, 40);
    for (double& index : indices) index -= 20;
    Numbers last(32, 1), sums = last;
    for (size_t at = 0; at < 2 * count; ++at) {
      const auto row = static_cast<int>(indices[at / 2]);
      if (row < -16 || row >= 16) continue;
      sums[(row + 16) % 16 * 2 + at % 2] += last[(row + 16) % 16 * 2 + at % 2] = at + 1;
    }
    const std::map<std::string, Numbers> given = {
        {"x", {1}}, {"indices", indices}, {"updates", {}}};
    const std::string call = fmt::format("scatter_nd(f32[16,2], i64[{0},1], f32[{0},2]", count);
    expect(call + ")", given, last);
    expect(call + ", reduction=add)", given, sums);
  }
  expect("scatter_elements(f32[2,3], i32[1,3], f32[1,3], axis=1, reduction=mean)",
         {{"x", {}}, {"indices", {2, 0, 2}}, {"updates", {10, 5, 20}}}, {3, 2, 11, 4, 5, 6});
  expect("gather_elements(f32[2,2], i32[1,2])", {{"x", {}}, {"indices", {-1, 0}}}, {3, 2});
}

TEST_P(BuiltIns, Einsum) {
  const std::map<std::string, Numbers> counting = {{"a", {}}, {"b", {}}, {"c", {}}};
  expect(R"(einsum(a: f32[2,2], equation="ii"))", counting, {5});
  expect(R"(einsum(a: f32[2,2], equation="ba"))", counting, {1, 3, 2, 4});
  expect(R"(einsum(a: f32[2,1,2], b: f32[2,2], c: f32[2], equation="...i, ij, j -> ..."))",
         counting, {27, 59});
  EXPECT_THAT(refusal([] { parse_graph("", R"(einsum(f32[2], f32[3], equation="i,i"))"); }),
              testing::HasSubstr("has the extent 2 elsewhere"));
}

TEST_P(BuiltIns, Images) {
  const std::map<std::string, Numbers> given = {{"x", {}}, {"grid", {0, 0, -1, -1, 2, -0.5}}};
  expect("grid_sample(f32[1,1,2,2], f32[1,1,3,2])", given, {2.5, 0.25, 0});
  expect("grid_sample(f32[1,1,2,2], f32[1,1,3,2], padding_mode=reflection)", given, {2.5, 1, 1.5});
  expect(
      "grid_sample(f32[1,1,2,2], f32[1,1,3,2], mode=cubic, padding_mode=border, align_corners=1)",
      given, {2.5, 1, 2.546875});
  expect("adaptive_average_pool(f32[1,1,5], output_size=3)", given, {1.5, 3, 4.5});
  expect("adaptive_max_pool(f32[1,1,2], output_size=3)", given, {1, 2, 2});
  expect("lp_pool(f32[1,1,3], kernel_shape=2)", {{"x", {3, -4, 0}}}, {5, 4});
  expect("lrn(f32[1,3,1], size=2, alpha=2, beta=1)", given, {1.0 / 6, 2.0 / 14, 0.3});
}

TEST_P(BuiltIns, Losses) {
  expect("cross_entropy(f32[3,2], i64[3], f32[2])",
         {{"x", {0, 0, 7, 9, 0, 300}}, {"target", {1, -100, 0}}, {"weight", {1, 3}}},
         {(3 * std::log(2) + 300) / 4});
  expect("nll_loss(f32[2,2], i32[2], reduction=none)", {{"x", {}}, {"target", {1, 2}}}, {-2, NAN});
  const std::map<std::string, Numbers> pair = {{"x", {0.5, 0}}, {"target", {0, 1}}};
  expect("mse_loss(f32[2], f32[2])", pair, {0.625});
  expect("huber_loss(f32[2], f32[2], delta=0.75, reduction=none)", pair, {0.125, 0.46875});
  expect("binary_cross_entropy(f32[2], f32[2], reduction=sum)", pair, {std::log(2) + 100});
  expect("kl_div(f32[2], f32[2], reduction=none)", pair, {0, 0});
}

INSTANTIATE_TEST_SUITE_P(, BuiltIns, testing::Values("cpu", "cuda:sm_90"), target_label);

}  // namespace
}  // namespace opsmith
