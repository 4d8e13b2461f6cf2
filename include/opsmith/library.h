/* The C interface of a library that `opsmith compile` wrote. The header that comes with NAME.so
 * holds this text, and declares each function of `opsmith_library` below as NAME_function.
 *
 * A struct that starts with `size` may gain fields at its end, and an enumeration may gain values.
 */
#ifndef OPSMITH_LIBRARY_H
#define OPSMITH_LIBRARY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum opsmith_status {
  OPSMITH_OK = 0,
  OPSMITH_INVALID_ARGUMENT = 1,
  OPSMITH_OUT_OF_RESOURCES = 2, /* memory or threads */
  OPSMITH_UNSUPPORTED = 3,      /* this machine lacks the CPU features, the driver or the GPU */
  OPSMITH_DEVICE_ERROR = 4,
  OPSMITH_DEVICE_LOST = 5 /* only a new process can use the GPU again */
} opsmith_status;

typedef enum opsmith_type {
  OPSMITH_F32 = 0,
  OPSMITH_F16 = 1,
  OPSMITH_BF16 = 2,
  OPSMITH_I8 = 3,
  OPSMITH_U8 = 4,
  OPSMITH_I32 = 5,
  OPSMITH_I64 = 6,
  OPSMITH_BOOL = 7, /* one byte, 0 or 1 */
  /* For constants: two to a byte in row-major order, the first in the low bits, as in ONNX. */
  OPSMITH_I4 = 8,
  OPSMITH_U4 = 9
} opsmith_type;

/* An extent that each call chooses. Both ends are inside. */
typedef struct opsmith_dimension {
  size_t size;
  const char* name;
  int64_t least;
  int64_t most;
} opsmith_dimension;

/* Tensors are dense and row-major at every extent. `shape` and `bytes` are the largest. */
typedef struct opsmith_tensor {
  size_t size;
  const char* name;
  opsmith_type type;
  int32_t rank;
  const int64_t* shape;
  size_t bytes;
  const char* const* extents; /* each axis as text: "384", "T" or "T+past" */
  /* For an output: the position of the input that it may replace, or -1. A call that gives both the
   * same pointer updates that memory in place. With two pointers, the input stays as it is. */
  int32_t replaces;
} opsmith_tensor;

/* One fused operator of a call, at the largest extents. */
typedef struct opsmith_step {
  size_t size;
  const char* task;  /* as `opsmith tasks` prints it */
  double operations; /* a multiply-add counts two */
  double bytes;      /* of its operands and results; of a table, only what is looked up */
} opsmith_step;

typedef struct opsmith_info {
  size_t size;
  const char* target; /* such as "cpu:znver4" or "cuda:sm_90" */
  int32_t threads;    /* the CPU threads that it was compiled for */
  int32_t input_count;
  int32_t constant_count;
  int32_t output_count;
  int32_t step_count;
  const opsmith_tensor* const* inputs;
  const opsmith_tensor* const* constants; /* declared `const`; a model's weights are built in */
  const opsmith_tensor* const* outputs;
  const opsmith_step* const* steps;
  const opsmith_dimension* const* dimensions;
  int32_t dimension_count; /* 0 if all shapes are fixed */
} opsmith_info;

/* Set `size` to sizeof(opsmith_options). Zero is the default of every other field. */
typedef struct opsmith_options {
  size_t size;
  int32_t threads; /* by default as compiled, but no more than affinity and quota allow */
  int32_t device;  /* the GPU's ordinal */
} opsmith_options;

/* Has packed weights, which it may share, and its own scratch memory, threads and extents. It
 * serves one call at a time (on a GPU, one stream at a time); different contexts are independent.
 */
typedef struct opsmith_context opsmith_context;

/* Every library also exports this table as `opsmith_library_table`, for use with dlsym. */
typedef struct opsmith_library {
  size_t size;

  const opsmith_info* (*info)(void);

  /* `constants` are host pointers in the order of the info, read during this call only. It may be
   * NULL if there are none, and so may `options`. */
  opsmith_status (*create)(const void* const* constants, const opsmith_options* options,
                           opsmith_context** context);

  /* Outputs must not overlap inputs or each other, but see `replaces`. An empty tensor's pointer
   * may be NULL. A library with dimensions needs `resize` first.
   * CPU: pointers are aligned to their element (64 bytes is fastest), and `stream` is ignored.
   * The caller's floating-point mode does not affect the results.
   * CUDA: device pointers of the primary context, aligned to 16 bytes. The work is queued on
   * `stream`, a CUstream or cudaStream_t, which may be capturing a graph.
   * An ONNX model's index outside its data gives OPSMITH_INVALID_ARGUMENT. On CUDA, that comes from
   * the first call that returns after the GPU has met the index, and whose own work is queued. */
  opsmith_status (*run)(opsmith_context* context, const void* const* inputs, void* const* outputs,
                        void* stream);

  /* Like `run`, but waits for each step and writes its time to microseconds[step]. */
  opsmith_status (*profile)(opsmith_context* context, const void* const* inputs,
                            void* const* outputs, void* stream, double* microseconds);

  /* Queued work must have ended. Accepts NULL. */
  void (*destroy)(opsmith_context* context);

  /* Why this thread's last failed call failed. */
  const char* (*error)(void);

  /* Like `create`, but the new context uses the packed weights of `other`, and its GPU. `other` may
   * be in a call meanwhile, and the two may be destroyed in any order. */
  opsmith_status (*share)(const opsmith_context* other, const opsmith_options* options,
                          opsmith_context** context);

  /* Takes the extents of the context's following calls from the inputs' shapes, and writes the
   * outputs' shapes, unless `output_shapes` is NULL. Each shape has its tensor's rank. It allocates
   * nothing, and does not affect queued work. After a failure, the context has no extents. */
  opsmith_status (*resize)(opsmith_context* context, const int64_t* const* input_shapes,
                           int64_t* const* output_shapes);

  /* Writes the shapes for `extents`, which has one for each dimension. Either list may be NULL. */
  opsmith_status (*shapes)(const int64_t* extents, int64_t* const* input_shapes,
                           int64_t* const* output_shapes);
} opsmith_library;

#ifdef __cplusplus
}
#endif

#endif
