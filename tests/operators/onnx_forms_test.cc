// Control flow, older opsets, and the ways in which exporters leave shapes and inputs open.
#include "tests/numbers/on_device.h"

namespace opsmith {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using Ints = Shape;

Workload workload_of(const TestModel& model) {
  return {Workload::Kind::onnx, "net.onnx", model.serialised()};
}

Numbers run(const Workload& workload, const std::map<std::string, Numbers>& given = {{"x", {}}}) {
  const Graph graph = load_graph(workload);
  return numbers_of(run_untuned(graph, operands_for(graph, given), test_device("cpu")).at("y"));
}

Numbers run(const TestModel& model) {
  std::map<std::string, Numbers> given;
  for (const TestTensor& input : model.inputs) given[input.name] = input.values;
  return run(workload_of(model), given);
}

std::shared_ptr<TestModel> subgraph(const std::vector<std::string>& inputs,
                                    std::vector<TestNode> nodes, std::vector<std::string> outputs) {
  auto graph = std::make_shared<TestModel>(
      TestModel{.nodes = std::move(nodes), .outputs = std::move(outputs)});
  for (const std::string& name : inputs) graph->inputs.push_back({name, "f32[]"});
  return graph;
}

TEST(OnnxShapes, DimensionsNamedWithAQuestionMarkAreUnrelated) {
  Workload workload = workload_of({{{"x", "f32['?','?']"}}, {}, {{"Neg", {"x"}}}});
  workload.shapes["x"] = {1, 2};
  EXPECT_THAT(run(workload), ElementsAre(-1, -2));
}

TEST(OnnxShapes, ACacheMayBeEmpty) {
  Workload workload = workload_of({{{"past", "f32[1,T,2]"}, {"x", "f32[1,2,1]"}},
                                   {},
                                   {{"Transpose", {"past"}, {{"perm", Ints{0, 2, 1}}}, {"turned"}},
                                    {"Relu", {"turned"}, {}, {"old"}},
                                    {"Concat", {"old", "x"}, {{"axis", 2}}}}});
  workload.dims["T"] = 0;
  EXPECT_THAT(run(workload), ElementsAre(1, 2));
}

TEST(OnnxInputs, AGivenValueReplacesTheDefault) {
  Workload workload = workload_of(
      {{{"x", "f32[2]"}, {"b", "f32[?]"}}, {{"b", "f32[2]", {10}}}, {{"Add", {"x", "b"}}}});
  EXPECT_THAT(run(workload), ElementsAre(11, 12));
  workload.given = {"x", "b"};
  EXPECT_THAT(run(workload, {{"x", {}}, {"b", {20}}}), ElementsAre(21, 22));
}

TEST(OnnxControlFlow, AnIfFollowsShapesAndImportsOnlyItsBranch) {
  TestModel model = {
      {{"x", "f32[2]"}},
      {},
      {{"Shape", {"x"}, {}, {"n"}},
       {"Equal", {"n", "[2]"}, {}, {"pair"}},
       {.op_type = "If",
        .inputs = {"pair"},
        .name = "choice",
        .graphs = {{"then_branch", subgraph({}, {{"Neg", {"x"}, {}, {"t"}}}, {"t"})},
                   {"else_branch", subgraph({}, {{"Det", {"x"}, {}, {"e"}}}, {"e"})}}}}};
  EXPECT_THAT(run(model), ElementsAre(-1, -2));
  EXPECT_THAT(run(without_weights(workload_of(model))), ElementsAre(-1, -2));
  model.inputs[0].type = "f32[3]";
  EXPECT_THAT(refusal([&] { run(model); }), HasSubstr("(Det, output 'e'), in node 'choice' (If)"));
  model.nodes[0] = {"Cast", {"x"}, {{"to", 7}}, {"n"}};
  EXPECT_THAT(refusal([&] { run(model); }), HasSubstr("'pair' must be known at import"));
}

TEST(OnnxControlFlow, ALoopCarriesValuesAndSequencesUntilItsConditionFails) {
  const auto body = subgraph({"i", "go", "value", "items"},
                             {{"Less", {"i", "[2]"}, {}, {"again"}},
                              {"Add", {"value", "x"}, {}, {"next"}},
                              {"SequenceInsert", {"items", "next"}, {}, {"more"}}},
                             {"again", "next", "more", "value"});
  TestModel model = {{{"x", "f32[1]", {5}}},
                     {{"yes", "bool[]"}},
                     {{"SequenceEmpty", {}, {}, {"none"}},
                      {.op_type = "Loop",
                       .inputs = {"[9]", "yes", "x", "none"},
                       .outputs = {"last", "all", "trail"},
                       .graphs = {{"body", body}}},
                      {"ConcatFromSequence", {"all"}, {{"axis", 0}, {"new_axis", 1}}, {"after"}},
                      {"Concat", {"trail", "after"}, {{"axis", 0}}}}};
  EXPECT_THAT(run(model), ElementsAre(5, 10, 15, 10, 15, 20));
  model.nodes.back() = {"Relu", {"all"}};
  EXPECT_THAT(refusal([&] { run(model); }), HasSubstr("must not be a sequence"));
}

TEST(OnnxControlFlow, AnEndlessLoopIsRefused) {
  const TestNode loop = {.op_type = "Loop",
                         .inputs = {"", "", "x"},
                         .graphs = {{"body", subgraph({"i", "go", "v"}, {}, {"go", "v"})}}};
  EXPECT_THAT(refusal([&] { run({{{"x", "f32[1]"}}, {}, {loop}}); }), HasSubstr("1024 steps"));
}

TEST(OnnxControlFlow, AScanMayRunBackwards) {
  const TestNode scan = {
      .op_type = "Scan",
      .inputs = {"zero", "x"},
      .attributes = {{"num_scan_inputs", 1}, {"scan_input_directions", Ints{1}}},
      .outputs = {"total", "y"},
      .graphs = {{"body", subgraph({"s", "v"}, {{"Add", {"s", "v"}, {}, {"t"}}}, {"t", "t"})}}};
  EXPECT_THAT(run({{{"x", "f32[3]"}}, {{"zero", "f32[]", {0}}}, {scan}}), ElementsAre(3, 5, 6));
}

TEST(OnnxOperators, PositionsFromAMask) {
  EXPECT_THAT(run({{{"x", "i32[1,4]", {1, 1, 0, 1}}}, {}, {{"CumSum", {"x", "[1]"}}}}),
              ElementsAre(1, 2, 2, 3));
}

TEST(OnnxOperators, OlderSpellings) {
  const auto at = [](int opset, const TestNode& node) {
    return run({{{"x", "f32[1,2,2]"}},
                {{"c", "f32[2]", {1, 4}}, {"s", "f32[3]", {1, 0.5, 2}}},
                {node},
                opset});
  };
  EXPECT_THAT(at(6, {"Add", {"x", "c"}, {{"broadcast", 1}, {"axis", 1}}}), ElementsAre(2, 3, 7, 8));
  EXPECT_THAT(
      at(7, {"BatchNormalization", {"x", "c", "c", "c", "c"}, {{"spatial", 1}, {"epsilon", 0.0}}}),
      ElementsAre(1, 2, 2, 4));
  EXPECT_THAT(at(6, {"Clip", {"x"}, {{"max", 2.5}}}), ElementsAre(1, 2, 2.5, 2.5));
  EXPECT_THAT(at(10, {"Pad", {"x"}, {{"pads", Ints{0, 0, 1, 0, -1, 0}}, {"value", 9.0}}}),
              ElementsAre(9, 1, 2));
  EXPECT_THAT(at(9, {"Slice", {"x"}, {{"starts", Ints{1}}, {"ends", Ints{9}}, {"axes", Ints{2}}}}),
              ElementsAre(2, 4));
  EXPECT_THAT(at(9, {"TopK", {"x"}, {{"k", 1}}, {"y", "i"}}), ElementsAre(2, 4));
  EXPECT_THAT(at(10, {"Resize", {"x", "s"}}), ElementsAre(1, 1, 2, 2));
  EXPECT_THAT(at(7, {"Upsample", {"x"}, {{"mode", "linear"}, {"scales", Numbers{1, 1, 2}}}}),
              ElementsAre(1, 1.5, 2, 2, 3, 3.5, 4, 4));
}

TEST(OnnxOperators, AnIndexOrAClassOutsideTheDataFailsTheCall) {
  const auto with = [](const TestNode& node, const std::string& type, double index) {
    return run({{{"x", "f32[1,3]"}, {"i", type, {index}}}, {{"u", "f32[1,1]", {9}}}, {node}});
  };
  const TestNode scatter = {"ScatterElements", {"x", "i", "u"}, {{"axis", 1}}, {"y"}, "put"};
  EXPECT_THAT(with(scatter, "i64[1,1]", -1), ElementsAre(1, 2, 9));
  EXPECT_THAT(refusal([&] { with(scatter, "i64[1,1]", 3); }), HasSubstr("'put' (ScatterElements)"));
  const TestNode rows = {"ScatterND", {"x", "i", "u"}, {{"reduction", "add"}}, {"y"}, "put"};
  EXPECT_THAT(with(rows, "i64[1,1,2]", 0), ElementsAre(10, 2, 3));
  EXPECT_THAT(refusal([&] { with(rows, "i64[1,1,2]", 1); }), HasSubstr("'put' (ScatterND)"));
  const TestNode loss = {
      "NegativeLogLikelihoodLoss", {"x", "i"}, {{"ignore_index", 7}, {"reduction", "sum"}}};
  EXPECT_THAT(with(loss, "i64[1]", 2), ElementsAre(-3));
  EXPECT_THAT(with(loss, "i64[1]", 7), ElementsAre(0));
  EXPECT_THAT(refusal([&] { with(loss, "i64[1]", -1); }), HasSubstr("outside the extent 3"));
}

TEST(OnnxRules, NeedNotMentionAZeroPointOfZero) {
  TestModel model = {{{"x", "u8[2,2]"}, {"z", "u8[]"}},
                     {{"w", "i8[2,2]"}, {"wz", "i8[2]", {0}}},
                     {{"MatMulInteger", {"x", "w", "z", "wz"}, {}, {"y"}, "product"}}};
  const auto notices = [&](const std::string& rules) {
    Workload workload = workload_of(model);
    workload.rules = rules;
    return load_graph(workload).notices;
  };
  const std::string rule = "rule matmul(x, w, z) -> matmul(x, w)";
  EXPECT_THAT(notices(rule), Contains(HasSubstr("matched 1 time")));
  EXPECT_THAT(notices("rule matmul(neg(x), w, z) -> matmul(x, w)"),
              Contains(HasSubstr("it does not take its x from neg")));
  model.weights[1].values = {0, 1};
  EXPECT_THAT(notices(rule),
              Contains(HasSubstr("the nearest is at node 'product' (MatMulInteger), but it also "
                                 "has the operand w_zero_point")));
}

}  // namespace
}  // namespace opsmith
