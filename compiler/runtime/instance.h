// Runs a whole graph from a table that compiler/plan made.
#pragma once

#include "compiler/runtime/sizes.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum opsmith_region {
  OPSMITH_KEPT,     // written at load, and read by calls
  OPSMITH_LOADING,  // exists only during load
  OPSMITH_SCRATCH,  // holds nothing from one call to the next
  OPSMITH_TALLIES,  // on the host: an opsmith_tally for each check
  OPSMITH_ARENAS,   // the number of regions above, which the instance allocates
  OPSMITH_INPUT = OPSMITH_ARENAS,
  OPSMITH_OUTPUT,
  // These two are on the host, and only ever read; a GPU only copies from them.
  OPSMITH_CONSTANT,
  OPSMITH_WEIGHT,
  OPSMITH_EXTENT,  // no memory: a dimension's value, in place of a pointer
  OPSMITH_REGIONS,
} opsmith_region;

typedef struct opsmith_place {
  int64_t region;  // an opsmith_region
  // A byte offset into an arena; in another region, which tensor or dimension.
  int64_t at;
} opsmith_place;

// Kernels only add to `failures`, and the host only reads it, so neither waits for the other.
typedef struct opsmith_tally {
  volatile uint32_t failures;
  uint32_t reported;
  // A GPU's kernels take pointers that are aligned to 16 bytes.
  uint32_t padding[2];
} opsmith_tally;

enum { OPSMITH_COPY = -1 };

typedef struct opsmith_action {
  // Launched on the places from `first_place` on. OPSMITH_COPY copies to the first of them from the
  // second.
  int32_t routine;
  int32_t first_place;
  // The entry of the sizes that has its items, or a copy's bytes. Where that is 0 it does not run,
  // which is also how a call leaves out a task's other variants.
  int32_t amount;
  // Whose time this is in a profile, or -1.
  int32_t step;
} opsmith_action;

typedef struct opsmith_plan {
  int64_t arena_bytes[OPSMITH_ARENAS];
  const void* const* weights;
  // If the weights lie one after another in a read-only mapping of a file, their number, and
  // `weights` has their end as one more entry. Otherwise 0.
  int64_t weights_in_file;
  const opsmith_place* places;
  // The first `load_actions` run at load, and the others at each call.
  const opsmith_action* actions;
  int32_t load_actions;
  int32_t action_count;
  // The error of each tally.
  const char* const* errors;
  opsmith_sizes sizes;
} opsmith_plan;

// Set the first three fields, and zero the rest. What they point to must outlive the instance.
typedef struct opsmith_instance {
  const opsmith_plan* plan;
  const opsmith_code* code;
  opsmith_executor* executor;
  void* module;
  void* arenas[OPSMITH_ARENAS];
  // Counts the instances that have the kept arena, and the module if the executor shares it.
  struct opsmith_owners* owners;
  // Of each entry of the plan's sizes.
  int64_t* values;
  bool lacks_extents;
} opsmith_instance;

// Either of these two must be followed by `opsmith_instance_unload`, even if it fails.
opsmith_status opsmith_instance_load(opsmith_instance* instance, const void* const* constants);
// `other` is loaded, with the same plan, code and device, and may be running.
opsmith_status opsmith_instance_share(opsmith_instance* instance, const opsmith_instance* other);
// See `resize` in include/opsmith/library.h.
opsmith_status opsmith_instance_resize(opsmith_instance* instance,
                                       const int64_t* const* input_shapes,
                                       int64_t* const* output_shapes);
// Unless `microseconds` is NULL, writes the time of each step to it. Gives OPSMITH_INVALID_ARGUMENT
// once for the checks that have failed so far, which on a GPU may be those of earlier calls.
opsmith_status opsmith_instance_run(const opsmith_instance* instance, const void* const* inputs,
                                    void* const* outputs, void* stream, double* microseconds);
void opsmith_instance_unload(opsmith_instance* instance);

#ifdef __cplusplus
}
#endif
