// What generated code runs on. This folder is C, because it is also linked into every compiled
// library, which needs only the C runtime.
#pragma once

#include <stdbool.h>

#include "opsmith/library.h"

#ifdef __cplusplus
extern "C" {
#endif

// Records the message that `opsmith_last_error` gives this thread, and returns `status`.
opsmith_status opsmith_fail(opsmith_status status, const char* format, ...)
    __attribute__((format(printf, 2, 3)));
const char* opsmith_last_error(void);
opsmith_status opsmith_out_of_memory(size_t bytes);

#define OPSMITH_TRY(call)                      \
  do {                                         \
    const opsmith_status status_ = (call);     \
    if (status_ != OPSMITH_OK) return status_; \
  } while (0)

typedef void (*opsmith_cpu_function)(void* const* parameters, int64_t first_item, int64_t end_item,
                                     void* local);

// See TensorMap in compiler/codegen/cuda_tensor_map.h.
typedef struct opsmith_tensor_map {
  uint64_t extents[3];
  uint64_t strides[2];
  int32_t parameter;
  uint16_t element_bytes;
  uint16_t box_rows;
} opsmith_tensor_map;

// For attention's queries, keys and values.
enum { kMostTensorMaps = 3 };

// See Routine in compiler/ir/program.h.
typedef struct opsmith_routine {
  const char* symbol;
  opsmith_cpu_function function;
  int64_t local_bytes;
  int32_t block_threads;
  // Its buffers and its dimensions.
  int32_t parameter_count;
  int64_t map_count;
  opsmith_tensor_map maps[kMostTensorMaps];
} opsmith_routine;

typedef struct opsmith_code {
  // CUDA: PTX or a cubin.
  const void* image;
  // CUDA: every kernel waits by itself for the one before it, so its launch may overlap that one.
  bool overlaps_launches;
  // CUDA: the oldest generation that runs it, as 90 for sm_90, and whether that is the only one.
  bool exact_generation;
  int32_t generation;
  int32_t routine_count;
  const opsmith_routine* routines;
} opsmith_code;

// A CPU's threads, or a GPU. It serves one thread at a time. Copies and launches take effect in
// the order of their `stream`, which a CPU ignores.
typedef struct opsmith_executor opsmith_executor;
struct opsmith_executor {
  // What a routine's parameters need beyond their element's alignment.
  size_t alignment;
  // Whether other executors of the device may launch from a module, at the same time, and unload
  // it.
  bool shares_modules;

  // Aligned to at least 256 bytes; `bytes` is not 0. Any executor of the device may release it.
  opsmith_status (*allocate)(opsmith_executor* self, size_t bytes, void** memory);
  void (*release)(opsmith_executor* self, void* memory, size_t bytes);
  // The same, for memory that both kernels and the host can address.
  opsmith_status (*allocate_on_host)(opsmith_executor* self, size_t bytes, void** memory);
  void (*release_on_host)(opsmith_executor* self, void* memory, size_t bytes);
  // Either side may be on the host.
  opsmith_status (*copy)(opsmith_executor* self, void* to, const void* from, size_t bytes,
                         void* stream);

  // `code` must outlive the module.
  opsmith_status (*load)(opsmith_executor* self, const opsmith_code* code, void** module);
  void (*unload)(opsmith_executor* self, void* module);
  // `items` is not 0.
  opsmith_status (*launch)(opsmith_executor* self, void* module, int32_t routine, int64_t items,
                           void* const* parameters, void* stream);
  opsmith_status (*wait)(opsmith_executor* self, void* stream);

  // A stopwatch for the stream's work. `stop` waits for that work.
  opsmith_status (*start)(opsmith_executor* self, void* stream);
  opsmith_status (*stop)(opsmith_executor* self, void* stream, double* microseconds);

  void (*close)(opsmith_executor* self);
};

opsmith_status opsmith_open_cpu(const opsmith_options* options, opsmith_executor** executor);
opsmith_status opsmith_open_cuda(const opsmith_options* options, opsmith_executor** executor);

// The size of the pages that a CPU executor puts an allocation on, and so its alignment.
size_t opsmith_cpu_page_bytes(size_t bytes);

#ifdef __cplusplus
}
#endif
