#include "driver/probe.h"

#include <fmt/core.h>

#include <algorithm>

#include "driver/samples.h"
#include "schedules/sample.h"

namespace opsmith {
namespace {

bool has_empty_tensor(const Definition& definition) {
  return std::ranges::any_of(definition.buffers,
                             [](const Buffer& buffer) { return buffer.type.elements() == 0; });
}

}  // namespace

Probe::Probe(const Task& task, Extents extents, const Target& target, const Device& device,
             double reference_budget)
    : extents_(std::move(extents)), device_(device), budget_(reference_budget), fixed_(task) {
  if (!extents_.empty()) {
    // The code knows the buffers by their ids in this definition.
    fixed_.definition = definition_at(task.definition, extents_);
    fixed_.plain = definition_at(task.plain, extents_);
    if (has_empty_tensor(fixed_.plain) || has_empty_tensor(fixed_.definition)) return;
    fixed_.plain = task_at(task, extents_).plain;
  }
  baseline_ = compile_task(fixed_, baseline_schedule(fixed_.definition, target), target, device);
}

std::optional<std::string> Probe::verify(const std::shared_ptr<const CompiledTask>& code,
                                         bool on_hostile_inputs) {
  const std::string place = extents_.empty() ? "" : fmt::format("at {}, ", text_of(extents_));
  try {
    const std::optional<std::string> fault = fault_of(code, on_hostile_inputs);
    return fault ? std::optional(place + *fault) : std::nullopt;
  } catch (const WrongBaseline& wrong) {
    if (baseline_) throw WrongBaseline(place + wrong.fault);
    return place + wrong.fault;
  }
}

std::optional<std::string> Probe::fault_of(const std::shared_ptr<const CompiledTask>& code,
                                           bool on_hostile_inputs) {
  // It stands in for the baseline, which the reference checks.
  if (!baseline_) return Bench(fixed_, code, device_, budget_, extents_).verify(code);
  if (!bench_) bench_ = std::make_unique<Bench>(fixed_, baseline_, device_, budget_, extents_);
  const std::optional<std::string> fault = bench_->verify(code);
  return fault || !on_hostile_inputs ? fault : bench_->verify_on_hostile_inputs({code})[0];
}

}  // namespace opsmith
