#include "client/compilation.h"

#include <fmt/core.h>

#include "store/log.h"

namespace opsmith {

void LookupOptions::declare(Command& command) {
  log.declare(command);
  declare_device_model(command, device_model);
  space.declare(command);
}

std::vector<Choice> LookupOptions::choose(const WorkloadTasks& workload,
                                          const Destination& destination,
                                          const Typical& typical) const {
  const Restriction restriction = space.restriction();
  const bool no_log =
      log.address().empty() && log.log.empty() && !std::filesystem::exists(log.path());
  const std::unique_ptr<LogSource> source = no_log ? nullptr : log.open();
  return choose_schedules(workload, {destination.target, destination.device_model, device_model,
                                     restriction, source.get(), log.name(), print_notice, typical});
}

Destination resolve_without_gpu(const TargetOptions& options) {
  try {
    return options.resolve();
  } catch (const NoGpu&) {
    TargetOptions newest = options;
    newest.target = "cuda:sm_90";
    fmt::print(stderr, "No GPU here: using {}.\n", newest.target);
    return newest.resolve();
  }
}

Device device_for(const Target& target) {
  return open_device(target.backend == Backend::cpu ? "cpu" : "cuda");
}

}  // namespace opsmith
