#include "worker/notice.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace opsmith {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger created("opsmith", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    created.set_pattern("%Y-%m-%d %H:%M:%S %v");
    created.set_level(spdlog::level::off);
    return created;
  }();
  return instance;
}

}  // namespace

void notice(const std::string& event) { logger().info(event); }

void turn_on_notices() { logger().set_level(spdlog::level::info); }

}  // namespace opsmith
