#include "server/fleet.h"

#include <gmock/gmock.h>

#include "compiler/base/error.h"
#include "server/limits.h"

namespace opsmith {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

// The test plays the jobs, the workers and the clock. A lease's task is its name.
class FleetTest : public testing::Test {
 protected:
  int64_t join(int capacity = 1, const std::string& target = "cpu:znver4") {
    v1::Hello hello;
    hello.set_target(target);
    hello.set_device("Chip");
    hello.set_threads(1);
    hello.set_capacity(capacity);
    return fleet.join(hello);
  }

  v1::Job job_for(int64_t id, const std::string& target = "cpu") {
    v1::Job job;
    job.set_id(id);
    job.mutable_options()->set_target(target);
    EXPECT_TRUE(fleet.bind(job));
    return job;
  }

  void offer(const v1::Job& job, const std::string& task) {
    v1::Lease lease;
    lease.set_task(task);
    *lease.mutable_conditions() = job.conditions();
    fleet.offer(job, lease);
  }

  void answer(int64_t worker, const v1::Lease& lease, const std::string& status) {
    v1::Result result;
    result.set_lease(lease.id());
    result.set_status(status);
    result.set_message("in " + lease.task());
    result.add_times_us(1);
    fleet.complete(worker, result);
  }

  // Returns the task that it had; empty if none.
  std::string work(int64_t worker, const std::string& status = "ok") {
    const std::optional<v1::Lease> lease = fleet.next_lease(worker, 0ms);
    if (lease) answer(worker, *lease, status);
    return lease ? lease->task() : "";
  }

  std::vector<std::string> statuses(const v1::Job& job) {
    std::vector<std::string> list;
    while (const auto result = fleet.next_result(job.id(), 0ms)) list.push_back(result->status());
    return list;
  }

  Fleet::Clock::time_point now;
  Fleet fleet{[this] { return now; }};
};

TEST_F(FleetTest, LeasesSpreadOverTheWorkers) {
  const int64_t workers[] = {join(6), join(6), join(6)};
  const v1::Job job = job_for(1);
  for (const char* task : {"a", "b", "c"}) offer(job, task);
  for (const int64_t worker : workers) EXPECT_NE(work(worker), "");
}

TEST_F(FleetTest, JobsShareAWorkersTimeHoweverLongTheirTrialsAre) {
  const int64_t worker = join(4);
  const v1::Job jobs[] = {job_for(1), job_for(2)};
  const std::chrono::milliseconds lengths[] = {50ms, 1000ms};
  int under_way[2] = {};
  std::chrono::duration<double> had[2] = {};
  // The first job has the worker to itself for a minute, which is not held against it.
  while (now.time_since_epoch() < 6min) {
    const bool both = now.time_since_epoch() > 1min;
    for (int job = 0; job <= both; ++job) {
      for (; under_way[job] < fleet.capacity(jobs[job]); ++under_way[job]) {
        offer(jobs[job], std::to_string(job));
      }
    }
    const v1::Lease lease = fleet.next_lease(worker, 0ms).value();
    const int job = std::stoi(lease.task());
    now += lengths[job];
    if (both) had[job] += lengths[job];
    answer(worker, lease, "ok");
    --under_way[job];
  }
  EXPECT_NEAR(had[0] / had[1], 1, 0.15);
}

TEST_F(FleetTest, DevicesThatShareANameAreNotMixed) {
  const int64_t old = join(1, "cpu:znver2");
  const v1::Job early = job_for(1);
  const int64_t recent = join(1, "cpu:znver4");
  offer(early, "a");
  offer(early, "b");
  EXPECT_EQ(work(recent), "");
  EXPECT_EQ(work(old), "a");

  EXPECT_THAT([&] { job_for(2); },
              testing::ThrowsMessage<InputError>(HasSubstr("--target: cpu:znver2, cpu:znver4")));
  offer(job_for(2, "cpu:znver4"), "c");
  EXPECT_EQ(work(recent), "c");
}

TEST_F(FleetTest, ACandidateThatFailsOnTwoWorkersFailsOnceAndNeitherIsBlamed) {
  const int64_t workers[] = {join(), join()};
  const v1::Job job = job_for(1);
  offer(job, "good");
  work(workers[0]);
  for (int round = 0; round < 10; ++round) {
    offer(job, "bad");
    int runs = 0;
    for (int turn = 0; turn < 4; ++turn) {
      while (const auto lease = fleet.next_lease(workers[turn % 2], 0ms)) {
        runs += lease->task() == "bad";
        answer(workers[turn % 2], *lease, lease->task() == "bad" ? "crash" : "ok");
      }
    }
    EXPECT_EQ(runs, 2);
  }
  EXPECT_EQ(std::ranges::count(statuses(job), "crash"), 10);
  for (const v1::Worker& worker : fleet.workers()) EXPECT_EQ(worker.state(), "idle");
}

TEST_F(FleetTest, ASecondOpinionDoesNotWaitForAWorkerThatHasLeft) {
  const int64_t first = join();
  const int64_t second = join();
  const v1::Job job = job_for(1);
  offer(job, "bad");
  work(first, "crash");
  EXPECT_THAT(statuses(job), ElementsAre());
  fleet.leave(second);
  EXPECT_EQ(work(first, "crash"), "bad");
  EXPECT_THAT(statuses(job), ElementsAre("crash"));
}

TEST_F(FleetTest, AWorkerThatBreaksIsSetAsideUntilItPassesACheck) {
  const int64_t worker = join();
  const v1::Job job = job_for(1);
  for (const char* task : {"good", "a", "b", "c", "d"}) offer(job, task);
  work(worker);
  std::vector<std::string> tasks;
  for (int turn = 0; turn < 7; ++turn) tasks.push_back(work(worker, "wrong_result"));
  EXPECT_THAT(tasks, ElementsAre("a", "b", "c", "good", "good", "good", ""));
  EXPECT_EQ(statuses(job).size(), 4);
  EXPECT_EQ(fleet.workers()[0].state(), kSetAside);
  EXPECT_THAT(fleet.workers()[0].message(), HasSubstr("wrong_result: in good"));
  EXPECT_EQ(fleet.capacity(job), 0);

  now += 1min;
  EXPECT_EQ(work(worker, "wrong_result"), "good");
  EXPECT_EQ(work(worker), "");
  now += 1min;
  EXPECT_EQ(work(worker), "good");
  EXPECT_EQ(work(worker), "d");
  EXPECT_THAT(statuses(job), ElementsAre("ok"));
}

TEST_F(FleetTest, HasRoomForOnlySoManyWorkers) {
  for (size_t worker = 0; worker < kMostWorkers; ++worker) join();
  EXPECT_THROW(join(), LimitError);
}

}  // namespace
}  // namespace opsmith
