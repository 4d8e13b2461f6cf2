#include "driver/check.h"

#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <utility>

#include "compiler/base/error.h"
#include "compiler/base/text.h"
#include "driver/probe.h"
#include "schedules/ranges.h"
#include "schedules/sample.h"
#include "tuner/parallel.h"

namespace opsmith {
namespace {

constexpr double kReferenceBudget = 1e7;

// A kernel that touches a guard page takes this process with it, so its last words name the kernel.
// The emulator runs one on each thread; a CPU runs one at a time, on threads of its own.
class Suspect {
 public:
  explicit Suspect(const std::string& name) : words_("opsmith: a kernel crashed: " + name + "\n") {
    latest = own = &words_;
    std::signal(SIGSEGV, confess);
  }
  ~Suspect() { latest = own = nullptr; }

 private:
  static void confess(int signal) {
    const std::string* words = own != nullptr ? own : latest.load();
    if (words != nullptr && write(STDERR_FILENO, words->data(), words->size()) > 0) _exit(1);
    std::signal(signal, SIG_DFL);
  }

  static inline thread_local const std::string* own = nullptr;
  static inline std::atomic<const std::string*> latest = nullptr;
  std::string words_;
};

std::string options_for(const std::string& template_name, const Config& config) {
  std::vector<std::string> pins;
  for (const auto& [knob, value] : config) pins.push_back(knob + "=" + value);
  return fmt::format("--template {}{}{}", template_name, pins.empty() ? "" : " --config ",
                     fmt::join(pins, ","));
}

// The default, and `count` others.
std::vector<Candidate> candidates_of(const PinnedSpace& pinned, int count, uint64_t seed) {
  std::vector<Candidate> candidates = random_candidates(pinned.space, count + 1, seed, pinned.pins);
  Candidate standard = pinned.candidate({});
  std::erase_if(candidates, [&](const Candidate& candidate) {
    return candidate.schedule == standard.schedule || !pinned.allows(candidate.config);
  });
  if (candidates.size() > count) candidates.pop_back();
  if (!standard.rejection) candidates.insert(candidates.begin(), std::move(standard));
  return candidates;
}

// A schedule, and for a task with ranges the extents to verify it at.
struct Case {
  Choice choice;
  std::vector<Extents> probes = {{}};
};

// Compiles one task's candidates on every core, and runs them on one device.
class Checker {
 public:
  Checker(const Task& task, const Target& target, const Device& device)
      : task_(task),
        target_(target),
        device_(device),
        cores_(open_device("cpu").target.threads),
        lanes_(device.emulated ? cores_ : 1) {}

  std::vector<CheckedSchedule> check(const std::vector<Case>& cases) {
    std::vector<CheckedSchedule> verdicts(cases.size());
    parallel_for(cases.size(), cores_, [&](size_t index) {
      const auto& [choice, probes] = cases[index];
      CheckedSchedule& verdict = verdicts[index];
      verdict = {choice.config, options_for(choice.template_name, choice.config), choice.sample};
      // A schedule is not wrong because the machine failed.
      try {
        verdict.fault = verify(compile_task(task_, choice.schedule, target_, device_), probes,
                               one_line(task_.text) + " " + verdict.options);
      } catch (const WrongBaseline&) {
        throw;
      } catch (const DeviceFault&) {
        throw;
      } catch (const std::bad_alloc&) {
        throw;
      } catch (const std::system_error&) {
        throw;
      } catch (const std::exception& error) {
        verdict.fault = error.what();
      }
    });
    return verdicts;
  }

 private:
  struct Lane {
    std::mutex busy;
    std::map<Extents, Probe> probes;
  };

  std::optional<std::string> verify(const std::shared_ptr<const CompiledTask>& code,
                                    const std::vector<Extents>& probes, const std::string& name) {
    // The emulator has a lane for each thread, so one is free.
    size_t lane = 0;
    while (lanes_.size() > 1 && !lanes_[lane].busy.try_lock()) lane = (lane + 1) % lanes_.size();
    if (lanes_.size() == 1) lanes_[0].busy.lock();
    const std::lock_guard lock(lanes_[lane].busy, std::adopt_lock);
    if (lost_) throw DeviceFault(*lost_);
    try {
      for (const Extents& extents : probes) {
        const Suspect suspect(extents.empty() ? name : name + " at " + text_of(extents));
        Probe& probe =
            lanes_[lane]
                .probes.try_emplace(extents, task_, extents, target_, device_, kReferenceBudget)
                .first->second;
        if (std::optional<std::string> wrong = probe.verify(code, true)) return wrong;
      }
      return std::nullopt;
    } catch (const DeviceFault& fault) {
      lost_ = fmt::format("{}: {}", name, fault.what());
      throw DeviceFault(*lost_);
    }
  }

  const Task& task_;
  const Target& target_;
  const Device& device_;
  size_t cores_;
  std::vector<Lane> lanes_;
  // Later kernels fail too, through no fault of their own.
  std::optional<std::string> lost_;
};

}  // namespace

Device device_to_check(const Target& target, bool emulate) {
  if (target.backend == Backend::cpu) {
    require(!emulate, "--emulate needs a CUDA target");
    return open_device("cpu");
  }
  if (emulate) return emulated_device(target);
  try {
    const Device gpu = open_device("cuda");
    const bool fits = gpu.target.compute_capability >= target.compute_capability &&
                      gpu.target.shared_bytes_per_block >= target.shared_bytes_per_block;
    return fits ? gpu : emulated_device(target);
  } catch (const NoDevice&) {
    return emulated_device(target);
  }
}

void check_task(const Task& task, const std::vector<PinnedSpace>& spaces, const Target& target,
                const Device& device, int samples, uint64_t seed, const CheckVisitor& report) {
  Checker checker(task, target, device);
  for (const PinnedSpace& pinned : spaces) {
    const std::string& name = pinned.space.name();
    std::vector<Case> cases;
    for (const Candidate& candidate : candidates_of(pinned, samples, seed))
      cases.push_back(
          {{.schedule = candidate.schedule, .template_name = name, .config = candidate.config}});
    require(!cases.empty(), "no {} schedule with that --config fits the target", name);
    report(name, checker.check(cases));
  }
}

void check_ranged_task(const Task& task, const std::vector<RangeSample>& points,
                       std::span<const std::vector<PinnedSpace>> spaces,
                       const std::vector<Choice>& variants, const Target& target,
                       const Device& device, int samples, uint64_t seed,
                       const CheckVisitor& report) {
  const std::vector<Extents> probes = probes_of(task.definition);
  std::map<std::string, std::vector<Case>> by_template;
  for (size_t at = 0; at < points.size(); ++at) {
    // The larger have more knobs, and take what does not divide.
    const int share = static_cast<int>((samples + at) / points.size());
    for (const PinnedSpace& pinned : spaces[at]) {
      const std::string& name = pinned.space.name();
      std::vector<Case>& cases = by_template[name];
      for (const Candidate& fixed : candidates_of(pinned, share, seed + at)) {
        const Candidate ranged =
            range_schedule(task.definition, target, points[at].extents, name, fixed.config);
        const auto is_same = [&](const Case& old) {
          return old.choice.schedule == ranged.schedule;
        };
        if (ranged.rejection || std::ranges::any_of(cases, is_same)) continue;
        cases.push_back({{.schedule = ranged.schedule,
                          .template_name = name,
                          .config = fixed.config,
                          .sample = points[at].extents},
                         probes});
      }
    }
  }
  Checker checker(task, target, device);
  for (const auto& [name, cases] : by_template) report(name, checker.check(cases));
  std::vector<Case> cases;
  for (int64_t above = -1; const Choice& variant : variants)
    cases.push_back(
        {variant, probes_of(task.definition, std::exchange(above, variant.up_to), variant.up_to)});
  report("variants", checker.check(cases));
}

}  // namespace opsmith
