#include "compiler/execute/image.h"

#include "compiler/execute/driver.h"
#include "compiler/execute/emulation.h"
#include "compiler/execute/native_code.h"

namespace opsmith {

Image::Image(std::span<const Program> programs, const Target& target, const Device& device)
    : table_(programs) {
  if (device.emulated) {
    contents_ = emulated_image(programs, target);
  } else if (target.backend == Backend::cpu) {
    contents_ = map_native_code(generate_image(programs, target), table_.routines());
  } else {
    auto text = std::make_shared<std::string>(generate_image(programs, target));
    if (device.is_gpu()) *text = assemble_ptx(device.ordinal, std::move(*text));
    contents_ = std::shared_ptr<void>(text, text->data());
  }
  code_ = table_.code(target, contents_.get());
}

}  // namespace opsmith
