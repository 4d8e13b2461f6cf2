// How many copies of the weights there are, in a plan, while compiling, and once loaded.
#include <fmt/format.h>

#include <fstream>
#include <future>

#include "compiler/base/error.h"
#include "compiler/workload/workload.h"
#include "tests/library/fixture.h"
#include "tests/onnx/test_model.h"

namespace opsmith {
namespace {

// Also compares the graph's results with the reference's.
int64_t kept_bytes(const std::string& text, const std::vector<std::string>& names,
                   const Device& device) {
  const Graph graph = graph_of(text);
  const NamedTensors operands = random_operands(graph);
  std::vector<Tensor> ordered;
  for (const std::string& name : names) ordered.push_back(operands.at(name));
  const Plan plan = plan_of(graph, device.target);
  expect_right(Session(executable_of(plan), device.target, device, operands).run(), text, ordered);
  return plan.arena_bytes[OPSMITH_KEPT];
}

TEST(Weights, UsesThatPackAlikeShareOneCopyAcrossTasks) {
  const std::string start = R"(
    input x = f32[32, 64]
    const w = f32[64, 64]
    const v = f32[64, 64]
    a = tanh(matmul(x * 0.1, w))
  )";
  const std::string again = start + "b = tanh(matmul(a * 0.1, w))\n";
  for (const char* target : {"cpu", "cuda:sm_80"}) {
    const auto kept = [&](const std::string& text) {
      return kept_bytes(text + "\noutput y", {"x", "w", "v"}, test_device(target));
    };
    const int64_t one = kept(start + "y = a * a");
    EXPECT_EQ(kept(again + "y = sigmoid(matmul(b, w))"), one);
    EXPECT_EQ(kept(again + "y = sigmoid(matmul(b, v))"), 2 * one);
  }
}

TEST(Weights, UsesThatPackDifferentlyDoNotShare) {
  EXPECT_GE(kept_bytes(R"(
    input x = f32[32, 64]
    const w = f32[64, 64]
    y = matmul(tanh(matmul(x, w)), transpose(w))
    output y)",
                       {"x", "w"}, test_device()),
            2 * 64 * 64 * 4);
}

TEST(Weights, WinogradKeepsOneTransformedCopyAndReadsThePlainOneInPlace) {
  const Device cpu = test_device();
  const std::string start = "input x = f32[1,16,16,64]\nconst w = f32[64,64,3,3]\n";
  const std::string conv = "conv2d({}, w, pads=1, layout=NHWC)";
  const std::string once = fmt::format(fmt::runtime(conv), "x");
  const std::string twice = fmt::format(fmt::runtime(conv), "relu(" + once + ")");
  const Plan declared = plan_of(graph_of(start + "y = " + once + "\noutput y"), cpu.target);

  Graph graph = graph_of(start + "y = " + twice + "\noutput y");
  NamedTensors operands = random_operands(graph);
  // This sends some outputs to the safeguard.
  operands.at("x").set(5000, 1e9);
  const Tensor expected = run_untuned(graph, operands, cpu).at("y");
  embed(graph, "w", operands.at("w"));
  const Plan plan = plan_of(graph, cpu.target);
  EXPECT_EQ(plan.arena_bytes[OPSMITH_KEPT],
            declared.arena_bytes[OPSMITH_KEPT] - operands.at("w").type().bytes());

  const TemporaryFolder folder;
  write_library(plan, folder / "net.so");
  const Tensor y = Session(open_library(folder / "net.so"), cpu.target, cpu, operands).run()[0];
  for (int64_t at = 0; at < y.type().elements(); ++at) ASSERT_EQ(y.get(at), expected.get(at));
}

int64_t status_bytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != key + ":") continue;
  int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes << 10;
}

class ModelFile : public testing::Test {
 protected:
  // Each layer's weights are 1 / `width`, or twice that in every other column.
  void save(int layers, int64_t width) const {
    TestModel model{{{"t0", fmt::format("f32[1,{}]", width)}}};
    for (int layer = 0; layer < layers; ++layer) {
      // The names' lengths give the weights every alignment.
      const std::string name(layer + 1, 'w');
      model.weights.push_back({.name = name,
                               .type = fmt::format("f32[{0},{0}]", width),
                               .values = {1.0 / width, 2.0 / width},
                               .in_typed_field = layer == 1});
      model.nodes.push_back(
          {"MatMul", {fmt::format("t{}", layer), name}, {}, {fmt::format("t{}", layer + 1)}});
    }
    model.outputs = model.nodes.back().outputs;
    std::ofstream(path) << model.serialised();
  }

  Plan plan() const { return plan_of(load_graph(read_workload(path)), cpu.target); }

  Session load(const Executable& executable) const {
    const TestTensor ones{"", to_string(executable.signature.inputs[0].type), {1}};
    return {executable, cpu.target, cpu, {{"t0", ones.data()}}};
  }

  static void expect_result(const Session& session, int layers) {
    const Tensor y = session.run()[0];
    for (int64_t at = 0; at < y.type().elements(); ++at)
      ASSERT_NEAR(y.get(at) / std::pow(1.5, layers - 1), 1 + at % 2, 1e-4);
  }

  const TemporaryFolder folder;
  const std::string path = folder / "net.onnx";
  const Device cpu = test_device();
};

TEST_F(ModelFile, WeightsAreReadWhereTheyLie) {
  save(5, 64);
  EXPECT_LT(read_workload(path).content.size(), 1000);
  expect_result(load(executable_of(plan())), 5);
}

TEST_F(ModelFile, IsRefusedIfItEndsInsideAWeight) {
  save(2, 64);
  std::filesystem::resize_file(path, 20000);
  EXPECT_THAT([&] { plan(); }, testing::ThrowsMessage<InputError>(testing::HasSubstr("cut short")));
}

TEST_F(ModelFile, CompilingHoldsFewWeightsAndALoadedLibraryOnlyThePackedOnes) {
  constexpr int kLayers = 16;
  constexpr int64_t kBytes = kLayers * int64_t{4 << 20};
  // The compiler's own code becomes resident first.
  save(1, 64);
  write_library(plan(), folder / "small.so");
  save(kLayers, 1024);

  std::ofstream("/proc/self/clear_refs") << "5";
  const int64_t peak = status_bytes("VmHWM");
  write_library(plan(), folder / "net.so");
  EXPECT_LT(status_bytes("VmHWM") - peak, kBytes * 3 / 4);

  const Executable library = open_library(folder / "net.so");
  const int64_t resident = status_bytes("VmRSS");
  const Session first = load(library);
  expect_result(first, kLayers);
  EXPECT_LT(status_bytes("VmRSS") - resident, kBytes * 5 / 4);
  expect_result(load(library), kLayers);
}

TEST_F(ModelFile, FourContextsHoldOneCopyRunTogetherAndEndInAnyOrder) {
  constexpr int kLayers = 8;
  constexpr int64_t kWidth = 1024;
  constexpr int64_t kBytes = kLayers * kWidth * kWidth * 4;
  save(kLayers, kWidth);
  const Plan planned = plan();
  write_library(planned, folder / "net.so");
  const opsmith_library& library = table_of(folder / "net.so");
  const auto expect_calls = [&](opsmith_context* context, float scale) {
    const std::vector<float> x(kWidth, scale);
    std::vector<float> y(kWidth);
    const void* const input = x.data();
    void* const output = y.data();
    for (int call = 0; call < 5; ++call) {
      ASSERT_EQ(library.run(context, &input, &output, nullptr), OPSMITH_OK);
      for (int64_t at = 0; at < kWidth; ++at)
        ASSERT_NEAR(y[at] / scale / std::pow(1.5, kLayers - 1), 1 + at % 2, 1e-4);
    }
  };

  const int64_t resident = status_bytes("VmRSS");
  std::array<opsmith_context*, 4> contexts{};
  ASSERT_EQ(library.create(nullptr, nullptr, &contexts[0]), OPSMITH_OK);
  std::vector<std::future<void>> users;
  for (size_t at = 0; at < contexts.size(); ++at) {
    users.push_back(std::async(std::launch::async, [&, at] {
      if (at > 0) ASSERT_EQ(library.share(contexts[0], nullptr, &contexts[at]), OPSMITH_OK);
      expect_calls(contexts[at], static_cast<float>(at + 1));
    }));
  }
  users.clear();
  EXPECT_LT(status_bytes("VmRSS") - resident,
            kBytes * 13 / 10 + 4 * planned.arena_bytes[OPSMITH_SCRATCH]);

  for (const size_t at : {0, 3, 1}) library.destroy(contexts[at]);
  expect_calls(contexts[2], 7);
  library.destroy(contexts[2]);
  EXPECT_LT(status_bytes("VmRSS") - resident, kBytes / 4);
  EXPECT_EQ(library.share(nullptr, nullptr, &contexts[0]), OPSMITH_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace opsmith
