#include "compiler/lower/cuda_parameters.h"

#include <algorithm>
#include <span>
#include <utility>

#include "compiler/codegen/cuda_calls.h"
#include "compiler/lower/cuda_builder.h"

namespace opsmith::cuda {
namespace {

using cuda_call::kMostParameters;

// The routine's dimensions follow its buffers.
Block write_parameter(const Program& program, const Routine& routine, size_t position,
                      const Address& to) {
  if (position >= routine.parameters.size()) {
    const Size value(routine.dimensions[position - routine.parameters.size()]);
    return assign(to, index_value(DType::i64, value));
  }
  const int buffer = routine.parameters[position];
  const std::vector<Index> start(program.buffers[buffer].type.shape.size(), Index(0));
  return call(cuda_call::kStoreAddress, {to, {buffer, start}});
}

}  // namespace

Program with_parameter_tables(Program program) {
  for (Routine& routine : std::exchange(program.routines, {})) {
    if (routine.parameters.size() + routine.dimensions.size() > kMostParameters) {
      const int table = static_cast<int>(program.buffers.size());
      routine.parameters.insert(routine.parameters.begin(), table);
      const int64_t entries =
          std::ssize(routine.parameters) + std::ssize(routine.dimensions) - kMostParameters;
      program.buffers.push_back({"addresses", {DType::i64, {entries}}, Role::temporary});
      // A writer also takes the table, and at most as many dimensions as the routine.
      const int64_t at_once = kMostParameters - 1 - std::ssize(routine.dimensions);
      for (int64_t first = 0; first < entries; first += at_once) {
        Routine writer{.at_load = routine.at_load, .body = call(cuda_call::kAwaitInputs)};
        for (int64_t entry = first; entry < std::min(first + at_once, entries); ++entry)
          append(writer.body,
                 write_parameter(program, routine, kMostParameters + entry, {table, {entry}}));
        finish_routine(writer, program.buffers);
        program.routines.push_back(std::move(writer));
      }
    }
    program.routines.push_back(std::move(routine));
  }
  return program;
}

}  // namespace opsmith::cuda
