#include "compiler/execute/loaded_task.h"

#include <algorithm>
#include <bit>

#include "compiler/algorithms/algorithm.h"
#include "compiler/execute/driver.h"
#include "compiler/lower/lower.h"

namespace opsmith {

std::shared_ptr<const CompiledTask> compile_program(Program program, double error_growth,
                                                    const Target& target, const Device& device) {
  return std::make_shared<CompiledTask>(std::move(program), error_growth, target, device);
}

std::shared_ptr<const CompiledTask> compile_task(const Task& task, const Schedule& schedule,
                                                 const Target& target, const Device& device) {
  return compile_program(lower(task.definition, schedule, target), error_growth_of(schedule),
                         target, device);
}

LoadedTask::LoadedTask(const Runner& runner, std::shared_ptr<const CompiledTask> code,
                       const Addresses& operands, Temporaries shared, Extents extents)
    : runner_(runner),
      code_(std::move(code)),
      extents_(std::move(extents)),
      buffers_(std::move(shared)) {
  if (code_->emulated != runner.device().emulated)
    code_ = compile_program(code_->program, code_->error_growth, code_->target, runner.device());
  module_ = runner.load(code_->image.code());

  for (const Routine& routine : code_->program.routines) {
    for (int id : routine.parameters) {
      if (!operands.contains(id))
        buffers_.try_emplace(id, runner, code_->program.buffers[id].type.bytes().at(extents_), 64);
    }
  }
  bind(operands, true)();
  // A GPU kernel may read its weights before the launch ahead of it has ended.
  require(runner.executor()->wait(runner.executor(), runner.stream()));
}

std::vector<void*> LoadedTask::parameters(int routine, const Addresses& addresses) const {
  std::vector<void*> result;
  for (int id : code_->program.routines[routine].parameters)
    result.push_back(addresses.contains(id) ? addresses.at(id) : buffers_.at(id).data());
  for (const Dimension& dimension : code_->program.routines[routine].dimensions)
    result.push_back(std::bit_cast<void*>(extents_.at(dimension.name)));
  return result;
}

LoadedTask::Call LoadedTask::bind(const Addresses& addresses, bool at_load) const {
  std::vector<std::tuple<int, int64_t, std::vector<void*>>> launches;
  const std::vector<Routine>& routines = code_->program.routines;
  for (int index = 0; index < routines.size(); ++index) {
    const int64_t items = routines[index].items.at(extents_);
    if (routines[index].at_load == at_load && items > 0)
      launches.emplace_back(index, items, parameters(index, addresses));
  }
  return [launches = std::move(launches), executor = runner_.executor(), module = module_.get(),
          stream = runner_.stream()] {
    for (const auto& [routine, items, parameters] : launches)
      require(executor->launch(executor, module, routine, items, parameters.data(), stream));
  };
}

std::map<int, int64_t> LoadedTask::weights() const {
  std::map<int, int64_t> sizes;
  for (const Routine& routine : code_->program.routines) {
    if (routine.at_load) continue;
    for (int id : routine.parameters) {
      const Buffer& buffer = code_->program.buffers[id];
      if (buffer.role == Role::constant || buffer.role == Role::prepared)
        sizes[id] = buffer.type.bytes();
    }
  }
  return sizes;
}

Temporaries LoadedTask::temporaries() const {
  Temporaries result = buffers_;
  std::erase_if(result, [&](const auto& entry) {
    return code_->program.buffers[entry.first].role != Role::temporary;
  });
  return result;
}

bool LoadedTask::margins_intact() const {
  return std::all_of(buffers_.begin(), buffers_.end(),
                     [](const auto& entry) { return entry.second.margins_intact(); });
}

TaskBuffers::TaskBuffers(const Runner& runner, const std::vector<Buffer>& buffers,
                         const std::vector<Tensor>& operands, int64_t alignment) {
  alignment = std::max<int64_t>(alignment, runner.executor()->alignment);
  size_t next_operand = 0;
  for (int id = 0; id < buffers.size(); ++id) {
    const TensorType& type = buffers[id].type;
    const Role role = buffers[id].role;
    if (role != Role::input && role != Role::constant && role != Role::output) continue;
    addresses_[id] = buffers_.emplace_back(runner, type.bytes(), alignment).data();
    if (role == Role::output) continue;
    const Tensor& operand = operands.at(next_operand++);
    if (operand.type() != type) {
      throw std::invalid_argument("operand '" + buffers[id].name + "' is " +
                                  to_string(operand.type()) + ", not " + to_string(type));
    }
    runner.copy(addresses_[id], operand.data(), type.bytes());
  }
}

bool TaskBuffers::margins_intact() const {
  return std::all_of(buffers_.begin(), buffers_.end(), std::mem_fn(&GuardedBuffer::margins_intact));
}

}  // namespace opsmith
