// tasks, compile, run and check, through the real program.

#include <fstream>

#include "compiler/npy/npy.h"
#include "tests/cuda_double/control.h"
#include "tests/service/fixture.h"

namespace opsmith {
namespace {

using testing::ElementsAre;

constexpr const char* kLayer = "relu(matmul(f32[2,3], const f32[3,2]))";

class LocalCommands : public CommandTest {
 protected:
  LocalCommands() {
    save("a=b.npy", {2, 3}, {1, 2, 3, 4, 5, 6});
    save("w.npy", {3, 2}, {1, -1, 2, -2, 3, 2});
  }

  void save(const std::string& name, const Shape& shape, const std::vector<double>& values) const {
    Tensor tensor({DType::f32, shape});
    for (size_t at = 0; at < values.size(); ++at) tensor.set(at, values[at]);
    write_npy(folder / name, tensor);
  }

  std::vector<double> result_of(Words words) const {
    words.insert(words.end(), {"--output", "y=y.npy", "--repeat", "1"});
    std::filesystem::remove(folder / "y.npy");
    output(words);
    const Tensor tensor = read_npy(folder / "y.npy");
    std::vector<double> values;
    for (int64_t at = 0; at < tensor.type().elements(); ++at) values.push_back(tensor.get(at));
    return values;
  }

  void use_driver_double(const std::string& setting) {
    environment = {"LD_LIBRARY_PATH=" CUDA_DOUBLE_FOLDER, "CUDA_DOUBLE_LOG=calls", setting};
  }
};

TEST_F(LocalCommands, TasksListsTemplatesAndKnobsThatConfigPins) {
  const Words list = {"tasks", "conv2d(f32[1,512,7,7], const f32[512,512,3,3], pads=1)", "--target",
                      "cuda:sm_90"};
  const json task = run_json(list).at(0);
  EXPECT_EQ(task["count"], 1);
  ASSERT_EQ(task["templates"].size(), 2);
  EXPECT_EQ(task["templates"][0]["name"], "direct");
  EXPECT_EQ(task["templates"][1]["name"], "winograd");

  const json knob = task["templates"][0]["knobs"].at(0);
  Words pinned = list;
  pinned.insert(pinned.end(), {"--template", "direct", "--config",
                               knob["name"].get<std::string>() + "=" + knob["default"].dump()});
  const json templates = run_json(pinned).at(0)["templates"];
  ASSERT_EQ(templates.size(), 1);
  EXPECT_EQ(templates[0]["knobs"][0]["values"], json::array({knob["default"]}));
  EXPECT_LT(templates[0]["size"], task["templates"][0]["size"]);
}

TEST_F(LocalCommands, AWorkloadItsLibraryAndTheEmulatorGiveTheSameResult) {
  const json compiled = run_json({"compile", kLayer, "-o", "layer.so"});
  EXPECT_EQ(compiled["header"], "layer.h");
  EXPECT_EQ(compiled["tasks"].at(0)["hit"], false);
  std::filesystem::rename(folder / "layer.so", folder / "renamed");
  for (Words words : {Words{"run", kLayer}, Words{"run", "renamed"},
                      Words{"run", kLayer, "--target", "cuda:sm_80", "--emulate"}}) {
    words.insert(words.end(), {"--input", "x=a=b.npy", "--input", "w=w.npy"});
    EXPECT_THAT(result_of(words), ElementsAre(14, 1, 32, 0));
  }
  EXPECT_EQ(result_of({"run", kLayer}), result_of({"run", "renamed"}));
  EXPECT_FALSE(exists(folder / "opsmith.db"));
}

TEST_F(LocalCommands, RunTakesExtentsFromItsFilesOrFromDim) {
  std::ofstream(folder / "layer.op")
      << "input x = f32[T,3]; input w = f32[3,2]; input b = f32[T,1]\n"
         "y = relu(matmul(x, w)) + b; output y";
  output({"compile", "layer.op", "--dim", "T=1..40", "-o", "layer.so"});
  save("b.npy", {2, 1}, {0, 1});
  save("long.npy", {3, 1}, {});
  for (const Words& start : {Words{"run", "layer.so"}, Words{"run", "layer.op"},
                             Words{"run", "layer.op", "--dim", "T=1..40"}}) {
    const auto with = [&](const std::string& bias) {
      Words words = start;
      words.insert(words.end(), {"--input", "x=a=b.npy", "--input", "w=w.npy", "--input", bias});
      return words;
    };
    EXPECT_THAT(result_of(with("b=b.npy")), ElementsAre(14, 1, 33, 1));
    expect_failure(with("b=long.npy"), 2, "T is 2 in axis 0 of 'x', but 3 in axis 0 of 'b'");
  }
  const std::vector<double> fixed = result_of({"run", "layer.op", "--dim", "T=7"});
  const auto near_fixed = testing::Pointwise(testing::DoubleNear(1e-5), fixed);
  EXPECT_THAT(result_of({"run", "layer.so", "--dim", "T=7"}), near_fixed);
  EXPECT_THAT(result_of({"run", "layer.op", "--dim", "T=1..40", "--dim", "T=7"}), near_fixed);
  EXPECT_EQ(run_json({"run", "layer.so", "--repeat", "1"})["extents"], json({{"T", 40}}));

  double bytes = 0;
  const json report = run_json({"run", "layer.so", "--dim", "T=7", "--repeat", "1", "--profile"});
  for (const json& row : report["profile"])
    bytes += row["gbs"].get<double>() * row["time_us"].get<double>() * 1e3;
  EXPECT_NEAR(bytes, 4 * (7 * 3 + 3 * 2 + 7 + 7 * 2), 0.01);

  expect_failure({"run", "layer.so", "--dim", "T=41"}, 2, "T is 41, outside its range 1..40");
  expect_failure({"run", "layer.so", "--dim", "N=4"}, 2, "which has T=1..40");
  expect_failure({"run", "layer.so", "--dim", "T=3", "--input", "x=a=b.npy", "--input", "w=w.npy",
                  "--input", "b=b.npy"},
                 2, "--dim T=3, but T is 2 in the --input files");
}

TEST_F(LocalCommands, RunReportsTimesAndAProfileWithOneRowForEachTask) {
  const json report = run_json({"run", "matmul(matmul(f32[8,8], const f32[8,8]), const f32[8,8])",
                                "--repeat", "5", "--profile", "--threads", "1"});
  EXPECT_GT(report["min_us"], 0);
  EXPECT_LE(report["min_us"], report["median_us"]);
  EXPECT_EQ(report["repeat"], 5);
  ASSERT_EQ(report["profile"].size(), 1);
  const json row = report["profile"][0];
  EXPECT_EQ(row["count"], 2);
  EXPECT_EQ(row["share"], 1);
  EXPECT_DOUBLE_EQ(row["gflops"].get<double>() * row["time_us"].get<double>(), 2 * 2 * 512e-3);
  EXPECT_DOUBLE_EQ(row["of_peak"].get<double>() * report["peak_gflops"].get<double>(),
                   row["gflops"]);
  EXPECT_DOUBLE_EQ(row["gbs"].get<double>() * row["time_us"].get<double>(), 2 * 3 * 256e-3);
  EXPECT_DOUBLE_EQ(row["of_bandwidth"].get<double>() * report["bandwidth_gbs"].get<double>(),
                   row["gbs"]);
}

TEST_F(LocalCommands, RunRefusesCodeForACpuThatThisMachineLacks) {
  // No CPU has both AMD's XOP and AVX-512.
  const char* target = __builtin_cpu_supports("xop") ? "cpu:znver4" : "cpu:bdver2";
  output({"compile", kLayer, "--target", target, "-o", "other.so"});
  expect_failure({"run", "other.so"}, 1, "cannot run on this CPU, which lacks ");
  expect_failure({"run", kLayer, "--target", "cpu:neoverse-n1"}, 1, "which lacks aarch64");
}

TEST_F(LocalCommands, CompileEmitsEachStage) {
  EXPECT_THAT(output({"compile", kLayer, "--emit", "graph"}), HasSubstr("matmul("));
  EXPECT_THAT(output({"compile", kLayer, "--emit", "loops"}), HasSubstr("each call"));
  EXPECT_THAT(output({"compile", kLayer, "--emit", "llvm"}), HasSubstr("define "));
  EXPECT_THAT(output({"compile", kLayer, "--emit", "asm", "--target", "cpu:core-avx2"}),
              HasSubstr("vfmadd"));
  EXPECT_THAT(output({"compile", kLayer, "--emit", "ptx", "--target", "cuda:sm_80"}),
              HasSubstr(".target sm_80"));
}

TEST_F(LocalCommands, BadUsageGetsOneMessageAndWritesNothing) {
  expect_failure({"compile", kLayer}, 2, "-o FILE");
  expect_failure({"compile", kLayer, "--emit", "ptx"}, 2, "needs a CUDA target");
  expect_failure({"compile", kLayer, "-o", "w.npy"}, 2, "is not a library");
  expect_failure({"compile", kLayer, "-o", "m.so", "--strict"}, 1, "lacks 1 of 1 tasks");
  EXPECT_FALSE(exists(folder / "m.so"));
  expect_failure({"run", "m.so"}, 2, "No such file");
  expect_failure({"run", kLayer, "--input", "w=w.npy"}, 2, "no --input for x f32[2,3]");
  expect_failure({"run", kLayer, "--input", "x=w.npy"}, 2, "f32[2,3]");
  expect_failure({"run", kLayer, "--output", "z=z.npy"}, 2, "these names: y f32[2,2]");
  expect_failure({"run", kLayer, "--emulate"}, 2, "needs a CUDA target");
}

TEST_F(LocalCommands, CheckPassesOnTheCpuAndInTheEmulator) {
  for (const char* target : {"cpu", "cuda:sm_80"}) {
    Words words = {"check", "matmul(f32[7,13], const f32[13,11])", "--samples", "2", "--target",
                   target};
    if (words.back() != "cpu") words.push_back("--emulate");
    const json report = run_json(words);
    EXPECT_EQ(report["wrong"], 0);
    EXPECT_EQ(report["tasks"].at(0)["templates"].at(0)["checked"], 3);
  }
}

TEST_F(LocalCommands, CheckUsesAGpuAndFailsOnItsWrongAnswers) {
  SKIP_WITHOUT_CUDA_DOUBLE();
  const Words check = {"check", "relu(f32[4096])", "--target", "cuda", "--samples", "2"};
  use_driver_double("CUDA_DOUBLE_RELU=4096");
  EXPECT_EQ(run_json(check)["device"], "Test double");
  use_driver_double("CUDA_DOUBLE_RELU=4095");
  expect_failure(check, 1, "element [4095] is");

  std::filesystem::remove(folder / "calls");
  use_driver_double("CUDA_DOUBLE_RELU=4096");
  environment.push_back("CUDA_DOUBLE_FAULT=3");
  expect_failure(check, 1, "relu(f32[4096]) --template direct");
}

TEST_F(LocalCommands, RunCopiesToAndFromAGpuForALibrary) {
  SKIP_WITHOUT_CUDA_DOUBLE();
  output({"compile", "relu(f32[3,2])", "--target", "cuda:sm_80", "-o", "relu.so"});
  use_driver_double("CUDA_DOUBLE_RELU=6");
  EXPECT_THAT(result_of({"run", "relu.so", "--input", "x=w.npy"}), ElementsAre(1, 0, 2, 0, 3, 2));
}

}  // namespace
}  // namespace opsmith
