// The functions of include/opsmith/library.h. Linking gives each the library's name.
#include <stdlib.h>
#include <string.h>

#include "compiler/library/manifest.h"
#include "compiler/runtime/cpus.h"

enum { kMostThreads = 1024 };

extern const opsmith_manifest manifest __asm__(OPSMITH_INNER_SYMBOL("manifest"));

struct opsmith_context {
  opsmith_instance instance;
  int32_t device;
};

static size_t element_bytes(opsmith_type type) {
  if (type == OPSMITH_I64) return 8;
  if (type == OPSMITH_F32 || type == OPSMITH_I32) return 4;
  return type == OPSMITH_F16 || type == OPSMITH_BF16 ? 2 : 1;
}

static size_t alignment_of(const opsmith_tensor* tensor, size_t least) {
  const size_t element = element_bytes(tensor->type);
  return element < least ? least : element;
}

// `first` is the number that the plan's sizes give the first tensor. Constants have no instance.
static opsmith_status check_pointers(const void* const* pointers,
                                     const opsmith_tensor* const* tensors, int32_t count,
                                     const opsmith_instance* instance, int32_t first) {
  for (int32_t index = 0; index < count; ++index) {
    const opsmith_tensor* tensor = tensors[index];
    const size_t alignment = alignment_of(tensor, instance ? instance->executor->alignment : 1);
    const uintptr_t address = pointers ? (uintptr_t)pointers[index] : 0;
    if (address != 0 && (address & (alignment - 1)) == 0) continue;
    if (instance ? opsmith_is_empty(&instance->plan->sizes, instance->values, first + index)
                 : tensor->bytes == 0)
      continue;
    if (address == 0)
      return opsmith_fail(OPSMITH_INVALID_ARGUMENT, "the pointer to '%s' is null", tensor->name);
    return opsmith_fail(OPSMITH_INVALID_ARGUMENT, "'%s' is not aligned to %zu bytes", tensor->name,
                        alignment);
  }
  return OPSMITH_OK;
}

// A caller built with an older header passes fewer fields, and one with a newer header more.
static opsmith_status read_options(const opsmith_options* given, opsmith_options* options) {
  *options = (opsmith_options){0};
  if (given) {
    if (given->size < sizeof given->size)
      return opsmith_fail(OPSMITH_INVALID_ARGUMENT, "the options' size is not set");
    memcpy(options, given, given->size < sizeof *options ? given->size : sizeof *options);
  }
  if (options->threads < 0 || options->threads > kMostThreads) {
    return opsmith_fail(OPSMITH_INVALID_ARGUMENT, "threads must be from 0 to %d, not %d",
                        kMostThreads, options->threads);
  }
  if (options->threads == 0) {
    const int usable = opsmith_usable_threads();
    options->threads = manifest.info.threads < usable ? manifest.info.threads : usable;
  }
  return OPSMITH_OK;
}

#define EXPORT(type, name, ...)                                \
  type name(__VA_ARGS__) __asm__(OPSMITH_INNER_SYMBOL(#name)); \
  type name(__VA_ARGS__)

EXPORT(const opsmith_info*, info, void) { return &manifest.info; }

EXPORT(void, destroy, opsmith_context* context) {
  if (!context) return;
  opsmith_executor* executor = context->instance.executor;
  opsmith_instance_unload(&context->instance);
  if (executor) executor->close(executor);
  free(context);
}

static opsmith_status load(opsmith_instance* instance, const void* const* constants) {
  instance->plan = &manifest.plan;
  instance->code = &manifest.code;
  const opsmith_status status = opsmith_instance_load(instance, constants);
  if (status != OPSMITH_UNSUPPORTED || !manifest.portable) return status;
  opsmith_instance_unload(instance);
  instance->plan = &manifest.portable->plan;
  instance->code = &manifest.portable->code;
  return opsmith_instance_load(instance, constants);
}

static opsmith_status join(opsmith_instance* instance, const opsmith_instance* other) {
  instance->plan = other->plan;
  instance->code = other->code;
  return opsmith_instance_share(instance, other);
}

// With the weights of `other`, or if that is null with its own.
static opsmith_status make_context(const opsmith_context* other, const void* const* constants,
                                   const opsmith_options* given, opsmith_context** result) {
  opsmith_options options;
  OPSMITH_TRY(read_options(given, &options));
  if (other) options.device = other->device;
  opsmith_context* context = malloc(sizeof *context);
  if (!context) return opsmith_out_of_memory(sizeof *context);
  *context = (opsmith_context){.device = options.device};
  opsmith_instance* instance = &context->instance;
  opsmith_status status = manifest.open(&options, &instance->executor);
  if (status == OPSMITH_OK)
    status = other ? join(instance, &other->instance) : load(instance, constants);
  if (status == OPSMITH_OK) {
    *result = context;
  } else {
    destroy(context);
  }
  return status;
}

static opsmith_status clear(opsmith_context** result) {
  if (!result) return opsmith_fail(OPSMITH_INVALID_ARGUMENT, "there is nowhere to put the context");
  *result = NULL;
  return OPSMITH_OK;
}

static opsmith_status require_context(const opsmith_context* context) {
  return context ? OPSMITH_OK : opsmith_fail(OPSMITH_INVALID_ARGUMENT, "the context is null");
}

EXPORT(opsmith_status, create, const void* const* constants, const opsmith_options* options,
       opsmith_context** result) {
  OPSMITH_TRY(clear(result));
  const opsmith_info* tensors = &manifest.info;
  OPSMITH_TRY(check_pointers(constants, tensors->constants, tensors->constant_count, NULL, 0));
  OPSMITH_TRY(opsmith_require_features(manifest.info.target, manifest.features));
  return make_context(NULL, constants, options, result);
}

EXPORT(opsmith_status, share, const opsmith_context* other, const opsmith_options* options,
       opsmith_context** result) {
  OPSMITH_TRY(clear(result));
  OPSMITH_TRY(require_context(other));
  return make_context(other, NULL, options, result);
}

EXPORT(opsmith_status, resize, opsmith_context* context, const int64_t* const* input_shapes,
       int64_t* const* output_shapes) {
  OPSMITH_TRY(require_context(context));
  return opsmith_instance_resize(&context->instance, input_shapes, output_shapes);
}

EXPORT(opsmith_status, shapes, const int64_t* extents, int64_t* const* input_shapes,
       int64_t* const* output_shapes) {
  return opsmith_write_shapes(&manifest.plan.sizes, extents, input_shapes, output_shapes);
}

EXPORT(opsmith_status, profile, opsmith_context* context, const void* const* inputs,
       void* const* outputs, void* stream, double* microseconds) {
  OPSMITH_TRY(require_context(context));
  const opsmith_info* tensors = &manifest.info;
  const opsmith_instance* instance = &context->instance;
  OPSMITH_TRY(check_pointers(inputs, tensors->inputs, tensors->input_count, instance, 0));
  OPSMITH_TRY(check_pointers((const void* const*)outputs, tensors->outputs, tensors->output_count,
                             instance, tensors->input_count));
  return opsmith_instance_run(instance, inputs, outputs, stream, microseconds);
}

EXPORT(opsmith_status, run, opsmith_context* context, const void* const* inputs,
       void* const* outputs, void* stream) {
  return profile(context, inputs, outputs, stream, NULL);
}

EXPORT(const char*, error, void) { return opsmith_last_error(); }

__attribute__((visibility("default"))) const opsmith_library opsmith_library_table = {
    sizeof(opsmith_library), info, create, run, profile, destroy, error, share, resize, shapes};
