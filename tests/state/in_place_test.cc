// Outputs that replace inputs.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <deque>

#include "compiler/execute/guarded_buffer.h"
#include "tests/graph/interpret.h"
#include "tests/support/execution.h"

namespace opsmith {
namespace {

using Given = std::map<std::string, Numbers>;

enum class Way { copies, passes_over_all, writes_only_changes };

// Of the first output.
Way way_of(const std::string& text) {
  const Partition parts = partition(parse_graph("", text));
  const Target target = test_device().target;
  if (make_plan(parts, target, default_schedules(target)).signature.outputs[0].replaces < 0)
    return Way::copies;
  const auto is_whole = [](const Step& step) {
    return step.replaces >= 0 && !step.writes_only_changes;
  };
  return std::ranges::any_of(parts.steps, is_whole) ? Way::passes_over_all
                                                    : Way::writes_only_changes;
}

// On guarded buffers, with each output in the memory of the input that it may replace.
Tensors run_in_place(const Executable& executable, const Device& device, const Tensors& operands) {
  const Runner runner(device, device.target);
  std::deque<GuardedBuffer> buffers;
  std::vector<const void*> inputs;
  for (const Signature::Entry& input : executable.signature.inputs) {
    std::byte* data = buffers.emplace_back(runner, input.type.bytes(), 16).data();
    runner.copy(data, operands.at(input.name).data(), input.type.bytes());
    inputs.push_back(data);
  }
  std::vector<void*> outputs;
  for (const auto& [name, type, replaces] : executable.signature.outputs) {
    outputs.push_back(replaces >= 0 ? buffers[replaces].data()
                                    : buffers.emplace_back(runner, type.bytes(), 16).data());
  }
  executable.load(runner, nullptr).call(inputs.data(), outputs.data(), nullptr);
  Tensors results;
  for (size_t at = 0; const Signature::Entry& output : executable.signature.outputs)
    results[output.name] = runner.download(output.type, outputs[at++]);
  EXPECT_TRUE(std::ranges::all_of(buffers, &GuardedBuffer::margins_intact));
  return results;
}

void expect(Way way, const std::string& text, const std::vector<Given>& cases) {
  SCOPED_TRACE(text);
  EXPECT_EQ(way_of(text), way);
  const Graph graph = parse_graph("", text);
  for (const char* name : {"cpu", "cuda:sm_80"}) {
    const Device device = test_device(name);
    const Target& target = device.target;
    const Executable executable =
        executable_of(make_plan(partition(graph), target, default_schedules(target)));
    for (const Given& given : cases) {
      const Tensors operands = operands_for(graph, given);
      const Tensors expected = interpret(graph, operands);
      EXPECT_TRUE(close(run_in_place(executable, device, operands), expected, 2e-3)) << name;
      EXPECT_TRUE(close(run_untuned(graph, operands, device), expected, 2e-3)) << name;
    }
  }
}

const std::string kCache =
    "input cache = f32[2,3,10,21]; input u = f32[2,3,4,21]; input at = i64[2]\n";
const Given kInside = {{"at", {6, 1}}};

TEST(UpdateSlice, GivesKnownAnswers) {
  const auto answer = [](const char* attributes, double start) {
    const Graph graph =
        parse_graph("", fmt::format("input x = i32[4]; input u = i32[2]; input at = i32[]\n"
                                    "y = update_slice(x, u, at{}); output y",
                                    attributes));
    const Given given = {{"x", {}}, {"u", {8, 9}}, {"at", {start}}};
    return numbers_of(interpret(graph, operands_for(graph, given)).at("y"));
  };
  EXPECT_EQ(answer("", 1), (Numbers{1, 8, 9, 4}));
  EXPECT_EQ(answer("", 3), (Numbers{1, 2, 3, 8}));
  EXPECT_EQ(answer("", -1), (Numbers{9, 2, 3, 4}));
  EXPECT_EQ(answer(", circular=1", 7), (Numbers{9, 2, 3, 8}));
}

TEST(InPlace, ARunOfRowsIsWrittenAloneAndNeverOutside) {
  const std::vector<Given> starts = {kInside, {{"at", {8, -2}}}, {{"at", {0x1p32 + 1, -0x1p63}}}};
  for (const char* circular : {"0", "1"}) {
    expect(Way::writes_only_changes,
           kCache + "y = update_slice(cache, u, at, axis=2, circular=" + circular + "); output y",
           starts);
  }
}

TEST(InPlace, ScatteredRowsAreWrittenInOrderAndNeverOutside) {
  for (const auto& [depth, row] : {std::pair{2, ",40"}, {3, ""}}) {
    expect(Way::writes_only_changes,
           fmt::format("input x = f32[3,6,40]; input at = i64[5,{}]; input u = f32[5{}]\n"
                       "y = scatter_nd(x, at, u); output y",
                       depth, row),
           {{{"at", {1, 2, -1, -1, 1, 2, 3, 0, 0, 1e12}}}, {{"at", {2}}}});
  }
}

TEST(InPlace, IsFoundInIndexNotation) {
  expect(Way::writes_only_changes,
         "input x = f32[2,9,5]; input u = f32[2,5]; input at = i32[2]\n"
         "y[b:2, s:9, d:5] = select(s == at[b], 2 * u[b, d], x[b, s, d]); output y",
         {{{"at", {8, 3}}}, {{"at", {9, -1}}}});
  expect(Way::passes_over_all,
         "input x = f32[9,20]; input u = f32[20]; input at = bool[9,1]\n"
         "y = where(at, u, x); output y",
         {{{"at", {0, 1, 0}}}});
}

TEST(InPlace, FollowsAChainOfWritesThroughViewsAndReaders) {
  expect(Way::writes_only_changes, kCache + R"(
    first = update_slice(cache, u, at, axis=2)
    seen = reduce_sum(first, axes=2)
    second = update_slice(reshape(first, shape=[2,30,21]), reshape(seen, shape=[2,3,21]), at, axis=1)
    y = reshape(second, shape=[60,21])
    z = reduce_max(second, axes=1)
    output y, z)",
         {kInside});
}

TEST(InPlace, AHalfPrecisionCacheIsNeverWidened) {
  expect(Way::writes_only_changes, R"(
    input cache = f16[2,10,8]; input u = f16[2,1,8]; input at = i64[2]
    y = update_slice(cache, tanh(u), at, axis=1)
    z = reduce_sum(y, axes=1)
    output y, z)",
         {kInside});
}

TEST(InPlace, OldContentsThatAreStillNeededAreKept) {
  const std::string written = kCache + "y = update_slice(cache, u, at, axis=2)\n";
  expect(Way::copies, written + "z = reduce_sum(y * cache, axes=3); output y, z", {kInside});
  expect(Way::copies, written + "output y, cache", {kInside});
  expect(Way::copies,
         "input x = f32[40]; input at = i32[]\ny = update_slice(x, x, at, circular=1); output y",
         {{{"at", {3}}}});
  expect(Way::copies,
         "input x = f32[40]; input at = i32[]\n"
         "y[i:40] = select(i < at, x[39 - i], x[i]); output y",
         {{{"at", {30}}}});
}

TEST(InPlace, AWriteIsNotTunedBesideOtherWork) {
  const std::string written = kCache + "y = update_slice(cache, u, at, axis=2)\n";
  const Partition parts = partition(parse_graph("", written + "z = softmax(y); output y, z"));
  EXPECT_THAT(distinct_tasks(parts), testing::ElementsAre(testing::Field(
                                         &TaskCount::task, testing::HasSubstr("softmax"))));
  EXPECT_EQ(distinct_tasks(partition(parse_graph("", written + "output y"))).size(), 1);
}

}  // namespace
}  // namespace opsmith
