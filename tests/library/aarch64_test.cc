// Libraries for AArch64, run under qemu-user.
#include <cmath>
#include <cstring>
#include <fstream>

#include "compiler/algorithms/algorithm.h"
#include "compiler/codegen/codegen.h"
#include "compiler/codegen/targets.h"
#include "compiler/execute/expectation.h"
#include "compiler/execute/tolerance.h"
#include "tests/library/fixture.h"
#include "tests/support/process.h"

namespace opsmith {
namespace {

class Aarch64 : public testing::TestWithParam<const char*> {
 protected:
  Outcome shell(const std::string& command) const {
    return Process({"/bin/sh", "-c", command}, folder.path()).wait();
  }

  const TemporaryFolder folder;
};

// Each is one task, whose inputs come before its constants.
TEST_P(Aarch64, TheDefaultAndARandomScheduleOfEachTemplateAreRight) {
  if (shell("command -v qemu-aarch64").status != 0) GTEST_SKIP() << "needs qemu-user";
  const Target target = parse_target("cpu:neoverse-v1", 2);
  const Task task = parse_task(GetParam());
  const std::vector<Tensor> operands = seeded_operands(task);
  for (std::ofstream file(folder / "operands"); const Tensor& operand : operands)
    file.write(reinterpret_cast<const char*>(operand.data()), operand.type().bytes());
  Tensor actual(task.plain.buffers[task.plain.results()[0]].type);

  const Partition parts = partition(parse_graph("", GetParam()));
  const Definition step = parse_task(distinct_tasks(parts).at(0).task).definition;
  for (const Space& space : spaces_for(step, target)) {
    std::vector<Candidate> candidates = random_candidates(space, 1, 0);
    candidates.push_back(space.candidate({}));
    for (const Candidate& candidate : candidates) {
      const Schedule& schedule = candidate.schedule;
      write_library(
          make_plan(parts, target, [&](const Task&) { return std::vector<Variant>{{schedule}}; }),
          folder / "model.so");
      const Outcome outcome =
          shell("qemu-aarch64 -L " AARCH64_ROOT " '" RUN_LIBRARY "' ./model.so <operands");
      ASSERT_EQ(outcome.out.size(), actual.type().bytes()) << outcome.err;
      std::memcpy(actual.data(), outcome.out.data(), outcome.out.size());
      Reference reference(task.plain, operands,
                          tolerance_for(step, target, error_growth_of(schedule), true).accuracy);
      EXPECT_EQ(Expectation(actual, 0).mismatch_in_sample(reference, HUGE_VAL), std::nullopt)
          << to_json(schedule);
    }
  }
}

TEST(Aarch64Caller, ItsFloatingPointModeNeitherMattersNorChanges) {
  const TemporaryFolder folder;
  const std::vector<float> small(1 << 16, 1e-20F);
  std::ofstream(folder / "operands").write(reinterpret_cast<const char*>(small.data()), 4 << 16);
  write_library(plan_of(graph_of("input x = f32[65536]\ny = mul(x, x)\noutput y"),
                        parse_target("cpu:neoverse-n1", 2)),
                folder / "model.so");
  const Outcome outcome =
      Process({"/bin/sh", "-c",
               "qemu-aarch64 -L " AARCH64_ROOT " '" RUN_LIBRARY "' --flush ./model.so <operands"},
              folder.path())
          .wait();
  const std::vector<float> squares(small.size(), small[0] * small[0]);
  EXPECT_TRUE(outcome.out == std::string(reinterpret_cast<const char*>(squares.data()), 4 << 16))
      << outcome.err;
}

TEST_F(Aarch64, DotAndMatrixInstructionsAreUsedAndACpuWithoutThemIsRefused) {
  if (shell("command -v qemu-aarch64").status != 0) GTEST_SKIP() << "needs qemu-user";
  const auto plan_for = [](const std::string& text, const char* name) {
    const Target target = parse_target(name);
    return make_plan(partition(parse_graph("", text)), target, default_schedules(target));
  };
  for (const auto& [left, right, instruction] : {std::array{"i8[1,64]", "i8", "\tsdot"},
                                                 {"u8[1,64]", "u8", "\tudot"},
                                                 {"i8[8,64]", "u8", "\tusdot"},
                                                 {"bf16[1,64]", "bf16", "\tbfdot"},
                                                 {"i8[8,64]", "i8", "\tsmmla"},
                                                 {"u8[8,64]", "u8", "\tummla"},
                                                 {"u8[8,64]", "i8", "\tusmmla"},
                                                 {"bf16[8,64]", "bf16", "\tbfmmla"}}) {
    const std::string text = std::string("matmul(") + left + ", const " + right + "[64,32])";
    for (const char* name : {"cpu:neoverse-v1", "cpu:cortex-a53"}) {
      const auto plan = plan_for(text, name);
      const std::string code = generate_code(plan.programs, plan.target, CodeFormat::assembly);
      EXPECT_EQ(code.find(instruction) != std::string::npos, !plan.target.features.empty())
          << text << name;
    }
  }
  write_library(plan_for("relu(f32[4])", "cpu:neoverse-v1"), folder / "model.so");
  const Outcome outcome = shell("qemu-aarch64 -cpu neoverse-n1 -L " AARCH64_ROOT " '" RUN_LIBRARY
                                "' ./model.so </dev/zero");
  EXPECT_THAT(outcome.err, testing::HasSubstr("lacks bf16, i8mm"));
}

INSTANTIATE_TEST_SUITE_P(
    Tasks, Aarch64,
    testing::Values(
        "relu(conv2d(f32[1,9,11,16], const f32[18,16,3,3], const f32[18], pads=1, layout=NHWC))",
        "softmax(f32[5,37], axis=1)", "gelu(f32[101])", "matmul(u8[7,35], const i8[35,19])",
        "matmul(i8[7,35], i8[35,19])", "matmul(i8[1,35], const i8[35,19])",
        "matmul(i8[7,35], const u8[35,19])", "matmul(bf16[1,35], const bf16[35,19])",
        "conv2d(u8[1,5,7,16], const i8[9,16,3,3], pads=1, layout=NHWC)",
        "conv2d(u8[1,5,6,9], const u8[7,9,3,3], pads=1, layout=NHWC)",
        "matmul(f32[3,64], dequantize(const i4[64,19], const f32[2,19], axis=0, block_size=32))",
        "matmul(dequantize(i8[1,64], f32[1,2], block_size=32), dequantize(const i4[64,19], const "
        "f32[2,19], axis=0, block_size=32))",
        "matmul(dequantize(i8[5,72], f32[5,3], block_size=32), dequantize(const u4[72,19], const "
        "f32[3,19], const u4[3,19], axis=0, block_size=32))",
        "input x = f32[32]; const c = u4[21,32]; const t = f32[16]; y[n:21] = sum(k:32) x[k] * "
        "t[c[n,k]]; output y",
        "matmul(f16[7,35], const f16[35,19])", "matmul(bf16[7,35], const bf16[35,19])"));

}  // namespace
}  // namespace opsmith
