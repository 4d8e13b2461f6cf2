// The real program on GPUs and drivers of several kinds, as the driver's double plays them.
#include "tests/cuda_double/control.h"
#include "tests/service/fixture.h"

namespace opsmith {
namespace {

using testing::Not;

constexpr const char* kRelu = "relu(f32[4096])";
constexpr const char* kHalfProduct = "matmul(f16[128,256], f16[256,128])";

class Gpus : public CommandTest {
 protected:
  void SetUp() override { SKIP_WITHOUT_CUDA_DOUBLE(); }

  // Each setting lacks its "CUDA_DOUBLE_".
  void use(const Words& settings) {
    environment = {"LD_LIBRARY_PATH=" CUDA_DOUBLE_FOLDER};
    for (const std::string& setting : settings) environment.push_back("CUDA_DOUBLE_" + setting);
  }
};

TEST_F(Gpus, OneThatCannotBeUsedIsNotTakenForNone) {
  const Words compile = {"compile", kRelu, "--target", "cuda", "-o", "m.so"};
  use({"BUSY=0"});
  expect_failure(compile, 1, "CUDA_ERROR_DEVICE_UNAVAILABLE");
  expect_failure({"check", kRelu, "--target", "cuda:sm_80"}, 1, "CUDA_ERROR_DEVICE_UNAVAILABLE");
  use({"VERSION=11040"});
  expect_failure(compile, 1, "is for CUDA 11.4");
  use({"SM=70"});
  expect_failure(compile, 1, "is sm_70");
  EXPECT_FALSE(exists(folder / "m.so"));
  use({"DEVICES=0"});
  EXPECT_EQ(run_json(compile)["target"], "cuda:sm_90");
}

TEST_F(Gpus, LaterGenerationsHaveTheirOwnNamesAndRunPlainSm90Code) {
  output({"compile", kRelu, "--target", "cuda:sm_90", "-o", "hopper.so"});
  for (const std::string generation : {"100", "103", "120"}) {
    use({"SM=" + generation, "RELU=4096"});
    const std::string name = "cuda:sm_" + generation;
    EXPECT_EQ(run_json({"tune", kRelu, "--target", "cuda", "--trials", "1"})["target"], name);
    output({"compile", kRelu, "--target", name, "--strict", "-o", "own.so"});
    for (const char* library : {"own.so", "hopper.so"}) output({"run", library, "--repeat", "1"});
  }
}

TEST_F(Gpus, TooMuchSharedMemoryIsRefusedWithBothSizes) {
  output({"compile", "matmul(f16[1024,1024], f16[1024,1024])", "--target", "cuda:sm_80", "--config",
          "warps_m=2,warps_n=2,warps_k=1,tile_m=4,tile_n=8,tile_k=4,stages=4", "-o", "m.so"});
  use({"SM=80"});
  output({"run", "m.so", "--repeat", "1"});
  use({"SM=86"});
  expect_failure({"run", "m.so"}, 1,
                 "needs 143360 bytes of shared memory, and this GPU has 101376");
}

TEST_F(Gpus, WgmmaIsOfferedOnlyWhereItLoads) {
  const Words tasks = {"tasks", kHalfProduct, "--target", "cuda"};
  use({"VERSION=12000"});
  EXPECT_THAT(output(tasks), HasSubstr("wgmma"));
  // The double checks the tensor maps that each launch encodes.
  output({"compile", kHalfProduct, "--target", "cuda", "--config", "wgmma=2", "-o", "m.so"});
  output({"run", "m.so", "--repeat", "1"});
  for (const char* setting : {"VERSION=11080", "SM=100"}) {
    use({setting});
    EXPECT_THAT(output(tasks), Not(HasSubstr("wgmma")));
    // The library's portable schedule stands in.
    output({"run", "m.so", "--repeat", "1"});
    expect_failure(
        {"tune", kHalfProduct, "--target", "cuda:sm_90", "--config", "wgmma=1", "--trials", "1"}, 2,
        "wgmma");
  }
}

TEST_F(Gpus, MixedBytesAreOfferedWgmmaOnlyFromCuda124) {
  const std::string mixed = "matmul(u8[64,512], const i8[512,64])";
  use({"VERSION=12040"});
  EXPECT_THAT(output({"tasks", mixed, "--target", "cuda"}), HasSubstr("wgmma"));
  use({"VERSION=12030"});
  EXPECT_THAT(output({"tasks", mixed, "--target", "cuda"}), Not(HasSubstr("wgmma")));
  EXPECT_THAT(output({"tasks", "matmul(i8[64,512], const i8[512,64])", "--target", "cuda"}),
              HasSubstr("wgmma"));
  expect_failure({"tune", mixed, "--target", "cuda:sm_90", "--config", "wgmma=1", "--trials", "1"},
                 2, "wgmma");
}

TEST_F(Gpus, TuneMeasuresOnTheOneThatIsAskedFor) {
  use({"DEVICES=2", "BUSY=0", "RELU=4096"});
  output({"tune", kRelu, "--target", "cuda", "--trials", "1", "--gpu", "1"});
  EXPECT_EQ(query("SELECT group_concat(status) FROM trials"), "ok");
  expect_failure({"tune", kRelu, "--gpu", "1"}, 2, "give a CUDA target");
}

}  // namespace
}  // namespace opsmith
