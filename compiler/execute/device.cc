#include "compiler/execute/device.h"

#include <fmt/format.h>

#include <charconv>
#include <fstream>

#include "compiler/base/error.h"
#include "compiler/codegen/targets.h"
#include "compiler/execute/driver.h"
#include "compiler/runtime/cpus.h"

namespace opsmith {
namespace {

std::string cpu_model(const Target& target) {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos)
      return line.substr(colon + 2, line.find_last_not_of(' ') - colon - 1);
  }
  return target.arch;
}

// Linux lists a core's caches from the first level outwards. The C library's figure for the last is
// that of the whole chip, not of the part that a core can use.
void read_caches(Caches& caches) {
  for (int index = 0;; ++index) {
    const std::string folder = fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/", index);
    int level = 0;
    std::string type;
    int64_t kib = 0;
    std::ifstream(folder + "level") >> level;
    std::ifstream(folder + "type") >> type;
    std::ifstream(folder + "size") >> kib;
    if (kib <= 0) return;
    if (type == "Instruction") continue;
    (level == 1 ? caches.first : level == 2 ? caches.second : caches.last) = kib << 10;
  }
}

Device open_cpu() {
  const int threads = opsmith_usable_threads();
  Target target = parse_target("cpu", threads);
  read_caches(target.caches);
  return {.target = target,
          .model = cpu_model(target),
          .limits = fmt::format("{} threads, {} vector registers of {} bits", threads,
                                target.vector_registers, target.vector_bytes * 8)};
}

Device open_gpu(int ordinal) {
  const opsmith_cuda* cuda = cuda_driver(ordinal);
  char name[256] = "";
  size_t memory = 0;
  require(OPSMITH_CUDA(cuda, cuDeviceGetName, name, sizeof name - 1, cuda->device));
  require(OPSMITH_CUDA(cuda, cuDeviceTotalMem_v2, &memory, cuda->device));
  if (cuda->generation < 75) {
    throw NoDevice(
        fmt::format("{} is sm_{}, and opsmith needs sm_75 or later", +name, cuda->generation));
  }
  Target target = gpu_target(cuda->generation, cuda->shared_bytes);
  constexpr int kMixedWgmmaVersion = 12040;
  keep_loadable(target, cuda->version >= kCudaExactGenerationVersion,
                cuda->version >= kMixedWgmmaVersion);
  target.caches.last = gpu_attribute(ordinal, kCudaL2Bytes);
  return {.target = target,
          .model = name,
          .ordinal = ordinal,
          .limits = fmt::format("{} multiprocessors, {} KiB of shared memory a block, {} MiB",
                                gpu_attribute(ordinal, kCudaMultiprocessorCount),
                                cuda->shared_bytes >> 10, memory >> 20)};
}

}  // namespace

Device open_device(const std::string& name) {
  if (name == "cpu") return open_cpu();
  if (name == "cuda") return open_gpu(0);
  if (name.starts_with("cuda:")) {
    int ordinal = -1;
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + 5, end, ordinal).ptr == end && ordinal >= 0)
      return open_gpu(ordinal);
  }
  throw InputError("unknown device '{}'; use cpu, cuda or cuda:N", name);
}

Device emulated_device(const Target& target) {
  return {.target = target, .model = "emulator", .emulated = true};
}

}  // namespace opsmith
