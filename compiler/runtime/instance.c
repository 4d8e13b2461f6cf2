#include "compiler/runtime/instance.h"

// The tensors of each region that is not an arena.
typedef const void* const* tensor_lists[OPSMITH_REGIONS];

static opsmith_status perform(const opsmith_instance* instance, const opsmith_action* action,
                              const tensor_lists tensors, void* stream) {
  const bool copies = action->routine == OPSMITH_COPY;
  const int32_t count = copies ? 2 : instance->code->routines[action->routine].parameter_count;
  void* addresses[count];
  for (int32_t index = 0; index < count; ++index) {
    const opsmith_place place = instance->plan->places[action->first_place + index];
    addresses[index] = place.region < OPSMITH_ARENAS
                           ? (char*)instance->arenas[place.region] + place.at
                           : (void*)tensors[place.region][place.at];
  }
  opsmith_executor* executor = instance->executor;
  return copies ? executor->copy(executor, addresses[0], addresses[1], action->bytes, stream)
                : executor->launch(executor, instance->module, action->routine, addresses, stream);
}

static opsmith_status allocate_arena(opsmith_instance* instance, opsmith_region arena) {
  const int64_t bytes = instance->plan->arena_bytes[arena];
  if (bytes == 0) return OPSMITH_OK;
  return instance->executor->allocate(instance->executor, bytes, &instance->arenas[arena]);
}

static void release_arena(opsmith_instance* instance, opsmith_region arena) {
  if (!instance->arenas[arena]) return;
  instance->executor->release(instance->executor, instance->arenas[arena],
                              instance->plan->arena_bytes[arena]);
  instance->arenas[arena] = NULL;
}

opsmith_status opsmith_instance_load(opsmith_instance* instance, const void* const* constants) {
  const opsmith_plan* plan = instance->plan;
  opsmith_executor* executor = instance->executor;
  OPSMITH_TRY(executor->load(executor, instance->code, &instance->module));
  OPSMITH_TRY(allocate_arena(instance, OPSMITH_KEPT));
  OPSMITH_TRY(allocate_arena(instance, OPSMITH_LOADING));
  const tensor_lists tensors = {[OPSMITH_CONSTANT] = constants, [OPSMITH_WEIGHT] = plan->weights};
  for (int32_t index = 0; index < plan->load_actions; ++index)
    OPSMITH_TRY(perform(instance, &plan->actions[index], tensors, NULL));
  OPSMITH_TRY(executor->wait(executor, NULL));
  release_arena(instance, OPSMITH_LOADING);
  return allocate_arena(instance, OPSMITH_SCRATCH);
}

opsmith_status opsmith_instance_run(const opsmith_instance* instance, const void* const* inputs,
                                    void* const* outputs, void* stream, double* microseconds) {
  const opsmith_plan* plan = instance->plan;
  opsmith_executor* executor = instance->executor;
  const tensor_lists tensors = {
      [OPSMITH_INPUT] = inputs, [OPSMITH_OUTPUT] = (const void* const*)outputs};
  for (int32_t index = plan->load_actions; index < plan->action_count;) {
    const int64_t step = plan->actions[index].step;
    const bool timed = microseconds && step >= 0;
    if (timed) OPSMITH_TRY(executor->start(executor, stream));
    for (; index < plan->action_count && plan->actions[index].step == step; ++index)
      OPSMITH_TRY(perform(instance, &plan->actions[index], tensors, stream));
    if (timed) OPSMITH_TRY(executor->stop(executor, stream, &microseconds[step]));
  }
  return OPSMITH_OK;
}

void opsmith_instance_unload(opsmith_instance* instance) {
  for (opsmith_region arena = 0; arena < OPSMITH_ARENAS; ++arena) release_arena(instance, arena);
  if (instance->module) instance->executor->unload(instance->executor, instance->module);
  instance->module = NULL;
}
