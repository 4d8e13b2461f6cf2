#include "compiler/execute/image.h"

#include "compiler/codegen/codegen.h"
#include "compiler/execute/driver.h"
#include "compiler/execute/emulation.h"
#include "compiler/execute/native_code.h"

namespace opsmith {
namespace {

std::string assembled(const std::string& ptx, const Device& gpu) {
  try {
    return assemble_ptx(gpu.ordinal, ptx);
  } catch (const DeviceFault&) {
    // Another kernel's doing, which the thread that ran it reports. Loading this would fail too.
    return ptx;
  }
}

std::shared_ptr<void> mapped(std::span<const Program> programs, const Target& target,
                             std::span<opsmith_routine> entries) {
  const auto mappings = std::make_shared<std::vector<std::shared_ptr<void>>>();
  for (const Program& program : programs) {
    for (const Routine& routine : program.routines) {
      const std::shared_ptr<void> function =
          map_function(*generate_cpu_routine(program, routine, target), routine_symbol(0, 0));
      entries[mappings->size()].function = reinterpret_cast<opsmith_cpu_function>(function.get());
      mappings->push_back(function);
    }
  }
  return mappings;
}

}  // namespace

Image::Image(std::span<const Program> programs, const Target& target, const Device& device)
    : table_(programs) {
  if (device.emulated) {
    contents_ = emulated_image(programs, target);
  } else if (target.backend == Backend::cpu) {
    contents_ = mapped(programs, target, table_.routines());
  } else {
    auto text = std::make_shared<std::string>(generate_image(programs, target));
    if (device.is_gpu()) *text = assembled(*text, device);
    contents_ = std::shared_ptr<void>(text, text->data());
  }
  code_ = table_.code(target, contents_.get());
}

}  // namespace opsmith
