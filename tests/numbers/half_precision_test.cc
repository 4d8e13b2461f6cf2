// f16 and bf16 graphs lose range and digits only at casts, factors and large stored tensors.
#include <fmt/core.h>

#include "compiler/ir/operands.h"
#include "tests/graph/random_graph.h"
#include "tests/numbers/on_device.h"

namespace opsmith {
namespace {

using testing::Each;
using testing::ElementsAre;
using Ints = Shape;
using HalfPrecision = OnDevice;

constexpr double kOneStep = 0x1p-10;
constexpr const char* kLayerNorm = R"(
    op norm(x) {
      d = x - reduce_mean(x, axes=-1)
      return d / sqrt(reduce_mean(pow(d, 2), axes=-1) + 1e-5)
    }
)";

std::string with_type(std::string text, const std::string& type) {
  for (size_t at = 0; (at = text.find("f32[", at)) != std::string::npos; ++at)
    text.replace(at, 3, type);
  return text;
}

std::vector<std::string> tasks_in(const std::string& text) {
  std::vector<std::string> texts;
  for (const TaskCount& each : distinct_tasks(partition(parse_graph("", text))))
    texts.push_back(each.task);
  return texts;
}

// As PyTorch exports it below opset 17; with `in_double`, as it does after `half()`.
TestModel layer_norm_model(bool in_double) {
  const Attributes last = {{"axes", Ints{-1}}};
  const auto to = [&](int64_t code) { return in_double ? Attributes{{"to", code}} : Attributes(); };
  const std::string cast = in_double ? "Cast" : "Identity";
  const std::string number = in_double ? "f64[]" : "f16[]";
  return {{{"x", "f16[1,32]", padded({400, -400}, 32)}},
          {{"two", number, {2}}, {"epsilon", number, {1e-5}}},
          {{"ReduceMean", {"x"}, last, {"mean"}},
           {"Sub", {"x", "mean"}, {}, {"centred"}},
           {cast, {"centred"}, to(11), {"d"}},
           {"Pow", {"d", "two"}, {}, {"squares"}},
           {"ReduceMean", {"squares"}, last, {"variance"}},
           {"Add", {"variance", "epsilon"}, {}, {"sum"}},
           {"Sqrt", {"sum"}, {}, {"deviation"}},
           {"Div", {"d", "deviation"}, {}, {"normal"}},
           {cast, {"normal"}, to(10)}},
          14};
}

TEST_P(HalfPrecision, ExportedLayerNormHasTheRangeOfF32) {
  for (const bool in_double : {false, true})
    EXPECT_EQ(run(layer_norm_model(in_double)), padded({4, -4}, 32));
}

TEST_P(HalfPrecision, SpelledOutOperatorsHaveTheRangeOfF32AtAnySize) {
  struct Case {
    std::string text;
    Numbers x;
    Numbers y;
  };
  const Numbers pair = padded({400, -400}, 32);
  const Numbers normal = padded({4, -4}, 32);
  const std::vector<Case> cases = {
      {"norm(x)", pair, normal},
      {"norm(x)", padded({65504}, 32, -65504), padded({std::sqrt(31)}, 32, -1 / std::sqrt(31))},
      {"x * reciprocal(sqrt(reduce_mean(x * x, axes=-1) + 1e-12))", pair, normal},
      {"x * reciprocal(sqrt(reduce_mean(x * x, axes=-1) + 1e-12))", {0}, Numbers(32)},
      {"s = reshape(x * x, shape=[-1,1,32]); x / sqrt(reduce_mean(s, axes=2, keepdims=0))", pair,
       normal},
      {"t = matmul(x, w); x / sqrt(reduce_mean(t * t, axes=-1))", pair, normal},
      {"e = exp(x); e / reduce_sum(e, axes=-1)", padded({20, 20}, 32), padded({0.5, 0.5}, 32)},
      {"0.5 * x * (1 + tanh(0.8 * (x + 0.045 * x * x * x))) + pow(x, 3) * 0", pair,
       padded({400}, 32)},
      {"v[n:N] = sum(c:32) x[n, c] * x[n, c] / 32; y[n:N, c:32] = x[n, c] / sqrt(v[n]); output y",
       pair, normal}};
  Numbers identity = padded({1}, 33);
  for (const int rows : {1, 2100}) {
    for (const auto& [text, x, y] : cases) {
      Numbers found = run(fmt::format("{}N = {}; input x = f16[N,32]; const w = f16[32,32]; {}",
                                      kLayerNorm, rows, text),
                          {{"x", x}, {"w", identity}});
      found.erase(found.begin(), found.end() - 32);
      EXPECT_TRUE(close(found, y, kOneStep)) << text << " on " << rows << " rows";
    }
  }
}

TEST_P(HalfPrecision, KeepsDigitsBetweenOperators) {
  for (const std::string type : {"f16", "bf16"}) {
    const std::string start = fmt::format("input x = {}[4]; ", type);
    for (const std::string text :
         {"(x + 4096) - 4096", "reduce_max(concat(x + 4096, x, axis=0)) - 4096 + x * 0",
          "y[i:4] = (x[i] + 4096) - 4096; output y",
          "a = x + 4096; y = reduce_mean(a) - 4096 + x * 0; output a, y"}) {
      EXPECT_THAT(run(start + text, {{"x", {1}}}), Each(1)) << start << text;
    }
  }
}

TEST_P(HalfPrecision, RoundsWhereTheGraphCasts) {
  for (const std::string text : {"f16(f32(x) + 4096) - 4096", "f16(f32(x + 4096)) - 4096",
                                 "y[i:4] = f16(x[i] + 4096) - 4096; output y"}) {
    EXPECT_THAT(run("input x = f16[4]; " + text, {{"x", {1}}}), Each(0)) << text;
  }
}

// Whisper's structure and its fault: a few channels of the residual stream are in the hundreds.
TEST_P(HalfPrecision, AnEncoderWithOutliersStaysCloseToF32) {
  const std::string text = kLayerNorm + std::string(R"(
      op gelu_of(x) { return x * (erf(x / 1.4140625) + 1) * 0.5 }
      op heads(h, w) { return transpose(reshape(matmul(h, w), shape=[1,24,2,16]), perm=[0,2,1,3]) }
      op layer(x, w, v) {
        h = norm(x)
        scores = matmul(heads(h, w) * 0.0625, transpose(heads(h, v), perm=[0,1,3,2]))
        mixed = transpose(matmul(softmax(scores), heads(h, w)), perm=[0,2,1,3])
        r = x + matmul(reshape(mixed, shape=[1,24,32]), v)
        return r + matmul(gelu_of(matmul(norm(r), v)), w)
      }
      input x = f32[1,8,24]; const w = f32[32,32]; const v = f32[32,32]; const p = f32[32]
      stem = transpose(gelu_of(conv1d(x, const f32[32,8,3], pads=1)), perm=[0,2,1]) + p
      norm(layer(layer(stem, w, v), v, w)))");
  const std::map<std::string, Numbers> given = {{"p", padded({600, -450}, 32)}};
  EXPECT_TRUE(close(run(with_type(text, "f16"), given), run(text, given), 2 * kOneStep));
}

TEST(HalfPrecisionTasks, KeepTheirTextAndTheirNarrowFactors) {
  const std::string hidden = "relu(add(matmul(f16[64,64], const f16[64,64]), const f16[64]))";
  const std::string last = "matmul(f16[64,64], const f16[64,32])";
  EXPECT_THAT(tasks_in("matmul(" + hidden + ", const f16[64,32])"), ElementsAre(hidden, last));
  // A large result stays narrow, and a small one is rounded once for all its products.
  const std::string large = "matmul(f16[512,64], const f16[64,512])";
  EXPECT_THAT(tasks_in(large + " * " + large),
              ElementsAre(large, "mul(f16[512,512], " + large + ")"));
  EXPECT_THAT(
      tasks_in("t = exp(f16[64,64]); y = matmul(t, const f16[64,32]); z = t + 1; output y, z"),
      ElementsAre("cast(exp(f16[64,64]), to=f32)", "cast(f32[64,64], to=f16)", last,
                  "add(demote(f32[64,64], to=f16), 1)"));
  for (const std::string text :
       {"matmul(exp(f16[8,8]), f16[8,8])",
        "conv_transpose(exp(f16[1,2,4,4]), f16[2,2,3,3], strides=2)",
        "input x = f16[8,8]; y[i:8, j:8] = sum(k:8) exp(x[i, k]) * x[k, j]; output y"}) {
    for (const Kernel& kernel : parse_task(text).definition.kernels) {
      for (const Expr& factor : operands_of(kernel)) EXPECT_EQ(factor->type, DType::f16) << text;
    }
  }
}

TEST(HalfPrecisionTasks, KeepTheMeaningOfRandomGraphs) {
  for (int seed = 0; seed < 100; ++seed) {
    const std::string text = RandomGraph(seed).text();
    const Graph narrow = parse_graph("", with_type(text, "f16"));
    const Tensors operands = operands_for(narrow);
    EXPECT_TRUE(close(interpret(partition(narrow), operands), interpret(narrow, operands), 0.02))
        << text;
  }
}

INSTANTIATE_TEST_SUITE_P(, HalfPrecision, testing::Values("cpu", "cuda:sm_90"), target_label);

}  // namespace
}  // namespace opsmith
