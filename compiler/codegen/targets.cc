#include "compiler/codegen/targets.h"

#include <fmt/format.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/AArch64TargetParser.h>
#include <llvm/TargetParser/Host.h>
#include <sys/auxv.h>

#include <array>
#include <mutex>

#include "compiler/base/error.h"
#include "compiler/codegen/machine.h"
#include "compiler/codegen/x86_cpu.h"
#include "compiler/ir/costs.h"

namespace opsmith {
namespace {

constexpr CpuCosts kCpuCosts;
constexpr GpuCosts kGpuCosts;

// Cores with 32 vector registers tend to have the larger caches.
constexpr Caches kSmallCpuCaches = {32 << 10, 512 << 10, 32 << 20};
constexpr Caches kLargeCpuCaches = {48 << 10, 1 << 20, 32 << 20};
// A multiprocessor has one level to itself.
constexpr Caches kGpuCaches = {128 << 10, 128 << 10, 32 << 20};

struct GpuGeneration {
  int compute_capability;
  int multiprocessors;
  int shared_kib;
  // The lowest that has the generation that its code is for.
  int ptx_version;
};

constexpr auto kGpus = std::to_array<GpuGeneration>({{75, 72, 64, 70},
                                                     {80, 108, 163, 70},
                                                     {86, 84, 99, 71},
                                                     {87, 16, 163, 74},
                                                     {89, 142, 99, 78},
                                                     {90, 132, 227, 78},
                                                     {100, 148, 227, 78},
                                                     {101, 20, 227, 78},
                                                     {103, 160, 227, 78},
                                                     {110, 20, 227, 78},
                                                     {120, 188, 99, 78},
                                                     {121, 48, 99, 78}});

// LLVM knows no later one. The driver compiles its PTX for those.
constexpr int kLatestPtxGeneration = 90;

// An AArch64 CPU that LLVM does not know. It calls those "generic", which on x86 means x86.
constexpr const char* kPlainAarch64 = "aarch64";

#ifdef __aarch64__
constexpr bool kHostIsAarch64 = true;
#else
constexpr bool kHostIsAarch64 = false;
#endif

const GpuGeneration& gpu_generation(const std::string& arch) {
  std::vector<std::string> known;
  for (const GpuGeneration& gpu : kGpus) {
    known.push_back(fmt::format("sm_{}", gpu.compute_capability));
    if (known.back() == arch) return gpu;
  }
  throw InputError("unknown CUDA target '{}'; known: {}", arch, fmt::join(known, ", "));
}

// Beyond NEON, AArch64 code uses only these.
constexpr std::array kAarch64Features = {"bf16", "dotprod", "i8mm"};

Target aarch64_target(const std::string& name) {
  Target target{.arch = name, .aarch64 = true, .vector_registers = 32};
  std::vector<llvm::StringRef> listed;
  if (const auto cpu = llvm::AArch64::parseCpu(name))
    llvm::AArch64::getExtensionFeatures(cpu->getImpliedExtensions() | cpu->Arch.DefaultExts,
                                        listed);
  for (const std::string feature : kAarch64Features) {
    if (llvm::is_contained(listed, "+" + feature)) target.features.insert(feature);
  }
  return target;
}

Target cpu_target(const std::string& name) {
  const bool plain_x86 = name == "generic" && !kHostIsAarch64;
  if (const std::optional<X86Cpu> cpu = X86Cpu::parse(plain_x86 ? kPlainX86 : name)) {
    const auto has = [&](const char* feature) { return cpu->features.contains(feature); };
    require(has("sse4.1"), "cpu:{} is too old: opsmith needs SSE4.1", name);
    const bool wide = has("avx512vl") && has("avx512bw");
    return {.arch = cpu->name(),
            .features = {cpu->features.begin(), cpu->features.end()},
            .vector_bytes = wide          ? 64
                            : has("avx2") ? 32
                                          : 16,
            .vector_registers = wide ? 32 : 16};
  }
  if (name == kPlainAarch64 || llvm::AArch64::parseCpu(name)) return aarch64_target(name);
  throw InputError(
      "unknown CPU '{}'; use an LLVM name such as core-avx2, skylake-avx512, znver4 or neoverse-n1",
      name);
}

Features host_features() {
  Features present;
  for (const auto& entry : llvm::sys::getHostCPUFeatures()) {
    if (entry.second) present.insert(entry.first().str());
  }
#ifdef __aarch64__
  // LLVM does not look for these.
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) present.insert("dotprod");
  if (getauxval(AT_HWCAP2) & HWCAP2_I8MM) present.insert("i8mm");
  if (getauxval(AT_HWCAP2) & HWCAP2_BF16) present.insert("bf16");
#endif
  return present;
}

Target host_target() {
  const std::string model = llvm::sys::getHostCPUName().str();
  if (kHostIsAarch64) {
    const bool known = model != "generic" && missing_host_features(cpu_target(model)).empty();
    return cpu_target(known ? model : kPlainAarch64);
  }
  return cpu_target(X86Cpu::of_machine(model, host_features()).name());
}

void register_back_ends() {
#define OPSMITH_REGISTER(name)        \
  LLVMInitialize##name##TargetInfo(); \
  LLVMInitialize##name##Target();     \
  LLVMInitialize##name##TargetMC();   \
  LLVMInitialize##name##AsmPrinter()
  OPSMITH_REGISTER(X86);
  OPSMITH_REGISTER(AArch64);
  OPSMITH_REGISTER(NVPTX);
#undef OPSMITH_REGISTER
}

}  // namespace

Target parse_target(std::string_view name, int threads) {
  const std::string arch(name.substr(name.find(':') + 1));
  if (name.starts_with("cuda:")) {
    const GpuGeneration& gpu = gpu_generation(arch);
    Target target{.backend = Backend::cuda,
                  .arch = arch,
                  .caches = kGpuCaches,
                  .compute_capability = gpu.compute_capability,
                  .multiprocessors = gpu.multiprocessors,
                  .shared_bytes_per_block = gpu.shared_kib * int64_t{1024},
                  .has_wgmma = gpu.compute_capability == 90,
                  .gpu_costs = &kGpuCosts};
    if (target.has_wgmma) target.features = {"copy_engine", "mixed_wgmma"};
    return target;
  }
  if (name != "cpu" && !name.starts_with("cpu:")) {
    throw InputError("unknown target '{}'; use cpu, cpu:NAME, cuda or cuda:sm_NN", name);
  }
  Target target = name == "cpu" ? host_target() : cpu_target(arch);
  target.threads = threads;
  target.caches = target.vector_registers < 32 ? kSmallCpuCaches : kLargeCpuCaches;
  target.cpu_costs = &kCpuCosts;
  return target;
}

Target gpu_target(int generation, int64_t shared_bytes) {
  int nearest = kGpus.front().compute_capability;
  for (const GpuGeneration& gpu : kGpus) {
    const bool fits = gpu.compute_capability < generation && gpu.shared_kib << 10 <= shared_bytes;
    if (fits || gpu.compute_capability == generation) nearest = gpu.compute_capability;
  }
  Target target = parse_target(fmt::format("cuda:sm_{}", nearest));
  target.has_wgmma &= nearest == generation;
  return target;
}

void keep_loadable(Target& target, bool has_wgmma, bool has_mixed_wgmma) {
  target.has_wgmma &= has_wgmma;
  if (!has_mixed_wgmma) target.features.erase("mixed_wgmma");
}

void keep_loadable(Target& target, const Target& device) {
  keep_loadable(target, device.has_wgmma, device.has("mixed_wgmma"));
}

int ptx_generation(const Target& target) {
  return std::min(target.compute_capability, kLatestPtxGeneration);
}

std::string missing_host_features(const Target& target) {
  if (target.aarch64 != kHostIsAarch64) return target.aarch64 ? "aarch64" : "x86-64";

  const Features host = host_features();
  auto missing = target.features;
  std::erase_if(missing, [&](const std::string& feature) { return host.contains(feature); });
  return fmt::to_string(fmt::join(missing, ", "));
}

std::unique_ptr<llvm::TargetMachine> make_target_machine(const Target& target, int hopper_version) {
  static std::once_flag registered;
  std::call_once(registered, register_back_ends);
  std::string triple = "x86_64-unknown-linux-gnu";
  std::string cpu;
  std::string features;
  if (target.backend == Backend::cuda) {
    triple = "nvptx64-nvidia-cuda";
    features =
        fmt::format("+ptx{}", std::max(hopper_version, gpu_generation(target.arch).ptx_version));
    cpu = fmt::format("sm_{}{}", ptx_generation(target), hopper_version != 0 ? "a" : "");
  } else if (target.aarch64) {
    // No model, so that the code needs no feature but the target's own.
    triple = "aarch64-unknown-linux-gnu";
    cpu = "generic";
    for (const std::string& feature : target.features)
      features += (features.empty() ? "+" : ",+") + feature;
  } else {
    const X86Cpu x86 = X86Cpu::parse(target.arch).value();
    cpu = x86.model;
    features = x86.feature_string();
  }
  std::string error;
  const llvm::Target* back_end = llvm::TargetRegistry::lookupTarget(triple, error);
  if (back_end == nullptr) throw std::runtime_error(error);
  return std::unique_ptr<llvm::TargetMachine>(back_end->createTargetMachine(
      triple, cpu, features, {}, llvm::Reloc::PIC_, std::nullopt, llvm::CodeGenOptLevel::Default));
}

}  // namespace opsmith
