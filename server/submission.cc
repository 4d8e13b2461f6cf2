#include "server/submission.h"

#include <google/protobuf/util/message_differencer.h>

#include "compiler/base/error.h"
#include "compiler/codegen/targets.h"
#include "compiler/lower/placement.h"
#include "driver/samples.h"
#include "driver/workload.h"
#include "server/limits.h"
#include "store/text.h"
#include "tuner/strategy.h"

namespace opsmith {
namespace {

constexpr double kDefaultTimeoutSeconds = 20;
constexpr double kMostSeconds = 1e9;

void require_range(const char* name, double value) {
  if (value >= 0 && value <= kMostSeconds) return;
  throw InputError("{} must be between 0 and {}, not {}", name, kMostSeconds, value);
}

void require_size(const char* subject, size_t bytes, size_t limit) {
  if (bytes <= limit) return;
  throw InputError("{} may hold {} bytes, not {}", subject, limit, bytes);
}

// Options that mean the same become equal, so that repeating a command finds its job.
void normalise(v1::JobOptions& options) {
  require_range("threads", options.threads());
  require_range("trials", static_cast<double>(options.trials()));
  require_range("seconds", options.seconds());
  require_range("timeout_seconds", options.timeout_seconds());
  if (options.timeout_seconds() == 0) options.set_timeout_seconds(kDefaultTimeoutSeconds);
  if (options.strategy().empty()) options.set_strategy(strategy_names().front());
  make_strategy(options.strategy(), {});
  if (options.target().empty()) options.set_target("cpu");
  if (options.target() != "cpu" && options.target() != "cuda") {
    options.set_target(parse_target(options.target()).name());
  }
  if (options.target().starts_with("cpu")) {
    options.clear_tf32();
  } else {
    options.clear_threads();
  }
}

void require_room(const Task& task) {
  const int64_t bytes = bytes_in_use(task.definition);
  if (bytes <= kMostTaskBytes) return;
  throw InputError("a task's tensors may hold {} GiB, and those of this one hold {:.1f}: {}",
                   kMostTaskBytes >> 30, bytes / 0x1p30, task.text);
}

// A task that is there already, as another's sample perhaps, is tuned once.
void add_task(v1::Job& job, const Task& task, int count, const v1::Sample* sample = nullptr) {
  if (std::ranges::count(job.tasks(), task.text, &v1::TaskProgress::task) > 0) return;
  require_room(task);
  v1::TaskProgress& progress = *job.add_tasks();
  progress.set_task(task.text);
  progress.set_count(count);
  progress.set_operations(operation_count(task.plain));
  if (sample) *progress.mutable_sample() = *sample;
}

void add_samples(v1::Job& job, const Task& task, int count, const Typical& typical) {
  const Backend backend = job.options().target().starts_with("cpu") ? Backend::cpu : Backend::cuda;
  for (const RangeSample& sample : samples_of(task, typical, backend)) {
    v1::Sample message;
    message.set_of(task.text);
    message.mutable_extents()->insert(sample.extents.begin(), sample.extents.end());
    message.set_weight(sample.weight);
    add_task(job, sample.task, count, &message);
  }
}

}  // namespace

v1::Job plan_job(v1::Workload workload, const v1::JobOptions& asked) {
  // A string field must stay UTF-8, which parts that came as bytes need not be.
  if (!workload.has_onnx()) source_of(workload) = valid_utf8(source_of(workload));
  require_size("a workload's name", workload.name().size(), kLongestNameBytes);
  require_size("the name of the rules", workload.rules_name().size(), kLongestNameBytes);
  require_size("a job's options", asked.ByteSizeLong(), kLargestOptionsBytes);
  v1::Job job;
  job.set_state(v1::Job::WAITING);
  job.set_name(shortened(workload.has_expression() ? workload.expression() : workload.name(),
                         kLongestNameBytes));
  job.set_timeout_given(asked.timeout_seconds() > 0);
  v1::JobOptions& options = *job.mutable_options() = asked;
  normalise(options);

  Workload given = from_message(std::move(workload));
  const Typical typical = given.typical;
  const Partition steps = load_partition(std::move(given), [&](const std::string& notice) {
    job.add_notices(shortened(valid_utf8(notice), kLongestNameBytes));
  });
  const WorkloadTasks chosen = tasks_of(steps, {options.ops().begin(), options.ops().end()});
  for (size_t at = 0; at < chosen.tasks.size(); ++at) {
    const Task& task = chosen.tasks[at];
    has_ranges(task) ? add_samples(job, task, chosen.counts[at], typical)
                     : add_task(job, task, chosen.counts[at]);
  }
  if (job.tasks().empty()) throw InputError("the workload computes nothing that could be tuned");
  const Weights weights = weights_of(options.ops().empty() ? chosen : tasks_of(steps));
  job.set_weight_bytes(weights.bytes);
  job.set_matrix_vector(weights.matrix_vector);
  return job;
}

bool is_same_work(const v1::Job& a, const v1::Job& b) {
  const auto same_task = [](const v1::TaskProgress& x, const v1::TaskProgress& y) {
    return x.task() == y.task() && x.count() == y.count() &&
           google::protobuf::util::MessageDifferencer::Equals(x.sample(), y.sample());
  };
  return std::equal(a.tasks().begin(), a.tasks().end(), b.tasks().begin(), b.tasks().end(),
                    same_task) &&
         google::protobuf::util::MessageDifferencer::Equals(a.options(), b.options());
}

}  // namespace opsmith
