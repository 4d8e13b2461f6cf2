#include "client/job_report.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>

#include "client/table.h"
#include "compiler/base/error.h"
#include "driver/samples.h"
#include "server/totals.h"
#include "tuner/task_search.h"

namespace opsmith {
namespace {

constexpr double kSecondsBetweenLines = 1;
constexpr double kLongestBar = 30;

std::string speed_up(double default_us, double best_us) {
  return default_us > 0 && best_us > 0 ? fmt::format("{:.2f}x", default_us / best_us) : "-";
}

// A terminal gets one line that changes, and anything else a line now and then.
class Progress {
 public:
  ~Progress() { clear(); }

  void show(const v1::Job& job) {
    for (; notices_shown_ < job.notices_size(); ++notices_shown_) {
      clear();
      fmt::print(stderr, "{}\n", job.notices(notices_shown_));
    }
    if (job.has_conditions() && !std::exchange(introduced_, true)) introduce(job);
    if (job.state() == v1::Job::WAITING && !job.message().empty() && job.message() != message_) {
      clear();
      fmt::print(stderr, "job {}: {}\n", job.id(), one_line(job.message()));
    }
    message_ = job.message();
    if (job.state() != v1::Job::RUNNING || (!terminal_ && job.seconds() < next_line_)) return;
    next_line_ = job.seconds() * 1.05 + kSecondsBetweenLines;
    clear();
    fmt::print(stderr, "{:5.1f} s  {} trials  gain {:.2f}x{}", job.seconds(), trials_spent(job),
               totals_of(job).gain, terminal_ ? "" : "\n");
  }

 private:
  void clear() const {
    if (terminal_) std::fputs("\r\x1b[K", stderr);
  }

  static void introduce(const v1::Job& job) {
    const v1::Conditions& conditions = job.conditions();
    const auto counted = [](int count, const char* noun) {
      return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
    };
    const bool cpu = conditions.target().starts_with("cpu");
    fmt::print(
        stderr, "job {}: {} for {} on {}{}{}{}\n", job.id(), counted(job.tasks_size(), "task"),
        conditions.target(), one_line(conditions.device()),
        cpu ? ", " + counted(conditions.threads(), "thread") : "",
        conditions.tf32() ? ", TF32" : "", conditions.cold_weights() ? ", cold weights" : "");
  }

  const bool terminal_ = isatty(STDERR_FILENO);
  int notices_shown_ = 0;
  bool introduced_ = false;
  std::string message_;
  double next_line_ = kSecondsBetweenLines;
};

std::string nearness(const v1::TaskProgress& task) {
  return task.limit().empty() ? "-"
                              : fmt::format("{:.0f}% of {}", 100 * task.of_limit(), task.limit());
}

// The limits are measured only in a longer job.
void print_with_limits(std::vector<Row> rows, const v1::Job& job) {
  const ptrdiff_t column = std::ranges::find(rows.front(), ">limit") - rows.front().begin();
  for (Row& row : rows) {
    if (job.peak_gflops() == 0) row.erase(row.begin() + column);
  }
  print_table(std::move(rows));
}

void plot_speeds(const TaskGroup& samples, const v1::Job& job) {
  const auto gflops = [](const v1::TaskProgress* task) {
    return task->best_us() > 0 ? 1e-3 * task->operations() / task->best_us() : 0;
  };
  const double most = gflops(std::ranges::max(samples, {}, gflops));
  if (most == 0) return;
  fmt::print("\n{}\n", one_line(samples.front()->sample().of()));
  std::vector<Row> rows = {
      {"extents", ">trials", ">default", ">best", ">gain", ">limit", ">GFLOP/s", ""}};
  for (const v1::TaskProgress* task : samples) {
    const auto& extents = task->sample().extents();
    rows.push_back({text_of({extents.begin(), extents.end()}), std::to_string(task->trials()),
                    readable_time(task->default_us()), readable_time(task->best_us()),
                    speed_up(task->default_us(), task->best_us()), nearness(*task),
                    task->best_us() > 0 ? fmt::format("{:.1f}", gflops(task)) : "-",
                    std::string(std::lround(kLongestBar * gflops(task) / most), '#')});
  }
  print_with_limits(std::move(rows), job);
}

void print_results(const v1::Job& job) {
  const std::vector<TaskGroup> groups = groups_of(job);
  std::vector<Row> rows = {
      {">count", ">trials", ">default", ">best", ">gain", ">limit", "template", "task"}};
  for (const TaskGroup& group : groups) {
    const v1::TaskProgress& task = *group.back();
    int64_t trials = 0;
    for (const v1::TaskProgress* each : group) trials += each->trials();
    const bool ranged = task.has_sample();
    const Totals times = ranged ? totals_of(group) : Totals{task.default_us(), task.best_us()};
    rows.push_back({std::to_string(task.count()), std::to_string(trials),
                    readable_time(times.default_us), readable_time(times.best_us),
                    speed_up(times.default_us, times.best_us), ranged ? "" : nearness(task),
                    task.has_best() ? task.best().template_name() : "-",
                    ranged ? task.sample().of() : task.task()});
    if (!ranged && !task.changes().empty())
      rows.emplace_back(rows.front().size()).back() = "changed: " + task.changes();
  }
  if (groups.size() > 1) {
    const Totals totals = totals_of(job);
    rows.push_back({"", std::to_string(job.trials()), readable_time(totals.default_us),
                    readable_time(totals.best_us), speed_up(totals.default_us, totals.best_us), "",
                    "", "in all"});
  }
  print_with_limits(std::move(rows), job);
  for (const TaskGroup& group : groups) {
    if (group.front()->has_sample()) plot_speeds(group, job);
  }
}

void print_remarks(const v1::Job& job) {
  int untried = 0;
  for (const v1::TaskProgress& task : job.tasks()) {
    untried += task.note().empty() && task.best_us() == 0;
    // Small samples have few schedules, which is no news.
    if (!task.note().empty() && !(task.has_sample() && task.note() == kExhaustedNote))
      fmt::print(stderr, "{}: {}\n", one_line(task.task()), task.note());
  }
  if (untried > 0 && job.state() == v1::Job::DONE) {
    fmt::print(stderr, "the budget ran out before {} of the tasks had a trial\n", untried);
  }
  std::vector<std::string> causes;
  for (const auto& [status, count] : job.failures()) {
    causes.push_back(fmt::format("{} {}", count, status));
  }
  if (!causes.empty()) {
    std::ranges::sort(causes);
    fmt::print(stderr, "failed trials: {}. The first: {}\n", fmt::join(causes, ", "),
               job.first_failure());
  }
  if (job.state() == v1::Job::DONE && !job.message().empty()) {
    fmt::print(stderr, "job {}: {}\n", job.id(), one_line(job.message()));
  }
  fmt::print(stderr, "job {} {}: {} trials in {:.1f} s\n", job.id(), state_name(job.state()),
             job.trials(), job.seconds());
}

}  // namespace

std::string trials_spent(const v1::Job& job) {
  const int64_t budget = job.options().trials();
  return budget > 0 ? fmt::format("{}/{}", job.trials(), budget) : std::to_string(job.trials());
}

v1::Job follow_job(Connection& connection, int64_t job, const std::function<bool()>& stopped) {
  Progress progress;
  return connection.watch(job, [&](const v1::Job& update) { progress.show(update); }, stopped);
}

void report_job(const v1::Job& job, bool json) {
  if (job.state() == v1::Job::REFUSED) throw InputError(job.message());
  print_remarks(job);
  json ? fmt::print("{}\n", json_of(job)) : print_results(job);
  if (job.state() == v1::Job::DONE) return;
  throw std::runtime_error(job.state() == v1::Job::CANCELLED ? "the job was cancelled"
                                                             : job.message());
}

}  // namespace opsmith
