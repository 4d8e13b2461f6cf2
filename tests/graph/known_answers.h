#pragma once

#include "tests/graph/interpret.h"

namespace opsmith {

// A workload with results worked out from the operators' specifications.
struct KnownAnswer {
  std::string text;
  // As operands_for takes them: no numbers means 1, 2, 3 and so on.
  std::map<std::string, Numbers> operands;
  std::map<std::string, Numbers> results;

  template <typename Run>
  void check(Run run) const {
    SCOPED_TRACE(text);
    const Graph graph = parse_graph("", text);
    const Tensors actual = run(graph, operands_for(graph, operands));
    for (const auto& [name, expected] : results) {
      const double tolerance = is_float(actual.at(name).type().dtype) ? 1e-5 : 0;
      EXPECT_TRUE(close(numbers_of(actual.at(name)), expected, tolerance)) << name;
    }
  }
};

inline std::vector<KnownAnswer> known_answers() {
  constexpr double kInf = HUGE_VAL;
  const Numbers up;
  const std::string deform = "deform_conv2d(f32[1,1,2,2], const f32[1,1,1,1], f32[1,2,2,2])";
  const std::string pool =
      "average_pool(f32[1,1,6], kernel_shape=3, strides=2, pads=1, ceil_mode=1";
  const std::string training =
      "batch_norm(f32[2,1,1,1], const f32[1], const f32[1], const f32[1], const f32[1], "
      "training_mode=1)";
  return {
      {"conv2d(f32[1,1,1,5], const f32[1,1,1,3], dilations=[1,2], pads=[0,2])",
       {{"x", up}, {"w", {1}}},
       {{"y", {4, 6, 9, 6, 8}}}},
      {"conv2d(f32[1,1,1,4], const f32[1,1,1,3], strides=[1,2], pads=[0,0,0,1])",
       {{"x", up}, {"w", {1}}},
       {{"y", {6, 7}}}},
      {"conv1d(f32[1,1,4], const f32[1,1,3], strides=2, pads=[1,0])",
       {{"x", up}, {"w", {1}}},
       {{"y", {3, 9}}}},
      {"conv2d(f32[1,1,2,2], const f32[1,1,2,2], pads=[1,0,0,2])",
       {{"x", up}, {"w", {1}}},
       {{"y", {3, 2, 0, 10, 6, 0}}}},
      {"conv2d(f32[1,1,6,7], const f32[1,1,5,5], pads=2)",
       {{"x", {1}}, {"w", {1}}},
       {{"y",
         {9,  12, 15, 15, 15, 12, 9,  12, 16, 20, 20, 20, 16, 12, 15, 20, 25, 25, 25, 20, 15,
          15, 20, 25, 25, 25, 20, 15, 12, 16, 20, 20, 20, 16, 12, 9,  12, 15, 15, 15, 12, 9}}}},
      {"conv3d(f32[1,2,2,1,2], const f32[2,1,2,1,2], const f32[2], group=2)",
       {{"x", up}, {"w", {1}}, {"b", up}},
       {{"y", {11, 28}}}},
      {"conv2d(f32[1,1,1,2], const f32[1,1,2,3], layout=NHWC, kernel_layout=HWIO)",
       {{"x", up}, {"w", up}},
       {{"y", {9, 12, 15}}}},
      {"conv1d(u8[1,1,2], const i8[1,1,2], x_zero_point=u8(3), pads=1)",
       {{"x", {255, 0}}, {"w", {-128, 2}}},
       {{"y", {504, -32262, 384}}}},
      {"conv_transpose(f32[1,1,3], const f32[1,1,3], strides=2)",
       {{"x", up}, {"w", {1, 10, 100}}},
       {{"y", {1, 10, 102, 20, 203, 30, 300}}}},
      {"conv_transpose(f32[1,2,2], const f32[2,1,2], const f32[2], strides=3, dilations=2, "
       "group=2, pads=[1,0], output_padding=1)",
       {{"x", up}, {"w", up}, {"b", {0, 100}}},
       {{"y", {0, 2, 2, 0, 4, 0, 100, 112, 112, 100, 116, 100}}}},
      {deform,
       {{"x", up}, {"w", {1}}, {"offset", {.5, .5, .5, .5, 0, 0, 0, 0}}},
       {{"y", {2, 3, 1.5, 2}}}},
      {deform,
       {{"x", up}, {"w", {1}}, {"offset", {-.5, -.5, -.5, -.5, 0, 0, 0, 0}}},
       {{"y", {.5, 1, 2, 3}}}},
      {deform,
       {{"x", up}, {"w", {1}}, {"offset", {NAN, 1e30, -kInf, 0, 0, 0, 0, 3e9}}},
       {{"y", {NAN, 0, 0, 0}}}},
      {"deform_conv2d(f32[1,2,1,2], const f32[2,1,1,1], f32[1,4,1,2], const f32[2], f32[1,2,1,2], "
       "group=2, offset_group=2)",
       {{"x", up},
        {"w", {1, 10}},
        {"offset", {0, 0, 1, 0, 0, 0, 0, -.5}},
        {"b", {0, 100}},
        {"mask", {1, .5, 2, 1}}},
       {{"y", {2, 1, 160, 135}}}},
      {"matmul(f32[2], f32[2,2,1])", {{"x", up}, {"w", up}}, {{"y", {5, 11}}}},
      {"matmul(i8[1,3], const i8[3,1])", {{"x", {-128}}, {"w", {-128}}}, {{"y", {49152}}}},
      // In f16 itself, 2048 + 1 is 2048.
      {"matmul(f16[3], const f16[3])", {{"x", {2048, 1, 1}}, {"w", {1}}}, {{"y", {2050}}}},
      {pool + ", count_include_pad=1)", {{"x", up}}, {{"y", {1, 3, 5, 3}}}},
      {pool + ")", {{"x", up}}, {{"y", {1.5, 3, 5, 6}}}},
      {"max_pool(f32[1,1,2,3], kernel_shape=2, pads=[0,1,0,0], indices=1, storage_order=1)",
       {{"x", {-1, -5, -2, -3, -4, -6}}},
       {{"y", {-1, -1, -2}}, {"Indices", {0, 0, 4}}}},
      {"reduce_mean(f32[2,3], axes=0)", {{"x", up}}, {{"y", {2.5, 3.5, 4.5}}}},
      {"softmax(f32[2,3,4])", {{"x", {0}}}, {{"y", Numbers(24, 0.25)}}},
      {"softmax(f32[3,1], axis=0)", {{"x", {1000, -kInf, 1000}}}, {{"y", {.5, 0, .5}}}},
      {"reduce_max(log_softmax(f32[3]))", {{"x", {0, -18, -18}}}, {{"y", {-3.045996e-8}}}},
      {"log_softmax(f32[3])", {{"x", {5, 5, -kInf}}}, {{"y", {-0.6931472, -0.6931472, -kInf}}}},
      {"softplus(f32[1])", {{"x", {-18}}}, {{"y", {1.522998e-8}}}},
      {"log_softmax(f32[2])", {{"x", {-1000, 1000}}}, {{"y", {-2000, 0}}}},
      {"layer_norm(f32[1,2], const f32[2], epsilon=3, statistics=1)",
       {{"x", {9999, 10001}}, {"w", up}},
       {{"y", {-.5, 1}}, {"Mean", {10000}}, {"InvStdDev", {.5}}}},
      {training,
       {{"x", {1, 3}}, {"gamma", {1}}, {"beta", {0}}, {"mean", {0}}, {"var", {1}}},
       {{"y", {-1, 1}}, {"running_mean", {0.2}}, {"running_var", {1}}}},
      {"add(f32[2,1], f32[3]) * 2", {{"x", up}, {"b", up}}, {{"y", {4, 6, 8, 6, 8, 10}}}},
      {"div(i32[4], i32[4])",
       {{"x", {-7, 7, 7, -2147483648.}}, {"b", {2, -2, 0, -1}}},
       {{"y", {-3, -3, 0, -2147483648.}}}},
      {"mod(i32[3], i32[3])", {{"x", {-7, 7, 7}}, {"b", {3, -3, 0}}}, {{"y", {2, -2, 0}}}},
      {"mod(f32[3], f32[3], fmod=1)",
       {{"x", {-7, 7.5, 2}}, {"b", {3, -2, kInf}}},
       {{"y", {-1, 1.5, 2}}}},
      {"pow(i32[4], i32[4])",
       {{"x", {3, -1, 2, 0}}, {"b", {19, -3, -1, 0}}},
       {{"y", {1162261467, -1, 0, 1}}}},
      {"clip(f32[3], max=6)", {{"x", {-9, 9, NAN}}}, {{"y", {-9, 6, NAN}}}},
      {"where(bool[2], 0, -inf)", {{"condition", {1, 0}}}, {{"y", {0, -kInf}}}},
      {"gelu(f32[2])", {{"x", {1, -1}}}, {{"y", {0.8413447, -0.1586553}}}},
      {"gelu(f32[1], approximate=tanh)", {{"x", {1}}}, {{"y", {0.8411920}}}},
      {"i8(f32[4])", {{"x", {-1.9, 300, -300, NAN}}}, {{"y", {-1, 127, -128, 0}}}},
      {"quantize(f32[4], 2, u8(10))", {{"x", {1, 3, -99, 999}}}, {{"y", {10, 12, 0, 255}}}},
      {"dequantize(i8[1,3], const f32[1,2], block_size=2)",
       {{"x", up}, {"scale", {1, 10}}},
       {{"y", {1, 2, 30}}}},
      {"slice(f32[5], starts=-1, ends=-9223372036854775807, steps=-2)",
       {{"x", up}},
       {{"y", {5, 3, 1}}}},
      {"concat(f32[2,1], pad(f32[2,2], pads=[0,-1,0,1], value=7), axis=1)",
       {{"x", up}, {"x2", up}},
       {{"y", {1, 2, 7, 2, 4, 7}}}},
      {"gather(f32[2,3], i64[3], axis=1)",
       {{"x", up}, {"indices", {-1, 0, 3}}},
       {{"y", {3, 1, 0, 6, 4, 0}}}},
      {"input x = f32[3]; y[i:4] = x[i - 1] else -1 * (x[i] else 10); output y",
       {{"x", up}},
       {{"y", {-1, 2, 6, 30}}}},
      {"input x = f32[2,2]; y[i:2] = sum(k:2) x[i,k] / max(j:2) x[i,j] + 1; output y",
       {{"x", up}},
       {{"y", {2.5, 2.75}}}},
      {"input x = f32[2,2]; y[] = min(i:2) sum(k:2) x[i,k] * x[k,i]; output y",
       {{"x", up}},
       {{"y", {7}}}},
      {"input x = i32[3]; y[i:3] = x[i] / 2 * 10 + (i - 1) / 2 + (i - 1) % 3; output y",
       {{"x", {-3, -4, 3}}},
       {{"y", {-19, -20, 11}}}},
      {"input x = i8[2]; y[] = sum(k:2) x[k] * x[k]; output y", {{"x", {-128}}}, {{"y", {32768}}}},
      {"input x = f16[3]; y[] = sum(k:3) x[k]; output y", {{"x", {2048, 1, 1}}}, {{"y", {2050}}}},
      {"input x = f32[3]; input at = i64[3]; y[i:3] = x[at[i] + 1] else 9; output y",
       {{"x", up}, {"at", {-2, 1, 0x1p32}}},
       {{"y", {9, 3, 9}}}},
      {"input x = f32[3]; y[i:5] = x[clip(i - 1, 0, 2)]; output y",
       {{"x", up}},
       {{"y", {1, 1, 2, 3, 3}}}},
      {"y[i:2, j:2] = select(j <= i and not i == 0, i * j + 0.5, -inf); output y",
       {},
       {{"y", {-kInf, -kInf, .5, 1.5}}}},
      {"op shrink(x: [N], by=2) { y[i:N / by] = sum(k:by) x[i * by + k]; return y, -x }\n"
       "a, b = shrink(f32[6], by=3); c = shrink(b); output a, c",
       {{"x", up}},
       {{"a", {6, 15}}, {"c", {-3, -7, -11}}}},
  };
}

}  // namespace opsmith
