#include "compiler/execute/bench.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/base/cache.h"
#include "compiler/execute/examination.h"
#include "compiler/execute/inputs.h"
#include "compiler/execute/timing.h"
#include "compiler/lower/placement.h"

namespace opsmith {
namespace {

using Code = std::shared_ptr<const CompiledTask>;

// The shares of the reference's budget for one candidate, and for a sample of hostile inputs.
constexpr double kCandidateShare = 0.1;
constexpr double kHostileShare = 0.02;
constexpr double kMostHostileBudget = 1e6;
// A larger task's hostile inputs are made again when needed.
constexpr int64_t kMostKeptBytes = 1 << 20;
// Candidates with this many different sets of temporaries can be sampled without a whole call.
constexpr int64_t kKeptTemporaries = 2;
// A baseline with more operations runs only once.
constexpr double kMostRepeatedOperations = 4e9;

// Programs with the same text here are likely to leave the same values in their temporaries.
std::string temporaries_of(const Program& program) {
  std::set<int> ids;
  for (const Routine& routine : program.routines)
    ids.insert(routine.parameters.begin(), routine.parameters.end());
  std::string text;
  for (const int id : ids) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.role == Role::temporary) text += fmt::format("{} {} ", id, to_string(buffer.type));
  }
  return text;
}

void require_right_baseline(const std::optional<std::string>& fault) {
  if (fault) throw WrongBaseline(*fault);
}

}  // namespace

struct Bench::State {
  State(const Task& task, Code baseline, const Device& device, double budget, Extents extents)
      : task(task),
        extents(std::move(extents)),
        target(baseline->target),
        budget(budget),
        runner(device, target),
        baseline(std::move(baseline)),
        friendly(this->task, this->target, runner, Inputs::friendly, seeded_operands(task)) {}

  // Loading packs the weights, so these stay loaded until a later call leaves them out.
  std::vector<std::shared_ptr<LoadedTask>> load(const std::vector<Code>& codes) {
    samples.clear();
    std::erase_if(loaded, [&](const auto& entry) {
      return std::find(codes.begin(), codes.end(), entry.first) == codes.end();
    });
    std::vector<std::shared_ptr<LoadedTask>> tasks;
    for (const Code& code : codes) {
      if (!loaded.contains(code))
        loaded.emplace(code, std::make_shared<LoadedTask>(runner, code, friendly.addresses(),
                                                          Temporaries(), extents));
      tasks.push_back(loaded.at(code));
    }
    return tasks;
  }

  // What the temporaries of a loaded task hold after a right call, if that is known.
  std::shared_ptr<Temporaries> known_temporaries(const Code& code) {
    const std::string key = temporaries_of(code->program);
    const auto none = [] { return std::make_shared<Temporaries>(); };
    return key.empty() ? nullptr : temporaries.get(key, 1, none);
  }

  // A sample that fails may only have read another candidate's leftovers, so a whole call decides.
  Verdict add_sample(const Code& code, double share) {
    const double allowance = budget * kCandidateShare;
    const std::shared_ptr<Temporaries> known = known_temporaries(code);
    const auto sample_on = [&](const Temporaries& shared) {
      return std::make_unique<Sample>(
          runner, std::make_shared<LoadedTask>(runner, code, friendly.addresses(), shared), share);
    };
    std::unique_ptr<Sample> sample;
    if (!known || !known->empty()) sample = sample_on(known ? *known : Temporaries());
    const bool passed = sample && friendly.passes(*sample, allowance);
    if (!passed) {
      sample.reset();
      if (known) known->clear();
      sample = sample_on({});
      if (auto fault = friendly.verify(sample->task(), allowance)) return {std::move(fault)};
      if (known) *known = sample->task().temporaries();
    }
    const Sample& kept = *(samples[code] = std::move(sample));
    if (passed) return {std::nullopt, kept.whole_us(), kept.share()};
    return {std::nullopt, friendly.call_us()};
  }

  // The code as `load` left it, unless the examination has other constants.
  std::shared_ptr<LoadedTask> loaded_for(const Examination& examination, const Code& code) const {
    const std::vector<int> ids = task.definition.operands();
    for (size_t at = 0; at < ids.size(); ++at) {
      if (task.definition.buffers[ids[at]].role == Role::constant &&
          examination.operands()[at].data() != friendly.operands()[at].data())
        return std::make_shared<LoadedTask>(runner, code, examination.addresses(), Temporaries(),
                                            extents);
    }
    return loaded.at(code);
  }

  Examination& examination(Inputs inputs) {
    if (const auto kept = hostile.find(inputs); kept != hostile.end()) return *kept->second;
    auto made = std::make_unique<Examination>(
        task, target, runner, inputs,
        hostile_operands(task.definition, friendly.operands(), inputs));
    require_right_baseline(made->expect(*loaded_for(*made, baseline),
                                        std::min(budget * kHostileShare, kMostHostileBudget)));
    return *(hostile[inputs] = std::move(made));
  }

  // Verification wants buffers to end at their guard pages, and timing wants them to start at a
  // cache line. Most sizes give both.
  const Addresses& timed_addresses() {
    for (const auto& [id, address] : friendly.addresses()) {
      if (!aligned && reinterpret_cast<uintptr_t>(address) % 64 != 0)
        aligned.emplace(runner, task.definition.buffers, friendly.operands(), 64);
    }
    return aligned ? aligned->addresses() : friendly.addresses();
  }

  const Task task;
  const Extents extents;
  const Target target;
  const double budget;
  const Runner runner;
  const Code baseline;
  Examination friendly;
  std::map<Inputs, std::unique_ptr<Examination>> hostile;
  std::optional<TaskBuffers> aligned;
  std::map<Code, std::shared_ptr<LoadedTask>> loaded;
  std::map<Code, std::unique_ptr<Sample>> samples;
  Cache<Temporaries> temporaries{kKeptTemporaries};
  double baseline_us = 0;
};

Bench::Bench(const Task& task, Code baseline, const Device& device, double reference_budget,
             const Extents& extents)
    : state_(
          std::make_unique<State>(task, std::move(baseline), device, reference_budget, extents)) {
  require_right_baseline(
      state_->friendly.expect(*state_->load({state_->baseline})[0], reference_budget));
  state_->baseline_us = state_->friendly.call_us();
  if (operation_count(task.definition) > kMostRepeatedOperations) {
    if (const auto known = state_->known_temporaries(state_->baseline))
      *known = state_->loaded.at(state_->baseline)->temporaries();
    return;
  }
  // Running again on other contents shows at once any element that the baseline leaves unwritten.
  require_right_baseline(verify(state_->baseline));
  state_->baseline_us = std::min(state_->baseline_us, state_->friendly.call_us());
}

Bench::~Bench() = default;

std::optional<std::string> Bench::verify(const Code& code) {
  return state_->friendly.verify(*state_->load({code})[0], state_->budget * kCandidateShare);
}

std::vector<std::optional<std::string>> Bench::verify_on_hostile_inputs(
    const std::vector<Code>& codes, bool mixed) {
  State& state = *state_;
  if (codes.empty()) return {};
  std::vector<Code> all = codes;
  all.push_back(state.baseline);
  state.load(all);
  std::vector<std::optional<std::string>> faults(codes.size());
  const int64_t bytes = bytes_in_use(state.task.definition);
  for (const Inputs inputs : hostile_inputs_for(state.task.definition, mixed)) {
    Examination& examination = state.examination(inputs);
    for (size_t at = 0; at < codes.size(); ++at) {
      if (faults[at] || codes[at] == state.baseline) continue;
      faults[at] = examination.verify(*state.loaded_for(examination, codes[at]),
                                      state.budget * 2 * kHostileShare);
    }
    if (bytes > kMostKeptBytes) state.hostile.clear();
  }
  return faults;
}

std::vector<double> Bench::time(const std::vector<Code>& codes, const TimingPlan& plan) {
  return time_tasks(state_->runner, state_->load(codes), state_->timed_addresses(), plan);
}

double Bench::baseline_us() const { return state_->baseline_us; }

std::vector<Verdict> Bench::try_whole(const std::vector<Code>& codes) {
  std::vector<Verdict> verdicts;
  for (const auto& task : state_->load(codes)) {
    auto fault = state_->friendly.verify(*task, state_->budget * kCandidateShare);
    verdicts.push_back({std::move(fault), state_->friendly.call_us()});
  }
  return verdicts;
}

std::vector<Verdict> Bench::try_samples(const std::vector<Code>& codes, double share) {
  State& state = *state_;
  state.loaded.clear();
  std::erase_if(state.samples,
                [&](const auto& entry) { return std::ranges::count(codes, entry.first) == 0; });
  std::vector<Verdict> verdicts;
  for (const Code& code : codes) {
    const auto known = state.samples.find(code);
    if (known == state.samples.end()) {
      verdicts.push_back(state.add_sample(code, share));
      continue;
    }
    known->second->run(state.friendly.addresses());
    verdicts.push_back({std::nullopt, known->second->whole_us(), known->second->share()});
  }
  return verdicts;
}

}  // namespace opsmith
