#include <arpa/inet.h>
#include <fmt/core.h>

#include <regex>
#include <thread>

#include "client/commands.h"
#include "client/interrupt.h"
#include "client/local_worker.h"
#include "client/options.h"
#include "compiler/base/error.h"
#include "server/server.h"
#include "worker/child.h"
#include "worker/notice.h"

namespace opsmith {
namespace {

constexpr std::chrono::milliseconds kTick{50};

struct ServeOptions {
  std::string listen = "127.0.0.1:7440";
  std::string log = LogOptions().path();
  bool insecure = false;
};

bool is_loopback(const std::string& host) {
  in_addr address{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 &&
          ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

void serve(const ServeOptions& options) {
  const std::string host = parse_address(options.listen, "--listen").host;
  if (!is_loopback(host) && !options.insecure) {
    throw InputError(fmt::format(
        "--listen {} lets in anyone who can reach it, unchecked and unencrypted; add --insecure "
        "if that is what you want",
        options.listen));
  }
  turn_on_notices();
  catch_interrupts();
  const Server server({options.log, options.listen});
  notice(fmt::format("listening on {}:{} with the log {}", host, server.port(), options.log));
  while (!is_interrupted()) std::this_thread::sleep_for(kTick);
  notice("stopping; unfinished jobs resume at the next start");
}

struct WorkerOptions {
  LogOptions coordinator;
  std::string device = "cpu";
};

void work(const WorkerOptions& options) {
  const std::string address = options.coordinator.required_address();
  parse_address(address, "--server");
  if (!std::regex_match(options.device, std::regex("cpu|cuda(:[0-9]{1,3})?"))) {
    throw InputError(fmt::format("--device takes cpu or cuda:N, not '{}'", options.device));
  }
  catch_interrupts();
  LocalWorker worker(options.device);
  turn_on_notices();
  const v1::Hello& hello = worker.hello();
  notice(fmt::format("measuring on {} ({}): {}", hello.device(), hello.target(), hello.limits()));
  worker.start(open_channel(address));
  while (!is_interrupted() && !worker.has_stopped(kTick)) continue;
  if (is_interrupted()) notice("finishing the work in hand; a second signal stops at once");
  worker.finish(Order::drain);
}

}  // namespace

void add_serve_command(Command& program) {
  const auto options = std::make_shared<ServeOptions>();
  Command command = program.subcommand("serve", "Run a coordinator for clients and workers");
  command.text("--listen", "HOST:PORT", options->listen,
               "Where to listen; port 0 takes a free one");
  command.text("--log", "FILE", options->log, "The tuning log, created if need be");
  command.flag("--insecure", options->insecure, "Allow listening beyond loopback");
  command.action([options] { serve(*options); });
}

void add_worker_command(Command& program) {
  const auto options = std::make_shared<WorkerOptions>();
  Command command = program.subcommand("worker", "Compile, verify and time for a coordinator");
  options->coordinator.declare_server(command);
  command.text("--device", "cpu|cuda:N", options->device, "What to measure on");
  command.action([options] { work(*options); });

  Command child = program.hidden_subcommand(kChildCommand);
  child.argument("DEVICE", options->device, "");
  child.action([options] { run_child([&] { return make_device_measurer(options->device); }); });
}

}  // namespace opsmith
