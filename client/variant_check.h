#pragma once

#include "client/command.h"
#include "driver/samples.h"
#include "store/log.h"

// After a job, verifies the variants that `compile` would take for its tasks with ranges. They run
// in a child process, since one may crash.
namespace opsmith {

// `device` is "cpu" or "cuda:N"; nothing is done unless it is the job's. A variant that fails is
// given to `reject` as a wrong result of its sample, and the next choice is verified. Without
// `reject`, that throws.
void verify_variants(const v1::Job& job, const Typical& typical, const std::string& device,
                     LogSource& log, const std::function<void(const v1::Trial&)>& reject = {});

// The child's command.
void add_variant_check_command(Command& program);

}  // namespace opsmith
