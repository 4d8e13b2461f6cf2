#include <fmt/core.h>

#include "compiler/base/cache.h"
#include "compiler/codegen/targets.h"
#include "compiler/execute/peak.h"
#include "compiler/execute/sample.h"
#include "compiler/lower/placement.h"
#include "schedules/sample.h"
#include "store/status.h"
#include "tuner/playoff.h"
#include "worker/measurer.h"
#include "worker/work.h"

namespace opsmith {
namespace {

// Fewer never take long, whatever a busy machine makes of the baseline's time.
constexpr double kFewestOperationsInALongCall = 1e8;
// Limits of what is kept for later leases.
constexpr int64_t kCachedTasks = 256;
constexpr int64_t kCachedCodes = 512;
constexpr int64_t kCachedTensorBytes = 512 << 20;
constexpr int64_t kCachedBenches = 64;

class DeviceMeasurer : public Measurer {
 public:
  explicit DeviceMeasurer(const std::string& name) : device_(open_device(name)) {}

  Machine machine() const override {
    Machine machine{.cores = open_device("cpu").target.threads,
                    .gpu = device_.target.backend == Backend::cuda ? device_.ordinal : -1};
    machine.hello.set_target(device_.target.name());
    machine.hello.set_device(device_.model);
    machine.hello.set_threads(device_.target.threads);
    machine.hello.set_limits(device_.limits);
    machine.hello.set_has_wgmma(device_.target.has_wgmma);
    machine.hello.set_has_mixed_wgmma(device_.target.has("mixed_wgmma"));
    v1::Caches& caches = *machine.hello.mutable_caches();
    caches.set_first(device_.target.caches.first);
    caches.set_second(device_.target.caches.second);
    caches.set_last(device_.target.caches.last);
    return machine;
  }

  Compiled compile(const v1::Lease& lease) override {
    const auto work = std::make_shared<Work>(Work{lease});
    work->target = attempt(status::kUnsupported, [&] { return target_of(lease.conditions()); });
    work->key = fmt::format("{} {} {} {}", work->target.name(), work->target.threads,
                            work->target.allow_tf32, lease.task());
    attempt(status::kCompileError, [&] { compile_all(*work); });
    const auto limits = std::make_shared<v1::Result>();
    const auto run = [this, work, limits] {
      return attempt(status::kRunError, [&] {
        v1::Result result =
            work->lease.has_playoff() ? run_entrants(*work, proven_) : run_trial(*work);
        result.MergeFrom(*limits);
        return result;
      });
    };
    const auto prepare = [this, work, limits] {
      if (work->lease.measure_limits()) *limits = limits_of(work->target);
      attempt(status::kBaselineError, [&] { find_bench(*work); });
      // It was compiled before its calls were known to be long.
      if (work->samples.empty() && *work->call_us > 0)
        attempt(status::kCompileError, [&] { compile_all(*work); });
    };
    return {prepare, run};
  }

 private:
  Target target_of(const v1::Conditions& conditions) const {
    Target target = parse_target(conditions.target(), conditions.threads());
    target.allow_tf32 = conditions.tf32();
    keep_loadable(target, device_.target);
    std::string lack;
    if (target.backend == Backend::cpu) {
      lack = missing_host_features(target);
    } else if (target.compute_capability > device_.target.compute_capability) {
      lack = target.arch;
    }
    if (lack.empty()) return target;
    throw std::runtime_error(
        fmt::format("{} cannot run code for {}: it lacks {}", device_.model, target.name(), lack));
  }

  // Empty if they cannot be measured, which is no candidate's fault.
  v1::Result limits_of(const Target& target) const {
    try {
      v1::Result limits;
      limits.set_peak_gflops(measure_peak_gflops(target, device_));
      limits.set_bandwidth_gbs(measure_bandwidth_gbs(target, device_));
      return limits;
    } catch (const std::exception&) {
      return {};
    }
  }

  Code code_for(const Work& work, const std::string& schedule) {
    return codes_.get(work.key + schedule, 1, [&] {
      return compile_task(*work.task, parse_schedule(schedule), work.target, device_);
    });
  }

  void compile_all(Work& work) {
    const std::string& text = work.lease.task();
    work.task = tasks_.get(text, 1, [&] { return std::make_shared<const Task>(parse_task(text)); });
    work.call_us =
        long_calls_.get(work.key, 1, [] { return std::make_shared<std::atomic<double>>(0); });
    const bool is_long = *work.call_us > 0;
    work.codes.clear();
    for (const std::string& schedule : work.lease.schedules()) {
      Code whole;
      Code sample;
      try {
        if (is_long) {
          sample = code_for(work, to_json(with_fine_items(work.task->definition,
                                                          parse_schedule(schedule), work.target)));
        }
        if (!is_long || work.lease.has_playoff()) whole = code_for(work, schedule);
      } catch (const std::exception&) {
        if (!work.lease.has_playoff()) throw;
      }
      work.codes.push_back(whole);
      if (is_long) work.samples.push_back(sample);
    }
    if (work.codes.empty()) throw std::runtime_error("the lease has no schedule");
  }

  void find_bench(Work& work) {
    const Definition& definition = work.task->definition;
    const int64_t bytes = kCachedTensorBytes / kCachedBenches + bytes_in_use(definition);
    work.bench = benches_.get(work.key, bytes, [&] {
      const Code baseline = code_for(work, to_json(baseline_schedule(definition, work.target)));
      return std::make_shared<Bench>(*work.task, baseline, device_);
    });
    if (*work.call_us == 0 && work.target.backend == Backend::cpu &&
        work.bench->baseline_us() > kLongCallUs &&
        operation_count(definition) >= kFewestOperationsInALongCall)
      *work.call_us = work.bench->baseline_us();
  }

  Device device_;
  Cache<const Task> tasks_{kCachedTasks};
  Cache<const CompiledTask> codes_{kCachedCodes};
  Cache<std::atomic<double>> long_calls_{kCachedTasks};
  Cache<bool> proven_{kCachedCodes};
  Cache<Bench> benches_{kCachedTensorBytes};
};

}  // namespace

std::unique_ptr<Measurer> make_device_measurer(const std::string& device) {
  return std::make_unique<DeviceMeasurer>(device);
}

}  // namespace opsmith
