#include "compiler/execute/device.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <fstream>

#include "compiler/base/error.h"
#include "compiler/codegen/targets.h"
#include "compiler/execute/driver.h"
#include "compiler/runtime/pool.h"

namespace opsmith {
namespace {

// cgroup v2 keeps both numbers in one file and v1 in two. No quota reads as "max" or -1.
int64_t quota_in(const std::filesystem::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::max<int64_t>(quota / period, 1) : INT_MAX;
}

std::string cpu_model(const Target& target) {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos)
      return line.substr(colon + 2, line.find_last_not_of(' ') - colon - 1);
  }
  return target.arch;
}

Device open_cpu() {
  const int threads =
      std::min(opsmith_allowed_cpus(), cgroup_cpu_limit("/proc/self/cgroup", "/sys/fs/cgroup"));
  const Target target = parse_target("cpu", threads);
  return {.target = target,
          .model = cpu_model(target),
          .limits = fmt::format("{} threads, {} vector registers of {} bits", threads,
                                target.vector_registers, target.vector_bytes * 8)};
}

// A GPU newer than any target runs older PTX, but not sm_90's, some of whose instructions it lacks.
Target gpu_target(int capability, int shared_bytes) {
  if (capability <= 90) return parse_target(fmt::format("cuda:sm_{}", capability));
  const Target large = parse_target("cuda:sm_80");
  return large.shared_bytes_per_block <= shared_bytes ? large : parse_target("cuda:sm_89");
}

Device open_gpu(int ordinal) {
  const opsmith_cuda* cuda = cuda_driver(ordinal);
  char name[256] = "";
  size_t memory = 0;
  require(OPSMITH_CUDA(cuda, cuDeviceGetName, name, sizeof name - 1, cuda->device));
  require(OPSMITH_CUDA(cuda, cuDeviceTotalMem_v2, &memory, cuda->device));
  const int capability = gpu_attribute(ordinal, kCudaComputeCapabilityMajor) * 10 +
                         gpu_attribute(ordinal, kCudaComputeCapabilityMinor);
  if (capability < 75) {
    throw NoDevice(fmt::format("{} is sm_{}, and opsmith needs sm_75 or later", +name, capability));
  }
  const int shared_bytes = gpu_attribute(ordinal, kCudaMaxSharedBytesOptIn);
  return {.target = gpu_target(capability, shared_bytes),
          .model = name,
          .ordinal = ordinal,
          .limits = fmt::format("{} multiprocessors, {} KiB of shared memory a block, {} MiB",
                                gpu_attribute(ordinal, kCudaMultiprocessorCount),
                                shared_bytes >> 10, memory >> 20)};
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
  throw InputError(fmt::format("unknown device '{}'; use cpu, cuda or cuda:N", name));
}

Device emulated_device(const Target& target) {
  return {.target = target, .model = "emulator", .emulated = true};
}

int cgroup_cpu_limit(const std::filesystem::path& membership, const std::filesystem::path& mount) {
  int64_t limit = INT_MAX;
  std::ifstream lines(membership);
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(lines, id, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, path)) {
    // A parent's quota binds its children.
    std::filesystem::path group = mount / controllers;
    limit = std::min(limit, quota_in(group));
    for (const auto& part : std::filesystem::path(path).relative_path())
      limit = std::min(limit, quota_in(group /= part));
  }
  return static_cast<int>(limit);
}

}  // namespace opsmith
