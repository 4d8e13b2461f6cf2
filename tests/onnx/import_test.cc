#include <gmock/gmock.h>

#include <fstream>

#include "compiler/base/error.h"
#include "compiler/base/temporary_folder.h"
#include "compiler/workload/workload.h"
#include "tests/onnx/test_model.h"
#include "tests/support/execution.h"

namespace opsmith {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Ints = Shape;

Workload workload_of(const TestModel& model) {
  return {Workload::Kind::onnx, "net.onnx", model.serialised()};
}

NamedTensors run(const Workload& workload, const std::vector<TestTensor>& inputs,
                 const std::string& target = "cpu") {
  NamedTensors operands;
  for (const TestTensor& input : inputs) operands[input.name] = input.data();
  return run_untuned(load_graph(workload), operands, test_device(target));
}

std::vector<double> elements(const Tensor& tensor) {
  std::vector<double> values;
  for (int64_t i = 0; i < tensor.type().elements(); ++i) values.push_back(tensor.get(i));
  return values;
}

std::string refusal(const Workload& workload) {
  try {
    load_graph(workload);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

std::string refusal(const TestModel& model) { return refusal(workload_of(model)); }

std::vector<std::string> tasks_of(const Workload& workload) {
  std::vector<std::string> tasks;
  for (const TaskCount& entry : distinct_tasks(partition(load_graph(workload)))) {
    tasks.push_back(entry.task);
  }
  return tasks;
}

TestModel sample(const std::string& name) {
  const std::vector<Sample> all = samples();
  return all.at(std::ranges::find(all, name, &Sample::name) - all.begin()).model;
}

TestModel convolution(const std::string& x_type, Attributes attributes = {}) {
  return {{{"x", x_type}},
          {{"w", "f32[4,3,3,3]", {1}}, {"b", "f32[4]", {0.5}}},
          {{"Conv", {"x", "w", "b"}, std::move(attributes), {"y"}, "stem"}}};
}

class OnnxSamples : public testing::TestWithParam<std::string> {};

TEST_P(OnnxSamples, GiveTheirValues) {
  for (const auto& [name, model, type, values] : samples()) {
    SCOPED_TRACE(name);
    Tensor y;
    EXPECT_NO_THROW(y = run(workload_of(model), model.inputs, GetParam()).at("y"));
    EXPECT_EQ(to_string(y.type()), type);
    if (y.data() == nullptr) continue;
    EXPECT_THAT(elements(y), testing::Pointwise(testing::DoubleNear(1e-5),
                                                elements(TestTensor{"", type, values}.data())));
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, OnnxSamples, testing::Values("cpu", "cuda:sm_90"));

TEST(Onnx, ShapeArithmeticLeavesNoNodes) {
  const Graph graph = load_graph(workload_of(sample("ShapeArithmetic")));
  EXPECT_THAT(graph.nodes, ElementsAre(testing::Field(&Node::op, "reshape")));
}

TEST(Onnx, SoftmaxIsAnotherTaskBeforeOpset13) {
  EXPECT_NE(tasks_of(workload_of(sample("SoftmaxOpset11"))),
            tasks_of(workload_of(sample("SoftmaxOpset13"))));
}

TEST(Onnx, QuantisedModelsMultiplyIntegers) {
  int products = 0;
  for (const std::string& task : tasks_of(workload_of(sample("QuantisedConvolution")))) {
    for (const Kernel& kernel : parse_task(task).plain.kernels) {
      if (kernel.reducer != Reducer::sum) continue;
      EXPECT_EQ(kernel.body->type, DType::i32) << task;
      ++products;
    }
  }
  EXPECT_GT(products, 0);
}

TEST(Onnx, DefaultsWrittenOutGiveTheSameTask) {
  const Attributes defaults = {
      {"auto_pad", "NOTSET"},       {"dilations", Ints{1, 1}},  {"group", 1},
      {"kernel_shape", Ints{3, 3}}, {"pads", Ints{0, 0, 0, 0}}, {"strides", Ints{1, 1}}};
  EXPECT_EQ(tasks_of(workload_of(convolution("f32[1,3,8,8]", defaults))),
            tasks_of(workload_of(convolution("f32[1,3,8,8]"))));
  const auto leaky = [](const Attributes& attributes) {
    return tasks_of(workload_of({{{"x", "f32[8]"}}, {}, {{"LeakyRelu", {"x"}, attributes}}}));
  };
  EXPECT_EQ(leaky({{"alpha", 0.01}}), leaky({}));
}

TEST(Onnx, ReadsEveryTypeFromItsTypedField) {
  for (const std::string type : {"f32", "f16", "bf16", "i8", "u8", "i32", "i64", "bool"}) {
    const TestTensor weight{
        .name = "y", .type = type + "[3]", .values = {-3, 0, 100.5}, .in_typed_field = true};
    const Graph graph = load_graph(workload_of({{}, {weight}}));
    EXPECT_EQ(elements(*graph.values[graph.outputs[0].value].data), elements(weight.data()))
        << type;
  }
}

TEST(Onnx, AnyTextIsAName) {
  TestModel model{.outputs = {"input:0", "größe", "\"; */ %s\n"}};
  for (const char* name : {"a.b", "a_b", "gpu_0/data_0", "0"}) {
    model.inputs.push_back({name, "f32[1]", {std::ldexp(1.0, model.inputs.size())}});
  }
  model.nodes = {{"Sub", {"a.b", "a_b"}, {}, {"int"}},
                 {"Mul", {"int", "gpu_0/data_0"}, {}, {"input:0"}},
                 {"Add", {"int", "0"}, {}, {"größe"}},
                 {"Identity", {"0"}, {}, {model.outputs[2]}}};
  for (const char* target : {"cpu", "cuda:sm_90"}) {
    const NamedTensors outputs = run(workload_of(model), model.inputs, target);
    EXPECT_EQ(outputs.at("input:0").get(0), -4);
    EXPECT_EQ(outputs.at("größe").get(0), 7);
    EXPECT_EQ(outputs.at(model.outputs[2]).get(0), 8);
  }
  EXPECT_THAT(tasks_of(workload_of(model)), Each(Not(testing::ContainsRegex("gpu_0|größe|a_b"))));
}

TEST(Onnx, UsersOperatorImplementsACustomNode) {
  const TestModel model{{{"x", "f32[3]"}}, {}, {{"com.example:Twice", {"x"}}}};
  Workload workload = workload_of(model);
  EXPECT_THAT(refusal(workload), AllOf(HasSubstr("com.example"), HasSubstr("op Twice")));
  workload.rules = "op Twice(x: [N]) {\n y[i:N] = x[i] + x[i]\n return y\n}\n";
  EXPECT_THAT(elements(run(workload, model.inputs).at("y")), ElementsAre(2, 4, 6));
}

TEST(Onnx, RulesSeeIntoAnInlineNodeOnly) {
  for (const std::string domain : {"com.example", "opsmith.inline"}) {
    const TestModel model{{{"x", "f32[3]"}}, {}, {{domain + ":Negate", {"x"}}}};
    Workload workload = workload_of(model);
    workload.rules = "op Negate(x) { y = neg(x); return y }\nrule neg(x) -> x + x\n";
    EXPECT_EQ(run(workload, model.inputs).at("y").get(2), domain == "com.example" ? -3 : 6);
  }
}

TEST(OnnxRefusal, ListsEveryUnsupportedNodeAndNoOther) {
  const std::string message = refusal({{{"x", "f32[2,2]"}},
                                       {{"d", "f64[2]"}},
                                       {{"NonZero", {"x"}, {}, {"a"}, "first"},
                                        {"Relu", {"a"}, {}, {"b"}, "innocent"},
                                        {"Det", {"b"}, {}, {"c"}, "second"},
                                        {"Relu", {"c"}, {{"slope", 2}}, {"y"}, "third"},
                                        {"Cast", {"d"}, {{"to", 1}}, {"e"}, "fourth"},
                                        {"com.example:relu", {"x"}, {}, {"f"}, "fifth"}}});
  EXPECT_THAT(message, AllOf(HasSubstr("net.onnx"), HasSubstr("'first' (NonZero)"),
                             HasSubstr("'second' (Det): this operator"),
                             HasSubstr("'third' (Relu): the attribute 'slope'"),
                             HasSubstr("'fourth' (Cast): the type DOUBLE of tensor 'd'"),
                             HasSubstr("'fifth'"), Not(HasSubstr("innocent"))));
}

TEST(OnnxRefusal, NamesTheConvolutionAtFault) {
  TestModel short_bias = convolution("f32[1,3,8,8]");
  short_bias.weights[1].type = "f32[3]";
  EXPECT_THAT(refusal(short_bias), HasSubstr("node 'stem' (Conv)"));
  for (const auto& [name, value] : Attributes{{"activation", "relu"},
                                              {"layout", "NHWC"},
                                              {"auto_pad", "SAME"},
                                              {"kernel_shape", Ints{5, 5}},
                                              {"strides", Ints{0, 1}},
                                              {"dilations", 2},
                                              {"pads", Ints{1, 1}}}) {
    EXPECT_THAT(refusal(convolution("f32[1,3,8,8]", {{name, value}})),
                AllOf(HasSubstr("node 'stem' (Conv)"), HasSubstr(name)));
  }
}

TEST(OnnxRefusal, GivesTheCause) {
  const std::vector<std::pair<TestNode, std::string>> faults = {
      {{"Reshape", {"x", "n"}}, "input 'n' must be known at import"},
      {{"Reshape", {"x", "[4,-1]"}}, "cannot reshape f32[2,3] to [4,-1]"},
      {{"Gather", {"x", "[2]"}}, "index 2 is outside the extent 2"},
      {{"Dropout", {"x", "", "yes"}}, "training_mode"},
      {{"Relu", {"nowhere"}}, "tensor 'nowhere' is not"},
      {{"Relu", {"y"}}, "its own output"},
      {{"Relu", {"x"}, {}, {"y", "z"}}, "it has 2 outputs"},
      {{"Relu", {"x", "x"}}, "it has 2 inputs"},
      {{"Cast", {"x"}, {{"to", 17}}}, "FLOAT8E4M3FN"},
      {{"Expand", {"x", "[1000000,1000000,1,1]"}}, "limit"},
      {{"Unsqueeze", {"x", "[0,1,2,3,4,5,6]"}}, "9 axes"},
      {{"Range", {"[0]", "[2000000000]", "[1]"}}, "limited"},
  };
  for (const auto& [node, cause] : faults) {
    EXPECT_THAT(refusal({{{"x", "f32[2,3]"}, {"n", "i64[1]"}}, {{"yes", "bool[]"}}, {node}}),
                HasSubstr(cause));
  }
}

TEST(OnnxRefusal, OfAnAverageWithNoAgreedDivisor) {
  TestModel model = sample("AveragePoolCountingPads");
  model.nodes[0].attributes["dilations"] = Ints{2};
  EXPECT_THAT(refusal(model), HasSubstr("different counts"));
  model.inputs[0].type = "f32[1,1,7]";
  EXPECT_EQ(refusal(model), "accepted");
}

TEST(OnnxRefusal, OfHalvesOnACpuThatCannotConvertThem) {
  const TestModel model{{{"x", "f16[8]"}}, {}, {{"Exp", {"x"}}}};
  EXPECT_THAT([&] { run(workload_of(model), model.inputs, "cpu:x86-64-v2"); },
              testing::ThrowsMessage<InputError>(HasSubstr("F16C")));
}

TEST(OnnxRefusal, OfWhatIsNoModel) {
  const std::string whole = convolution("f32[1,3,8,8]").serialised();
  for (const std::string& bytes : {std::string(), whole.substr(0, whole.size() / 2)}) {
    EXPECT_THAT(refusal({Workload::Kind::onnx, "net.onnx", bytes}),
                HasSubstr("net.onnx: this is not an ONNX model"));
  }
}

TEST(OnnxDimensions, MustBeBound) {
  Workload workload = workload_of(convolution("f32[N,3,8,8]"));
  EXPECT_THAT(refusal(workload), AllOf(HasSubstr("'x'"), HasSubstr("'N'"), HasSubstr("--dim")));
  workload.dims = {{"N", 2}};
  const Tensor y = run(workload, {{"x", "f32[2,3,8,8]", {1}}}).at("y");
  EXPECT_EQ(to_string(y.type()), "f32[2,4,6,6]");
  EXPECT_THAT(elements(y), Each(testing::DoubleNear(27.5, 1e-4)));
  workload.dims = {{"batch", 2}};
  EXPECT_THAT(refusal(workload), AllOf(HasSubstr("--dim batch"), HasSubstr("'N'")));
}

TEST(OnnxDimensions, AShapeBindsOtherInputsToo) {
  Workload workload =
      workload_of({{{"a", "f32[N,?,2]"}, {"b", "f32[N,1,1]"}}, {}, {{"Add", {"a", "b"}}}});
  workload.dims = {{"N", 3}};
  EXPECT_THAT(refusal(workload), HasSubstr("--shape a="));
  workload.shapes = {{"a", {5, 4, 2}}};
  EXPECT_THAT(refusal(workload), HasSubstr("already bound to 3"));
  workload.dims = {};
  EXPECT_EQ(to_string(load_graph(workload).values[1].type), "f32[5,1,1]");
  workload.shapes = {{"a", {5, 4, 3}}};
  EXPECT_THAT(refusal(workload), HasSubstr("[N,?,2]"));
}

// A model in a folder of its own. Its weights are in another file, from the odd offset 3 on.
class ExternalWeights : public testing::Test {
 protected:
  ExternalWeights() {
    fs::create_directories(root_ / "model");
    const Tensor data = TestTensor{"", "f32[2,1000]"}.data();
    for (const char* file : {"model/w.bin", "outside.bin"}) {
      (std::ofstream(root_ / file) << "odd")
          .write(reinterpret_cast<const char*>(data.data()), data.type().bytes());
    }
  }

  Workload save(const std::string& location, const std::string& offset = "3") const {
    const TestModel model{
        {x_},
        {{"fc.weight", "f32[2,1000]", {}, {{"location", location}, {"offset", offset}}},
         {"gain", "f32[]", {}, {{"location", "w.bin"}, {"offset", "7"}}}},
        {{"MatMul", {"x", "fc.weight"}, {}, {"z"}}, {"Mul", {"z", "gain"}}}};
    std::ofstream(root_ / "model/net.onnx") << model.serialised();
    return read_workload(root_ / "model/net.onnx");
  }

  const TemporaryFolder root_;
  const TestTensor x_{"x", "f32[1,2]"};
};

TEST_F(ExternalWeights, LoadFromAnOddOffset) {
  const Tensor y = run(save("w.bin"), {x_}).at("y");
  EXPECT_EQ(y.get(0), 2 * (1 + 2 * 1001));
  EXPECT_EQ(y.get(999), 2 * (1000 + 2 * 2000));
}

TEST_F(ExternalWeights, AreRefusedByTensorName) {
  fs::create_symlink(root_ / "outside.bin", root_ / "model/link.bin");
  const auto names = [](const char* cause) {
    return AllOf(HasSubstr("tensor 'fc.weight'"), HasSubstr(cause));
  };
  EXPECT_THAT(refusal(save("missing.bin")), names("missing.bin"));
  EXPECT_THAT(refusal(save("w.bin", "4")), names("too short"));
  EXPECT_THAT(refusal(save("w.bin", "18446744073709551615")), names("too short"));
  EXPECT_THAT(refusal(save("w.bin", "-1")), names("offset"));
  for (const std::string& location :
       std::vector<std::string>{"../outside.bin", "link.bin", root_ / "outside.bin"}) {
    EXPECT_THAT(refusal(save(location)), names("inside the model's folder"));
  }
}

TEST_F(ExternalWeights, LoadThroughTheLinksOfAHuggingFaceCache) {
  const fs::path snapshot = root_ / "snapshots/main";
  fs::create_directories(snapshot);
  fs::create_directories(root_ / "blobs");
  fs::rename(root_ / "model/w.bin", root_ / "blobs/2");
  fs::create_symlink("../../blobs/1", snapshot / "net.onnx");
  fs::create_symlink("../../blobs/2", snapshot / "w.bin");
  fs::create_symlink("../../outside.bin", snapshot / "link.bin");
  const auto cached = [&](const std::string& location) {
    fs::rename(save(location).name, root_ / "blobs/1");
    return read_workload(snapshot / "net.onnx");
  };
  EXPECT_EQ(run(cached("w.bin"), {x_}).at("y").get(0), 2 * (1 + 2 * 1001));
  for (const char* location : {"link.bin", "../../outside.bin"})
    EXPECT_THAT(refusal(cached(location)), HasSubstr("inside the model's folder"));
}

TEST_F(ExternalWeights, AreNotNeededForTheTasks) {
  const Workload whole = save("w.bin");
  const std::vector<std::string> tasks = tasks_of(whole);
  const Workload stripped = without_weights(whole);
  fs::remove_all(root_ / "model");
  EXPECT_FALSE(stripped.file);
  EXPECT_LT(stripped.content.size(), 500);
  EXPECT_EQ(tasks_of(stripped), tasks);
}

TEST(Workload, StrippingKeepsEverySamplesTasks) {
  for (const Sample& entry : samples()) {
    const Workload whole = workload_of(entry.model);
    EXPECT_EQ(tasks_of(without_weights(whole)), tasks_of(whole)) << entry.name;
  }
}

TEST(Workload, IsAFileOrAnExpression) {
  EXPECT_EQ(load_graph(read_workload("relu(f32[4])")).nodes.at(0).op, "relu");
  for (const char* argument : {"missing.onnx", "missing (1).op", "model.pt"}) {
    EXPECT_THAT([&] { read_workload(argument); },
                testing::ThrowsMessage<InputError>(HasSubstr(argument)));
  }
}

}  // namespace
}  // namespace opsmith
