#include "client/variant_check.h"

#include <fmt/core.h>

#include <chrono>

#include "client/interrupt.h"
#include "client/options.h"
#include "compiler/base/text.h"
#include "compiler/codegen/targets.h"
#include "driver/probe.h"
#include "driver/records.h"
#include "driver/variants.h"
#include "server/time_limits.h"
#include "server/totals.h"
#include "store/status.h"
#include "worker/child.h"
#include "worker/supervisor.h"

namespace opsmith {
namespace {

constexpr const char* kCommand = "verify-variants";
constexpr int kMostRounds = 8;
// The baseline's sums are sampled less than in a trial, since there are many.
constexpr double kReferenceBudget = 1e6;

class VariantMeasurer : public Measurer {
 public:
  explicit VariantMeasurer(const std::string& device)
      : machine_(make_device_measurer(device)->machine()), device_(open_device(device)) {}

  Machine machine() const override { return machine_; }

  Compiled compile(const v1::Lease& lease) override {
    const auto target = std::make_shared<Target>(target_of(lease.conditions()));
    keep_loadable(*target, device_.target);
    const auto probes = std::make_shared<std::list<Probe>>();
    std::shared_ptr<const CompiledTask> code;
    attempt(status::kCompileError, [&] {
      const Task task = parse_task(lease.task());
      code = compile_task(task, parse_schedule(lease.schedules(0)), *target, device_);
      for (const v1::Extents& probe : lease.probes()) {
        probes->emplace_back(task, Extents(probe.values().begin(), probe.values().end()), *target,
                             device_, kReferenceBudget);
      }
    });
    const auto run = [target, probes, code] {
      // Hostile inputs take many calls, so only the smallest probe has them.
      for (bool is_first = true; !probes->empty(); probes->pop_front(), is_first = false) {
        const auto fault =
            attempt(status::kBaselineError, [&] { return probes->front().verify(code, is_first); });
        if (fault) throw LeaseFailure(status::kWrongResult, *fault);
      }
      return v1::Result();
    };
    return {[] {}, run};
  }

 private:
  Machine machine_;
  Device device_;
};

v1::Lease lease_for(const v1::Job& job, const Task& task, const Choice& variant, int64_t above) {
  v1::Lease lease;
  lease.set_task(task.text);
  *lease.mutable_conditions() = job.conditions();
  lease.add_schedules(to_json(variant.schedule));
  for (const Extents& extents : probes_of(task.definition, above, variant.up_to))
    lease.add_probes()->mutable_values()->insert(extents.begin(), extents.end());
  TimeLimits(job, task.text).apply_to_probes(lease);
  return lease;
}

// Whether the failure is the variant's, and not the machine's or the baseline's.
bool is_its_fault(const std::string& failure) {
  return failure == status::kWrongResult || failure == status::kCrash ||
         failure == status::kDeviceFault;
}

WorkloadTasks tasks_with_ranges(const v1::Job& job) {
  WorkloadTasks workload;
  for (const TaskGroup& group : groups_of(job)) {
    if (!group.front()->has_sample()) continue;
    workload.tasks.push_back(parse_task(group.front()->sample().of()));
    workload.counts.push_back(group.front()->count());
  }
  return workload;
}

// Runs each lease once, however often it is asked for.
class Verifier {
 public:
  explicit Verifier(const std::string& device) : child_({"/proc/self/exe", kCommand, device}) {}

  const v1::Hello& hello() const { return child_.hello(); }

  // Returns the number by which `wait` gives its result.
  size_t start(v1::Lease lease) {
    const auto [entry, is_new] = numbers_.try_emplace(lease.ShortDebugString(), numbers_.size());
    lease.set_id(entry->second);
    if (is_new) child_.submit(std::move(lease));
    return entry->second;
  }

  const v1::Result& wait(size_t number) {
    while (!results_.contains(number)) {
      if (is_interrupted()) throw std::runtime_error("interrupted while verifying the variants");
      for (const v1::Result& result : child_.poll()) results_[result.lease()] = result;
    }
    return results_[number];
  }

 private:
  Supervisor child_;
  std::map<std::string, size_t> numbers_;
  std::map<size_t, v1::Result> results_;
};

}  // namespace

void verify_variants(const v1::Job& job, const Typical& typical, const std::string& device,
                     LogSource& log, const std::function<void(const v1::Trial&)>& reject) {
  const WorkloadTasks workload = tasks_with_ranges(job);
  if (workload.tasks.empty() || job.state() != v1::Job::DONE) return;
  std::optional<Verifier> child;
  try {
    child.emplace(device);
  } catch (const std::runtime_error&) {
    // The child found no such device.
    if (reject) throw;
  }
  const v1::Conditions& conditions = job.conditions();
  if (!child || child->hello().device() != conditions.device() ||
      child->hello().target() != job.worker_target()) {
    return print_notice("the variants were not verified, because the job's device is not here");
  }
  Lookup lookup{.target = target_of(job),
                .device_at_hand = conditions.device(),
                .log = &log,
                .log_name = "the log",
                .tell = [](const std::string&) {},
                .typical = typical,
                .cold_weights = conditions.cold_weights()};
  keep_loadable(lookup.target, child->hello().has_wgmma(), child->hello().has_mixed_wgmma());

  const auto began = std::chrono::steady_clock::now();
  for (int round = 0; round < kMostRounds; ++round) {
    const std::vector<Choice> choices = choose_schedules(workload, lookup);
    std::vector<std::tuple<const Task*, const Choice*, size_t>> started;
    int probes = 0;
    for (size_t at = 0; at < choices.size(); ++at) {
      for (int64_t above = -1; const Choice& variant : choices[at].variants) {
        const v1::Lease lease =
            lease_for(job, workload.tasks[at], variant, std::exchange(above, variant.up_to));
        probes += lease.probes_size();
        started.emplace_back(&workload.tasks[at], &variant, child->start(lease));
      }
    }
    bool all_right = true;
    for (const auto& [task, variant, number] : started) {
      const v1::Result& result = child->wait(number);
      if (result.status() == status::kOk) continue;
      const std::string fault =
          fmt::format("the variant from {} of {} failed with {}: {}", text_of(variant->sample),
                      one_line(task->text), result.status(), result.message());
      if (!reject || !is_its_fault(result.status())) throw std::runtime_error(fault);
      print_notice(fault + "; it is never compiled");
      reject(wrong_result_of(*task, *variant, lookup.target, conditions, result.message()));
      all_right = false;
    }
    if (!all_right) continue;
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - began;
    return print_notice(fmt::format("verified {} variant{} at {} extents in {:.1f} s",
                                    started.size(), started.size() == 1 ? "" : "s", probes,
                                    spent.count()));
  }
  throw std::runtime_error("one variant after another has failed; do not compile these ranges");
}

void add_variant_check_command(Command& program) {
  const auto device = std::make_shared<std::string>();
  Command child = program.hidden_subcommand(kCommand);
  child.argument("DEVICE", *device, "");
  child.action([device] { run_child([&] { return std::make_unique<VariantMeasurer>(*device); }); });
}

}  // namespace opsmith
