#include "compiler/execute/emulation.h"

#include "compiler/emulator/emulator.h"

namespace opsmith {
namespace {

struct EmulatedImage {
  EmulatedImage(std::span<const Program> programs, const Target& target)
      : emulator(programs, target) {
    for (size_t program = 0; program < programs.size(); ++program) {
      for (size_t routine = 0; routine < programs[program].routines.size(); ++routine)
        routines.emplace_back(program, routine);
    }
  }

  Emulator emulator;
  std::vector<std::pair<size_t, size_t>> routines;
};

opsmith_status load(opsmith_executor*, const opsmith_code* code, void** module) {
  *module = const_cast<opsmith_code*>(code);
  return OPSMITH_OK;
}

opsmith_status launch(opsmith_executor*, void* module, int32_t index, int64_t,
                      void* const* parameters, void*) {
  const auto* code = static_cast<const opsmith_code*>(module);
  const auto* image = static_cast<const EmulatedImage*>(code->image);
  const auto [program, routine] = image->routines[index];
  try {
    image->emulator.launch(program, routine,
                           {parameters, parameters + code->routines[index].parameter_count});
  } catch (const std::bad_alloc& error) {
    return opsmith_fail(OPSMITH_OUT_OF_RESOURCES, "%s", error.what());
  } catch (const std::exception& error) {
    return opsmith_fail(OPSMITH_DEVICE_ERROR, "%s", error.what());
  }
  return OPSMITH_OK;
}

}  // namespace

std::shared_ptr<void> emulated_image(std::span<const Program> programs, const Target& target) {
  return std::make_shared<EmulatedImage>(programs, target);
}

// Memory and the stopwatch are the CPU's.
opsmith_status open_emulated_executor(const opsmith_options* options, opsmith_executor** executor) {
  OPSMITH_TRY(opsmith_open_cpu(options, executor));
  (*executor)->alignment = 16;
  (*executor)->load = load;
  (*executor)->unload = [](opsmith_executor*, void*) {};
  (*executor)->launch = launch;
  return OPSMITH_OK;
}

}  // namespace opsmith
