#include <gmock/gmock.h>

#include "compiler/lower/lower.h"
#include "tests/fusion/workloads.h"
#include "tests/graph/interpret.h"
#include "tests/support/execution.h"

namespace opsmith {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

int64_t bytes_in(const Program& program, Role role) {
  int64_t bytes = 0;
  for (const Buffer& buffer : program.buffers)
    bytes += buffer.role == role && !buffer.type.shape.empty() ? buffer.type.bytes() : Size();
  return bytes;
}

class Chain : public testing::TestWithParam<std::string> {};

TEST_P(Chain, IsOneTaskThatMeansTheSame) {
  const std::vector<std::string> tasks = tasks_in(GetParam());
  ASSERT_EQ(tasks.size(), 1);
  EXPECT_THAT(tasks_in(tasks[0]), ElementsAre(tasks[0]));
  const Graph graph = parse_graph("", GetParam());
  const Tensors operands = operands_for(graph);
  EXPECT_TRUE(close(interpret(partition(graph), operands), interpret(graph, operands), 1e-5));
}

TEST_P(Chain, IsRightInBlocksAndKeepsItsTemporariesThere) {
  const Task task = parse_task(tasks_in(GetParam()).at(0));
  const Device device = test_device("cpu", 2);
  const Space space = spaces_for(task.definition, device.target).back();
  Bench bench(task, space.candidate({{"shared_block", "0"}}).schedule, device.target, device);
  std::vector<std::shared_ptr<const CompiledTask>> codes;
  for (const Config& config :
       {Config{{"shared_block", "1"}}, Config{{"shared_block", "4"}, {"inner_block", "32"}}}) {
    const Candidate candidate = space.candidate(config);
    ASSERT_EQ(candidate.rejection, std::nullopt);
    const Program program = lower(task.definition, candidate.schedule, device.target);
    EXPECT_EQ(bytes_in(program, Role::temporary), 0);
    codes.push_back(compile_task(task, candidate.schedule, device.target));
    EXPECT_EQ(bench.verify(codes.back()), std::nullopt);
  }
  EXPECT_THAT(bench.verify_on_hostile_inputs(codes), testing::Each(std::nullopt));
}

INSTANTIATE_TEST_SUITE_P(Fusion, Chain,
                         testing::Values(kOwnAttention, kSigmoidAttention, kExportedAttention,
                                         kRepeatedHeads, kNormWithResidual, kGatedMlp,
                                         inverted_bottleneck(1), inverted_bottleneck(2),
                                         kConvolutionWithPool),
                         [](const auto& each) { return std::to_string(each.index); });

TEST(Chains, TheBuiltInReadsAPackedProjectionInPlace) {
  EXPECT_THAT(tasks_in(R"(
      op heads(x, at=0) {
        part = slice(x, starts=[at], ends=[at + 16], axes=[2])
        return transpose(reshape(part, shape=[2, 9, 2, 8]), perm=[0, 2, 1, 3])
      }
      input x = f32[2, 9, 48]
      attention(heads(x), heads(x, at=16), heads(x, at=32)))"),
              ElementsAre(testing::StartsWith("attention(transpose(slice(")));
}

TEST(Chains, LeaveApartWhatBlocksCannotHelp) {
  // Each block would read weights that are larger than the tensor that it keeps in cache.
  EXPECT_EQ(tasks_in("matmul(relu(matmul(f32[4,16], const f32[16,64])), const f32[64,16])").size(),
            2);
  EXPECT_EQ(tasks_in("matmul(relu(matmul(f32[64,512], f32[512,2048])), f32[2048,512])").size(), 2);
  EXPECT_EQ(tasks_in("matmul(layer_norm(f32[40,16]), const f32[16,8])").size(), 2);
}

class Placement : public testing::Test {
 protected:
  std::optional<std::string> refusal_of(
      const std::function<void(std::vector<KernelSchedule>&)>& edit) {
    Schedule edited = schedule;
    edit(edited.kernels);
    return check(task.definition, edited, target);
  }

  const Target target = test_device().target;
  const Task task = parse_task(tasks_in(inverted_bottleneck(2)).at(0));
  const Schedule schedule =
      spaces_for(task.definition, target)[0].candidate({{"shared_block", "2"}}).schedule;
};

TEST_F(Placement, AHaloFollowsFromTheWindow) {
  // Two lines of results, at a stride of 2 and with 3 taps, need five lines.
  const Program program = lower(task.definition, schedule, target);
  const auto expanded = std::ranges::find(program.buffers, Role::local, &Buffer::role);
  EXPECT_EQ(expanded->type.shape, (Shape{1, 5, 11, 40}));
}

TEST_F(Placement, ASchedulesThatWouldReadWhatIsNotThereIsRefused) {
  EXPECT_THAT(refusal_of([](auto& kernels) { --kernels[0].loops[2].extent; }),
              Optional(HasSubstr("do not cover")));
  EXPECT_THAT(refusal_of([](auto& kernels) { ++kernels[0].loops[1].extent; }),
              Optional(HasSubstr("the same in both")));
  EXPECT_THAT(refusal_of([](auto& kernels) { kernels[0].inside = 1; }),
              Optional(HasSubstr("all their parallel")));
  EXPECT_THAT(refusal_of([](auto& kernels) { kernels[0].inside = 0; }),
              Optional(HasSubstr("do not cover")));
  EXPECT_THAT(refusal_of([](auto& kernels) { kernels[2].inside = 1; }),
              Optional(HasSubstr("the last kernel")));
}

TEST(PartialResults, CannotBeReadUnlessTheyAreARunningMaximum) {
  const Task task = parse_task("input x = f32[4,8]; x / reduce_sum(x, axes=1)");
  const std::vector<Loop> loops = {{0, 4, 1, LoopKind::parallel}, {1, 2, 4}, {0, 1, 1}, {1, 4, 1}};
  Schedule schedule{.kernels = {{.loops = loops, .inside = 2}, {.loops = loops}}};
  schedule.kernels[0].loops[1].axis = schedule.kernels[0].loops[3].axis =
      static_cast<int>(task.definition.kernels[0].axes.size()) - 1;
  EXPECT_THAT(check(task.definition, schedule, test_device().target),
              Optional(HasSubstr("before it has ended")));
  schedule.kernels[0].inside = 1;
  EXPECT_TRUE(agrees(task, schedule, test_device()));
}

}  // namespace
}  // namespace opsmith
