// See control.h. cuda.h gives these functions their types and their versioned names.
#include <cuda.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "tests/cuda_double/control.h"

CudaDoubleControl cuda_double_control;

using Work = std::function<void()>;

struct CUctx_st {};
struct CUfunc_st {
  std::string symbol;
  size_t parameters;
  int module_number;
  unsigned shared_limit = 48 << 10;
};
struct CUmod_st {
  std::string ptx;
  int number;
  std::list<CUfunc_st> functions;
};
struct CUlinkState_st {
  std::string ptx;
};
struct CUgraph_st {
  std::vector<Work> work;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  CUgraph capture = nullptr;
};
struct CUevent_st {
  double microseconds = 0;
};

namespace {

constexpr size_t kParameterBytes = 4096;

std::mutex driver_mutex;
CUctx_st primary_context;
thread_local int context_depth = 0;
thread_local int captures = 0;
std::map<CUdeviceptr, std::vector<char>> allocations;
// Nothing is mapped here.
CUdeviceptr next_address = CUdeviceptr{1} << 45;
double clock_microseconds = 0;

int setting(const char* name, int usual = -1) { return getenv(name) ? atoi(getenv(name)) : usual; }

int generation() { return setting("CUDA_DOUBLE_SM", 90); }
int driver_version() { return setting("CUDA_DOUBLE_VERSION", CUDA_VERSION); }

int shared_bytes() {
  if (generation() == 80) return 163 << 10;
  return generation() >= 90 && generation() < 120 ? 227 << 10 : 99 << 10;
}

CUresult check_ptx(const std::string& ptx) {
  const size_t target = ptx.find(".target sm_");
  if (target == std::string::npos) return CUDA_ERROR_INVALID_PTX;
  char* suffix = nullptr;
  const int64_t needed = std::strtol(&ptx[target + std::strlen(".target sm_")], &suffix, 10);
  if (*suffix == 'a' ? needed != generation() : needed > generation())
    return CUDA_ERROR_INVALID_PTX;
  const bool too_new = ptx.find(".version 8") != std::string::npos && driver_version() < 12000;
  return too_new ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : CUDA_SUCCESS;
}

enum class Needs { nothing, context, no_capture };

CUresult admit(const char* function, Needs needs) {
  if (const char* log = getenv("CUDA_DOUBLE_LOG"))
    std::ofstream(log, std::ios::app) << std::to_string(getpid()) + " " + function + "\n";
  if (needs == Needs::nothing) return CUDA_SUCCESS;
  if (context_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (needs == Needs::no_capture && captures > 0) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return static_cast<CUresult>(cuda_double_control.sticky_error);
}

#define ENTER(needs)                        \
  const std::lock_guard lock(driver_mutex); \
  if (const CUresult refusal = admit(__func__, Needs::needs)) return refusal

template <typename T, typename Value>
CUresult give(T* to, const Value& value) {
  *to = value;
  return CUDA_SUCCESS;
}

template <typename T>
CUresult create(T** handle, T object = {}) {
  ++cuda_double_control.live_objects;
  return give(handle, new T(std::move(object)));
}

template <typename T>
CUresult destroy(T* handle) {
  --cuda_double_control.live_objects;
  delete handle;
  return CUDA_SUCCESS;
}

// Null unless all of the range is inside one allocation.
char* backing(CUdeviceptr address, size_t bytes) {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return nullptr;
  auto& [start, memory] = *--found;
  return address + bytes <= start + memory.size() ? memory.data() + (address - start) : nullptr;
}

char* either_side(CUdeviceptr address, size_t bytes) {
  const bool on_device = address >> 45 == 1;
  return on_device ? backing(address, bytes) : reinterpret_cast<char*>(address);
}

CUresult submit(CUstream stream, const Work& work) {
  if (stream != nullptr && stream->capture != nullptr) {
    stream->capture->work.push_back(work);
  } else if (captures > 0) {
    return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  } else {
    work();
  }
  return CUDA_SUCCESS;
}

int modules_in_log() {
  std::ifstream log(getenv("CUDA_DOUBLE_LOG") ? getenv("CUDA_DOUBLE_LOG") : "");
  int count = 0;
  for (std::string word; log >> word;) count += word == "cuModuleLoadDataEx";
  return count;
}

void run_kernel(const CUfunc_st& function, const std::vector<CUdeviceptr>& addresses) {
  clock_microseconds += 10;
  while (function.module_number == setting("CUDA_DOUBLE_HANG")) pause();
  std::vector<void*> parameters;
  bool faults = function.module_number == setting("CUDA_DOUBLE_FAULT");
  for (const CUdeviceptr address : addresses) {
    // A small number is a dimension's extent, or an empty tensor's null pointer.
    const bool is_number = address < 1 << 20;
    parameters.push_back(is_number ? reinterpret_cast<void*>(address) : backing(address, 1));
    faults |= !is_number && parameters.back() == nullptr;
  }
  if (faults) {
    cuda_double_control.sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
    return;
  }
  if (cuda_double_control.kernel) cuda_double_control.kernel(function.symbol, parameters);
  for (int at = 0, count = setting("CUDA_DOUBLE_RELU"); at < count; ++at) {
    static_cast<float*>(parameters.back())[at] =
        std::max(static_cast<float*>(parameters.front())[at], 0.0F);
  }
}

}  // namespace

CUresult cuInit(unsigned) { return admit(__func__, Needs::nothing); }
CUresult cuDriverGetVersion(int* version) { return give(version, driver_version()); }

CUresult cuGetErrorName(CUresult error, const char** name) {
  thread_local std::string text;
  text = error == CUDA_ERROR_ILLEGAL_ADDRESS      ? "CUDA_ERROR_ILLEGAL_ADDRESS"
         : error == CUDA_ERROR_DEVICE_UNAVAILABLE ? "CUDA_ERROR_DEVICE_UNAVAILABLE"
                                                  : "CUDA error " + std::to_string(error);
  return give(name, text.c_str());
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  const bool exists = ordinal >= 0 && ordinal < setting("CUDA_DOUBLE_DEVICES", 1);
  return exists ? give(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int room, CUdevice) {
  std::strncpy(name, "Test double", room);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, generation() / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, generation() % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, shared_bytes()},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 1 << 20}};
  return give(value, values.at(attribute));
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, size_t{1} << 30); }

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  ENTER(nothing);
  if (device == setting("CUDA_DOUBLE_BUSY")) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  return give(context, &primary_context);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return admit(__func__, Needs::nothing); }

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context != &primary_context) return CUDA_ERROR_INVALID_CONTEXT;
  return give(&context_depth, context_depth + 1);
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  --context_depth;
  return give(context, &primary_context);
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  ENTER(no_capture);
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  ++cuda_double_control.live_objects;
  *address = next_address;
  allocations[next_address].assign(bytes, '\xff');
  return give(&next_address, next_address + (bytes / 256 + 2) * 256);
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER(no_capture);
  if (allocations.erase(address) == 0) return CUDA_ERROR_INVALID_VALUE;
  --cuda_double_control.live_objects;
  return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void** address, size_t bytes) {
  ENTER(no_capture);
  ++cuda_double_control.live_objects;
  std::vector<char> memory(bytes, '\xff');
  *address = memory.data();
  allocations[reinterpret_cast<CUdeviceptr>(*address)] = std::move(memory);
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* address) { return cuMemFree(reinterpret_cast<CUdeviceptr>(address)); }

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER(context);
  char* target = either_side(to, bytes);
  const char* source = either_side(from, bytes);
  if (target == nullptr || source == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return submit(stream, [=] { std::memcpy(target, source, bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
  ENTER(context);
  char* target = backing(to, bytes);
  if (target == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return submit(stream, [=] { std::memset(target, byte, bytes); });
}

CUresult cuLinkCreate(unsigned, CUjit_option*, void**, CUlinkState* state) {
  ENTER(context);
  return create(state);
}

CUresult cuLinkAddData(CUlinkState state, CUjitInputType type, void* data, size_t bytes,
                       const char*, unsigned, CUjit_option*, void**) {
  ENTER(context);
  const char* text = static_cast<char*>(data);
  if (type != CU_JIT_INPUT_PTX || text[bytes - 1] != '\0') return CUDA_ERROR_INVALID_PTX;
  if (const CUresult refusal = check_ptx(text)) return refusal;
  return give(&state->ptx, text);
}

CUresult cuLinkComplete(CUlinkState state, void** cubin, size_t* bytes) {
  ENTER(context);
  *bytes = state->ptx.size() + 1;
  return give(cubin, state->ptx.data());
}

CUresult cuLinkDestroy(CUlinkState state) {
  ENTER(context);
  return destroy(state);
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  ENTER(no_capture);
  const std::string ptx = static_cast<const char*>(image);
  if (const CUresult refusal = check_ptx(ptx)) return refusal;
  return create(module, {ptx, modules_in_log()});
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER(no_capture);
  return destroy(module);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER(context);
  const size_t start = module->ptx.find(".entry " + std::string(name) + "(");
  if (start == std::string::npos) return CUDA_ERROR_NOT_FOUND;
  const std::string list = module->ptx.substr(start, module->ptx.find(')', start) - start);
  const size_t parameters = std::count(list.begin(), list.end(), ',') + 1;
  if (parameters * sizeof(CUdeviceptr) > kParameterBytes) return CUDA_ERROR_INVALID_PTX;
  module->functions.push_back({name, parameters, module->number});
  return give(function, &module->functions.back());
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER(context);
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > shared_bytes())
    return CUDA_ERROR_INVALID_VALUE;
  return give(&function->shared_limit, value);
}

// The map starts with its tensor's address, so a launch checks it like any pointer.
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* start, const cuuint64_t* extents, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  ENTER(context);
  const auto address = reinterpret_cast<CUdeviceptr>(start);
  const size_t element = type == CU_TENSOR_MAP_DATA_TYPE_UINT8    ? 1
                         : type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2
                                                                  : 4;
  bool valid =
      reinterpret_cast<uintptr_t>(map) % 64 == 0 && address % 16 == 0 && box[0] * element == 128;
  size_t bytes = extents[0] * element;
  for (size_t dim = 1; dim < rank; ++dim) {
    valid = valid && strides[dim - 1] % 16 == 0 && extents[dim] > 0 && box[dim] <= 256;
    bytes += (extents[dim] - 1) * strides[dim - 1];
  }
  return valid && backing(address, bytes) ? give(map->opaque, address) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void**) {
  ENTER(context);
  const unsigned threads = config->blockDimX * config->blockDimY * config->blockDimZ;
  if (config->gridDimX * config->gridDimY * config->gridDimZ == 0 || threads == 0 ||
      threads > 1024 || config->sharedMemBytes > function->shared_limit)
    return CUDA_ERROR_INVALID_VALUE;
  std::vector<CUdeviceptr> addresses;
  for (void* parameter : std::span(parameters, function->parameters))
    addresses.push_back(*static_cast<CUdeviceptr*>(parameter));
  return submit(config->hStream, [=] { run_kernel(*function, addresses); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  ENTER(context);
  return create(stream);
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER(context);
  return destroy(stream);
}

CUresult cuStreamSynchronize(CUstream) {
  ENTER(no_capture);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  ENTER(no_capture);
  if (stream == nullptr) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  ++captures;
  return create(&stream->capture);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  ENTER(context);
  --captures;
  *graph = stream->capture;
  return give(&stream->capture, nullptr);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* runnable, CUgraph graph, unsigned long long) {
  ENTER(context);
  return create(runnable, {*graph});
}

CUresult cuGraphUpload(CUgraphExec, CUstream) {
  ENTER(context);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec runnable, CUstream) {
  ENTER(no_capture);
  for (const Work& work : runnable->work) work();
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec runnable) {
  ENTER(context);
  return destroy(runnable);
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER(context);
  return destroy(graph);
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  ENTER(context);
  return create(event);
}

CUresult cuEventDestroy(CUevent event) {
  ENTER(context);
  return destroy(event);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER(context);
  return submit(stream, [event] { event->microseconds = clock_microseconds; });
}

CUresult cuEventSynchronize(CUevent) {
  ENTER(no_capture);
  return CUDA_SUCCESS;
}

// CUDA 12.8 added a second version. The driver keeps the first, which older drivers have too.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  ENTER(context);
  return give(milliseconds, static_cast<float>((end->microseconds - start->microseconds) / 1000));
}
