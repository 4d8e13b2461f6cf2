#include <gmock/gmock.h>

#include "tests/graph/known_answers.h"

namespace opsmith {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::string error_in(const std::string& text, const ParseOptions& options = {}) {
  return refusal([&] { parse_graph("net.op", text, options); });
}

std::string repeated(const std::string& text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

std::vector<std::string> operand_names(const std::string& text) {
  const Definition definition = parse_task(text).definition;
  std::vector<std::string> names;
  for (const Buffer& buffer : definition.buffers) {
    if (buffer.role != Role::temporary) names.push_back(buffer.name);
  }
  return names;
}

TEST(Operators, GiveKnownAnswersAsWrittenAndAsTasks) {
  for (const KnownAnswer& known : known_answers()) {
    known.check(
        [](const Graph& graph, const Tensors& operands) { return interpret(graph, operands); });
    known.check([](const Graph& graph, const Tensors& operands) {
      return interpret(partition(graph), operands);
    });
    known.check([](const Graph& graph, const Tensors& operands) {
      return interpret(parse_graph("", to_string(graph)), operands);
    });
  }
}

TEST(Operators, RefuseWhatDoesNotFit) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"conv2d(f32[1,3,8,8], f32[4,3,3,3], f32[3])", "b is f32[3], but its shape must be [4]"},
           {"conv2d(f32[1,8,8,3], f32[4,3,3,3])", "with 8 channels (layout=NCHW)"},
           {"conv2d(f32[1,3,2,2], f32[4,3,3,3])", "the window spans 3"},
           {"conv2d(f32[1,3,8,8], f16[4,3,3,3])", "cast one of them"},
           {"conv2d(f32[1,3,8,8], f32[4,3,3,3], padding=1)",
            "no attribute 'padding'; it takes dilations"},
           {"conv2d(f32[1,3,8,8], f32[4,3,3,3], strides=0)", "strides is 0"},
           {"conv2d(f32[1,3,8,8], f32[4,3,3,3], pads=[1,1,1])", "pads has 3 entries, but needs 4"},
           {"conv2d(f32[1,3,8,8], f32[4,3,3,3], layout=NHCW)", "must be one of NCHW, NHWC"},
           {"conv2d(f32[1,3,8,8])", "the operand w is missing"},
           {"matmul(f32[2,3], f32[2,3])", "the inner extents differ"},
           {"softmax(f32[2,3], axis=2)", "axis is 2, but the rank is 2"},
           {"softmax(i32[2])", "needs floats"},
           {"reshape(f32[6], shape=[4,-1])", "does not fill the shape [4,-1]"},
           {"transpose(f32[2,2], perm=[0,0])", "repeats axis 0"},
           {"add(u8[2], 256)", "256 is not a value of u8"},
           {"relu(f32[0,2])", "an extent below 1"},
           {"MaxPool(f32[1,1,2])", "did you mean 'max_pool'?"},
           {"relu(f64[2])", "'f64' is not a type"}}) {
    EXPECT_THAT(error_in(text), HasSubstr(message)) << text;
  }
}

TEST(Language, NamesOperandsAndResults) {
  EXPECT_THAT(operand_names("add(conv2d(f32[1,1,1,1], f32[1,1,1,1], f32[1]), relu(f32[1]))"),
              ElementsAre("x", "w", "b", "x2", "y"));
  EXPECT_THAT(operand_names("matmul(f32[2,2], max(x: f32[2,2], x))"), ElementsAre("x2", "x", "y"));
  EXPECT_THAT(operand_names("input input = f32[1]; output[i:1] = input[i]; output output"),
              ElementsAre("input", "output"));
}

TEST(Language, ShowsTheSpanOfAReadOutside) {
  EXPECT_EQ(
      error_in("const größe = i8[1, 1, 1, 64]\r\n\r\ny[o:64] = größe[1, 1, 1, o]\r\noutput y"),
      "net.op:3:17: index 1 is outside axis 0 of 'größe', whose extent is 1; indices start at "
      "0, and 'else' gives a value to reads that fall outside\n"
      "    y[o:64] = größe[1, 1, 1, o]\n"
      "                    ^");
  EXPECT_THAT(refusal([] { parse_task("relu(f32[2]))"); }),
              HasSubstr("column 13: expected the end"));
}

TEST(Language, GivesOneErrorForEachMistake) {
  const std::string start = "input x = f32[4]; input n = i32[4]; input u = u8[4]\n";
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"y[i:4] = x[i + 1]", "2:12: index i + 1, which can reach 4, is outside axis 0 of 'x'"},
           {"y[i:4] = x[n[i]]", "2:12: index n[i], which can reach -2147483648,"},
           {"y[i:4] = x[u[i]]", "which can reach 255"},
           {"y[i:4] = x[min(u[i] + 1, 4)]", "which can reach 4"},
           {"y[i:4] = x[i * i]", "which can reach 9"},
           {"y[i:4] = select(i > 0, x[i - 1], 0)", "which can reach -1"},
           {"y[i:4] = x[x[i]] else 0", "an index must be an integer, not f32"},
           {"y[i:4] = x[i, 0]", "x is f32[4] and needs 1 indices, not 2"},
           {"y[i:4] = x[j]", "2:12: 'j' is not an index"},
           {"y[i:4] = z[i]", "2:10: there is no tensor 'z'"},
           {"y[i] = x[i]", "2:4: expected ':' and the extent of i"},
           {"y[i:4, i:4] = 0", "the index 'i' is already in use"},
           {"y[] = sum(k:4) x[k] + x[k]", "put the reduction's body in parentheses"},
           {"y[i:4] = x[i] + n[i]", "'+': the operands are f32 and i32"},
           {"y[i:4] = n[i] * 0.5", "0.5 is not a value of i32"},
           {"y[i:4] = x[i] * (1 / 4)", "floors to 0"},
           {"y[i:4] = x[i / 0]", "only by a positive number"},
           {"y[i:4] = select(0 < i < 3, x[i], 0)", "comparisons do not chain"},
           {"y[i:4] = f32(x[i - 1]) else 0", "'else' must directly follow a read"},
           {"y[i:4] = x[i - 1] else n[i]", "this is i32, but x is f32[4]"},
           {"y[i:4] = sqr(x[i])", "did you mean 'sqrt'?"},
           {"y[i:4] = softmax(x[i])", "works on whole tensors"},
           {"x = relu(x)", "2:1: 'x' is already defined"},
           {"y = relu(x", "expected ',' or ')' after this, but the text ends"},
           {"y = relu(x) @", "2:13: unexpected character '@'"},
           {"y = x * 1e", "'1e' is not a number"},
           {"y = relu(x)", "there is no result"},
           {"op f(a) { return f(a) }\nf(x)", "there is no operator 'f'"},
           {"op f(a: [N], b: [N + 1]) { return a }\nf(x, x)",
            "3:1: f: b is f32[4], but its axis 0 must be 5"},
           {"op f(a: [N]) { b[i:N] = a[i + 1]; return b }\nf(x)",
            "in the call of f at net.op:3:1"}}) {
    EXPECT_THAT(error_in(start + text), HasSubstr(message)) << text;
  }
}

TEST(Language, RefusesWhatIsPastItsLimits) {
  std::string doubling = "op f0(x) { return x + x }\n";
  for (int i = 1; i < 60; ++i) {
    const std::string inner = "f" + std::to_string(i - 1);
    doubling += "op f" + std::to_string(i) + "(x) { return " + inner + "(" + inner + "(x)) }\n";
  }
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {repeated("(", 50'000), "nested more than 200 deep"},
           {"y[] = 1" + repeated(" + 1", 50'000), "nested more than 200 deep"},
           {repeated("-", 50'000), "nested more than 200 deep"},
           {repeated(" ", 1 << 21), "the limit is 1048576"},
           {"relu(f32[1,1,1,1,1,1,1,1,1])", "rank 9; the limit is 8"},
           {"relu(f32[4294967296,4294967296])", "more than 2147483647 elements"},
           {"matmul(f32[65536,1], f32[1,65536])", "more than 2147483647 elements"},
           {"y[] = sum(i:2000000000, j:2000000000) 1", "steps; the limit is"},
           {"input x = f32[4]; y[i:4] = x[i * 2000000000] else 0", "this index can pass"},
           {"relu(f32[99999999999999999999])", "out of range"},
           {doubling, "passes the limit of 50000 operators"}}) {
    EXPECT_THAT(error_in(text), HasSubstr(message)) << text.substr(0, 60);
  }
}

TEST(Language, ReadsFilesAsEditorsSaveThem) {
  const std::string clean = to_string(parse_graph("", "input x = f32[2]\ny = relu(x)\noutput y\n"));
  for (const std::string text :
       {"\xEF\xBB\xBFinput x = f32[2] # é\r\n\r\n\ty =\r\n relu(x,)\r\noutput y",
        "# old Mac\rinput x = f32[2]\ry\xC2\xA0= relu(x);\routput y\r"}) {
    EXPECT_EQ(to_string(parse_graph("", text)), clean);
  }
}

TEST(Language, PrintsAnyNameSoThatItReadsBack) {
  for (const std::string name : {"input:0", "a.b", "0", "f32", "else", "größe", "a`\\x41\n"}) {
    Graph graph;
    const int x = graph.add_value({name, {DType::f32, {2}}, Value::Source::input});
    graph.outputs = {{name + "!", graph.add_node({"relu", {x}})[0]}};
    const Graph again = parse_graph("", to_string(graph));
    EXPECT_EQ(again.values[0].name, name);
    EXPECT_EQ(again.outputs[0].name, name + "!");
  }
}

TEST(Language, BindsDimensions) {
  const std::string text = "input x = f32[N, 3]; relu(x)";
  EXPECT_THAT(error_in(text), HasSubstr("the dimension 'N' has no value; give it one with --dim"));
  EXPECT_EQ(parse_graph("", text, {{{"N", 2}}}).values[0].type.shape, Shape({2, 3}));
  EXPECT_EQ(parse_graph("", text, {{}, {{"x", Shape{5}}}}).values[0].type.shape, Shape{5});
  EXPECT_THAT(error_in(text, {{{"N", 2}, {"M", 2}}}), HasSubstr("no dimension 'M'"));
}

Graph rewritten(const std::string& text, const std::string& rules) {
  return parse_graph("net.op", text, {.rules = Rules("rules.op", rules)});
}

int matches(const std::string& text, const std::string& pattern) {
  const std::string notice = rewritten(text, "rule " + pattern + " -> x").notices.back();
  return notice.starts_with("warning") ? 0 : std::stoi(notice.substr(notice.find("matched ") + 8));
}

TEST(Rules, MatchNestedPatternsAndAttributes) {
  const std::string conv = "relu(conv2d(f32[1,2,4,4], f32[2,2,3,3], f32[2], pads=1))";
  EXPECT_EQ(matches(conv, "relu(conv2d(x, w, b))"), 1);
  EXPECT_EQ(matches(conv, "relu(conv2d(x, w))"), 0);
  EXPECT_EQ(matches(conv, "conv2d(x, _, _, pads=1, strides=[1,1], layout=NCHW)"), 1);
  EXPECT_EQ(matches(conv, "conv2d(x, _, _, layout=NHWC)"), 0);
  EXPECT_EQ(matches(conv, "conv2d(x, _, _, strides=s, dilations=s)"), 1);
  EXPECT_EQ(matches(conv, "conv2d(x, _, _, strides=s, pads=s)"), 0);
  EXPECT_EQ(matches("softmax(softmax(f32[2,2], axis=0), axis=1)", "softmax(x, axis=-1)"), 1);
  EXPECT_EQ(matches("sigmoid(a: f32[2]) * a", "x * sigmoid(x)"), 1);
  EXPECT_EQ(matches("sigmoid(f32[2]) * f32[2]", "x * sigmoid(x)"), 0);
  EXPECT_EQ(matches("0.1 * f32[2] * 0.2", "mul(x, 0.1)"), 1);
  EXPECT_EQ(matches("1 - f32[2]", "x - 1"), 0);
  EXPECT_EQ(matches("op twice(x) { return x + x }; twice(twice(f32[2]))", "twice(x)"), 2);
}

TEST(Rules, RunOnceEachInOrderAndSaySo) {
  const Graph graph =
      rewritten("relu(f32[2])",
                "rule relu(x) -> relu(neg(relu(x)))\nrule relu(x) -> abs(x)\nrule exp(x) -> x");
  EXPECT_EQ(distinct_tasks(partition(graph))[0].task, "abs(neg(abs(f32[2])))");
  EXPECT_THAT(graph.notices,
              ElementsAre("rules.op:1:1: the rule for relu matched 1 time",
                          "rules.op:2:1: the rule for relu matched 2 times",
                          "warning: rules.op:3:1: the rule for exp matched nothing; the graph has "
                          "no exp when rules run"));
}

TEST(Rules, WarnOfAnEmptyFile) {
  EXPECT_THAT(rewritten("relu(f32[2])", "").notices, ElementsAre(HasSubstr("rules.op has no")));
}

TEST(Rules, AreChecked) {
  const auto error = [](const std::string& rules) {
    return refusal([&] { rewritten("softmax(f32[2,3])", rules); });
  };
  EXPECT_THAT(error("rule softmax(x) -> transpose(x)"),
              HasSubstr("gives f32[3,2], but what it replaces is f32[2,3]"));
  EXPECT_THAT(error("rule exp(x) -> z"), HasSubstr("rules.op:1:16: the pattern does not bind 'z'"));
  EXPECT_THAT(error("rule exp(x) -> rleu(x)"), HasSubstr("did you mean 'relu'?"));
  EXPECT_THAT(error("rule sofmax(x) -> x"), HasSubstr("did you mean 'softmax'?"));
  EXPECT_THAT(error("rule softmax(x, dim=1) -> x"), HasSubstr("softmax has no attribute 'dim'"));
  EXPECT_THAT(error("y = relu(x)"), HasSubstr("only 'op' and 'rule'"));
}

TEST(Rules, CatchAVectorAddedAlongTheWrongAxis) {
  const std::string rule = "rule batch_norm(x, g, beta, m, v) -> add(x, beta)";
  const auto norm = [](const std::string& shape, const std::string& more = "") {
    return "const p = f32[4]\nbn = batch_norm(f32" + shape + ", p, p, p, p" + more + ")\noutput bn";
  };
  EXPECT_THAT(refusal([&] { rewritten(norm("[1,4,5,6]"), rule); }),
              AllOf(HasSubstr("[1,4,5,6] and [4]"), HasSubstr("bias_add(x, b, axis=1)"),
                    HasSubstr("batch_norm 'bn' at net.op:2:6")));
  EXPECT_THAT(rewritten(norm("[1,4,5,4]"), rule).notices[0],
              AllOf(HasSubstr("warning"), HasSubstr("bias_add")));
  EXPECT_THAT(rewritten(norm("[1,4,4,4]", ", axis=3"), rule).notices,
              ElementsAre(HasSubstr("matched 1")));
  EXPECT_THAT(parse_graph("", "conv2d(f32[1,4,4,4], f32[4,4,1,1], layout=NHWC) + f32[4]").notices,
              IsEmpty());
}

TEST(Rules, LetAnImportedNodeCallAUsersOperator) {
  Graph graph;
  Rules("rules.op", "op Scale(x, alpha=1.0) { return x * alpha }").declare(graph);
  const int x = graph.add_value({"x", {DType::f32, {2}}, Value::Source::input});
  graph.outputs = {{"y", graph.add_node({"Scale", {x}, {{"alpha", 2.5}}})[0]}};
  EXPECT_EQ(distinct_tasks(partition(graph), {"Scale"})[0].task, "mul(f32[2], 2.5)");
  EXPECT_THAT(refusal([&] { graph.add_node({"Scale", {x}, {{"beta", 1.0}}, "node 'n'"}); }),
              HasSubstr("node 'n': Scale: there is no attribute 'beta'"));
}

TEST(Reference, SamplesCornersAndBordersWithinABudget) {
  const Definition definition =
      parse_task("y[i:300, j:400] = sum(k:1000) (i * 400 + j); output y").plain;
  const Evaluated sampled = evaluate(definition, {}, 1e5, 7)[0];
  EXPECT_THAT(sampled.positions, testing::IsSupersetOf({0, 399, 299 * 400, 300 * 400 - 1}));
  EXPECT_THAT(sampled.positions.size(), AllOf(testing::Gt(50), testing::Lt(500)));
  EXPECT_EQ(sampled.positions, evaluate(definition, {}, 1e5, 7)[0].positions);
  for (size_t i = 0; i < sampled.positions.size(); ++i)
    EXPECT_EQ(sampled.integers[i], sampled.positions[i] * 1000);
}

TEST(Reference, RefusesAReadOutside) {
  Definition definition = parse_task("relu(f32[4])").plain;
  definition.kernels[0].epilogue = definition.read(0, {definition.kernels[0].variable(0) + 1});
  EXPECT_THROW(evaluate(definition, {Tensor({DType::f32, {4}})}), std::logic_error);
}

}  // namespace
}  // namespace opsmith
