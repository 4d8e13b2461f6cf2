#include <gmock/gmock.h>

#include <cmath>

#include "compiler/execute/inputs.h"
#include "compiler/lower/lower.h"
#include "tests/fusion/workloads.h"
#include "tests/support/execution.h"

namespace opsmith {
namespace {

using testing::HasSubstr;

Space first_space(const Task& task, const Target& target) {
  Space space = spaces_for(task.definition, target)[0];
  EXPECT_EQ(space.name(), "attention");
  return space;
}

class Spelling : public testing::TestWithParam<std::string> {};

TEST_P(Spelling, IsFoundAndIsRightInEachForm) {
  const Task task = parse_task(tasks_in(GetParam()).at(0));
  const Device device = test_device("cpu", 2);
  const Space space = first_space(task, device.target);
  Bench bench(task, baseline_schedule(task.definition, device.target), device.target, device);
  std::vector<std::shared_ptr<const CompiledTask>> codes;
  for (const Config& config :
       {Config{{"parts", "1"}, {"transposed", "1"}, {"shared_block", "16"}, {"inner_block", "32"}},
        Config{
            {"parts", "2"}, {"transposed", "0"}, {"shared_block", "3"}, {"inner_block", "32"}}}) {
    const Candidate candidate = space.candidate(config);
    ASSERT_EQ(candidate.rejection, std::nullopt);
    codes.push_back(compile_task(task, candidate.schedule, device.target));
    EXPECT_EQ(bench.verify(codes.back()), std::nullopt);
  }
  EXPECT_THAT(bench.verify_on_hostile_inputs(codes), testing::Each(std::nullopt));
}

INSTANTIATE_TEST_SUITE_P(
    Attention, Spelling,
    testing::Values(kOwnAttention, kSigmoidAttention, kExportedAttention, kRepeatedHeads,
                    "attention(f32[2,4,37,20], f32[2,2,101,20], f32[2,2,101,12], causal=1)",
                    "attention(f32[1,4,1,20], f32[1,1,301,20], f32[1,1,301,12], bool[301])",
                    "attention(f16[1,4,40,16], f16[1,4,90,16], f16[1,4,90,16], f16[40,90])",
                    "matmul(softmax(matmul(bf16[2,40,16], bf16[2,16,90])), bf16[2,90,24])"),
    [](const auto& each) { return std::to_string(each.index); });

// One head of 40 queries and 100 keys, in blocks of 32 keys. All scores are 0, and value j is j.
class Masked : public testing::Test {
 protected:
  static constexpr int64_t kKeys = 100;

  void SetUp() override {
    for (int64_t key = 0; key < kKeys; ++key) v.set(key, static_cast<double>(key));
    for (int64_t at = 0; at < 40 * kKeys; ++at) mask.set(at, at % kKeys < 3 ? 0 : -HUGE_VAL);
  }

  Tensor run(const std::string& formula, Config config = {}) {
    config.insert({{"shared_block", "8"}, {"inner_block", "32"}});
    const Task task = parse_task(
        "input q = f32[1,1,40,1]; input k = f32[1,1,100,1]; input v = f32[1,1,100,1]\n"
        "const mask = f32[40,100]\n" +
        formula);
    const Device device = test_device();
    const Schedule schedule = first_space(task, device.target).candidate(config).schedule;
    EXPECT_THAT(to_string(lower(task.definition, schedule, device.target)), HasSubstr("let stop"));
    return run_task(compile_task(task, schedule, device.target), {q, k, v, mask}, device)[0];
  }

  const std::string built_in = "attention(q, k, v, mask)";
  const std::string scores = "matmul(q, transpose(k, perm=[0,1,3,2])) + mask";
  const std::string spelled = "matmul(softmax(" + scores + "), v)";
  Tensor q = random_tensor({DType::f32, {1, 1, 40, 1}}, 0, 0, 0);
  Tensor k = random_tensor({DType::f32, {1, 1, kKeys, 1}}, 0, 0, 0);
  Tensor v{{DType::f32, {1, 1, kKeys, 1}}};
  Tensor mask{{DType::f32, {40, kKeys}}};
};

TEST_F(Masked, EachSpellingKeepsItsMeaningOnARowThatSeesNothing) {
  for (int64_t key = 0; key < kKeys; ++key) {
    mask.set(key, -HUGE_VAL);
    mask.set(20 * kKeys + key, std::numeric_limits<float>::lowest());
  }
  const Tensor ours = run(built_in);
  EXPECT_EQ(ours.get(0), 0);
  EXPECT_NEAR(ours.get(39), 1, 1e-6);
  const Tensor plain = run(spelled);
  EXPECT_TRUE(std::isnan(plain.get(0)));
  // A finite mask on every key hides none.
  EXPECT_NEAR(plain.get(20), 49.5, 1e-4);
  EXPECT_EQ(run("p = softmax(" + scores + "); matmul(where(is_nan(p), 0, p), v)").get(0), 0);
}

TEST_F(Masked, TheFirstBlocksMayBeWhollyMasked) {
  for (int64_t at = 0; at < 40 * kKeys; ++at) mask.set(at, at % kKeys >= 97 ? 0 : -HUGE_VAL);
  EXPECT_NEAR(run(spelled).get(7), 98, 1e-4);
  // Some kernels then take a whole block in one tile, which no limit cuts short.
  EXPECT_NEAR(run(spelled, {{"transposed", "0"}, {"inner_block", "16"}}).get(7), 98, 1e-4);
}

TEST_F(Masked, AScoreThatOutweighsItsMaskIsNotSkipped) {
  for (int64_t at = 0; at < 40 * kKeys; ++at) mask.set(at, at % kKeys < 3 ? 0 : -1e9);
  q.set(5, 1e6);
  k.set(90, 1e6);
  const Tensor y = run(spelled);
  EXPECT_NEAR(y.get(5), 90, 1e-4);
  EXPECT_NEAR(y.get(6), 1, 1e-6);
}

TEST_F(Masked, AMaskedValueThatIsNaNReachesEveryRowUnderEverySchedule) {
  v.set(90, NAN);
  EXPECT_TRUE(std::isnan(run(built_in).get(0)));
}

TEST(Attention, NeedsLittleMemoryAtAnyLength) {
  const Task task = parse_task(
      "attention(f32[1,32,16384,128], f32[1,8,16384,128], f32[1,8,16384,128], causal=1)");
  const Target target = test_device().target;
  const Program program =
      lower(task.definition, first_space(task, target).candidate({}).schedule, target);
  int64_t bytes = 0;
  for (const Buffer& buffer : program.buffers) {
    const bool is_operand = buffer.role == Role::input || buffer.role == Role::output;
    bytes += is_operand ? Size() : buffer.type.bytes();
  }
  EXPECT_LT(bytes, 1 << 20);
}

TEST(Attention, RefusesOperandsThatDoNotFit) {
  for (const auto& [operands, message] : std::map<std::string, std::string>{
           {"f32[4,8], f32[4,8], f32[4,8]", "must be [batch, heads, tokens, width]"},
           {"f32[1,3,4,8], f32[1,2,4,8], f32[1,2,4,8]", "must divide"},
           {"f32[1,2,4,8], f32[1,2,5,8], f32[1,2,4,8]", "differ only in width"},
           {"f32[1,2,4,8], f32[1,2,5,8], f32[1,2,5,8], bool[5,4]", "does not broadcast"},
           {"f32[1,2,4,8], f32[1,2,5,8], f32[1,2,5,8], i32[4,5]", "bool or a float"}}) {
    EXPECT_THAT([text = "attention(" + operands + ")"] { parse_task(text); },
                testing::ThrowsMessage<InputError>(HasSubstr(message)));
  }
}

}  // namespace
}  // namespace opsmith
