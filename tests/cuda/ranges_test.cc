// One schedule for a range, against the fixed task at its ends and at extents that no tile divides.

#include "schedules/ranges.h"

#include <gmock/gmock.h>

#include "driver/probe.h"
#include "tests/cuda/ptxas.h"
#include "tests/cuda/samples.h"

namespace opsmith {
namespace {

using testing::HasSubstr;
using testing::Not;

struct Ranged {
  std::string name;
  std::string task;
  // Of T. The schedule is made for the first.
  std::vector<int64_t> extents;
  std::string space = "direct";
  Config config = {};
  // What its loops must have.
  std::string mark = {};

  Schedule schedule(const Task& parsed, const Target& target) const {
    const Candidate candidate =
        range_schedule(parsed.definition, target, {{"T", extents[0]}}, space, config);
    EXPECT_EQ(candidate.rejection, std::nullopt);
    return candidate.schedule;
  }
};
void PrintTo(const Ranged& ranged, std::ostream* out) { *out << ranged.name; }

const std::string kFourBits =
    "dequantize(const i4[256,72], const f16[8,72], axis=0, block_size=32)";
const Config kProducers = {{"wgmma", "2"}, {"split_k", "1"}};

const Ranged kRanged[] = {
    {"broadcast", "dim T = 0..70; relu(add(f32[3,T,12], f32[T,1]))", {16, 0, 1, 37, 70}},
    {"long_sum", "dim T = 0..3000; reduce_sum(f32[3,T], axes=[1])", {64, 0, 1, 1031, 3000}},
    {"softmax",
     "dim T = 1..70; softmax(f32[T,T], axis=1)",
     {32, 1, 37, 70},
     "direct",
     {},
     "shuffle"},
    {"layer_norm", "dim T = 0..40; layer_norm(f32[T,132], const f32[132], axis=1)", {8, 0, 13, 40}},
    {"group_norm",
     "dim T = 1..19; group_norm(f32[2,12,T,7], const f32[12], num_groups=3)",
     {4, 1, 19}},
    {"rows",
     "dim T = 0..150; matmul(f16[T,72], const f16[72,40])",
     {32, 0, 1, 67, 150},
     "direct",
     {},
     "mma"},
    {"columns",
     "dim T = 1..90; matmul(f16[2,T,24], f16[2,24,T])",
     {32, 1, 43, 90},
     "direct",
     {},
     "mma"},
    {"depth",
     "dim T = 0..200; matmul(f32[20,T], f32[T,24])",
     {64, 0, 1, 77, 200},
     "direct",
     {{"split_k", "1"}},
     "copy_async"},
    {"split_depth",
     "dim T = 1..600; matmul(f16[20,T], f16[T,24])",
     {256, 1, 77, 600},
     "direct",
     {{"split_k", "4"}},
     "parts"},
    {"convolution",
     "dim T = 1..14; conv2d(f32[1,T,T,8], const f32[18,8,3,3], pads=1, strides=2, layout=NHWC)",
     {8, 1, 11, 14}},
    {"depthwise",
     "dim T = 3..14; conv2d(f32[1,6,T,T], const f32[6,1,3,3], group=6)",
     {8, 3, 11, 14}},
    {"winograd",
     "dim T = 1..11; conv2d(f32[1,T,T,8], const f32[10,8,3,3], pads=1, layout=NHWC)",
     {8, 1, 11},
     "winograd",
     {{"tile", "2"}}},
    {"gated",
     "dim T = 1..70; input x = f16[T,48]\nsilu(matmul(x, const f16[48,24])) * matmul(x, const "
     "f16[48,24])",
     {32, 1, 70},
     "direct",
     {{"shared_block", "32"}}},
    {"causal",
     "dim T = 1..100; attention(f16[1,1,T,16], f16[1,1,T,16], f16[1,1,T,16], causal=1)",
     {64, 1, 37, 100},
     "attention",
     {},
     "values_tile"},
    {"one_query",
     "dim T = 1..300; attention(f32[1,2,1,8], f32[1,1,T,8], f32[1,1,T,8])",
     {256, 1, 77, 300},
     "attention",
     {{"parts", "2"}},
     "values_tile"},
    {"few_rows", "dim T = 1..9; matmul(f16[T,256], " + kFourBits + ")", {2, 1, 9}},
    {"producers",
     "dim T = 0..200; matmul(f16[T,256], const f16[256,64])",
     {64, 0, 131},
     "direct",
     kProducers,
     "copy_box"},
    {"producers_depth",
     "dim T = 0..330; matmul(f16[64,T], f16[T,64])",
     {256, 0, 330},
     "direct",
     kProducers,
     "await_phase"},
    {"producers_attention",
     "dim T = 1..140; attention(f16[1,1,T,16], f16[1,1,T,16], f16[1,1,T,16])",
     {64, 1, 140},
     "attention",
     kProducers,
     "wgmma"},
};

class Ranges : public Ptxas, public testing::WithParamInterface<Ranged> {};
class EmulatedRanges : public testing::TestWithParam<Ranged> {};

TEST_P(EmulatedRanges, AgreeWithFixedShapes) {
  const Device device = test_device("cuda:sm_90");
  const Task task = parse_task(GetParam().task);
  const Schedule schedule = GetParam().schedule(task, device.target);
  EXPECT_THAT(to_string(lower(task.definition, schedule, device.target)),
              HasSubstr(GetParam().mark));
  const auto code = compile_task(task, schedule, device.target, device);
  for (const int64_t extent : std::span(GetParam().extents).subspan(1))
    EXPECT_EQ(Probe(task, {{"T", extent}}, device.target, device).verify(code, false),
              std::nullopt);
}

TEST_P(Ranges, Assemble) {
  const Target target = parse_target("cuda:sm_90");
  const Task task = parse_task(GetParam().task);
  const Program program = lower(task.definition, GetParam().schedule(task, target), target);
  assemble(generate_code({&program, 1}, target, CodeFormat::assembly), "-O0 -arch=sm_90a");
}

INSTANTIATE_TEST_SUITE_P(Cuda, EmulatedRanges, testing::ValuesIn(kRanged),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cuda, Ranges, testing::ValuesIn(kRanged),
                         testing::PrintToStringParamName());

TEST(CudaRanges, LaunchOnlyTheBlocksThatACallNeeds) {
  const Program program = default_program(
      "dim T = 0..65536; matmul(f16[T,256], const f16[256,256])", parse_target("cuda:sm_90"));
  const Size blocks = program.routines.back().items;
  EXPECT_EQ(blocks.least(), 0);
  EXPECT_LE(blocks.at({{"T", 1}}) * 256, blocks.most());
}

TEST(CudaRanges, CopyVectorsOnlyWhereEveryExtentAlignsThem) {
  const auto ptx = [](const std::string& depth) {
    return default_ptx(
        fmt::format(
            "dim T = 1..512; input x = f16[256,{0}]; input w = f16[256,{0}]; input t = f16[T]\n"
            "y[i:256, j:256] = sum(k:{0}) f32(x[i,k]) * f32(w[j,k]); output y",
            depth),
        parse_target("cuda:sm_80"));
  };
  EXPECT_THAT(ptx("8*T"), HasSubstr("cp.async.cg"));
  EXPECT_THAT(ptx("T"), Not(HasSubstr("cp.async")));
}

TEST(CudaRanges, ReadDimensionsFromATableOfParameters) {
  std::string text = "dim T = 1..5; concat(f32[T,1]";
  for (int operand = 1; operand < 511; ++operand) text += ", f32[T,1]";
  const Task task = parse_task(text + ", axis=1)");
  const Device device = test_device("cuda:sm_90");
  const Schedule schedule = default_schedule(task.definition, device.target);
  EXPECT_EQ(launches_in(lower(task.definition, schedule, device.target)), 2);
  const auto code = compile_task(task, schedule, device.target, device);
  EXPECT_EQ(Probe(task, {{"T", 3}}, device.target, device).verify(code, false), std::nullopt);
}

}  // namespace
}  // namespace opsmith
