// Tuning, compiling and checking ranges, through the real program.

#include "tests/service/fixture.h"

namespace opsmith {
namespace {

constexpr const char* kRanged = "matmul(f32[T,16], const f32[16,96])";

Words on_range(const std::string& command, const Words& more = {}) {
  Words words = {command, kRanged, "--dim", "T=0..16", "--threads", "1"};
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

using TunedRanges = Served;

TEST_F(TunedRanges, SamplesAreOrdinaryRecordsFromWhichTheVariantsCome) {
  expect_failure(on_range("compile", {"-o", "m.so", "--strict"}), 1, "the log lacks 1 of 1");
  const Outcome tuned = run(on_range("tune", {"--typical", "T=7", "--trials", "10"}));
  ASSERT_EQ(tuned.status, 0) << tuned.err;
  EXPECT_THAT(tuned.err, testing::ContainsRegex("verified [0-9] variants? at [0-9]+ extents"));
  EXPECT_THAT(tuned.out, testing::ContainsRegex("GFLOP/s\nT=1 .*\nT=4 .*\nT=7 .*\nT=16 .*#"));
  EXPECT_EQ(query("SELECT count(*) FROM best WHERE default_us > 0"), "4");

  const json task = run_json(on_range("compile", {"-o", "m.so", "--strict"}))["tasks"].at(0);
  EXPECT_EQ(task["variants"].back()["up_to"], json({{"T", 16}}));
  output({"run", "m.so", "--dim", "T=11", "--repeat", "1"});
  output({"compile", kRanged, "--dim", "T=7", "--threads", "1", "-o", "fixed.so", "--strict"});
}

TEST_F(TunedRanges, ACoordinatorTakesRangesAndTypicalExtents) {
  serve();
  const Words words = {"tune",      "concat(f32[past,8], f32[T,8], f32[total,8], axis=0)",
                       "--dim",     "past=0..4,T=1..4,total=past+T",
                       "--typical", "T=3,past=2",
                       "--detach"};
  const json tasks = run_json(words)["tasks"];
  const json typical = std::ranges::max(
      tasks, {}, [](const json& task) { return task["sample"]["weight"].get<double>(); });
  EXPECT_EQ(typical["sample"]["extents"], json({{"T", 3}, {"past", 2}}));
  EXPECT_THAT(typical["task"].get<std::string>(), HasSubstr("f32[5,8]"));
}

TEST_F(TunedRanges, TasksAndCheckTellTheVariants) {
  const json task = run_json(on_range("tasks")).at(0);
  EXPECT_EQ(task["samples"].size(), 3);
  const json checked = run_json(on_range("check", {"--samples", "3"}))["tasks"][0]["templates"];
  EXPECT_GE(checked[0]["checked"], 4);
  EXPECT_EQ(checked.back()["name"], "variants");
  EXPECT_EQ(checked.back()["checked"], task["variants"].size());
}

TEST_F(TunedRanges, BadRangesAreNamed) {
  const auto refused = [&](const Words& options, const std::string& message) {
    Words words = {"tasks", kRanged};
    words.insert(words.end(), options.begin(), options.end());
    expect_failure(words, 2, message);
  };
  refused({"--dim", "T=9..3"}, "--dim T=9..3: a range");
  refused({"--dim", "T=1..x"}, "'x' is not a whole number");
  refused({"--dim", "T=1..4,T=1..5"}, "two different ranges");
  refused({"--dim", "T=1..4", "--typical", "T=2,5"}, "--typical T=5 is outside its range, 1..4");
  refused({"--dim", "T=4", "--typical", "T=4"}, "--typical T needs a range");
}

}  // namespace
}  // namespace opsmith
