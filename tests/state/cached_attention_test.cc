// Attention over the filled part of a cache, and over ranges.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "compiler/lower/lower.h"
#include "schedules/ranges.h"
#include "tests/graph/interpret.h"
#include "tests/support/execution.h"

namespace opsmith {
namespace {

constexpr int64_t kKeys = 262;
const std::vector<Config> kConfigs = {
    {{"parts", "1"}, {"transposed", "1"}, {"shared_block", "16"}, {"inner_block", "32"}},
    {{"parts", "2"}, {"transposed", "0"}, {"shared_block", "3"}, {"inner_block", "32"}}};

std::string operands_text(int queries) {
  return fmt::format(
      "input q = f32[4,2,{0},8]; input k = f32[4,1,{1},8]; input v = f32[4,1,{1},12]\n"
      "input n = i32[4]\n",
      queries, kKeys);
}

ScheduleChooser attention_with(const Config& config, const Target& target,
                               const Extents& sample = {}) {
  return [=](const Task& task) {
    const Candidate candidate =
        range_schedule(task.definition, target, sample, "attention", config);
    EXPECT_EQ(candidate.rejection, std::nullopt);
    return std::vector<Variant>{{candidate.schedule}};
  };
}

struct Cached {
  int queries = 1;
  std::string arguments;
  // Whether query i sees key j, apart from the length.
  std::string sees;
};

class CachedAttention : public testing::TestWithParam<Cached> {};

TEST_P(CachedAttention, IgnoresWhatLiesBeyondTheLength) {
  const auto& [queries, arguments, sees] = GetParam();
  const std::string head = operands_text(queries);
  const Graph graph =
      parse_graph("", head + "y = attention(q, k, v, lengths=n" + arguments + "); output y");
  const Graph masked =
      parse_graph("", head + fmt::format("m[b:4, h:1, i:{}, j:{}] = j < n[b] and {}\n"
                                         "y = attention(q, k, v, m); output y",
                                         queries, kKeys, sees));
  const Numbers lengths = {kKeys, 0, 7, 150};
  const Tensors operands = operands_for(graph, {{"n", lengths}});
  const Tensors expected = interpret(masked, operands);
  for (Tensor cache : {operands.at("k"), operands.at("v")}) {
    const int64_t width = cache.type().shape[3];
    for (int64_t row = 0; row < 4 * kKeys; ++row) {
      if (row % kKeys >= lengths[row / kKeys]) cache.set(row * width + 1, NAN);
    }
  }
  for (const char* name : {"cpu", "cuda:sm_80"}) {
    const Device device = test_device(name, 3);
    for (const Config& config : kConfigs) {
      const ScheduleChooser choose = attention_with(config, device.target);
      EXPECT_TRUE(close(run_graph(graph, operands, device.target, device, choose), expected, 1e-4))
          << name << " in " << config.at("parts");
    }
  }
}

INSTANTIATE_TEST_SUITE_P(State, CachedAttention,
                         testing::Values(Cached{1, ", causal=1", "j >= 0"},
                                         Cached{19, ", causal=1", "j <= n[b] - 19 + i"},
                                         Cached{19, ", starts=n, causal=1, window=40",
                                                "j > n[b] + i - 40"}),
                         [](const auto& each) { return std::to_string(each.index); });

TEST(CachedAttention, StopsAtTheLengthAndTakesNoOtherPassOverTheCache) {
  const Task task = parse_task(operands_text(1) + "attention(q, k, v, lengths=n)");
  for (const auto& [name, limit] : {std::pair{"cpu", "let stop"}, {"cuda:sm_80", "let end"}}) {
    const Target target = test_device(name, 2).target;
    const Program program =
        lower(task.definition, default_schedule(task.definition, target), target);
    EXPECT_THAT(to_string(program), testing::HasSubstr(limit));
    const auto reads_values = [](const Routine& routine) {
      return std::ranges::count(routine.parameters, 2) != 0;
    };
    EXPECT_EQ(std::ranges::count_if(program.routines, reads_values), 1);
  }
}

TEST(CachedAttention, StopsAtTheLengthWhenThreadsShareTheKeys) {
  const Target target = test_device("cpu", 2).target;
  for (const int keys : {2176, 2177}) {
    const Task task = parse_task(fmt::format(
        "attention(f32[1,9,1,64], f32[1,3,{0},64], f32[1,3,{0},64], lengths=i32[1])", keys));
    const Schedule schedule = default_schedule(task.definition, target);
    const std::string loops = to_string(lower(task.definition, schedule, target));
    EXPECT_THAT(loops, testing::HasSubstr("let stop")) << keys;
    EXPECT_EQ(loops.find("let part") != std::string::npos, keys == 2176);
  }
}

TEST(CachedAttention, AFilledValueThatIsNaNReachesEarlierQueries) {
  const Graph graph =
      parse_graph("", operands_text(40) + "y = attention(q, k, v, lengths=n, causal=1); output y");
  Tensors operands = operands_for(graph, {{"n", {100}}});
  operands.at("v").set(99 * 12, NAN);
  const Tensor y = run_untuned(graph, operands, test_device()).at("y");
  EXPECT_TRUE(std::isnan(y.get(0)));
  EXPECT_FALSE(std::isnan(y.get(1)));
}

TEST(CachedAttention, AgreesWithTheReferenceUnderRandomSchedules) {
  for (const char* name : {"cpu", "cuda:sm_80"}) {
    EXPECT_TRUE(schedules_agree(
        "attention(f16[1,2,33,16], f16[1,1,70,16], f16[1,1,70,8], lengths=i64[1], causal=1, "
        "softcap=3)",
        test_device(name), 2));
  }
}

// A target, and a formula with {B}, {T} and {S} for the dimensions.
class RangedAttention : public testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(RangedAttention, IsRightAtEachExtentWhateverTheSample) {
  const auto text = [](const auto& batch, const auto& queries, const auto& keys) {
    return fmt::format(fmt::runtime("input q = f32[{B},4,{T},8]; input k = f32[{B},2,{S},8]\n"
                                    "input v = f32[{B},2,{S},12]\n" +
                                    std::get<1>(GetParam()) + "; output y"),
                       fmt::arg("B", batch), fmt::arg("T", queries), fmt::arg("S", keys));
  };
  const Partition parts = partition(
      parse_graph("", "dim B = 1..2; dim T = 1..70; dim S = 1..300\n" + text("B", "T", "S")));
  const std::vector<Extents> samples = {{{"B", 1}, {"T", 60}, {"S", 40}},
                                        {{"B", 1}, {"T", 1}, {"S", 290}}};
  const Device device = test_device(std::get<0>(GetParam()), 3);
  for (size_t at = 0; at < samples.size(); ++at) {
    const Executable executable = executable_of(
        make_plan(parts, device.target, attention_with(kConfigs[at], device.target, samples[at])));
    for (const auto& [batch, queries, keys] : {std::tuple{1, 1, 1}, {2, 37, 45}, {1, 2, 299}}) {
      const Graph fixed = parse_graph("", text(batch, queries, keys));
      const Tensors operands = operands_for(fixed, {{"n", {40, 9}}, {"m", {1, 1, 0}}});
      const Tensors results = {
          {"y", Session(executable, device.target, device, operands).run()[0]}};
      EXPECT_TRUE(close(results, interpret(fixed, operands), 1e-4))
          << "sample " << at << ", " << queries << " queries";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    State, RangedAttention,
    testing::Combine(
        testing::Values("cpu", "cuda:sm_80"),
        testing::Values("y = attention(q, k, v, causal=1)",
                        "input m = bool[{B},1,{T},{S}]; y = attention(q, k, v, m)",
                        "input bias = f32[{B},1,1,{S}]; y = attention(q, k, v, bias)",
                        "input n = i32[{B}]; y = attention(q, k, v, lengths=n, causal=1)")),
    [](const auto& each) { return std::to_string(each.index); });

}  // namespace
}  // namespace opsmith
