// The bench and a compiled library against the driver's double, with the emulator as its kernels.
#include <dlfcn.h>

#include <fstream>

#include "compiler/codegen/codegen.h"
#include "compiler/emulator/emulator.h"
#include "compiler/lower/lower.h"
#include "compiler/workload/workload.h"
#include "tests/cuda_double/control.h"
#include "tests/library/fixture.h"
#include "tests/onnx/test_model.h"

namespace opsmith {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_CUDA_DOUBLE();
    // Once it is loaded, the name libcuda.so.1 means it.
    void* driver = dlopen(CUDA_DOUBLE_FOLDER "/libcuda.so.1", RTLD_NOW);
    ASSERT_NE(driver, nullptr) << dlerror();
    control = static_cast<CudaDoubleControl*>(dlsym(driver, "cuda_double_control"));
    *control = {};
    gpu = open_device("cuda:0");
    setenv("CUDA_DOUBLE_LOG", (folder / "calls").c_str(), 1);
  }

  void TearDown() override {
    if (control == nullptr) return;
    if (control->sticky_error == 0) EXPECT_EQ(control->live_objects, 0);
    unsetenv("CUDA_DOUBLE_LOG");
    unsetenv("CUDA_DOUBLE_FAULT");
  }

  void emulate(const std::vector<Program>& programs) {
    const auto emulator = std::make_shared<Emulator>(programs, gpu.target);
    control->kernel = [=](const std::string& symbol, std::span<void* const> parameters) {
      for (size_t program = 0; program < programs.size(); ++program) {
        for (size_t routine = 0; routine < programs[program].routines.size(); ++routine) {
          if (symbol == routine_symbol(program, routine))
            emulator->launch(program, routine, parameters);
        }
      }
    };
  }

  // The driver's calls since the last time, with each run of one function as one entry.
  std::vector<std::string> calls() {
    std::vector<std::string> names;
    std::ifstream log(folder / "calls");
    for (std::string process, name; log >> process >> name;) {
      if (names.empty() || names.back() != name) names.push_back(name);
    }
    std::filesystem::remove(folder / "calls");
    return names;
  }

  const TemporaryFolder folder;
  CudaDoubleControl* control = nullptr;
  Device gpu;
  const Task task = parse_task("matmul(f32[9,20], const f32[20,11])");
};

TEST_F(Gpu, TheDeviceDescribesItself) {
  EXPECT_EQ(gpu.target.name(), "cuda:sm_90");
  EXPECT_EQ(gpu.model, "Test double");
  EXPECT_THAT(gpu.limits, HasSubstr("132 multiprocessors, 227 KiB"));
  EXPECT_THROW(open_device("cuda:1"), NoDevice);
}

TEST_F(Gpu, TheBenchAssemblesAheadVerifiesAndTimesAReplayedGraph) {
  const Schedule schedule = default_schedule(task.definition, gpu.target);
  const Program program = lower(task.definition, schedule, gpu.target);
  emulate({program});
  Bench bench(task, schedule, gpu.target, gpu);
  calls();
  const auto code = compile_task(task, schedule, gpu.target, gpu);
  EXPECT_THAT(calls(), ElementsAre("cuLinkCreate_v2", "cuLinkAddData_v2", "cuLinkComplete",
                                   "cuLinkDestroy"));
  EXPECT_EQ(bench.verify(code), std::nullopt);
  control->kernel = nullptr;
  EXPECT_NE(bench.verify(code), std::nullopt);

  const double launches = std::count_if(program.routines.begin(), program.routines.end(),
                                        [](const Routine& routine) { return !routine.at_load; });
  for (bool cold : {false, true}) {
    calls();
    EXPECT_THAT(bench.time({code}, {.seconds = 0.001, .cold_weights = cold}),
                ElementsAre(testing::DoubleNear(10 * launches, 1e-3)));
    const std::string sequence = testing::PrintToString(calls());
    EXPECT_THAT(
        sequence,
        HasSubstr(R"("cuStreamBeginCapture_v2", "cuLaunchKernelEx", "cuStreamEndCapture")"));
    EXPECT_THAT(sequence, HasSubstr(R"("cuEventRecord", "cuGraphLaunch", "cuEventRecord")"));
  }
}

TEST_F(Gpu, LargeSharedMemoryIsOptedInto) {
  Program program =
      lower(task.definition, default_schedule(task.definition, gpu.target), gpu.target);
  program.routines.back().local_bytes = 100 << 10;
  run_task(compile_program(program, 0, gpu.target), seeded_operands(task), gpu);
  EXPECT_THAT(calls(), Contains("cuFuncSetAttribute"));
}

TEST_F(Gpu, AStickyErrorIsADeviceFault) {
  const Schedule schedule = default_schedule(task.definition, gpu.target);
  emulate({lower(task.definition, schedule, gpu.target)});
  setenv("CUDA_DOUBLE_FAULT", "3", 1);
  Bench bench(task, schedule, gpu.target, gpu);
  EXPECT_EQ(bench.verify(compile_task(task, schedule, gpu.target)), std::nullopt);
  EXPECT_THAT([&] { bench.verify(compile_task(task, schedule, gpu.target)); },
              testing::ThrowsMessage<DeviceFault>(HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS")));
}

TEST_F(Gpu, ALibraryKeepsItsWeightsOnTheDeviceAndItsCallsOnlyLaunch) {
  Graph graph = graph_of(kNetwork);
  const NamedTensors operands = random_operands(graph);
  embed(graph, "w2", operands.at("w2"));
  const Plan plan = plan_of(graph, gpu.target);
  emulate(plan.programs);
  write_library(plan, folder / "net.so");
  const Session session(open_library(folder / "net.so"), gpu.target, gpu, operands);
  EXPECT_THAT(calls(), testing::IsSupersetOf({"cuDevicePrimaryCtxRetain", "cuModuleLoadDataEx"}));

  expect_network(session.run(), operands);
  // The copies are the session's, of the two outputs.
  EXPECT_THAT(calls(), ElementsAre("cuLaunchKernelEx", "cuMemcpyAsync", "cuStreamSynchronize",
                                   "cuMemcpyAsync", "cuStreamSynchronize"));
  control->kernel = nullptr;
  // The double refuses whatever a capture does not allow.
  EXPECT_THAT(session.time(2, 0), Each(testing::Ge(19.9)));
  EXPECT_THAT(session.profile(), Each(testing::Ge(9.9)));
}

TEST_F(Gpu, ASharingContextLoadsAndCopiesNothing) {
  const Plan plan = plan_of(graph_of(kNetwork), gpu.target);
  write_library(plan, folder / "net.so");
  const opsmith_library& library = table_of(folder / "net.so");
  const std::vector<float> weights(24 * 40);
  const void* const constants[] = {weights.data(), weights.data()};
  opsmith_context* first = nullptr;
  opsmith_context* second = nullptr;
  ASSERT_EQ(library.create(constants, nullptr, &first), OPSMITH_OK);
  const int objects = control->live_objects;
  calls();
  ASSERT_EQ(library.share(first, nullptr, &second), OPSMITH_OK);
  EXPECT_THAT(calls(), Each(testing::Not(testing::AnyOf("cuModuleLoadDataEx", "cuMemcpyAsync"))));
  library.destroy(first);
  EXPECT_EQ(control->live_objects, objects);
  library.destroy(second);
}

TEST_F(Gpu, ALibraryLaunchesTheBlocksThatItsExtentsNeedAndNoneForAnEmptyTensor) {
  const std::string text = "dim T = 0..5000; input x = f32[T, 3]; y = relu(x); output y";
  const Plan plan = plan_of(graph_of(text), gpu.target);
  emulate(plan.programs);
  write_library(plan, folder / "relu.so");
  const auto input = [](int64_t rows) {
    return NamedTensors{{"x", random_tensor({DType::f32, {rows, 3}}, -1, 1, 0)}};
  };
  Session session(open_library(folder / "relu.so"), gpu.target, gpu, input(0));
  calls();
  EXPECT_EQ(to_string(session.run().at(0).type()), "f32[0,3]");
  EXPECT_THAT(calls(), testing::Not(Contains("cuLaunchKernelEx")));
  const NamedTensors operands = input(701);
  session.set_inputs(operands);
  expect_right(session.run(), "relu(f32[701,3])", {operands.at("x")});
}

TEST_F(Gpu, ABadIndexInQueuedWorkFailsTheNextCallOnce) {
  const TestModel model{
      {{"i", "i64[1]"}}, {{"table", "f32[3]"}}, {{"Gather", {"table", "i"}, {}, {"y"}, "pick"}}};
  const Plan plan = plan_of(load_graph({Workload::Kind::onnx, "", model.serialised()}), gpu.target);
  emulate(plan.programs);
  write_library(plan, folder / "pick.so");
  const Runner runner(gpu, gpu.target);
  const Executable::Call call = open_library(folder / "pick.so").load(runner, nullptr).call;
  const DeviceMemory y = runner.allocate(sizeof(float));
  const auto pick = [&](const DeviceMemory& index) {
    const void* input = index.get();
    void* output = y.get();
    call(&input, &output, nullptr);
  };
  const DeviceMemory bad = runner.upload(TestTensor{"", "i64[1]", {3}}.data());
  const DeviceMemory good = runner.upload(TestTensor{"", "i64[1]", {2}}.data());
  // Captured work runs only after both calls have returned.
  runner.timer([&] { pick(bad), pick(good); }, 1)();
  EXPECT_THAT([&] { pick(good); }, testing::ThrowsMessage<InputError>(HasSubstr("'pick'")));
  calls();
  pick(good);
  EXPECT_THAT(calls(), ElementsAre("cuLaunchKernelEx"));
}

TEST_F(Gpu, AKernelMayHaveMoreOperandsThanALaunchTakes) {
  // The last needs two routines to fill its table.
  for (const int count : {600, 1024}) {
    std::string text = "concat(";
    for (int part = 0; part < count; ++part) text += "f32[2], ";
    const Task wide = parse_task(text + "axis=0)");
    const Schedule schedule = default_schedule(wide.definition, gpu.target);
    emulate({lower(wide.definition, schedule, gpu.target)});
    const std::vector<Tensor> parts = seeded_operands(wide);
    const Tensor whole = run_task(compile_task(wide, schedule, gpu.target), parts, gpu).at(0);
    for (int at = 0; at < 2 * count; ++at) ASSERT_EQ(whole.get(at), parts[at / 2].get(at % 2));
  }
}

}  // namespace
}  // namespace opsmith
