#include "compiler/execute/sample.h"

#include <algorithm>
#include <cmath>

#include "compiler/base/arithmetic.h"
#include "compiler/execute/driver.h"
#include "compiler/lower/lower.h"
#include "compiler/runtime/pool.h"

namespace opsmith {
namespace {

// Where the first stretch starts, in the first half of the items. No small extent has a border
// there.
constexpr double kPlace = 0.618;
constexpr int64_t kFineItems = 512;
// With this many each, threads end at about the same time however the work is cut.
constexpr int64_t kEvenItemsPerThread = 8;

}  // namespace

Sample::Sample(const Runner& runner, std::shared_ptr<const LoadedTask> task, double share)
    : runner_(runner), task_(std::move(task)) {
  const CompiledTask& compiled = task_->code();
  for (int index = 0; index < compiled.program.routines.size(); ++index) {
    if (compiled.program.routines[index].at_load) continue;
    Part& part = parts_.emplace_back();
    part.routine = compiled.image.code()->routines[index];
    part.index = index;
    const int64_t items = part.items = compiled.program.routines[index].items;
    // Every thread gets an item, because they compete for caches and memory.
    part.count =
        std::max<int64_t>(std::llround(share * items / 2), ceil_div(compiled.target.threads, 2));
    if (2 * part.count >= items) part.count = items;
    part.first = static_cast<int64_t>(kPlace * std::max<int64_t>(items / 2 - part.count, 0));
    routines_.emplace_back(part.routine).function = run_items;
    part.share = static_cast<double>(std::min(2 * part.count, items)) / items;
  }
  code_.routine_count = static_cast<int32_t>(routines_.size());
  code_.routines = routines_.data();
  module_ = runner.load(&code_);
}

void Sample::run_items(void* const* parameters, int64_t first, int64_t end, void* local) {
  Part& part = *static_cast<Part*>(parameters[0]);
  const auto run = [&](int64_t from, int64_t to, int64_t offset) {
    if (from < to) part.routine.function(part.parameters.data(), from + offset, to + offset, local);
  };
  const double start_us = opsmith_microseconds();
  run(first, std::min(end, part.count), part.first);
  run(std::max(first, part.count), end, part.items - part.first - 2 * part.count);
  part.busy_us += opsmith_microseconds() - start_us;
}

void Sample::run(const Addresses& addresses) {
  opsmith_executor* executor = runner_.executor();
  for (int at = 0; at < parts_.size(); ++at) {
    Part& part = parts_[at];
    part.parameters = task_->parameters(part.index, addresses);
    part.busy_us = 0;
    void* const parameter = &part;
    const int64_t sampled = std::min(2 * part.count, part.items);
    require(executor->launch(executor, module_.get(), at, sampled, &parameter, runner_.stream()));
  }
}

// A few items of different lengths leave threads idle as a whole call would not, so it is their
// busy time that is scaled up.
double Sample::whole_us() const {
  double total = 0;
  for (const Part& part : parts_) {
    const int64_t items = part.items;
    total += part.busy_us / part.share * ceil_div(items, task_->code().target.threads) / items;
  }
  return total;
}

double Sample::share() const {
  double spent_us = 0;
  for (const Part& part : parts_)
    spent_us += part.busy_us / std::min<int64_t>(part.items, task_->code().target.threads);
  return spent_us / whole_us();
}

bool Sample::wrote(double share) {
  if (share == 0) return false;
  if (parts_.size() != 1) return true;
  Part& part = parts_.front();
  if (share < part.share / 4) return false;
  part.share = share;
  return true;
}

Schedule with_fine_items(const Definition& definition, Schedule schedule, const Target& target) {
  for (KernelSchedule& kernel : schedule.kernels) {
    int64_t items = 1;
    for (Loop& loop : kernel.loops) {
      if (loop.kind != LoopKind::parallel) {
        const bool even = target.threads == 1 || items >= kEvenItemsPerThread * target.threads;
        if (loop.kind != LoopKind::serial || items >= kFineItems || !even) break;
        loop.kind = LoopKind::parallel;
        if (check(definition, schedule, target)) {
          loop.kind = LoopKind::serial;
          break;
        }
      }
      items *= loop.extent;
    }
  }
  return schedule;
}

}  // namespace opsmith
