// The files in examples/, and the operators' known answers, as generated code on the CPU and in the
// CUDA emulator.
#include <gmock/gmock.h>

#include <sstream>

#include "compiler/base/file.h"
#include "tests/graph/known_answers.h"
#include "tests/graph/random_graph.h"
#include "tests/support/execution.h"

namespace opsmith {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Edits = std::vector<std::pair<std::string, std::string>>;

// With each edit made wherever it applies; the larger examples are shrunk that way.
std::string example_text(const std::string& file, const Edits& edits = {}) {
  std::string text = read_file(SOURCE_DIR "/examples/" + file, kMaxSourceBytes);
  for (const auto& [from, to] : edits) {
    EXPECT_THAT(text, HasSubstr(from));
    for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
      text.replace(at, from.size(), to);
    }
  }
  return text;
}

Graph example(const std::string& file, const Edits& edits = {}, const std::string& rules = "") {
  return parse_graph(file, example_text(file, edits), {.rules = Rules("rules.op", rules)});
}

std::vector<std::string> tasks_of(const Graph& graph, const std::vector<std::string>& ops = {}) {
  std::vector<std::string> texts;
  for (const TaskCount& each : distinct_tasks(partition(graph), ops)) texts.push_back(each.task);
  return texts;
}

class Examples : public testing::TestWithParam<std::string> {
 protected:
  Tensors run(const Graph& graph, const Tensors& operands) const {
    return run_untuned(graph, operands, device_);
  }

  testing::AssertionResult agrees_with_reference(const Graph& graph) const {
    const Tensors operands = operands_for(graph);
    return close(run(graph, operands), interpret(graph, operands), 5e-5);
  }

  const Device device_ = test_device(GetParam());
};

TEST_P(Examples, OperatorsGiveKnownAnswers) {
  for (const KnownAnswer& known : known_answers()) {
    known.check([&](const Graph& graph, const Tensors& operands) { return run(graph, operands); });
  }
}

TEST_P(Examples, RandomGraphsAgreeWithTheReference) {
  for (int seed = 0; seed < 12; ++seed) {
    const std::string text = RandomGraph(seed).text();
    EXPECT_TRUE(agrees_with_reference(parse_graph("", text))) << text;
  }
}

TEST_P(Examples, EveryScheduleFitsAwkwardShapes) {
  EXPECT_TRUE(schedules_agree("matmul(f32[127,131], const f32[131,113])", device_, 2));
  EXPECT_TRUE(schedules_agree("conv2d(f32[1,3,13,17], const f32[7,3,3,3])", device_, 3));
}

TEST_P(Examples, WinogradIsOfferedOnlyWhereItApplies) {
  const auto templates = [&](const std::string& task) {
    std::vector<std::string> names;
    for (const Space& space : spaces_for(parse_task(task).definition, device_.target)) {
      EXPECT_GT(space.size(), 1);
      names.push_back(space.name());
    }
    return names;
  };
  EXPECT_THAT(templates(tasks_of(example("one_conv.op"), {"Conv"}).at(0)),
              testing::UnorderedElementsAre("direct", "winograd"));
  EXPECT_THAT(templates("conv2d(f32[1,64,6,7], const f32[64,64,5,5], pads=2)"),
              ElementsAre("direct"));
  EXPECT_THAT(templates("conv2d(i8[1,64,6,7], const i8[64,64,3,3], pads=1)"),
              ElementsAre("direct"));
  EXPECT_THAT(templates("log_softmax(f32[64,1000])"), ElementsAre("direct"));
}

TEST_P(Examples, InferenceBatchNormFoldsIntoTheWeights) {
  const Graph graph = example("conv_batch_norm.op");
  EXPECT_THAT(tasks_of(graph),
              ElementsAre("conv2d(f32[1,3,4,4], const f32[3,3,3,3], const f32[3], pads=1)"));
  EXPECT_TRUE(agrees_with_reference(graph));
}

TEST_P(Examples, TrainingBatchNormUsesTheBatch) {
  const Graph graph = example("conv_batch_norm_training.op");
  const Tensors operands = operands_for(graph);
  const Tensors results = run(graph, operands);
  EXPECT_TRUE(close(results, interpret(graph, operands), 5e-5));
  EXPECT_TRUE(close(numbers_of(results.at("spelled_out")), numbers_of(results.at("y"))));
  const Tensors inference = interpret(example("conv_batch_norm.op"), operands);
  EXPECT_FALSE(close(numbers_of(results.at("y")), numbers_of(inference.at("y")), 0.1));
}

TEST_P(Examples, TrainingBatchNormKeepsItsVarianceFarFromZero) {
  const Graph graph = parse_graph(
      "", "batch_norm(f32[8,2,64,64], p: f32[2], p, p, p, training_mode=1, momentum=0)");
  Tensors operands = operands_for(graph, {{"p", {1}}});
  Tensor& x = operands.at("x");
  for (int64_t at = 0; at < x.type().elements(); ++at) x.set(at, 10'000 + std::sqrt(3) * x.get(at));
  const Tensors results = run(graph, operands);
  EXPECT_TRUE(close(numbers_of(results.at("running_var")), {1, 1}, 0.02));
  // The mean itself is an f32, with steps of 0.001.
  EXPECT_TRUE(close(results, interpret(graph, operands), 5e-4));
}

TEST_P(Examples, DeformableConvolution) {
  EXPECT_THAT(tasks_of(example("deform_conv.op")), ElementsAre(HasSubstr("deform_conv2d")));
  EXPECT_TRUE(agrees_with_reference(example("deform_conv.op", {{"160, 160", "19, 21"}})));
  EXPECT_TRUE(agrees_with_reference(parse_graph("", R"(
      deform_conv2d(f32[2,8,7,6], const f32[6,4,3,2], 3 * f32[2,48,4,4], const f32[6], f32[2,24,4,4],
                    strides=[2,1], pads=[1,0], dilations=[1,2], group=2, offset_group=4))")));
}

TEST_P(Examples, RulesReplaceBatchNormsInBothLayouts) {
  const Device device = GetParam() == "cpu" ? test_device("cpu:core-avx2") : device_;
  for (const auto& [file, counts] : std::map<std::string, std::pair<std::string, std::string>>{
           {"mobilenet_blocks.op", {"5 times", "nothing"}},
           {"mobilenet_blocks_nhwc.op", {"nothing", "5 times"}}}) {
    const Edits small = {{"224, 224", "10, 12"}};
    const Graph graph = example(file, small, example_text("batch_norm_to_bias.op"));
    EXPECT_THAT(graph.notices, ElementsAre(HasSubstr(counts.first), HasSubstr(counts.second)));
    EXPECT_THAT(to_string(graph), Not(HasSubstr("batch_norm")));
    EXPECT_THAT(tasks_of(graph, {"relu"}),
                AllOf(testing::SizeIs(5), Each(HasSubstr("layout=NHWC"))));
    // With these statistics, a batch norm adds its beta and does nothing else.
    std::map<std::string, Numbers> neutral;
    for (const char layer : std::string("12345")) {
      neutral[std::string("gamma") + layer] = {1};
      neutral[std::string("mean") + layer] = {0};
      neutral[std::string("var") + layer] = {1 - 1e-5};
    }
    EXPECT_TRUE(close(run_untuned(graph, operands_for(graph, {}), device),
                      interpret(graph, operands_for(graph, {})), 5e-5));
    const Tensors operands = operands_for(graph, neutral);
    EXPECT_TRUE(close(interpret(graph, operands), interpret(example(file, small), operands)));
  }
}

TEST_P(Examples, Int8ConvolutionIsExact) {
  EXPECT_EQ(parse_task(tasks_of(example("int8_conv.op")).at(0)).definition.kernels.size(), 1);
  const Edits small = {{"512", "6"}, {"514", "8"}, {"256", "10"}, {"258", "12"}};
  Edits vector_bias = small;
  vector_bias.insert(vector_bias.end(), {{"[1, 1, 1, 64]", "[64]"}, {"[0, 0, 0, o]", "[o]"}});
  Edits pooled = small;
  pooled.emplace_back(
      "output y", "z[n:1, h:3, w:5, o:64] = max(i:2, j:2) y[n, 2 * h + i, 2 * w + j, o]\noutput z");
  for (const Edits& edits : {small, vector_bias, pooled}) {
    EXPECT_TRUE(agrees_with_reference(example("int8_conv.op", edits)));
  }
  const Graph built_in = parse_graph("", R"(
      conv2d(data: i8[1,6,10,32], kernel: const i8[3,3,64,32], bias: const i8[64], pads=1, layout=NHWC, kernel_layout=HWOI))");
  const Tensors operands = operands_for(built_in);
  EXPECT_TRUE(
      close(run(built_in, operands), interpret(example("int8_conv.op", vector_bias), operands)));
  EXPECT_THAT(
      refusal([] { example("int8_conv.op", {{"[0, 0, 0, o]", "[1, 1, 1, o]"}}); }),
      HasSubstr("int8_conv.op:13:58: index 1 is outside axis 0 of 'bias', whose extent is 1"));
}

TEST(Docs, LanguageExamplesAreWorkloads) {
  std::istringstream page(read_file(SOURCE_DIR "/docs/language.md", kMaxSourceBytes));
  int examples = 0;
  for (std::string fence; std::getline(page, fence);) {
    if (!fence.starts_with("```")) continue;
    std::string text;
    for (std::string line; std::getline(page, line) && line != "```";) text += line + "\n";
    if (fence != "```") continue;
    ParseOptions options;
    if (text.find("--dim N=8") != std::string::npos) options.dims["N"] = 8;
    EXPECT_FALSE(tasks_of(parse_graph("language.md", text, options)).empty());
    ++examples;
  }
  EXPECT_GE(examples, 4);
}

TEST(Docs, ListEveryOperator) {
  const std::string page = read_file(SOURCE_DIR "/docs/operators.md", kMaxSourceBytes);
  for (const Operator& op : all_operators()) EXPECT_THAT(page, HasSubstr("`" + op.name + "`"));
}

INSTANTIATE_TEST_SUITE_P(, Examples, testing::Values("cpu", "cuda:sm_90"),
                         [](const auto& info) { return info.param == "cpu" ? "cpu" : "emulator"; });

}  // namespace
}  // namespace opsmith
