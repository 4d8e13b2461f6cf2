#pragma once

#include <cstdint>
#include <set>
#include <string>

namespace opsmith {

enum class Backend { cpu, cuda };

// Bytes of data cache that one core, or one multiprocessor, can reach at each level.
struct Caches {
  int64_t first = 0;
  int64_t second = 0;
  int64_t last = 0;
};

// See compiler/ir/costs.h.
struct CpuCosts;
struct GpuCosts;

// The machine that code is generated for. Everything but `threads`, `allow_tf32`, `caches` and what
// a GPU's driver cannot load follows from the name, so a coordinator and its workers agree on
// spaces and schedules. See compiler/codegen/targets.h.
struct Target {
  Backend backend = Backend::cpu;
  // An LLVM CPU name, perhaps with features added or taken away, or "sm_90".
  std::string arch;
  // CPU threads; 1 for CUDA.
  int threads = 1;
  bool allow_tf32 = false;
  // Typical of the name, or the device's own where there is one. They guide a search and its
  // timing, so no space, default or lowering may read them.
  Caches caches;
  // Instruction set extensions: by LLVM's names on a CPU, "copy_engine" and "mixed_wgmma" on a GPU.
  std::set<std::string, std::less<>> features;

  // CPU.
  bool aarch64 = false;
  int vector_bytes = 16;
  int vector_registers = 16;
  const CpuCosts* cpu_costs = nullptr;

  // CUDA: 90 for sm_90, and the limits of that generation's largest chip.
  int compute_capability = 0;
  int multiprocessors = 0;
  int64_t shared_bytes_per_block = 0;
  // True for sm_90 alone, and cleared if the device at hand or its driver cannot load such code.
  bool has_wgmma = false;
  const GpuCosts* gpu_costs = nullptr;

  bool has(std::string_view feature) const { return features.contains(feature); }
  // "cpu:znver4" or "cuda:sm_90".
  std::string name() const { return (backend == Backend::cpu ? "cpu:" : "cuda:") + arch; }
};

}  // namespace opsmith
