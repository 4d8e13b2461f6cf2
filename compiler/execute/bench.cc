#include "compiler/execute/bench.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "compiler/execute/expectation.h"
#include "compiler/execute/inputs.h"
#include "compiler/execute/loaded_task.h"
#include "compiler/execute/timing.h"
#include "compiler/reference/evaluate.h"

namespace opsmith {
namespace {

using Code = std::shared_ptr<const CompiledTask>;

struct Result {
  int buffer = 0;
  Expectation expectation;
  DeviceMemory poison;
};

// The reference's values, and the baseline's where the reference gave none.
Tensor overlay(Tensor baseline, const Evaluated& reference) {
  for (size_t index = 0; index < reference.positions.size(); ++index) {
    if (is_float(baseline.type().dtype)) {
      baseline.set(reference.positions[index], reference.values[index]);
    } else {
      baseline.set_int(reference.positions[index], reference.integers[index]);
    }
  }
  return baseline;
}

// The elements of `tensor` at the positions that the reference evaluated.
Tensor sampled(const Tensor& tensor, const Evaluated& reference) {
  Tensor points({tensor.type().dtype, {std::ssize(reference.positions)}});
  const int size = byte_size(tensor.type().dtype);
  for (size_t index = 0; index < reference.positions.size(); ++index)
    std::memcpy(points.data() + index * size, tensor.data() + reference.positions[index] * size,
                size);
  return points;
}

}  // namespace

struct Bench::State {
  State(const Task& task, const Target& target, const Device& device)
      : definition(task.definition),
        target(target),
        runner(device, target),
        operands(seeded_operands(task)),
        tight(runner, definition.buffers, operands) {}

  // Loading packs the weights, so these stay loaded until a later call leaves them out.
  std::vector<std::shared_ptr<LoadedTask>> load(const std::vector<Code>& codes) {
    std::erase_if(loaded, [&](const auto& entry) {
      return std::find(codes.begin(), codes.end(), entry.first) == codes.end();
    });
    std::vector<std::shared_ptr<LoadedTask>> tasks;
    for (const Code& code : codes) {
      if (!loaded.contains(code))
        loaded.emplace(code, std::make_shared<LoadedTask>(runner, code, tight.addresses()));
      tasks.push_back(loaded.at(code));
    }
    return tasks;
  }

  // Valid until the next call.
  const std::byte* on_host(int buffer) {
    const auto* data = static_cast<const std::byte*>(tight.addresses().at(buffer));
    if (!runner.device().is_gpu()) return data;
    const int64_t bytes = definition.buffers[buffer].type.bytes();
    if (staging.size() < bytes) staging.resize(bytes);
    runner.copy(staging.data(), data, bytes);
    return staging.data();
  }

  std::optional<std::string> damage(const LoadedTask& task) {
    if (!tight.margins_intact() || !task.margins_intact()) return "it wrote outside its buffers";
    const std::vector<int> ids = definition.operands();
    for (size_t index = 0; index < ids.size(); ++index) {
      const Tensor& operand = operands[index];
      if (std::memcmp(on_host(ids[index]), operand.data(), operand.type().bytes()) != 0)
        return fmt::format("it changed its operand '{}'", definition.buffers[ids[index]].name);
    }
    return std::nullopt;
  }

  // Verification wants buffers to end at their guard pages, and timing wants them to start at a
  // cache line. Most sizes give both.
  const Addresses& timed_addresses() {
    for (const auto& [id, address] : tight.addresses()) {
      if (!aligned && reinterpret_cast<uintptr_t>(address) % 64 != 0)
        aligned.emplace(runner, definition.buffers, operands, 64);
    }
    return (aligned ? *aligned : tight).addresses();
  }

  const Definition definition;
  const Target target;
  const Runner runner;
  const std::vector<Tensor> operands;
  TaskBuffers tight;
  std::optional<TaskBuffers> aligned;
  std::vector<Result> results;
  std::vector<std::byte> staging;
  std::map<Code, std::shared_ptr<LoadedTask>> loaded;
};

Bench::Bench(const Task& task, const Schedule& baseline, const Target& target, const Device& device,
             double reference_budget)
    : state_(std::make_unique<State>(task, target, device)) {
  State& state = *state_;
  const auto refuse = [](const std::string& reason) {
    throw std::runtime_error("the baseline schedule disagrees with the reference: " + reason);
  };
  const auto code = compile_task(task, baseline, target, device);
  state.load({code})[0]->bind(state.tight.addresses())();
  const std::vector<Evaluated> reference = evaluate(task.plain, state.operands, reference_budget);
  const std::vector<int> ids = task.definition.results();
  const Tolerance tolerance = tolerance_for(task.definition, target, baseline.winograd_tile);
  std::optional<std::string> sample_failure;
  for (size_t index = 0; index < ids.size(); ++index) {
    const Tensor computed = state.runner.download(task.definition.buffers[ids[index]].type,
                                                  state.tight.addresses().at(ids[index]));
    const Tensor points = sampled(computed, reference[index]);
    const Tensor expected = overlay(computed, reference[index]);
    Expectation expectation(expected);
    // A share of the elements may miss by a step, so the sample must also pass by itself.
    const auto wrong =
        expectation.subset(sampled(expected, reference[index])).mismatch(points.data(), tolerance);
    DeviceMemory poison = state.runner.upload(expectation.poison());
    state.results.push_back({ids[index], std::move(expectation), std::move(poison)});
    if (wrong) sample_failure = "among sampled points, " + *wrong;
  }
  // Running again on other contents also shows any element that the baseline leaves unwritten.
  if (const auto wrong = verify(code)) refuse(*wrong);
  if (sample_failure) refuse(*sample_failure);
}

Bench::~Bench() = default;

std::optional<std::string> Bench::verify(const std::shared_ptr<const CompiledTask>& code) {
  State& state = *state_;
  const Addresses& addresses = state.tight.addresses();
  for (const Result& result : state.results) {
    state.runner.copy(addresses.at(result.buffer), result.poison.get(),
                      result.expectation.type().bytes());
  }
  const std::shared_ptr<LoadedTask> task = state.load({code})[0];
  task->bind(addresses)();
  if (auto damage = state.damage(*task)) {
    state.tight = TaskBuffers(state.runner, state.definition.buffers, state.operands);
    return damage;
  }
  const Tolerance tolerance = tolerance_for(state.definition, state.target, code->winograd_tile);
  for (const Result& result : state.results) {
    if (const auto wrong = result.expectation.mismatch(state.on_host(result.buffer), tolerance))
      return fmt::format("in '{}', {}", state.definition.buffers[result.buffer].name, *wrong);
  }
  return std::nullopt;
}

std::vector<double> Bench::time(const std::vector<std::shared_ptr<const CompiledTask>>& codes,
                                const TimingPlan& plan) {
  return time_tasks(state_->runner, state_->load(codes), state_->timed_addresses(), plan);
}

}  // namespace opsmith
