#include "compiler/execute/examination.h"

#include <fmt/format.h>

#include <cstring>

#include "compiler/execute/tolerance.h"
#include "compiler/runtime/pool.h"

namespace opsmith {

Examination::Examination(const Task& task, const Target& target, const Runner& runner,
                         Inputs inputs, std::vector<Tensor> operands)
    : task_(task),
      target_(target),
      runner_(runner),
      inputs_(inputs),
      operands_(std::move(operands)),
      buffers_(runner, task.definition.buffers, operands_) {}

Reference& Examination::reference_for(const LoadedTask& task) {
  const double growth = task.code().error_growth;
  const Tolerance tolerance =
      tolerance_for(task_.definition, target_, growth, inputs_ == Inputs::friendly);
  return references_.try_emplace(growth, task_.plain, operands_, tolerance.accuracy).first->second;
}

// Valid until the next call.
const std::byte* Examination::on_host(int buffer) {
  const auto* data = static_cast<const std::byte*>(addresses().at(buffer));
  if (!runner_.device().is_gpu()) return data;
  const int64_t bytes = task_.definition.buffers[buffer].type.bytes();
  if (staging_.size() < bytes) staging_.resize(bytes);
  runner_.copy(staging_.data(), data, bytes);
  return staging_.data();
}

std::optional<std::string> Examination::damage(const LoadedTask& task) {
  if (!buffers_.margins_intact() || !task.margins_intact()) return "it wrote outside its buffers";
  const std::vector<int> ids = task_.definition.operands();
  for (size_t index = 0; index < ids.size(); ++index) {
    const Tensor& operand = operands_[index];
    if (std::memcmp(on_host(ids[index]), operand.data(), operand.type().bytes()) != 0)
      return fmt::format("it changed its operand '{}'", task_.definition.buffers[ids[index]].name);
  }
  return std::nullopt;
}

std::string Examination::describe(int buffer, const std::string& fault) const {
  const std::string occasion =
      inputs_ == Inputs::friendly ? "" : fmt::format("on {}, ", name_of(inputs_));
  return fmt::format("{}in '{}', {}", occasion, task_.definition.buffers[buffer].name, fault);
}

void Examination::call(const LoadedTask& task) {
  const LoadedTask::Call bound = task.bind(addresses());
  const double start_us = opsmith_microseconds();
  bound();
  call_us_ = opsmith_microseconds() - start_us;
}

std::optional<std::string> Examination::expect(const LoadedTask& baseline, double budget) {
  call(baseline);
  const std::vector<int> ids = task_.definition.results();
  for (size_t result = 0; result < ids.size(); ++result) {
    const int id = ids[result];
    const TensorType& type = task_.definition.buffers[id].type;
    if (type.elements() == 0) continue;
    Expectation expectation(runner_.download(type, addresses().at(id)), result);
    if (const auto wrong = expectation.mismatch_in_sample(reference_for(baseline), budget))
      return describe(id, *wrong);
    DeviceMemory poison = runner_.upload(expectation.poison());
    results_.push_back({id, std::move(expectation), std::move(poison)});
  }
  return std::nullopt;
}

void Examination::poison_results() {
  for (const Result& result : results_) {
    runner_.copy(addresses().at(result.buffer), result.poison.get(),
                 result.expectation.type().bytes());
  }
}

std::optional<std::string> Examination::verify(const LoadedTask& candidate, double budget) {
  poison_results();
  call(candidate);
  return judge(candidate, budget, false);
}

bool Examination::passes(Sample& sample, double budget) {
  poison_results();
  sample.run(addresses());
  double written = 0;
  double elements = 0;
  for (const Result& result : results_) {
    written += result.expectation.complete(static_cast<std::byte*>(addresses().at(result.buffer)));
    elements += result.expectation.type().elements();
  }
  return !judge(sample.task(), budget, true) && sample.wrote(written / elements);
}

std::optional<std::string> Examination::judge(const LoadedTask& candidate, double budget,
                                              bool is_sample) {
  if (auto found = damage(candidate)) {
    buffers_ = TaskBuffers(runner_, task_.definition.buffers, operands_);
    return found;
  }
  const double agreement =
      tolerance_for(task_.definition, target_, candidate.code().error_growth, true).agreement;
  for (const Result& result : results_) {
    // Friendly results are all of about one size, so a small one is a sum that cancels.
    const bool lenient =
        is_sample || (inputs_ == Inputs::friendly && result.expectation.is_costly());
    if (const auto wrong = result.expectation.mismatch(
            on_host(result.buffer), reference_for(candidate), agreement, budget, lenient))
      return describe(result.buffer, *wrong);
  }
  return std::nullopt;
}

}  // namespace opsmith
