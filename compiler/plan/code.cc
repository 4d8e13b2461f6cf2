#include "compiler/plan/code.h"

#include <algorithm>

#include "compiler/codegen/codegen.h"
#include "compiler/codegen/cuda_tensor_map.h"
#include "compiler/codegen/targets.h"

namespace opsmith {
namespace {

void add_tensor_maps(const Routine& routine, const std::vector<Buffer>& buffers,
                     opsmith_routine& described) {
  const std::vector<TensorMap> maps = tensor_maps_of(routine, buffers).value();
  for (const TensorMap& map : maps) {
    opsmith_tensor_map& own = described.maps[described.map_count++];
    std::ranges::copy(map.extents, own.extents);
    std::ranges::copy(map.strides, own.strides);
    own.parameter = static_cast<int32_t>(std::ranges::find(routine.parameters, map.buffer) -
                                         routine.parameters.begin());
    own.element_bytes = static_cast<uint16_t>(map.element_bytes);
    own.box_rows = static_cast<uint16_t>(map.box_rows);
  }
}

}  // namespace

RoutineTable::RoutineTable(std::span<const Program> programs) {
  for (size_t program = 0; program < programs.size(); ++program) {
    for (size_t index = 0; index < programs[program].routines.size(); ++index) {
      const Routine& routine = programs[program].routines[index];
      exact_generation_ |= routine.exact_generation;
      symbols_.push_back(routine_symbol(program, index));
      routines_.push_back({.local_bytes = routine.local_bytes,
                           .block_threads = routine.block_threads,
                           .parameter_count = static_cast<int32_t>(routine.parameters.size() +
                                                                   routine.dimensions.size())});
      add_tensor_maps(routine, programs[program].buffers, routines_.back());
    }
  }
  for (size_t index = 0; index < routines_.size(); ++index)
    routines_[index].symbol = symbols_[index].c_str();
}

opsmith_code RoutineTable::code(const Target& target, const void* image) const {
  return {.image = image,
          .overlaps_launches = target.compute_capability >= 90,
          .exact_generation = exact_generation_,
          .generation = ptx_generation(target),
          .routine_count = static_cast<int32_t>(routines_.size()),
          .routines = routines_.data()};
}

std::string generate_image(std::span<const Program> programs, const Target& target) {
  return generate_code(programs, target,
                       target.backend == Backend::cpu ? CodeFormat::object : CodeFormat::assembly);
}

}  // namespace opsmith
