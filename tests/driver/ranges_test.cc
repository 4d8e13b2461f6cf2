#include "schedules/ranges.h"

#include <gmock/gmock.h>

#include <set>

#include "compiler/codegen/revision.h"
#include "compiler/codegen/targets.h"
#include "compiler/lower/lower.h"
#include "driver/changes.h"
#include "driver/probe.h"
#include "driver/records.h"
#include "driver/variants.h"
#include "schedules/sample.h"
#include "tuner/packing.h"

namespace opsmith {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kProduct = "dim T = 1..1024; matmul(f32[T,96], const f32[96,192])";

std::vector<std::string> places_of(const std::vector<RangeSample>& samples) {
  std::vector<std::string> places;
  for (const RangeSample& sample : samples) places.push_back(text_of(sample.extents));
  return places;
}

TEST(Samples, SpreadFromEndToEndAsOrdinaryTasks) {
  const auto samples = samples_of(parse_task(kProduct), {}, Backend::cpu);
  EXPECT_THAT(places_of(samples), ElementsAre("T=1", "T=4", "T=16", "T=64", "T=256", "T=1024"));
  EXPECT_EQ(samples[2].task.text, "matmul(f32[16,96], const f32[96,192])");
  for (const RangeSample& sample : samples) EXPECT_DOUBLE_EQ(sample.weight, 1.0 / 6);
}

TEST(Samples, TypicalExtentsWeighMoreAndKeepToTheLimit) {
  const Task task = parse_task(kProduct);
  const auto one = samples_of(task, {{"T", {37}}, {"other", {5}}}, Backend::cpu);
  EXPECT_THAT(places_of(one), ElementsAre("T=1", "T=4", "T=16", "T=37", "T=64", "T=256", "T=1024"));
  EXPECT_GT(one[3].weight, 0.6);
  const auto many = places_of(samples_of(task, {{"T", {20, 30, 40, 50, 60}}}, Backend::cpu));
  EXPECT_EQ(many.size(), 8);
  for (const char* kept : {"T=1", "T=20", "T=30", "T=40", "T=50", "T=60", "T=1024"})
    EXPECT_THAT(many, Contains(kept));
}

TEST(Samples, LeaveOutEmptyCallsAndOnACpuTheLongest) {
  const Task task = parse_task("dim T = 0..65536; matmul(f32[T,1024], const f32[1024,1024])");
  const auto on_cpu = places_of(samples_of(task, {}, Backend::cpu));
  EXPECT_EQ(on_cpu.front(), "T=1");
  EXPECT_EQ(on_cpu.back(), "T=1024");
  EXPECT_EQ(places_of(samples_of(task, {}, Backend::cuda)).back(), "T=65536");
}

TEST(Probes, CoverBothEndsAndBothSidesOfASwitch) {
  const Definition definition = parse_task("dim T = 0..100; relu(f32[T,8])").definition;
  const int64_t limit = work_of(definition).at({{"T", 40}});
  const auto extents = [&](int64_t above, int64_t up_to) {
    std::vector<int64_t> all;
    for (const Extents& probe : probes_of(definition, above, up_to)) all.push_back(probe.at("T"));
    return all;
  };
  EXPECT_THAT(extents(-1, limit), ElementsAre(0, 1, 5, 7, 29, 40));
  EXPECT_THAT(extents(limit, INT64_MAX), ElementsAre(41, 67, 100));
}

TEST(Probes, FindCodeThatIsWrongAtOnlySomeExtents) {
  const Device device = open_device("cpu");
  const auto code_of = [&](const std::string& term) {
    const Task task = parse_task("dim T = 1..20\nop f(x: [N, C]) {\n y[n:N, c:C] = " + term +
                                 "\n return y\n}\nf(f32[T,8])");
    return std::pair(task, compile_task(task, default_schedule(task.definition, device.target),
                                        device.target, device));
  };
  const auto [task, right] = code_of("x[n, c]");
  const auto wrong = code_of("select(n < 8, x[n, c], 0)").second;
  const auto verdict = [&, &task = task](const auto& code, int64_t rows) {
    return Probe(task, {{"T", rows}}, device.target, device).verify(code, true).value_or("");
  };
  EXPECT_EQ(verdict(right, 13), "");
  EXPECT_EQ(verdict(wrong, 8), "");
  EXPECT_THAT(verdict(wrong, 13), HasSubstr("at T=13, "));
}

class Variants : public testing::Test, public LogSource {
 protected:
  std::vector<v1::Best> best(const v1::Filter&) override { return {}; }
  void trials(const v1::Filter& filter, const TrialVisitor& visit) override {
    for (const v1::Trial& trial : log) {
      if (std::ranges::count(filter.tasks(), trial.task()) > 0) visit(trial);
    }
  }

  v1::Conditions conditions() const {
    v1::Conditions conditions;
    conditions.set_target(target.name());
    conditions.set_device("Chip");
    conditions.set_threads(1);
    return conditions;
  }

  void measure(const RangeSample& sample, const Config& config, double time_us) {
    const Candidate made = spaces_for(sample.task.definition, target)[0].candidate(config);
    v1::Trial& trial = log.emplace_back(trial_of(
        sample.task.text, conditions(), {"direct", made.config, {}, to_json(made.schedule)}));
    trial.set_status("ok");
    trial.set_time_us(time_us);
  }

  Choice choose() {
    const Choice choice = choose_schedules(
        {{task}, {1}}, {.target = target, .device_at_hand = "Chip", .log = this})[0];
    std::set<std::string> packings;
    for (int64_t above = 0; const Choice& variant : choice.variants) {
      packings.insert(packing_of(task.definition, variant.schedule, target));
      EXPECT_GT(variant.up_to, std::exchange(above, variant.up_to));
    }
    EXPECT_EQ(packings.size(), 1);
    EXPECT_NE(*packings.begin(), "");
    EXPECT_EQ(choice.variants.back().up_to, INT64_MAX);
    return choice;
  }

  const Choice& serving(const Choice& choice, int64_t rows) const {
    const int64_t work = work_of(task.definition).at({{"T", rows}});
    return *std::ranges::find_if(choice.variants,
                                 [&](const Choice& variant) { return work <= variant.up_to; });
  }

  Target target = parse_target("cpu:core-avx2");
  const Task task = parse_task(kProduct);
  const std::vector<RangeSample> samples = samples_of(task, {}, Backend::cpu);
  std::vector<v1::Trial> log;
};

TEST_F(Variants, AnUntunedRangeHasAFewThatShareTheirWeights) {
  target.threads = 4;
  const Choice choice = choose();
  EXPECT_EQ(choice.source, Choice::Source::untuned);
  EXPECT_LT(choice.variants.size(), samples.size());
  EXPECT_EQ(serving(choice, 1).config.at("parallel"), "0");
  EXPECT_EQ(serving(choice, 1024).config.at("parallel"), "1");
}

TEST_F(Variants, TakeThePackingThatLosesLeastAndEachSamplesBestWithIt) {
  for (size_t at = 0; at < samples.size(); ++at) {
    // Only the last sample prefers three vectors, and only the third prefers four rows.
    measure(samples[at], {{"vectors", "3"}, {"rows", "3"}}, at == 5 ? 90 : 120);
    measure(samples[at], {{"vectors", "2"}, {"rows", "3"}}, 100);
    if (at > 0) measure(samples[at], {{"vectors", "2"}, {"rows", "4"}}, at == 2 ? 80 : 110);
  }
  const Choice choice = choose();
  EXPECT_EQ(choice.source, Choice::Source::tuned);
  for (const Choice& variant : choice.variants) EXPECT_EQ(variant.config.at("vectors"), "2");
  EXPECT_EQ(serving(choice, 16).config.at("rows"), "4");
  EXPECT_EQ(serving(choice, 20).config.at("rows"), "4");
  EXPECT_EQ(serving(choice, 64).config.at("rows"), "3");
  EXPECT_EQ(&serving(choice, 64), &serving(choice, 1024));
}

TEST_F(Variants, OneThatWasWrongGivesWayToTheNext) {
  for (const RangeSample& sample : samples) {
    measure(sample, {{"vectors", "2"}, {"unroll", "2"}}, 100);
    measure(sample, {{"vectors", "2"}, {"unroll", "4"}}, 120);
  }
  const Choice first = serving(choose(), 1024);
  ASSERT_EQ(first.config.at("unroll"), "2");
  log.push_back(wrong_result_of(task, first, target, conditions(), "it was wrong"));
  EXPECT_EQ(serving(choose(), 1024).config.at("unroll"), "4");
}

TEST(Changes, AreToldInWords) {
  const Task task = parse_task("softmax(f32[512,256])");
  const Space space = spaces_for(task.definition, parse_target("cpu:core-avx2"))[0];
  const auto point = [&](const Config& config) {
    const Candidate candidate = space.candidate(config);
    return SearchPoint{"direct", candidate.config, candidate.schedule};
  };
  const SearchPoint apart = point({{"shared_block", "0"}});
  const SearchPoint fused = point({{"shared_block", "16"}});
  EXPECT_THAT(changes_between(apart, fused),
              testing::MatchesRegex("fused [0-9] passes; blocks of 16 rows.*"));
  EXPECT_THAT(changes_between(fused, apart), testing::MatchesRegex("runs [0-9] passes apart.*"));
  EXPECT_EQ(changes_between(fused, fused), "");
}

}  // namespace
}  // namespace opsmith
