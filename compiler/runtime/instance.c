#include "compiler/runtime/instance.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct opsmith_owners {
  atomic_int count;
};

// The tensors of each region that is not an arena.
typedef const void* const* tensor_lists[OPSMITH_REGIONS];

static int32_t place_count(const opsmith_instance* instance, const opsmith_action* action) {
  if (action->routine == OPSMITH_COPY) return 2;
  return instance->code->routines[action->routine].parameter_count;
}

static void* parameter_at(const opsmith_instance* instance, opsmith_place place,
                          const tensor_lists tensors) {
  if (place.region < OPSMITH_ARENAS) return (char*)instance->arenas[place.region] + place.at;
  if (place.region == OPSMITH_EXTENT) return (void*)instance->values[place.at];
  // A caller may leave out a list of empty tensors.
  return tensors[place.region] ? (void*)tensors[place.region][place.at] : NULL;
}

static opsmith_status perform(const opsmith_instance* instance, const opsmith_action* action,
                              const tensor_lists tensors, void* stream) {
  const int64_t amount = instance->values[action->amount];
  if (amount <= 0) return OPSMITH_OK;
  const int32_t count = place_count(instance, action);
  const opsmith_place* places = &instance->plan->places[action->first_place];
  void* parameters[count];
  for (int32_t index = 0; index < count; ++index)
    parameters[index] = parameter_at(instance, places[index], tensors);
  opsmith_executor* executor = instance->executor;
  if (action->routine != OPSMITH_COPY)
    return executor->launch(executor, instance->module, action->routine, amount, parameters,
                            stream);
  if (parameters[0] == parameters[1]) return OPSMITH_OK;
  return executor->copy(executor, parameters[0], parameters[1], amount, stream);
}

static opsmith_status allocate_arena(opsmith_instance* instance, opsmith_region arena) {
  opsmith_executor* executor = instance->executor;
  const int64_t bytes = instance->plan->arena_bytes[arena];
  if (bytes == 0) return OPSMITH_OK;
  if (arena != OPSMITH_TALLIES)
    return executor->allocate(executor, bytes, &instance->arenas[arena]);
  OPSMITH_TRY(executor->allocate_on_host(executor, bytes, &instance->arenas[arena]));
  memset(instance->arenas[arena], 0, bytes);
  return OPSMITH_OK;
}

static void release_arena(opsmith_instance* instance, opsmith_region arena) {
  opsmith_executor* executor = instance->executor;
  if (!instance->arenas[arena]) return;
  (arena == OPSMITH_TALLIES ? executor->release_on_host : executor->release)(
      executor, instance->arenas[arena], instance->plan->arena_bytes[arena]);
  instance->arenas[arena] = NULL;
}

// Names the first check with failures that have not been reported.
static opsmith_status report_failures(const opsmith_instance* instance) {
  opsmith_tally* tallies = instance->arenas[OPSMITH_TALLIES];
  const size_t count = instance->plan->arena_bytes[OPSMITH_TALLIES] / sizeof *tallies;
  const char* error = NULL;
  for (size_t index = 0; index < count; ++index) {
    const uint32_t failures = tallies[index].failures;
    if (failures == tallies[index].reported) continue;
    tallies[index].reported = failures;
    if (!error) error = instance->plan->errors[index];
  }
  return error ? opsmith_fail(OPSMITH_INVALID_ARGUMENT, "%s", error) : OPSMITH_OK;
}

// The file's pages that hold these weights take no memory until something reads them again.
static void release_weights(const opsmith_plan* plan, int64_t first, int64_t end) {
  if (plan->weights_in_file == 0) return;
  const uintptr_t page = sysconf(_SC_PAGESIZE);
  char* start = (char*)plan->weights[first] + -(uintptr_t)plan->weights[first] % page;
  const char* stop = (const char*)plan->weights[end] - (uintptr_t)plan->weights[end] % page;
  if (start < stop) madvise(start, stop - start, MADV_DONTNEED);
}

static opsmith_status perform_load_actions(const opsmith_instance* instance,
                                           const void* const* constants) {
  const opsmith_plan* plan = instance->plan;
  const tensor_lists tensors = {[OPSMITH_CONSTANT] = constants, [OPSMITH_WEIGHT] = plan->weights};
  for (int32_t index = 0; index < plan->load_actions; ++index) {
    const opsmith_action* action = &plan->actions[index];
    OPSMITH_TRY(perform(instance, action, tensors, NULL));
    for (int32_t at = 0; at < place_count(instance, action); ++at) {
      const opsmith_place place = plan->places[action->first_place + at];
      if (place.region == OPSMITH_WEIGHT) release_weights(plan, place.at, place.at + 1);
    }
  }
  OPSMITH_TRY(instance->executor->wait(instance->executor, NULL));
  // A read also brings in the pages around it.
  release_weights(plan, 0, plan->weights_in_file);
  return OPSMITH_OK;
}

// What runs at load does not depend on the extents.
static opsmith_status start_sizes(opsmith_instance* instance) {
  const opsmith_sizes* sizes = &instance->plan->sizes;
  const size_t bytes = (sizes->count + 1) * sizeof *instance->values;
  instance->values = malloc(bytes);
  if (!instance->values) return opsmith_out_of_memory(bytes);
  for (int32_t dimension = 0; dimension < sizes->dimension_count; ++dimension)
    instance->values[dimension] = sizes->entries[dimension].left;
  opsmith_compute_sizes(sizes, instance->values);
  instance->lacks_extents = sizes->dimension_count > 0;
  return OPSMITH_OK;
}

opsmith_status opsmith_instance_load(opsmith_instance* instance, const void* const* constants) {
  opsmith_executor* executor = instance->executor;
  instance->owners = malloc(sizeof *instance->owners);
  if (!instance->owners) return opsmith_out_of_memory(sizeof *instance->owners);
  atomic_init(&instance->owners->count, 1);
  OPSMITH_TRY(start_sizes(instance));
  OPSMITH_TRY(executor->load(executor, instance->code, &instance->module));
  OPSMITH_TRY(allocate_arena(instance, OPSMITH_KEPT));
  OPSMITH_TRY(allocate_arena(instance, OPSMITH_LOADING));
  OPSMITH_TRY(allocate_arena(instance, OPSMITH_TALLIES));
  OPSMITH_TRY(perform_load_actions(instance, constants));
  OPSMITH_TRY(report_failures(instance));
  release_arena(instance, OPSMITH_LOADING);
  return allocate_arena(instance, OPSMITH_SCRATCH);
}

opsmith_status opsmith_instance_share(opsmith_instance* instance, const opsmith_instance* other) {
  opsmith_executor* executor = instance->executor;
  instance->owners = other->owners;
  atomic_fetch_add(&instance->owners->count, 1);
  instance->arenas[OPSMITH_KEPT] = other->arenas[OPSMITH_KEPT];
  if (executor->shares_modules) {
    instance->module = other->module;
  } else {
    OPSMITH_TRY(executor->load(executor, instance->code, &instance->module));
  }
  OPSMITH_TRY(start_sizes(instance));
  OPSMITH_TRY(allocate_arena(instance, OPSMITH_TALLIES));
  return allocate_arena(instance, OPSMITH_SCRATCH);
}

opsmith_status opsmith_instance_resize(opsmith_instance* instance,
                                       const int64_t* const* input_shapes,
                                       int64_t* const* output_shapes) {
  const opsmith_sizes* sizes = &instance->plan->sizes;
  instance->lacks_extents = sizes->dimension_count > 0;
  OPSMITH_TRY(opsmith_find_extents(sizes, input_shapes, instance->values));
  opsmith_compute_sizes(sizes, instance->values);
  instance->lacks_extents = false;
  return opsmith_write_shapes(sizes, instance->values, NULL, output_shapes);
}

opsmith_status opsmith_instance_run(const opsmith_instance* instance, const void* const* inputs,
                                    void* const* outputs, void* stream, double* microseconds) {
  const opsmith_plan* plan = instance->plan;
  if (instance->lacks_extents) {
    return opsmith_fail(OPSMITH_INVALID_ARGUMENT,
                        "%s has no extent: give the inputs' shapes to `resize` first",
                        plan->sizes.texts[0]);
  }
  opsmith_executor* executor = instance->executor;
  const tensor_lists tensors = {[OPSMITH_INPUT] = inputs,
                                [OPSMITH_OUTPUT] = (const void* const*)outputs,
                                [OPSMITH_WEIGHT] = plan->weights};
  for (int32_t index = plan->load_actions; index < plan->action_count;) {
    const int32_t step = plan->actions[index].step;
    const bool timed = microseconds && step >= 0;
    if (timed) OPSMITH_TRY(executor->start(executor, stream));
    for (; index < plan->action_count && plan->actions[index].step == step; ++index)
      OPSMITH_TRY(perform(instance, &plan->actions[index], tensors, stream));
    if (timed) OPSMITH_TRY(executor->stop(executor, stream, &microseconds[step]));
  }
  return report_failures(instance);
}

void opsmith_instance_unload(opsmith_instance* instance) {
  opsmith_executor* executor = instance->executor;
  if (instance->owners && atomic_fetch_sub(&instance->owners->count, 1) > 1) {
    instance->arenas[OPSMITH_KEPT] = NULL;
    if (executor->shares_modules) instance->module = NULL;
  } else {
    free(instance->owners);
  }
  for (opsmith_region arena = 0; arena < OPSMITH_ARENAS; ++arena) release_arena(instance, arena);
  if (instance->module) executor->unload(executor, instance->module);
  free(instance->values);
  *instance = (opsmith_instance){instance->plan, instance->code, executor};
}
