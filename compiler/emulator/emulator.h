#pragma once

#include <memory>
#include <span>

#include "compiler/ir/program.h"
#include "compiler/ir/target.h"

namespace opsmith {

// Runs CUDA routines on the CPU. It compiles for this machine the LLVM IR that would become PTX,
// and models barriers, shuffles, asynchronous copies and matrix instructions. Its times mean
// nothing.
class Emulator {
 public:
  Emulator(std::span<const Program> programs, const Target& target);
  ~Emulator();

  // Runs the whole grid of programs[program].routines[routine] on the calling thread, with one host
  // pointer for each of its parameters, and then its dimensions' values. Throws std::runtime_error
  // where a GPU would fault or hang: at a misaligned access, one outside shared memory, a barrier
  // that some threads miss, or a phase that never ends.
  void launch(size_t program, size_t routine, std::span<void* const> parameters) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace opsmith
