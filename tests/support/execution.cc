#include "tests/support/execution.h"

#include "compiler/codegen/targets.h"
#include "compiler/execute/loaded_task.h"

namespace opsmith {
namespace {

constexpr double kEveryElement = 1e30;

testing::AssertionResult failure(const Task& task, const Schedule& schedule,
                                 const std::string& reason) {
  return testing::AssertionFailure()
         << reason << "\n  task: " << task.text << "\n  schedule: " << to_json(schedule);
}

}  // namespace

Device test_device(const std::string& target, int threads) {
  const Target parsed = parse_target(target, threads);
  return parsed.backend == Backend::cuda ? emulated_device(parsed) : Device{parsed, "this CPU"};
}

testing::AssertionResult agrees(const Task& task, const Schedule& schedule, const Device& device) {
  try {
    const Bench bench(task, schedule, device.target, device, kEveryElement);
  } catch (const std::exception& error) {
    return failure(task, schedule, error.what());
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult schedules_agree(const std::string& task_text, const Device& device,
                                         int samples, uint64_t seed) {
  const Task task = parse_task(task_text);
  const Target& target = device.target;
  Schedule current = baseline_schedule(task.definition, target);
  const Schedule baseline = current;
  try {
    Bench bench(task, baseline, target, device, kEveryElement);
    for (const Space& space : spaces_for(task.definition, target)) {
      std::vector<Candidate> candidates = random_candidates(space, samples, seed);
      if (candidates.empty() && samples > 0)
        return failure(task, current, "no random " + space.name() + " schedule fits");
      if (space.candidate({}).schedule != baseline) candidates.push_back(space.candidate({}));
      for (const Candidate& candidate : candidates) {
        current = candidate.schedule;
        const auto code = compile_task(task, current, target, device);
        if (const auto wrong = bench.verify(code)) return failure(task, current, *wrong);
        if (const auto wrong = bench.verify_on_hostile_inputs({code})[0])
          return failure(task, current, *wrong);
      }
    }
  } catch (const std::exception& error) {
    return failure(task, current, error.what());
  }
  return testing::AssertionSuccess();
}

ScheduleChooser default_schedules(const Target& target) {
  return [target](const Task& task) {
    return std::vector<Variant>{{default_schedule(task.definition, target)}};
  };
}

NamedTensors run_untuned(Graph graph, const NamedTensors& operands, const Device& device) {
  return run_graph(std::move(graph), operands, device.target, device,
                   default_schedules(device.target));
}

std::vector<Tensor> run_task(const std::shared_ptr<const CompiledTask>& code,
                             const std::vector<Tensor>& operands, const Device& device) {
  const Runner runner(device, code->target);
  const std::vector<Buffer>& declared = code->program.buffers;
  const TaskBuffers buffers(runner, declared, operands);
  const LoadedTask task(runner, code, buffers.addresses());
  task.bind(buffers.addresses())();
  std::vector<Tensor> results;
  for (const auto& [id, address] : buffers.addresses()) {
    if (declared[id].role == Role::output)
      results.push_back(runner.download(declared[id].type, address));
  }
  if (!buffers.margins_intact() || !task.margins_intact())
    throw std::runtime_error("the kernel wrote outside its buffers");
  return results;
}

NamedTensors run_graph(Graph graph, const NamedTensors& operands, const Target& target,
                       const Device& device, const ScheduleChooser& choose) {
  const Executable executable =
      executable_of(make_plan(partition(std::move(graph)), target, choose));
  const std::vector<Tensor> results = Session(executable, target, device, operands).run();
  NamedTensors named;
  for (size_t index = 0; index < results.size(); ++index)
    named[executable.signature.outputs[index].name] = results[index];
  return named;
}

}  // namespace opsmith
