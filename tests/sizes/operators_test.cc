// Operators, algorithms and CPU schedules over ranges.
#include <gmock/gmock.h>

#include <random>

#include "schedules/ranges.h"
#include "tests/sizes/agreement.h"

namespace opsmith {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

struct Case {
  std::string name;
  std::string text;
  std::map<std::string, Range> ranges;
  // The algorithm that the default of some task must have.
  std::string algorithm;
};

// Both ends, and between them extents that no tile divides.
std::vector<Extents> points_of(const std::map<std::string, Range>& ranges) {
  std::vector<Extents> points(4);
  for (int flip = 0; const auto& [name, range] : ranges) {
    points[0][name] = range.min;
    points[1][name] = range.max;
    points[2 + flip % 2][name] = std::min(range.min + 2, range.max);
    points[3 - flip++ % 2][name] = std::min((range.min + range.max) / 2 | 1, range.max);
  }
  return points;
}

// A random config of a random template, made at random extents.
ScheduleChooser random_chooser(const Target& target, uint64_t seed) {
  return [=](const Task& task) -> std::vector<Variant> {
    std::mt19937_64 random(seed);
    for (int attempt = 0; attempt < 5 && !dimensions_of(task.definition).empty(); ++attempt) {
      Extents sample;
      for (const Dimension& dimension : dimensions_of(task.definition)) {
        sample[dimension.name] = std::uniform_int_distribution<int64_t>(
            std::max<int64_t>(dimension.least, 1), dimension.most)(random);
      }
      const std::vector<Space> spaces = spaces_for(task_at(task, sample).definition, target);
      const Space& space = spaces[random() % spaces.size()];
      for (const Candidate& drawn : random_candidates(space, 1, random())) {
        const Candidate ranged =
            range_schedule(task.definition, target, sample, space.name(), drawn.config);
        if (!ranged.rejection) return {{ranged.schedule}};
      }
    }
    return default_schedules(target)(task);
  };
}

class RangedOperator : public testing::TestWithParam<Case> {};

TEST_P(RangedOperator, AgreesWithFixedShapes) {
  const auto& [name, text, ranges, algorithm] = GetParam();
  const Device device = test_device("cpu", 2);
  std::set<std::string> used = {""};
  const ScheduleChooser defaults = [&](const Task& task) {
    std::vector<Variant> variants = default_schedules(device.target)(task);
    for (const AlgorithmStep& step : variants[0].schedule.algorithms) used.insert(step.name);
    return variants;
  };
  EXPECT_TRUE(agrees_with_fixed_shapes(
      {.content = text, .ranges = ranges}, points_of(ranges), device,
      {defaults, random_chooser(device.target, 1), random_chooser(device.target, 2)}));
  EXPECT_THAT(used, testing::Contains(algorithm));
}

INSTANTIATE_TEST_SUITE_P(
    All, RangedOperator,
    testing::Values(
        Case{"Rows",
             "relu(matmul(f32[B,T,64], const f32[64,40]) + const f32[40])",
             {{"B", {1, 3}}, {"T", {1, 50}}}},
        Case{"EverySideOfAProduct",
             "matmul(f32[M,K], f32[K,N])",
             {{"M", {1, 20}}, {"K", {1, 5000}}, {"N", {1, 45}}}},
        Case{"LayerNorm",
             "layer_norm(f32[B,T,40] + f32[B,T,40], const f32[40], const f32[40])",
             {{"B", {1, 4}}, {"T", {1, 50}}}},
        Case{"Softmax", "softmax(f32[3,T,T])", {{"T", {1, 70}}}},
        Case{"Mean", "reduce_mean(f32[3,T,5], axes=1) * T", {{"T", {1, 1100}}}},
        Case{"Formula",
             "input x = f32[T,5]; y[i:T, j:5] = x[T - 1 - i, j] / T + (x[i + 1, j] else 2); output "
             "y",
             {{"T", {1, 33}}}},
        Case{"OwnOperator",
             "op flat(x: [A, B]) { y[i:A * B] = x[i / B, i % B] * (i % B); return y }; "
             "flat(transpose(f32[N,M]))",
             {{"M", {1, 9}}, {"N", {1, 21}}}},
        Case{"Winograd",
             "relu(conv2d(f32[N,H,W,32], const f32[32,32,3,3], pads=1, layout=NHWC))",
             {{"N", {1, 2}}, {"H", {5, 30}}, {"W", {3, 33}}},
             "winograd"},
        Case{"Stem",
             "max_pool(relu(conv2d(f32[1,3,H,H], const f32[16,3,5,5], pads=2, strides=2)), "
             "kernel_shape=3, strides=2, pads=1)",
             {{"H", {3, 60}}}},
        Case{"Depthwise",
             "global_average_pool(conv2d(average_pool(f32[1,16,H,W], kernel_shape=3, pads=1), "
             "const f32[16,1,3,3], pads=1, group=16))",
             {{"H", {1, 12}}, {"W", {1, 25}}}},
        Case{"Transposed",
             "conv_transpose(f32[1,8,H,H], const f32[8,4,4,4], strides=2, pads=1)",
             {{"H", {2, 15}}},
             "transposed"},
        Case{"Movement",
             "pad(slice(concat(f32[2,P,8], f32[2,T,8], axis=1), starts=1, ends=P+T, axes=1), "
             "pads=[0,1,0,0,T,0])",
             {{"P", {1, 20}}, {"T", {1, 9}}}},
        Case{"Heads",
             "t = reshape(matmul(f32[B,T,16], const f32[16,48]), shape=[B,T,3,2,8]); "
             "q = transpose(reshape(slice(t, starts=0, ends=1, axes=2), shape=[B,T,2,8]), "
             "perm=[0,2,1,3]); "
             "k = transpose(reshape(slice(t, starts=1, ends=2, axes=2), shape=[B,T,2,8]), "
             "perm=[0,2,3,1]); "
             "reshape(matmul(q, k), shape=[-1,T])",
             {{"B", {1, 3}}, {"T", {1, 40}}}},
        Case{"GatedBlock",
             "x = f32[T,32]; matmul(silu(matmul(x, const f32[32,96])) * matmul(x, const "
             "f32[32,96]), "
             "const f32[96,32])",
             {{"T", {1, 90}}}},
        Case{"ZeroPoints",
             "matmul(u8[T,64], const i8[64,48], u8[])",
             {{"T", {1, 70}}},
             "zero_points"},
        Case{"PaddedZeroPoints",
             "conv2d(u8[1,H,H,8], const i8[32,8,3,3], x_zero_point=u8[], pads=1, layout=NHWC)",
             {{"H", {1, 17}}}},
        Case{"FourBit",
             "matmul(f32[T,64], dequantize(const u4[64,48], const f32[2,48], block_size=32, "
             "axis=0))",
             {{"T", {1, 70}}},
             "narrow_weights"},
        Case{"Product", "reduce_prod(f32[2,T] / 8 + 1, axes=1)", {{"T", {1, 40}}}},
        Case{"SquareWithoutPadding", "max_pool(f32[1,1,H,H], kernel_shape=3)", {{"H", {3, 20}}}},
        Case{"Lookup", "gather(f32[N,6], i64[T])", {{"N", {1, 5}}, {"T", {1, 40}}}},
        Case{"Einsum",
             "einsum(f32[B,T,6], f32[B,6,T], equation=\"bik,bkj->bj\")",
             {{"B", {1, 3}}, {"T", {1, 20}}}},
        Case{"Order", "argmax(cumsum(f32[B,T], axis=1), axis=1)", {{"B", {1, 3}}, {"T", {1, 70}}}}),
    [](const auto& info) { return info.param.name; });

TEST(Ranges, MayStartAtZero) {
  const Device device = test_device("cpu");
  const Graph graph =
      load_graph({.content = "dim P = 0..20; input past = f32[P,3]; input x = f32[1,3]\n"
                             "all = concat(past, x, axis=0); sums = reduce_sum(past, axes=0)\n"
                             "twice = past * 2; output all, sums, twice"});
  const Tensor x = random_tensor({DType::f32, {1, 3}}, 1, 2, 0);
  const NamedTensors results =
      run_untuned(graph, {{"past", Tensor({DType::f32, {0, 3}})}, {"x", x}}, device);
  EXPECT_EQ(results.at("all").type(), x.type());
  EXPECT_EQ(results.at("all").get(2), x.get(2));
  EXPECT_EQ(results.at("sums").get(1), 0);
  EXPECT_EQ(to_string(results.at("twice").type()), "f32[0,3]");
}

TEST(Ranges, AnAxisMayBeAMultipleOfItsDimension) {
  const Graph graph = load_graph({.content = "reduce_sum(reshape(f32[N], shape=[-1,4]), axes=1)",
                                  .ranges = {{"n", {2, 9}}},
                                  .derived = {{"N", "4 * n"}}});
  const auto run = [&](int64_t length) {
    const Tensor ones = random_tensor({DType::f32, {length}}, 1, 1, 0);
    return run_untuned(graph, {{"x", ones}}, test_device("cpu")).at("y");
  };
  EXPECT_EQ(to_string(run(12).type()), "f32[3,1]");
  EXPECT_EQ(run(12).get(2), 4);
  EXPECT_THAT([&] { run(13); },
              ThrowsMessage<InputError>(HasSubstr("is 13, but must be 4*n, which is 12")));
  EXPECT_THAT(
      [&] { run(40); },
      ThrowsMessage<InputError>(HasSubstr("4*n is 40 in axis 0 of 'x', outside its range 8..36")));
}

TEST(Ranges, ASampleIsTheTaskOfTheFixedShape) {
  const auto task_of = [](const Workload& workload) {
    return distinct_tasks(partition(load_graph(workload))).at(0).task;
  };
  const std::string text = "relu(matmul(f32[2*T+1,8], const f32[8,4]))";
  const std::string ranged = task_of({.content = text, .ranges = {{"T", {1, 9}}}});
  EXPECT_EQ(ranged, "dim T = 1..9; " + text);
  EXPECT_EQ(task_at(parse_task(ranged), {{"T", 3}}).text,
            task_of({.content = text, .dims = {{"T", 3}}}));
}

TEST(Ranges, WhatCannotVaryIsRefusedWithItsPlaceAndReason) {
  const std::map<std::string, std::string> refusals = {
      {"matmul(f32[2,T], const f32[T,4])", "the shape of a const cannot vary, but T does"},
      {"f32[T] + f32[9]", "the shapes [T] and [9] do not broadcast"},
      {"reshape(f32[T], shape=[-1,2])", "does not fill the shape"},
      {"slice(f32[T], starts=0, ends=4)",
       "slice: T is below 4 in only a part of the range (T=1..9)"},
      {"top_k(f32[T], k=1)", "top_k: this needs a fixed number, but T varies (T=1..9)"},
      {"input x = f32[T]; y[i:T] = x[i + 1]; output y", "which can reach T, is outside axis 0"},
      {"dim N = 5..2; relu(f32[N,T])", "the dimension 'N' has the range 5..2"}};
  for (const auto& [text, reason] : refusals) {
    const Workload workload{.content = text, .ranges = {{"T", {1, 9}}}};
    EXPECT_THAT([&] { load_graph(workload); }, ThrowsMessage<InputError>(HasSubstr(reason)));
  }
}

}  // namespace
}  // namespace opsmith
