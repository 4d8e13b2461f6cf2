#pragma once

#include "compiler/execute/device.h"
#include "compiler/plan/code.h"

namespace opsmith {

// Programs compiled into what a device's executor loads: mapped machine code, a cubin, or the
// emulator's. Where `device` is a CPU, CUDA programs are left as PTX, which any GPU loads.
class Image {
 public:
  Image(std::span<const Program> programs, const Target& target, const Device& device);

  const opsmith_code* code() const { return &code_; }

 private:
  RoutineTable table_;
  std::shared_ptr<void> contents_;
  opsmith_code code_;
};

}  // namespace opsmith
