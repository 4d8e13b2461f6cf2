// Reshapes, slices and concats that copy nothing.
#include <fmt/format.h>

#include <random>

#include "compiler/ir/substitution.h"
#include "tests/graph/interpret.h"
#include "tests/library/fixture.h"

namespace opsmith {
namespace {

// The steps of a call that only move data, or that have a concat in them.
int copying_steps(const std::string& text) {
  return std::ranges::count_if(partition(graph_of(text)).steps, [](const Step& step) {
    if (step.task.empty() || step.at_load) return false;
    return std::ranges::count(step.ops, "concat") != 0 ||
           std::ranges::all_of(parse_task(step.task).definition.kernels, moves_data);
  });
}

// Against the reference, operator by operator, with default schedules and then random ones.
void expect_agreement(const std::string& text, const std::string& target, int random_rounds) {
  const Graph graph = graph_of(text);
  const Tensors operands = operands_for(graph);
  const Tensors expected = interpret(graph, operands);
  const Device device = test_device(target);
  EXPECT_TRUE(close(run_untuned(graph, operands, device), expected, 1e-4)) << text;
  for (int round = 0; round < random_rounds; ++round) {
    const auto choose = [&](const Task& task) {
      const Space space = spaces_for(task.definition, device.target).front();
      return std::vector<Variant>{{random_candidates(space, 1, round).at(0).schedule}};
    };
    EXPECT_TRUE(close(run_graph(graph, operands, device.target, device, choose), expected, 1e-3))
        << text;
  }
}

void expect_copies(const std::string& text, int count) {
  EXPECT_EQ(copying_steps(text), count) << text;
  expect_agreement(text, "cpu", 1);
  expect_agreement(text, "cuda:sm_80", 1);
}

constexpr const char* kProjection = R"(
  input x = f32[2, 6, 16]
  const w = f32[16, 48]
  const b = f32[48]
  p = matmul(x, w) + b
)";

TEST(Views, APackedProjectionIsSplitAndThenReshaped) {
  std::string text = kProjection;
  for (int part = 0; part < 3; ++part) {
    text += fmt::format(
        "{} = transpose(reshape(slice(p, starts={}, ends={}, axes=2), shape=[2,6,2,8]), "
        "perm=[0,2,{}])\n",
        "qkv"[part], 16 * part, 16 * part + 16, part == 1 ? "3,1" : "1,3");
  }
  const auto attention = [&](const char* scores) {
    return text + fmt::format("y = matmul(softmax({}, axis=3), v)\noutput y", scores);
  };
  expect_copies(attention("matmul(q, k)"), 0);

  // PyTorch's exporters scale both factors. An extreme scale must come before the product.
  const auto tasks = [&](const char* scores) {
    return distinct_tasks(partition(graph_of(attention(scores)))).size();
  };
  expect_copies(attention("matmul(q * 0.5, k * 0.25)"), 0);
  EXPECT_EQ(tasks("matmul(q * 0.5, k * 0.25)"), 2);
  EXPECT_EQ(tasks("matmul(q * 1e-20, k)"), 3);
}

TEST(Views, APackedProjectionIsReshapedAndThenUnbound) {
  std::string text = kProjection;
  text += "all = transpose(reshape(p, shape=[2,6,3,2,8]), perm=[2,0,3,1,4])\n";
  for (int part = 0; part < 3; ++part) {
    text += fmt::format("{} = reshape(slice(all, starts={}, ends={}), shape=[2,2,6,8])\n",
                        "qkv"[part], part, part + 1);
  }
  expect_copies(text + "y = matmul(matmul(q, transpose(k, perm=[0,1,3,2])), v)\noutput y", 0);
}

TEST(Views, ASliceIsCopiedWhereStridesCannotExpressItsReshape) {
  expect_copies(kProjection + std::string(R"(
    const v = f32[96, 4]
    y = matmul(reshape(slice(p, starts=16, ends=32, axes=2), shape=[2, 96]), v)
    output y)"),
                1);
}

TEST(Views, RandomSlicesKeepTheirElementsThroughAnyReshape) {
  std::mt19937 random(0);
  for (int round = 0; round < 200; ++round) {
    const Shape whole = {4, 6, 8};
    Shape starts, ends, order = {0, 1, 2};
    int64_t left = 1;
    for (const int64_t extent : whole) {
      starts.push_back(random() % 2 * (random() % extent));
      ends.push_back(extent - random() % 2 * (random() % (extent - starts.back())));
      left *= ends.back() - starts.back();
    }
    Shape shape;
    while (left > 1) {
      const int64_t extent = 1 + random() % left;
      if (left % extent != 0 || (extent == 1 && shape.size() > 1)) continue;
      shape.push_back(shape.size() == 5 ? left : extent);
      left /= shape.back();
    }
    shape.push_back(1);
    if (round % 2 == 0) std::ranges::shuffle(order, random);
    const std::string text = fmt::format(
        "input x = f32[4,6,8]\n"
        "t = reshape(transpose(slice(x, starts={}, ends={}), perm={}), shape={})\n"
        "y = reduce_max(t, axes=[-1])\noutput y",
        to_string(starts), to_string(ends), to_string(order), to_string(shape));
    const Graph graph = graph_of(text);
    const Tensors operands = operands_for(graph);
    ASSERT_TRUE(close(interpret(partition(graph), operands), interpret(graph, operands))) << text;
  }
}

// Each layer takes all features so far: as a list, or as the last concat and the newest.
std::string dense_block(int growth, bool nested) {
  std::string text = fmt::format(
      "input x = f32[2,1,5,5]\nconst w = f32[{0},1,3,3]\nf0 = conv2d(x, w, pads=1)\nc0 = f0\n",
      growth);
  std::string list = "f0";
  for (int layer = 1; layer <= 3; ++layer) {
    text += fmt::format(
        "const s{0} = f32[{2},1,1]\nconst w{0} = f32[{3},{2},3,3]\n"
        "f{0} = conv2d(relu(c{1} * s{0}), w{0}, pads=1)\n",
        layer, layer - 1, layer * growth, growth);
    list = (nested ? fmt::format("c{}", layer - 1) : list) + fmt::format(", f{}", layer);
    text += fmt::format("c{} = concat({}, axis=1)\n", layer, list);
  }
  return text + "y = reduce_mean(c3, axes=[2,3], keepdims=0)\noutput y";
}

TEST(Views, ADenseBlocksFeaturesAreWrittenSideBySide) {
  expect_copies(dense_block(12, false), 0);
  expect_copies(dense_block(4, true), 0);
}

TEST(Views, ASkipConnectionIsWrittenAndPooledInsideItsConcat) {
  const std::string down = R"(
    input x = f32[1, 12, 12, 32]
    const w1 = f32[32, 32, 3, 3]
    const w2 = f32[32, 32, 2, 2]
    const w3 = f32[4, 64, 1, 1]
    skip = relu(conv2d(x, w1, pads=1, layout=NHWC))
    low = max_pool(skip, kernel_shape=[2,2], strides=2, layout=NHWC)
  )";
  const std::string end = "\ny = conv2d(concat(up, skip, axis=3), w3, layout=NHWC)\noutput y";
  expect_copies(down + "up = conv_transpose(low, w2, strides=2, layout=NHWC)" + end, 0);
  // Repeating the pixels is the one step that moves data.
  expect_copies(down +
                    "up = reshape(expand(reshape(low, shape=[6,1,6,1,32]), shape=[6,2,6,2,32]), "
                    "shape=[1,12,12,32])" +
                    end,
                1);
}

TEST(Views, AConcatIsCopiedWhereItsOperandsCannotLieInIt) {
  const auto graph = [](int width, const std::string& rest) {
    return fmt::format(
        "input x = f32[6,{0}]\nconst v = f32[{0},{0}]\nconst w = f32[{0},{0}]\n"
        "a = matmul(x, v)\nb = matmul(x, w)\n{1}\noutput y",
        width, rest);
  };
  const auto total = [](const char* operands) {
    return fmt::format("softmax(concat({}) * 0.1, axis=1)", operands);
  };
  expect_copies(graph(8, "y = " + total("a, b, axis=0")), 0);
  expect_copies(graph(16, "y = " + total("a, b, axis=1") + "\nz = tanh(b)\noutput z"), 0);
  expect_copies(graph(5, "y = " + total("a, b, axis=1")), 1);
  expect_copies(graph(8, "y = " + total("a, b, a, axis=1")), 1);
  expect_copies(graph(8, "y = " + total("a, x, axis=1")), 1);
  expect_copies(graph(8, "y = " + total("a, b, axis=1") + "\noutput b"), 1);
  expect_copies(graph(8, "y = " + total("a, b, axis=1") + " - " + total("b, a, axis=1")), 1);
}

}  // namespace
}  // namespace opsmith
