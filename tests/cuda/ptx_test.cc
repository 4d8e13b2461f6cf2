#include <gmock/gmock.h>

#include <fstream>
#include <sstream>

#include "compiler/codegen/codegen.h"
#include "compiler/codegen/targets.h"
#include "compiler/lower/lower.h"
#include "tests/cuda/ptxas.h"
#include "tests/cuda/samples.h"

namespace opsmith {
namespace {

using testing::HasSubstr;
using testing::Not;

const std::string kSmallConv = "conv2d(f32[1,512,7,7], const f32[512,512,3,3], pads=1)";
const std::string kHalfMatmul = "matmul(f16[4096,4096], f16[4096,4096])";

std::string ptx_of(const Sample& sample, const Target& drawn_for, const Target& target) {
  const Task task = parse_task(sample.task);
  std::vector<Program> programs;
  for (const Schedule& schedule : sample.schedules(task, drawn_for)) {
    programs.push_back(lower(task.definition, schedule, target));
  }
  return generate_code(programs, target, CodeFormat::assembly);
}

class PtxasOnSamples : public Ptxas, public testing::WithParamInterface<Sample> {};

// Assembling is far slower than emulating, so it takes only the first few of each.
TEST_P(PtxasOnSamples, AcceptsThemForAmpereAndHopper) {
  const Target ampere = parse_target("cuda:sm_80");
  Sample few = GetParam();
  few.count = 3;
  assemble(ptx_of(few, ampere, ampere), "-O0 -arch=sm_80");
  few.count = 1;
  assemble(ptx_of(few, ampere, parse_target("cuda:sm_90")), "-O0 -arch=sm_90");
}
INSTANTIATE_TEST_SUITE_P(Cuda, PtxasOnSamples, testing::ValuesIn(kSamples),
                         testing::PrintToStringParamName());

TEST_F(Ptxas, KeepsWarpGroupsAsynchronous) {
  const Target target = parse_target("cuda:sm_90");
  for (const Sample& sample : kGroupSamples) {
    EXPECT_THAT(assemble(ptx_of(sample, target, target), "-arch=sm_90a"),
                Not(HasSubstr("serialized")));
  }
}

TEST_F(Ptxas, AcceptsTensorCoresOnTuring) {
  for (const char* task : {"matmul(f16[64,64], f16[64,64])", "matmul(u8[64,64], i8[64,64])"}) {
    const std::string ptx = default_ptx(task, parse_target("cuda:sm_75"));
    EXPECT_THAT(ptx, HasSubstr("mma.sync"));
    assemble(ptx, "-arch=sm_75");
  }
}

TEST_F(Ptxas, FindsNoSpillsInTheSuitesDefaults) {
  std::vector<std::string> tasks = {kHalfMatmul};
  std::ifstream suite(SUITE);
  for (std::string line; std::getline(suite, line);) {
    std::istringstream words(line);
    std::string group, name, task;
    if (words >> group >> name && group[0] != '#' && std::getline(words, task))
      tasks.push_back(task);
  }
  ASSERT_GT(tasks.size(), 20);
  const Target target = parse_target("cuda:sm_90");
  for (const std::string& task : tasks) {
    SCOPED_TRACE(task);
    expect_no_spills(default_ptx(task, target), target);
  }
}

TEST(CudaDefaults, HalfMatmulUsesTensorCoresAndWideAsynchronousCopies) {
  const std::string ptx = default_ptx(kHalfMatmul, parse_target("cuda:sm_90"));
  EXPECT_THAT(ptx, HasSubstr("mma.sync"));
  EXPECT_THAT(ptx, HasSubstr("ldmatrix"));
  EXPECT_THAT(ptx, HasSubstr("cp.async.cg.shared.global"));
}

TEST(CudaDefaults, Tf32OnlyOnRequest) {
  Target target = parse_target("cuda:sm_90");
  EXPECT_THAT(default_ptx("matmul(f32[64,64], f32[64,64])", target), Not(HasSubstr("mma")));
  target.allow_tf32 = true;
  EXPECT_THAT(default_ptx("matmul(f32[64,64], f32[64,64])", target), HasSubstr(".tf32.tf32"));
}

TEST(CudaDefaults, ASmallConvolutionFillsTheChip) {
  const Program program = default_program(kSmallConv, parse_target("cuda:sm_90"));
  EXPECT_GE(std::ranges::find(program.routines, false, &Routine::at_load)->items, 132);
}

TEST(CudaDefaults, SoftmaxIsOneLaunchWithShuffles) {
  const Target target = parse_target("cuda:sm_90");
  EXPECT_EQ(default_program("softmax(f32[12,128,128], axis=2)", target).routines.size(), 1);
  EXPECT_THAT(default_ptx("softmax(f32[12,128,128], axis=2)", target), HasSubstr("shfl.sync.bfly"));
}

TEST(CudaDefaults, FitEveryTargetAtExtremeShapes) {
  for (const char* arch : {"cuda:sm_75", "cuda:sm_86", "cuda:sm_90"}) {
    for (const char* text :
         {"matmul(f32[1,1], f32[1,1])", "matmul(f32[2,100003], f32[100003,2])",
          "matmul(i64[300,300], i64[300,300])", "matmul(f32[8192,8192], f32[8192,8192])",
          "matmul(f16[100000,17], const f16[17,9])", "matmul(i8[4099,4099], i8[4099,4099])",
          "reduce_sum(f32[50000000])", "softmax(f32[1,3000000], axis=1)",
          "softmax(f32[100000,3], axis=1)", "softmax(f32[2,8000], axis=1)", "relu(i8[1000003])",
          "conv2d(f32[1,1,300,300], const f32[1,1,31,31])",
          "conv2d(f32[64,224,224,64], const f32[64,64,3,3], layout=NHWC)"}) {
      for (const Space& space : spaces_for(parse_task(text).definition, parse_target(arch))) {
        EXPECT_EQ(space.candidate({}).rejection, std::nullopt) << arch << " " << text;
      }
    }
  }
}

TEST(CudaSpaces, AConvolutionHasBothTemplates) {
  const std::vector<Space> spaces =
      spaces_for(parse_task(kSmallConv).definition, parse_target("cuda:sm_90"));
  ASSERT_EQ(spaces.size(), 2);
  EXPECT_EQ(spaces[0].name(), "direct");
  EXPECT_THAT(spaces[0].knobs(), testing::Contains(testing::Field(&Knob::name, "split_k")));
  EXPECT_EQ(spaces[1].name(), "winograd");
  EXPECT_THAT(spaces[1].knobs(), testing::Contains(testing::Field(&Knob::name, "tile")));
}

TEST(CudaDefaults, AreWinogradWhereItRepaysItsLaunches) {
  const auto template_of = [](int batch) {
    const std::string text = fmt::format(
        "conv2d(f32[{},28,28,128], const f32[128,128,3,3], pads=1, layout=NHWC)", batch);
    return spaces_for(parse_task(text).definition, parse_target("cuda:sm_90"))[0].name();
  };
  EXPECT_EQ(template_of(1), "direct");
  EXPECT_EQ(template_of(8), "winograd");
}

TEST(CudaSpaces, RejectWhatPassesTheDevicesLimits) {
  const Space space = spaces_for(parse_task("matmul(f32[1024,1024], f32[1024,1024])").definition,
                                 parse_target("cuda:sm_75"))[0];
  const auto rejection = [&](const char* threads_k, const char* tile_m, const char* tile_k) {
    return space
        .candidate({{"threads_m", "16"},
                    {"threads_n", "16"},
                    {"threads_k", threads_k},
                    {"tile_m", tile_m},
                    {"tile_n", "4"},
                    {"tile_k", tile_k},
                    {"stages", "4"}})
        .rejection.value_or("");
  };
  EXPECT_EQ(rejection("1", "4", "8"), "");
  EXPECT_THAT(rejection("8", "4", "8"), HasSubstr("2048 threads"));
  EXPECT_THAT(rejection("4", "16", "4"), HasSubstr("registers"));
  EXPECT_THAT(rejection("1", "8", "32"), HasSubstr("shared memory"));
}

}  // namespace
}  // namespace opsmith
