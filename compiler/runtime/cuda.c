#include <stdlib.h>

#include "compiler/runtime/cuda_driver.h"

enum {
  // A kernel must ask for more shared memory than this.
  kPlainSharedBytes = 48 << 10,
  // The first driver that keeps the overlap of two launches in a captured graph.
  kOverlapVersion = 12030,
  kBoxRowBytes = 128,
};

typedef struct cuda_executor {
  opsmith_executor base;
  opsmith_cuda cuda;
  void* started;
  void* stopped;
} cuda_executor;

typedef struct cuda_module {
  const opsmith_code* code;
  void* handle;
  void* functions[];
} cuda_module;

static const opsmith_cuda* driver(opsmith_executor* self) { return &((cuda_executor*)self)->cuda; }

static opsmith_status allocate(opsmith_executor* self, size_t bytes, void** memory) {
  const opsmith_status status = OPSMITH_CUDA(driver(self), cuMemAlloc_v2, memory, bytes);
  if (status != OPSMITH_OUT_OF_RESOURCES) return status;
  return opsmith_fail(status, "out of memory: cannot allocate %zu bytes on the GPU", bytes);
}

// Cleaning up reports nothing, so that it keeps the message of the failure that led to it.
static void discard(opsmith_executor* self, int (*function)(void*), void* handle) {
  if (!handle) return;
  opsmith_cuda_enter(driver(self));
  function(handle);
  opsmith_cuda_leave(driver(self), "", 0);
}

static void release(opsmith_executor* self, void* memory, size_t) {
  discard(self, driver(self)->cuMemFree_v2, memory);
}

// With unified addressing, kernels use the host's pointer.
static opsmith_status allocate_on_host(opsmith_executor* self, size_t bytes, void** memory) {
  return OPSMITH_CUDA(driver(self), cuMemAllocHost_v2, memory, bytes);
}

static void release_on_host(opsmith_executor* self, void* memory, size_t) {
  discard(self, driver(self)->cuMemFreeHost, memory);
}

static opsmith_status copy(opsmith_executor* self, void* to, const void* from, size_t bytes,
                           void* stream) {
  return OPSMITH_CUDA(driver(self), cuMemcpyAsync, to, from, bytes, stream);
}

// The driver refuses the same code, but does not say why.
static opsmith_status require_fit(const opsmith_cuda* cuda, const opsmith_code* code) {
  if (code->exact_generation ? cuda->generation != code->generation
                             : cuda->generation < code->generation) {
    return opsmith_fail(OPSMITH_UNSUPPORTED, "the kernels need %s sm_%d, and this GPU is sm_%d",
                        code->exact_generation ? "the wgmma instructions of" : "at least",
                        code->generation, cuda->generation);
  }
  if (code->exact_generation && cuda->version < kCudaExactGenerationVersion) {
    return opsmith_fail(OPSMITH_UNSUPPORTED,
                        "the kernels use wgmma, which needs a driver for CUDA 12.0 or later");
  }
  int64_t needed = 0;
  for (int32_t index = 0; index < code->routine_count; ++index) {
    if (code->routines[index].local_bytes > needed) needed = code->routines[index].local_bytes;
  }
  if (needed <= cuda->shared_bytes) return OPSMITH_OK;
  return opsmith_fail(OPSMITH_UNSUPPORTED,
                      "a kernel needs %lld bytes of shared memory, and this GPU has %d for a "
                      "block; compile for cuda:sm_%d",
                      (long long)needed, cuda->shared_bytes, cuda->generation);
}

static opsmith_status load_image(const opsmith_cuda* cuda, cuda_module* module) {
  char log[320] = "";
  int options[] = {kCudaJitErrorLog, kCudaJitErrorLogBytes};
  void* values[] = {log, (void*)(sizeof log - 1)};
  const opsmith_status status = OPSMITH_CUDA(cuda, cuModuleLoadDataEx, &module->handle,
                                             module->code->image, 2, options, values);
  if (status == OPSMITH_OK || log[0] == '\0') return status;
  return opsmith_fail(status, "the CUDA driver refused the kernels: %s", log);
}

static opsmith_status find_functions(const opsmith_cuda* cuda, cuda_module* module) {
  for (int32_t index = 0; index < module->code->routine_count; ++index) {
    const opsmith_routine* routine = &module->code->routines[index];
    void** function = &module->functions[index];
    OPSMITH_TRY(OPSMITH_CUDA(cuda, cuModuleGetFunction, function, module->handle, routine->symbol));
    if (routine->local_bytes > kPlainSharedBytes) {
      OPSMITH_TRY(OPSMITH_CUDA(cuda, cuFuncSetAttribute, *function,
                               kCudaFunctionMaxDynamicSharedBytes, (int)routine->local_bytes));
    }
  }
  return OPSMITH_OK;
}

static void unload(opsmith_executor* self, void* module) {
  discard(self, driver(self)->cuModuleUnload, ((cuda_module*)module)->handle);
  free(module);
}

static opsmith_status load(opsmith_executor* self, const opsmith_code* code, void** result) {
  OPSMITH_TRY(require_fit(driver(self), code));
  const size_t bytes = sizeof(cuda_module) + code->routine_count * sizeof(void*);
  cuda_module* module = calloc(1, bytes);
  if (!module) return opsmith_out_of_memory(bytes);
  module->code = code;
  opsmith_status status = load_image(driver(self), module);
  if (status == OPSMITH_OK) status = find_functions(driver(self), module);
  if (status == OPSMITH_OK) {
    *result = module;
  } else {
    unload(self, module);
  }
  return status;
}

static opsmith_status encode(const opsmith_cuda* cuda, const opsmith_tensor_map* map, void* start,
                             opsmith_cuda_map* encoded) {
  const int type = map->element_bytes == 1   ? kCudaMapBytes
                   : map->element_bytes == 2 ? kCudaMapHalfWords
                                             : kCudaMapTf32;
  const uint32_t box[] = {kBoxRowBytes / map->element_bytes, map->box_rows, 1};
  const uint32_t steps[] = {1, 1, 1};
  // The zeros ask for no interleaving, and for zeros outside the tensor.
  return OPSMITH_CUDA(cuda, cuTensorMapEncodeTiled, encoded, type, 3, start, map->extents,
                      map->strides, box, steps, 0, kCudaMapSwizzle128, kCudaMapFetch128, 0);
}

static opsmith_status launch(opsmith_executor* self, void* loaded, int32_t index, int64_t items,
                             void* const* parameters, void* stream) {
  const opsmith_cuda* cuda = driver(self);
  const cuda_module* module = loaded;
  const opsmith_routine* routine = &module->code->routines[index];
  void* addresses[routine->parameter_count + kMostTensorMaps];
  for (int32_t at = 0; at < routine->parameter_count; ++at) addresses[at] = (void*)&parameters[at];
  opsmith_cuda_map maps[kMostTensorMaps];
  for (int32_t at = 0; at < routine->map_count; ++at) {
    const opsmith_tensor_map* map = &routine->maps[at];
    OPSMITH_TRY(encode(cuda, map, parameters[map->parameter], &maps[at]));
    addresses[routine->parameter_count + at] = &maps[at];
  }
  opsmith_cuda_launch_attribute overlap = {.id = kCudaLaunchProgrammaticSerialization, .value = 1};
  const opsmith_cuda_launch shape = {
      .grid = {items, 1, 1},
      .block = {routine->block_threads, 1, 1},
      .shared_bytes = routine->local_bytes,
      .stream = stream,
      .attributes = &overlap,
      .attribute_count = module->code->overlaps_launches && cuda->version >= kOverlapVersion};
  return OPSMITH_CUDA(cuda, cuLaunchKernelEx, &shape, module->functions[index], addresses, NULL);
}

static opsmith_status wait_for(opsmith_executor* self, void* stream) {
  return OPSMITH_CUDA(driver(self), cuStreamSynchronize, stream);
}

static opsmith_status start(opsmith_executor* self, void* stream) {
  cuda_executor* gpu = (cuda_executor*)self;
  if (!gpu->started) OPSMITH_TRY(OPSMITH_CUDA(&gpu->cuda, cuEventCreate, &gpu->started, 0));
  if (!gpu->stopped) OPSMITH_TRY(OPSMITH_CUDA(&gpu->cuda, cuEventCreate, &gpu->stopped, 0));
  return OPSMITH_CUDA(&gpu->cuda, cuEventRecord, gpu->started, stream);
}

static opsmith_status stop(opsmith_executor* self, void* stream, double* microseconds) {
  cuda_executor* gpu = (cuda_executor*)self;
  float elapsed = 0;
  OPSMITH_TRY(OPSMITH_CUDA(&gpu->cuda, cuEventRecord, gpu->stopped, stream));
  OPSMITH_TRY(OPSMITH_CUDA(&gpu->cuda, cuEventSynchronize, gpu->stopped));
  OPSMITH_TRY(OPSMITH_CUDA(&gpu->cuda, cuEventElapsedTime, &elapsed, gpu->started, gpu->stopped));
  *microseconds = elapsed * 1e3;
  return OPSMITH_OK;
}

static void close_executor(opsmith_executor* self) {
  cuda_executor* gpu = (cuda_executor*)self;
  discard(self, gpu->cuda.cuEventDestroy_v2, gpu->started);
  discard(self, gpu->cuda.cuEventDestroy_v2, gpu->stopped);
  opsmith_cuda_close(&gpu->cuda);
  free(gpu);
}

opsmith_status opsmith_open_cuda(const opsmith_options* options, opsmith_executor** executor) {
  cuda_executor* gpu = malloc(sizeof *gpu);
  if (!gpu) return opsmith_out_of_memory(sizeof *gpu);
  *gpu =
      (cuda_executor){.base = {16, true, allocate, release, allocate_on_host, release_on_host, copy,
                               load, unload, launch, wait_for, start, stop, close_executor}};
  const opsmith_status status = opsmith_cuda_open(&gpu->cuda, options->device);
  if (status == OPSMITH_OK) {
    *executor = &gpu->base;
  } else {
    free(gpu);
  }
  return status;
}
