#pragma once

#include "compiler/ir/definition.h"
#include "opsmith/v1/jobs.pb.h"

namespace opsmith {

// The bytes that each call of a task must move to or from main memory, under a bound job's
// conditions. Tensors that stay in cache count for nothing.
double memory_traffic(const Definition& definition, const v1::Job& job);

// Sets how near the task's best is to the nearer of the device's limits, if those are known.
void set_nearness(v1::TaskProgress& task, double traffic, const v1::Job& job);

}  // namespace opsmith
