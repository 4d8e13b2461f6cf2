#include <gmock/gmock.h>

#include "compiler/codegen/cuda_calls.h"
#include "compiler/emulator/emulator.h"
#include "compiler/lower/lower.h"
#include "tests/cuda/samples.h"

namespace opsmith {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class RandomSchedules : public testing::TestWithParam<Sample> {};

TEST_P(RandomSchedules, AgreeWithTheReference) {
  expect_right(GetParam(), test_device("cuda:sm_80").target, test_device("cuda:sm_90"));
}
INSTANTIATE_TEST_SUITE_P(Cuda, RandomSchedules, testing::ValuesIn(kSamples),
                         testing::PrintToStringParamName());

TEST(Cuda, WarpGroupsAgreeWithTheReference) {
  const Device device = test_device("cuda:sm_90");
  for (const Sample& sample : kGroupSamples) expect_right(sample, device.target, device);
}

TEST(Cuda, TuringCopiesThroughRegistersAndMultipliesInPieces) {
  for (const char* task :
       {"matmul(f32[33,100], f32[100,20])", "matmul(f16[35,72], f16[72,40])",
        "matmul(i8[21,80], const u8[80,19])", "matmul(bf16[20,24], bf16[24,18])"}) {
    EXPECT_TRUE(schedules_agree(task, test_device("cuda:sm_75"), 3));
  }
}

TEST(Cuda, Tf32AgreesWithinItsTolerance) {
  Device device = test_device("cuda:sm_80");
  device.target.allow_tf32 = true;
  EXPECT_TRUE(schedules_agree("matmul(f32[35,44], f32[44,20])", device, 4));
}

// Calls `edit` on the `index`-th statement that calls `name`, and says whether there is one.
bool edit_call(Block& block, const std::string& name, int& index,
               const std::function<void(Stmt&)>& edit) {
  for (Stmt& stmt : block) {
    const bool found = std::visit(
        [&]<typename Node>(Node& node) {
          if constexpr (std::is_same_v<Node, Call>) {
            if (node.name != name || index-- != 0) return false;
            edit(stmt);
            return true;
          } else if constexpr (std::is_same_v<Node, Store>) {
            return false;
          } else {
            if (edit_call(node.body, name, index, edit)) return true;
            if constexpr (std::is_same_v<Node, If>)
              return edit_call(node.otherwise, name, index, edit);
            return false;
          }
        },
        stmt.node);
    if (found) return true;
  }
  return false;
}

// Makes one edit at a time, and returns what verification says of each.
std::vector<std::optional<std::string>> verdicts(const std::string& text, const Config& config,
                                                 const std::string& name,
                                                 const std::function<void(Stmt&)>& edit) {
  Device device = test_device("cuda:sm_90");
  // A persistent block then has all the tiles.
  if (config.contains("persistent")) device.target.multiprocessors = 1;
  const Task task = parse_task(text);
  Bench bench = bench_for(task, device);
  const Schedule schedule =
      spaces_for(task.definition, device.target)[0].candidate(config).schedule;
  std::vector<std::optional<std::string>> all;
  while (true) {
    Program program = lower(task.definition, schedule, device.target);
    int index = static_cast<int>(all.size());
    if (!edit_call(program.routines.back().body, name, index, edit)) return all;
    try {
      all.push_back(bench.verify(compile_program(program, 0, device.target, device)));
    } catch (const std::exception& error) {
      all.emplace_back(error.what());
    }
  }
}

void drop(Stmt& stmt) { stmt = {If{}}; }

auto all_caught(size_t count) {
  return testing::AllOf(testing::SizeIs(count), testing::Each(testing::Ne(std::nullopt)));
}

const std::string kMatmul = "matmul(f32[64,96], f32[96,64])";
const Config kTiles = {{"threads_m", "8"}, {"threads_n", "8"}, {"threads_k", "1"},
                       {"tile_m", "4"},    {"tile_n", "4"},    {"tile_k", "16"},
                       {"stages", "2"},    {"split_k", "1"}};

TEST(Emulator, CatchesEveryDroppedBarrier) {
  EXPECT_THAT(verdicts(kMatmul, kTiles, cuda_call::kBarrier, [](Stmt&) {}),
              testing::ElementsAre(std::nullopt, std::nullopt, std::nullopt));
  EXPECT_THAT(verdicts(kMatmul, kTiles, cuda_call::kBarrier, drop), all_caught(3));
  // The third guards nothing here: each thread sums the exponentials that it made itself.
  const auto caught = testing::Ne(std::nullopt);
  EXPECT_THAT(
      verdicts("softmax(f32[4,512], axis=1)", {{"threads_k", "128"}}, cuda_call::kBarrier, drop),
      testing::ElementsAre(caught, caught, std::nullopt, caught, caught));
}

TEST(Emulator, CatchesADroppedWait) {
  EXPECT_THAT(verdicts(kMatmul, kTiles, cuda_call::kWaitCopies, drop), all_caught(1));
}

TEST(Emulator, CatchesATileReusedUnderAProduct) {
  const auto wait_less = [](Stmt& stmt) { std::get<Call>(stmt.node).immediates[0] *= 3; };
  EXPECT_THAT(verdicts("matmul(f16[64,512], f16[512,64])",
                       {{"wgmma", "1"}, {"stages", "3"}, {"split_k", "1"}},
                       cuda_call::kWaitProducts, wait_less)[0],
              testing::Optional(HasSubstr("changed while")));
}

// Two rounds of five steps, through three slots.
const Config kRoles = {{"wgmma", "2"},   {"persistent", "1"}, {"stages", "3"},
                       {"split_k", "1"}, {"warps_m", "1"},    {"tile_m", "1"}};
const std::string kBoxes = "matmul(f16[72,264], f16[264,64])";

TEST(Emulator, CatchesEachDroppedStepOfAPipelineOfBoxes) {
  using namespace cuda_call;
  const auto keep = [](Stmt&) {};
  EXPECT_THAT(verdicts(kBoxes, kRoles, kBarrier, keep), testing::ElementsAre(std::nullopt));
  // Only in a second block do the producers run first.
  Config two_blocks = kRoles;
  two_blocks["persistent"] = "0";
  EXPECT_THAT(verdicts(kBoxes, two_blocks, kBarrier, drop), all_caught(1));
  for (const auto& [name, count] : {std::pair{kStartPhases, 2},
                                    {kPublishTiles, 1},
                                    {kAwaitPhase, 2},
                                    {kArrive, 2},
                                    {kArriveExpecting, 1},
                                    {kCopyBox, 2},
                                    {kBeginProducts, 1},
                                    {kCommitProducts, 1},
                                    {kWaitProducts, 2}}) {
    EXPECT_THAT(verdicts(kBoxes, kRoles, name, drop), all_caught(count)) << name;
  }
}

TEST(Emulator, CatchesEachDroppedStepOfProducersThatCopy) {
  using namespace cuda_call;
  // The left tile is copied asynchronously, and the right one through registers.
  const std::string text = "matmul(f16[72,260], f16[260,65])";
  Config config = kRoles;
  config.insert({{"warps_n", "1"}, {"tile_n", "8"}});
  EXPECT_THAT(verdicts(text, config, kWaitCopies, [](Stmt&) {}),
              testing::ElementsAre(std::nullopt));
  for (const auto& [name, count] : {std::pair{kPublishTiles, 2},
                                    {kAwaitPhase, 2},
                                    {kArrive, 3},
                                    {kArriveAfterCopies, 1},
                                    {kWaitCopies, 1}}) {
    EXPECT_THAT(verdicts(text, config, name, drop), all_caught(count)) << name;
  }
}

// Three steps through two slots.
TEST(Emulator, CatchesEachDroppedStepOfAttentionWithProducers) {
  using namespace cuda_call;
  const std::string text = "attention(f16[1,1,64,16], f16[1,1,136,16], f16[1,1,136,16])";
  const Config config = {{"wgmma", "2"}, {"tile_n", "8"}, {"stages", "2"}, {"parts", "1"}};
  const auto caught = testing::Ne(std::nullopt);
  // The producer's first wait is for the queries' slot, which nothing has used.
  EXPECT_THAT(verdicts(text, config, kAwaitPhase, drop),
              testing::ElementsAre(caught, caught, caught, std::nullopt, caught, caught));
  for (const char* name : {kArrive, kBeginProducts, kWaitProducts})
    EXPECT_THAT(verdicts(text, config, name, drop), all_caught(2)) << name;
}

TEST(Emulator, CountsThePhasesBytes) {
  const auto announcing = [](int64_t more) {
    return verdicts(kBoxes, kRoles, cuda_call::kArriveExpecting,
                    [=](Stmt& stmt) { std::get<Call>(stmt.node).immediates[0] += more; });
  };
  EXPECT_THAT(announcing(16), testing::ElementsAre(testing::Optional(HasSubstr("deadlock"))));
  EXPECT_THAT(announcing(-64 * 128), all_caught(1));
}

TEST(Emulator, CatchesMisalignedAndStrayAccesses) {
  const auto moved_by = [](int64_t elements) {
    return verdicts(kMatmul, kTiles, cuda_call::kCopyAsync, [=](Stmt& stmt) {
      Index& last = std::get<Call>(stmt.node).addresses[0].indices.back();
      last = last + elements;
    })[0];
  };
  EXPECT_THAT(moved_by(1), testing::Optional(HasSubstr("misaligned")));
  EXPECT_THAT(moved_by(1 << 16), testing::Optional(HasSubstr("outside shared memory")));
}

TEST(Emulator, CatchesABarrierThatSomeThreadsMiss) {
  for (int64_t arriving : {5, 32}) {
    Routine routine{.block_threads = 64};
    routine.body = {
        {If{{{Index::variable(Routine::kThread, 64), arriving}}, {{Call{cuda_call::kBarrier}}}}}};
    const Program program{.routines = {routine}};
    const Emulator emulator({&program, 1}, test_device("cuda:sm_80").target);
    EXPECT_THAT([&] { emulator.launch(0, 0, {}); },
                ThrowsMessage<std::runtime_error>(HasSubstr("miss a barrier")));
  }
}

}  // namespace
}  // namespace opsmith
