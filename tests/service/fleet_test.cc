#include <csignal>
#include <random>
#include <regex>

#include "server/server.h"
#include "tests/service/fixture.h"

namespace opsmith {
namespace {

// A coordinator and workers as real processes, on loopback.
class Served : public CommandTest {
 protected:
  void serve() {
    coordinator = nullptr;
    coordinator = start({"serve", "--listen", address});
    std::string said;
    std::smatch match;
    wait_until([&] {
      said = coordinator->err();
      return std::regex_search(said, match, std::regex("listening on (\\S+) with"));
    });
    use(match[1]);
  }

  void use(const std::string& server) {
    address = server;
    environment = {"OPSMITH_SERVER=" + address};
  }

  std::string address = "127.0.0.1:0";
  std::unique_ptr<Process> coordinator;
};

TEST_F(Served, TwoWorkersTuneForTheCommandLineAndForAPlainGrpcClient) {
  serve();
  const auto first = start({"worker"});
  const auto second = start({"worker"});
  wait_until([&] { return run_json({"workers"}).size() == 2; });

  const Outcome example = Process({GRPC_CLIENT, address, kMatmul}, folder.path()).wait();
  EXPECT_THAT(example.out, HasSubstr("us tuned")) << example.err;
  EXPECT_EQ(run_json({"tune", kMatmul, "--trials", "4"})["job"], 2);
  expect_distinct_good_trials(24);
  for (const json& worker : run_json({"workers"})) EXPECT_GT(worker["completed"], 0);
  EXPECT_EQ(run_json({"log", "trials", "--job", "2"}).size(), 4);
  output({"compile", kMatmul, "--strict", "-o", "matmul.so"});
  output({"run", "matmul.so"});

  kill(first->id(), SIGTERM);
  EXPECT_EQ(first->wait().status, 0);
  wait_until([&] { return run_json({"workers"}).size() == 1; });
}

TEST_F(Served, ADetachedJobCanBeListedWatchedAndCancelled) {
  serve();
  EXPECT_EQ(output({"tune", kMatmul, "--detach"}), "1\n");
  EXPECT_EQ(run_json({"tune", kMatmul, "--detach"})["job"], 1);
  const auto watch = start({"watch", "1"});
  wait_until(
      [&] { return watch->err().find("waiting for a worker for cpu") != std::string::npos; });
  EXPECT_EQ(run_json({"jobs"})[0]["state"], "waiting");
  EXPECT_EQ(run_json({"cancel", "1"})["state"], "cancelled");
  EXPECT_EQ(watch->wait().status, 1);
  expect_failure({"watch", "7"}, 2, "there is no job 7");
  expect_failure({"tune", kMatmul, "--ops", "Conv"}, 2, "matmul");
}

TEST_F(Served, ASecondWriterOrListenerIsRefused) {
  serve();
  expect_failure({"serve", "--listen", "127.0.0.1:0"}, 1, "in use by another opsmith");
  expect_failure({"tune", kMatmul, "--log", "opsmith.db"}, 1, "in use by another opsmith");
  expect_failure({"serve", "--listen", address, "--log", "other.db"}, 1, "cannot listen on");
  // Were the guard to fail, the log that is in use would still stop it before it listens.
  expect_failure({"serve", "--listen", "0.0.0.0:0"}, 2, "--insecure");
}

TEST_F(Served, AFrozenWorkersLeasesMoveOnAndItJoinsAgainWhenThawed) {
  const Server server({folder / "opsmith.db", address, std::chrono::milliseconds(2000)});
  use("127.0.0.1:" + std::to_string(server.port()));
  const auto frozen = start({"worker"});
  const auto tune = start({"tune", kMatmul, "--trials", "30", "--strategy", "ga"});
  wait_for_trials(3);
  kill(frozen->id(), SIGSTOP);
  const auto other = start({"worker"});
  EXPECT_EQ(tune->wait().status, 0);

  kill(frozen->id(), SIGCONT);
  wait_until([&] { return run_json({"workers"}).size() == 2; });
  expect_distinct_good_trials(30);
}

// --gtest_repeat with --gtest_shuffle gives each repeat another seed.
TEST_F(Served, AJobEndsWithExactlyItsBudgetWhateverIsKilled) {
  constexpr int kRounds = 5;
  constexpr int kTrialsARound = 8;
  constexpr int kBudget = (kRounds + 2) * kTrialsARound;
  std::mt19937 random(GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed()
                                              : 1);
  serve();
  std::unique_ptr<Process> workers[] = {start({"worker"}), start({"worker"})};
  const auto tune = start({"tune", kMatmul, "--trials", std::to_string(kBudget), "--json"});
  for (int round = 0; round < kRounds; ++round) {
    wait_for_trials(round * kTrialsARound + 1);
    std::unique_ptr<Process>& worker = workers[random() % 2];
    const int fault = static_cast<int>(round == 1 ? 0 : random() % 4);
    if (fault == 0) {
      const int acknowledged = run_json({"jobs"})[0]["trials"];
      serve();
      EXPECT_GE(std::stoi(query("SELECT count(*) FROM trials")), acknowledged);
    } else if (fault == 1) {
      kill(-worker->id(), SIGSTOP);
      usleep(200000);
      kill(-worker->id(), SIGCONT);
    } else {
      if (fault == 2) kill(worker->id(), SIGTERM), worker->wait();
      worker = start({"worker"});
    }
  }
  const Outcome outcome = tune->wait();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(json::parse(outcome.out)["trials"], kBudget);
  expect_distinct_good_trials(kBudget);
}

}  // namespace
}  // namespace opsmith
