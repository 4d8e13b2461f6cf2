// What lowering prints and refuses, and what the generated inner loops are made of.
#include <gmock/gmock.h>

#include "compiler/codegen/codegen.h"
#include "compiler/codegen/targets.h"
#include "compiler/graph/partition.h"
#include "compiler/lower/lower.h"
#include "schedules/sample.h"
#include "tests/cpu/assembly.h"

namespace opsmith {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::Optional;

TEST(Assembly, TheDefaultMatmulHasVectorFmasAndNoSpills) {
  struct Machine {
    const char* target;
    const char* fma;
    const char* vector;
    const char* stack;
  };
  for (const Machine& machine : {Machine{"cpu:znver4", "vfmadd", "%zmm", "%rsp"},
                                 Machine{"cpu:skylake-avx512", "vfmadd", "%zmm", "%rsp"},
                                 Machine{"cpu:core-avx2", "vfmadd", "%ymm", "%rsp"},
                                 Machine{"cpu:neoverse-n1", "fmla", ".4s", "[sp"}}) {
    for (const char* task : {"matmul(f32[128,768], const f32[768,3072])",
                             "matmul(f32[127,131], const f32[131,113])"}) {
      const std::string loop = inner_loop(task, machine.target, machine.fma);
      EXPECT_GE(occurrences(loop, machine.fma), 10) << machine.target << loop;
      EXPECT_GE(occurrences(loop, machine.vector), 10) << machine.target << loop;
      EXPECT_THAT(loop, Not(HasSubstr(machine.stack))) << machine.target;
    }
  }
}

TEST(Assembly, TheDefaultDepthwiseConvolutionSpillsNoVector) {
  for (const char* target : {"cpu:znver4", "cpu:core-avx2"}) {
    const std::string loop = inner_loop(
        "conv2d(f32[1,58,58,96], const f32[96,1,3,3], group=96, layout=NHWC)", target, "vfmadd");
    EXPECT_GE(occurrences(loop, "vfmadd"), 24) << target << loop;
    EXPECT_THAT(loop, Not(testing::ContainsRegex("mm[0-9]+, -?[0-9]*\\(%r[sb]p\\)"))) << target;
  }
}

TEST(Assembly, APaddedConvolutionTestsNothingInItsInnerLoop) {
  const std::string loop =
      inner_loop("conv2d(f32[1,14,14,256], const f32[256,256,3,3], pads=1, layout=NHWC)",
                 "cpu:znver4", "vfmadd");
  EXPECT_GE(occurrences(loop, "vfmadd"), 14);
  EXPECT_EQ(occurrences(loop, "\tj"), 1) << loop;
  EXPECT_THAT(loop, Not(HasSubstr("cmov")));
}

TEST(Assembly, AnEmbeddingMovesWholeVectors) {
  const std::string code = default_assembly("gather(f32[99,768], i64[64])", "cpu:znver3");
  EXPECT_THAT(code, HasSubstr("vmovups"));
  EXPECT_THAT(code, Not(testing::ContainsRegex("insertps|pextr|gather")));
}

TEST(Caches, ATransposeUsesUpTheLinesThatItReads) {
  const Definition definition = parse_task("transpose(f32[3136,64])").definition;
  const std::vector<Loop> loops =
      default_schedule(definition, parse_target("cpu:znver3")).kernels.at(0).loops;
  ASSERT_GE(loops.size(), 3);
  // Strips of the 3136 rows, and then the 64 columns.
  EXPECT_EQ(std::pair(loops[0].axis, loops[1].axis), std::pair(1, 0));
  EXPECT_LE(loops[0].stride, 64);
}

TEST(Caches, WinogradsPlanesAreAnOddNumberOfLinesApart) {
  const Target target = parse_target("cpu:znver3");
  const Definition definition =
      parse_task("conv2d(f32[1,32,32,128], const f32[128,128,3,3], pads=1, layout=NHWC)")
          .definition;
  std::vector<int64_t> lines;
  for (const Buffer& buffer :
       lower(definition, default_schedule(definition, target), target).buffers) {
    if (buffer.name == "V" || buffer.name == "M")
      lines.push_back(int64_t{buffer.type.shape[2] * buffer.type.shape[3]} / 16 % 2);
  }
  EXPECT_THAT(lines, testing::ElementsAre(1, 1));
}

TEST(Assembly, NarrowProductsUseDotInstructions) {
  const auto count = [](const char* task, const char* target, const char* instruction) {
    return occurrences(inner_loop(task, target, instruction), instruction);
  };
  EXPECT_GE(count("matmul(u8[64,256], const i8[256,128])", "cpu:znver4", "vpdpbusd"), 12);
  EXPECT_GE(count("matmul(i8[64,256], const i8[256,128])", "cpu:znver4", "vpdpbusd"), 12);
  EXPECT_GE(count("matmul(u8[64,256], const i8[256,128])", "cpu:core-avx2", "vpmaddwd"), 8);
  const std::string pairs =
      inner_loop("matmul(u8[64,256], const i8[256,128])", "cpu:core-avx2", "vpmaddwd");
  EXPECT_THAT(pairs, Not(testing::ContainsRegex("vpmovzx|%rsp"))) << "the data is widened once";
  EXPECT_GE(count("matmul(bf16[64,256], const bf16[256,128])", "cpu:znver4", "vdpbf16ps"), 12);
}

class MatmulSchedule : public testing::Test {
 protected:
  std::optional<std::string> refusal() const { return check(definition_, schedule_, target_); }
  std::vector<Loop>& loops() { return schedule_.kernels[0].loops; }

  Target target_ = parse_target("cpu:core-avx2");
  Definition definition_ = parse_task("matmul(f32[70,5], const f32[5,8])").definition;
  Schedule schedule_{.kernels = {{.loops = {{0, 18, 4},
                                            {2, 5, 1},
                                            {0, 4, 1, LoopKind::unroll},
                                            {1, 8, 1, LoopKind::vector}},
                                  .stages = {{.operand = 1}}}}};
};

TEST_F(MatmulSchedule, SurvivesJson) {
  EXPECT_TRUE(parse_schedule(to_json(schedule_)) == schedule_);
}

TEST_F(MatmulSchedule, GivesTheTailItsOwnTile) {
  EXPECT_EQ(to_string(lower(definition_, schedule_, target_)), R"(input x = f32[70,5]
const w = f32[5,8]
output y = f32[70,8]
prepared w.packed = f32[5,8]
registers acc = f32[4,8]
at load: parallel item < 1
  for k'0 < 5
    vector n'1 < 8
      w.packed[k'0, n'1] = w[k'0, n'1]
each call: parallel item < 1
  for m.0 < 18
    if m.0 == 17
      unroll m.1 < 4
        vector n.0 < 8
          acc[m.1, n.0] = 0
      for k.0 < 5
        unroll m.1 < 4
          if m.1 + 68 < 70
            vector n.0 < 8
              acc[m.1, n.0] += (x[m.1 + 68, k.0] * w.packed[k.0, n.0])
      unroll m.1 < 4
        if m.1 + 68 < 70
          vector n.0 < 8
            y[m.1 + 68, n.0] = acc[m.1, n.0]
    else
      let m.tile = m.0
      unroll m.1 < 4
        vector n.0 < 8
          acc[m.1, n.0] = 0
      for k.0 < 5
        unroll m.1 < 4
          vector n.0 < 8
            acc[m.1, n.0] += (x[4 * m.tile + m.1, k.0] * w.packed[k.0, n.0])
      unroll m.1 < 4
        vector n.0 < 8
          y[4 * m.tile + m.1, n.0] = acc[m.1, n.0]
)");
}

TEST_F(MatmulSchedule, MustCoverEachAxisOnce) {
  loops()[0].extent = 17;
  EXPECT_THAT(refusal(), Optional(HasSubstr("do not cover axis")));
  loops()[0] = {0, 24, 3};
  EXPECT_THAT(refusal(), Optional(HasSubstr("do not cover axis")));
}

TEST_F(MatmulSchedule, MustFitTheRegisters) {
  loops()[0] = {0, 5, 16};
  loops()[2].extent = 16;
  EXPECT_THAT(refusal(), Optional(HasSubstr("needs 18 of 16 vector registers")));
}

TEST_F(MatmulSchedule, CannotRunAReductionInParallel) {
  std::swap(loops()[0], loops()[1]);
  loops()[0].kind = LoopKind::parallel;
  EXPECT_THAT(refusal(), Optional(HasSubstr("parallel loops must come first and be spatial")));
}

TEST_F(MatmulSchedule, CannotPackAnInputAtLoad) {
  schedule_.kernels[0].stages[0].operand = 0;
  EXPECT_THAT(refusal(), Optional(HasSubstr("only a constant operand")));
}

TEST_F(MatmulSchedule, CannotNameWhatDoesNotApply) {
  schedule_.kernels[0].instruction = "vpdpbusd";
  EXPECT_THAT(refusal(), Optional(HasSubstr("vpdpbusd does not apply")));
  schedule_.algorithms = {{"winograd", {{"tile", 4}}}};
  EXPECT_THAT(refusal(), Optional(HasSubstr("the algorithm winograd does not apply")));
}

TEST(Templates, OfferWinogradOnlyWhereItApplies) {
  const auto templates = [](const char* task) {
    return spaces_for(parse_task(task).definition, parse_target("cpu")).size();
  };
  EXPECT_EQ(templates("conv2d(f32[1,8,7,7], const f32[8,8,3,3], pads=1)"), 2);
  EXPECT_EQ(templates("conv2d(f32[1,8,7,7], const f32[8,8,5,5], pads=2)"), 1);
  EXPECT_EQ(templates("conv2d(f32[1,8,7,7], const f32[8,8,3,3], strides=2)"), 1);
  EXPECT_EQ(templates("conv2d(f32[1,8,7,7], const f32[8,4,3,3], group=2)"), 1);
  EXPECT_EQ(templates("conv2d(i8[1,8,7,7], const i8[8,8,3,3])"), 1);
}

TEST(Defaults, AreWinogradOnlyWhereItSavesMuch) {
  const auto tile_of = [](const char* task) {
    const Definition definition = parse_task(task).definition;
    EXPECT_TRUE(baseline_schedule(definition, parse_target("cpu")).algorithms.empty());
    const auto steps = default_schedule(definition, parse_target("cpu")).algorithms;
    return steps.empty() ? 0 : steps[0].parameters.at("tile");
  };
  EXPECT_EQ(tile_of("conv2d(f32[1,64,28,28], const f32[64,64,3,3], pads=1)"), 4);
  EXPECT_EQ(tile_of("conv2d(f32[1,512,7,7], const f32[512,512,3,3], pads=1)"), 2);
  EXPECT_EQ(tile_of("conv2d(f32[1,3,224,224], const f32[64,3,3,3], pads=1)"), 0);
  EXPECT_EQ(tile_of("conv2d(f32[1,512,3,3], const f32[512,512,3,3], pads=1)"), 0);
  EXPECT_EQ(tile_of("conv2d(f32[1,64,1,200], const f32[64,64,3,3], pads=1)"), 0);
}

}  // namespace
}  // namespace opsmith
