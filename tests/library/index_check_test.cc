// An ONNX model's index outside its data makes the call fail, with the node's name.
#include "compiler/workload/workload.h"
#include "tests/library/fixture.h"
#include "tests/onnx/test_model.h"

namespace opsmith {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Numbers = std::vector<double>;

Graph graph_of(const TestModel& model) {
  return load_graph({Workload::Kind::onnx, "net.onnx", model.serialised()});
}

// The table is 1 to 6.
TestModel lookup(const std::string& op, const std::string& indices, Attributes attributes = {}) {
  return {{{"i", indices}},
          {{"table", "f32[3,2]"}},
          {{op, {"table", "i"}, std::move(attributes), {"y"}, "pick"}}};
}

auto fails_with(const std::string& message) {
  return ThrowsMessage<InputError>(HasSubstr(message));
}

class IndexCheck : public testing::TestWithParam<std::string> {
 protected:
  static Numbers run(const TestModel& model, const Numbers& indices) {
    const Tensor given = TestTensor{"i", model.inputs[0].type, indices}.data();
    const Tensor y = run_untuned(graph_of(model), {{"i", given}}, test_device(GetParam())).at("y");
    Numbers numbers(y.type().elements());
    for (size_t at = 0; at < numbers.size(); ++at) numbers[at] = y.get(at);
    return numbers;
  }
};

TEST_P(IndexCheck, TakesBothEndsOfEachExtentAndNoMore) {
  struct Case {
    TestModel model;
    Numbers inside;
    Numbers y;
    std::vector<Numbers> outside;
  };
  const std::vector<Case> cases = {
      {lookup("Gather", "i64[2]"), {-3, 2}, {1, 2, 5, 6}, {{0, 3}, {-4, 0}, {0x1p32}, {-0x1p63}}},
      {lookup("Gather", "i32[]", {{"axis", int64_t{1}}}), {-1}, {2, 4, 6}, {{2}}},
      {lookup("GatherElements", "i32[1,2]"), {-3, 2}, {1, 6}, {{0, 3}, {-4, 0}}},
      {lookup("GatherND", "i64[2,2]"), {2, -2, -3, 1}, {5, 2}, {{0, 0, 0, 2}, {3, 0}}}};
  for (const Case& each : cases) {
    EXPECT_EQ(run(each.model, each.inside), each.y);
    for (const Numbers& indices : each.outside) {
      EXPECT_THAT([&] { run(each.model, indices); },
                  fails_with("node 'pick' (" + each.model.nodes[0].op_type + "): an index"));
    }
  }
}

TEST_P(IndexCheck, SeesComputedIndicesAndAddsNoTask) {
  const TestModel model{{{"i", "i64[5000]"}},
                        {{"table", "f32[3]"}},
                        {{"Gather", {"table", "i"}, {}, {"a"}, "first"},
                         {"Add", {"i", "[1]"}, {}, {"next"}},
                         {"Gather", {"table", "next"}, {}, {"b"}, "second"},
                         {"Add", {"a", "b"}}}};
  Numbers indices(5000);
  EXPECT_EQ(run(model, indices), Numbers(5000, 3));
  indices.back() = 2;
  EXPECT_THAT([&] { run(model, indices); }, fails_with("'second'"));
  EXPECT_EQ(distinct_tasks(partition(graph_of(model))).size(), 1);
}

TEST_P(IndexCheck, RefusesLargeConstantsAtImportOrAtLoad) {
  TestModel model{{{"i", "f32[3]"}},
                  {{"c", "i32[2,9000]", {0, 3}}},
                  {{"Gather", {"i", "c"}, {}, {"y"}, "pick"}}};
  EXPECT_THAT([&] { graph_of(model); }, fails_with("index 3 is outside the extent 3"));
  model.nodes = {{"Abs", {"c"}, {}, {"d"}}, {"Gather", {"i", "d"}, {}, {"y"}, "pick"}};
  EXPECT_THAT([&] { run(model, {}); }, fails_with("'pick'"));
}

INSTANTIATE_TEST_SUITE_P(, IndexCheck, testing::Values("cpu", "cuda:sm_90"),
                         [](const auto& info) { return info.param == "cpu" ? "cpu" : "emulator"; });

TEST(IndexCheckInALibrary, FailsOnlyTheCallThatIsAtFault) {
  const TemporaryFolder folder;
  const Device cpu = test_device();
  write_library(plan_of(graph_of(lookup("Gather", "i64[1]")), cpu.target), folder / "model.so");
  const Runner runner(cpu, cpu.target);
  const Executable::Call call = open_library(folder / "model.so").load(runner, nullptr).call;
  int64_t index = 3;
  std::array<float, 2> y{};
  const void* inputs[] = {&index};
  void* outputs[] = {y.data()};
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_THAT([&] { call(inputs, outputs, nullptr); },
                fails_with("node 'pick' (Gather): an index is outside the extent 3"));
  }
  index = 1;
  call(inputs, outputs, nullptr);
  EXPECT_THAT(y, ElementsAre(3, 4));
}

}  // namespace
}  // namespace opsmith
