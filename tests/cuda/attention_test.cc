#include <gmock/gmock.h>

#include <cmath>

#include "compiler/execute/inputs.h"
#include "tests/cuda/ptxas.h"
#include "tests/cuda/samples.h"
#include "tests/fusion/workloads.h"

namespace opsmith {
namespace {

using testing::HasSubstr;
using testing::Optional;

const std::vector<Sample> kAttentionSamples = {
    {"causal", "attention(f16[1,2,37,40], f16[1,1,101,40], f16[1,1,101,24], causal=1)", "attention",
     3},
    {"biased", "attention(bf16[1,2,19,21], bf16[1,2,45,21], bf16[1,2,45,11], bf16[19,45])",
     "attention", 2},
    {"single", "attention(f32[1,2,37,22], f32[1,2,75,22], f32[1,2,75,10], causal=1)", "attention",
     3},
    {"one_query",
     "attention(f16[1,2,1,16], f16[1,2,301,16], f16[1,2,301,16])",
     "attention",
     2,
     {{"parts", "2"}}},
    {"one_grouped_query",
     "attention(f32[1,4,1,20], f32[1,1,301,20], f32[1,1,301,12], bool[301])",
     "attention",
     2,
     {{"parts", "2"}}},
    {"transposed",
     "matmul(softmax(matmul(f16[2,20,16], f16[2,16,56])), transpose(f16[2,24,56], perm=[0,2,1]))",
     "attention", 2},
    {"own", kOwnAttention, "attention", 1},
    {"sigmoid", kSigmoidAttention, "attention", 2},
    {"wide_weights",
     "input q = f16[20,16]; input k = f16[30,16]; input v = f16[30,8]\n"
     "s[i:20, j:30] = 100000 * sum(c:16) f32(q[i, c]) * f32(k[j, c])\n"
     "y[i:20, d:8] = sum(j:30) s[i, j] * f32(v[j, d]); output y",
     "attention", 1},
    {"exported", kExportedAttention, "attention", 1},
    {"repeated_heads", kRepeatedHeads, "attention", 1},
};

int64_t fused_launches(const Program& program) {
  return std::ranges::count_if(program.routines, [&](const Routine& routine) {
    return std::ranges::any_of(routine.local_offsets, [&](const auto& local) {
      return program.buffers[local.first].name == "values_tile";
    });
  });
}

class AttentionSchedules : public testing::TestWithParam<Sample> {};

TEST_P(AttentionSchedules, AreOneLaunchAndAgreeWithTheReference) {
  const Device device = test_device("cuda:sm_80");
  Sample sample = GetParam();
  sample.task = tasks_in(sample.task).at(0);
  EXPECT_EQ(fused_launches(default_program(sample.task, device.target)), 1);
  expect_right(sample, device.target, device, Inputs::hostile_too);
}
INSTANTIATE_TEST_SUITE_P(Cuda, AttentionSchedules, testing::ValuesIn(kAttentionSamples),
                         testing::PrintToStringParamName());

TEST(CudaAttention, RunsInTf32AndOnTuring) {
  Device ampere = test_device("cuda:sm_80");
  ampere.target.allow_tf32 = true;
  EXPECT_THAT(default_ptx(kAttentionSamples[2].task, ampere.target), HasSubstr("tf32"));
  expect_right({"", kAttentionSamples[2].task, "attention", 2}, ampere.target, ampere);
  const Device turing = test_device("cuda:sm_75");
  expect_right({"", kAttentionSamples[0].task, "attention", 1}, turing.target, turing);
}

// Score j is j / 1024, so the maximum moves at every step.
TEST(CudaAttention, RescalesTheBankedPartOfALongSum) {
  constexpr int64_t kKeys = 5000;
  const Task task = parse_task("attention(f32[1,1,1,1], f32[1,1,5000,1], f32[1,1,5000,2])");
  const Device device = test_device("cuda:sm_80");
  const Schedule schedule =
      spaces_for(task.definition, device.target)[0].candidate({{"parts", "1"}}).schedule;
  EXPECT_THAT(to_string(lower(task.definition, schedule, device.target)), HasSubstr("banked"));
  Tensor k({DType::f32, {1, 1, kKeys, 1}});
  Tensor v({DType::f32, {1, 1, kKeys, 2}});
  double total = 0;
  double sum = 0;
  for (int64_t key = 0; key < kKeys; ++key) {
    k.set(key, static_cast<double>(key) / 1024);
    v.set(2 * key, static_cast<double>(key));
    total += std::exp(k.get(key));
    sum += std::exp(k.get(key)) * v.get(2 * key);
  }
  const Tensor q = random_tensor({DType::f32, {1, 1, 1, 1}}, 1, 1, 0);
  EXPECT_NEAR(
      run_task(compile_task(task, schedule, device.target, device), {q, k, v}, device)[0].get(0),
      sum / total, 4e-3);
}

TEST(CudaAttention, NeedsLittleMemoryAndSkipsMaskedKeys) {
  const Program program = default_program(
      "attention(f16[1,32,16384,128], f16[1,8,16384,128], f16[1,8,16384,128], causal=1)",
      parse_target("cuda:sm_90"));
  int64_t bytes = 0;
  for (const Buffer& buffer : program.buffers)
    bytes += buffer.role == Role::temporary ? buffer.type.bytes() : Size();
  EXPECT_LT(bytes, 1 << 20);
  EXPECT_THAT(to_string(program), HasSubstr("let first"));
}

TEST(CudaAttention, IsOneLaunchOrTwoForOneQuery) {
  const auto launches = [](const char* text) {
    return launches_in(default_program(text, parse_target("cuda:sm_90")));
  };
  EXPECT_EQ(launches("attention(f16[1,12,512,64], f16[1,12,512,64], f16[1,12,512,64])"), 1);
  EXPECT_EQ(launches("attention(f16[1,32,1,128], f16[1,8,4096,128], f16[1,8,4096,128])"), 2);
}

TEST(CudaAttention, FitsEveryTargetAtEveryWidth) {
  for (const char* arch : {"cuda:sm_75", "cuda:sm_86"}) {
    for (const char* type : {"f32", "f16"}) {
      for (const auto& [queries, width] : {std::pair{1, 256}, {1000, 256}, {100, 80}}) {
        const std::string text =
            fmt::format("attention({0}[1,2,{1},{2}], {0}[1,2,100,{2}], {0}[1,2,100,{2}])", type,
                        queries, width);
        EXPECT_EQ(fused_launches(default_program(text, parse_target(arch))), 1) << arch << text;
      }
    }
  }
}

TEST(CudaAttention, RefusesLoopsThatItWouldNotFollow) {
  const Task task = parse_task("attention(f16[1,2,64,32], f16[1,2,100,32], f16[1,2,100,32])");
  const Target target = parse_target("cuda:sm_80");
  const auto refusal = [&](const std::function<void(std::vector<KernelSchedule>&)>& edit) {
    Schedule schedule = default_schedule(task.definition, target);
    edit(schedule.kernels);
    return check(task.definition, schedule, target);
  };
  EXPECT_THAT(refusal([](auto& kernels) { --kernels[4].loops[2].extent; }),
              Optional(HasSubstr("not those of attention")));
  EXPECT_THAT(refusal([](auto& kernels) { kernels[2].inside = 0; }),
              Optional(HasSubstr("only attention")));
}

TEST_F(Ptxas, FindsNoSpillsInAttention) {
  const Target target = parse_target("cuda:sm_90");
  for (const char* task :
       {"attention(f16[4,16,2048,128], f16[4,16,2048,128], f16[4,16,2048,128])",
        "attention(bf16[4,16,1500,64], bf16[4,16,1500,64], bf16[4,16,1500,64], causal=1)",
        "attention(f32[1,32,1,128], f32[1,8,4096,128], f32[1,8,4096,128])"}) {
    SCOPED_TRACE(task);
    const std::string ptx = default_ptx(task, target);
    EXPECT_EQ(ptx.find("mma.sync") != std::string::npos,
              !std::string_view(task).starts_with("attention(f32"));
    expect_no_spills(ptx, target);
  }
}

}  // namespace
}  // namespace opsmith
