#pragma once

#include "client/options.h"
#include "compiler/execute/device.h"
#include "driver/choice.h"

// What the commands that compile on this machine share.
namespace opsmith {

// --log, --server, --device-model, --template and --config.
struct LookupOptions {
  LogOptions log;
  SpaceOptions space;
  std::string device_model;

  void declare(Command& command);
  // A missing default log is an empty one, and is never created; a missing --log is an InputError.
  std::vector<Choice> choose(const WorkloadTasks& workload, const Destination& destination,
                             const Typical& typical) const;
};

// As `TargetOptions::resolve`, but where plain "cuda" finds no GPU it means the newest generation.
Destination resolve_without_gpu(const TargetOptions& options);

// This machine's CPU or first GPU, whichever `target` is for. Throws NoDevice.
Device device_for(const Target& target);

}  // namespace opsmith
