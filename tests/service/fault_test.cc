// service_test --gtest_filter='Faulted.*' --rounds=50 --seed=7

#include <sys/wait.h>

#include <csignal>
#include <random>

#include "tests/service/fixture.h"

namespace opsmith {
namespace {

enum class Fault {
  kill_worker,
  drain_worker,
  // It stays frozen, with its socket open, until a later round picks it.
  freeze_worker,
  kill_coordinator,
  stop_coordinator,
  freeze_coordinator,
};
constexpr int kFaults = 6;
constexpr int kBudget = 24;
constexpr int kMostTrialsARound = 6;

// Each run of six rounds has every fault once.
int rounds = kFaults;
int seed = 1;

bool has_exited(const Process& process) {
  siginfo_t exit{};
  waitid(P_PID, process.id(), &exit, WEXITED | WNOHANG | WNOWAIT);
  return exit.si_pid != 0;
}

// Two clients tune one task after another, on two workers, while faults strike.
class Faulted : public Served {
 protected:
  // As if on a machine of its own: a frozen process would otherwise hold up its neighbours' turns.
  std::unique_ptr<Process> start_worker() {
    const std::filesystem::path own = folder / std::to_string(++workers_started);
    std::filesystem::create_directory(own);
    return std::make_unique<Process>(Words{OPSMITH, "worker"}, own, environment);
  }

  void keep_tuning() {
    for (std::unique_ptr<Process>& client : clients) {
      if (client && !has_exited(*client)) continue;
      if (client) expect_done(*client);
      const std::string task =
          "matmul(f32[4,16], const f32[16," + std::to_string(32 + jobs++) + "])";
      client =
          start({"tune", task, "--trials", std::to_string(kBudget), "--threads", "1", "--json"});
      wait_until([&] { return run_json({"jobs"}).size() == jobs; });
    }
  }

  static void expect_done(Process& client) {
    const Outcome outcome = client.wait();
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(json::parse(outcome.out)["trials"], kBudget);
  }

  void strike(Fault fault, int which) {
    std::unique_ptr<Process>& worker = workers[which];
    if (fault == Fault::freeze_worker) {
      thaw();
      frozen = which;
      kill(-worker->id(), SIGSTOP);
    } else if (fault == Fault::freeze_coordinator) {
      kill(coordinator->id(), SIGSTOP);
      usleep(100000 + random() % 500000);
      kill(coordinator->id(), SIGCONT);
    } else if (fault == Fault::kill_worker || fault == Fault::drain_worker) {
      if (frozen == which) thaw();
      if (fault == Fault::drain_worker) end_gently(*worker, "measuring on");
      worker = start_worker();
    } else {
      if (fault == Fault::stop_coordinator) end_gently(*coordinator, "listening on");
      serve();
    }
  }

  static void end_gently(Process& daemon, const std::string& ready) {
    wait_until([&] { return daemon.err().find(ready) != std::string::npos; });
    kill(daemon.id(), SIGTERM);
    const Outcome outcome = daemon.wait();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }

  void thaw() {
    if (frozen) kill(-workers[*frozen]->id(), SIGCONT);
    frozen.reset();
  }

  int count(const std::string& rows) const {
    return std::stoi(query("SELECT count(*) FROM " + rows));
  }

  std::mt19937 random{static_cast<unsigned>(seed)};
  std::unique_ptr<Process> workers[2];
  std::unique_ptr<Process> clients[2];
  std::optional<int> frozen;
  int workers_started = 0;
  int jobs = 0;
};

TEST_F(Faulted, EveryJobEndsWithExactlyItsBudgetAndNoTrialIsLostOrDoubled) {
  serve();
  for (std::unique_ptr<Process>& worker : workers) worker = start_worker();
  std::vector<int> faults(kFaults);
  std::iota(faults.begin(), faults.end(), 0);
  for (int round = 0; round < rounds; ++round) {
    SCOPED_TRACE("round " + std::to_string(round));
    const int due = count("trials") + 1 + static_cast<int>(random() % kMostTrialsARound);
    wait_until([&] { return keep_tuning(), count("trials") >= due; });

    const json shown = run_json({"log", "trials"});
    const json acknowledged = run_json({"jobs"});
    if (round % kFaults == 0) std::ranges::shuffle(faults, random);
    strike(static_cast<Fault>(faults[round % kFaults]), static_cast<int>(random() % 2));

    const json kept = run_json({"log", "trials", "--log", "opsmith.db"});
    ASSERT_GE(kept.size(), shown.size());
    ASSERT_TRUE(std::equal(shown.begin(), shown.end(), kept.begin()));
    for (const json& job : acknowledged) {
      ASSERT_GE(count("trials WHERE job = " + job["job"].dump()), job["trials"]);
    }
  }
  thaw();
  for (const std::unique_ptr<Process>& client : clients) expect_done(*client);

  EXPECT_EQ(run_json({"jobs"}).size(), jobs);
  EXPECT_EQ(count("trials"), jobs * kBudget);
  EXPECT_EQ(count("(SELECT DISTINCT job, template, config FROM trials WHERE status = 'ok')"),
            jobs * kBudget);
  EXPECT_EQ(count("best"), jobs);
  EXPECT_EQ(query("PRAGMA integrity_check"), "ok");
  std::printf("%d rounds, %d jobs, %d trials\n", rounds, jobs, jobs * kBudget);
}

}  // namespace
}  // namespace opsmith

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  for (int at = 1; at < argc; ++at) {
    if (std::sscanf(argv[at], "--rounds=%d", &opsmith::rounds) == 1) continue;
    if (std::sscanf(argv[at], "--seed=%d", &opsmith::seed) == 1) continue;
    std::fprintf(stderr, "there is no option %s\n", argv[at]);
    return 2;
  }
  return RUN_ALL_TESTS();
}
