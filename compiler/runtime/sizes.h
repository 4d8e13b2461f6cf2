// The numbers of a plan, as a table that computes them from the dimensions' extents.
#pragma once

#include "compiler/runtime/executor.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  OPSMITH_DIMENSION = 'd',  // from `left` to `right`
  OPSMITH_NUMBER = 'n',     // `left`
};

typedef struct opsmith_size {
  // One of the above; or '+', '*', '/' that floors, or '<' that gives 0 or 1, of the earlier
  // entries `left` and `right`.
  int64_t operation;
  int64_t left;
  int64_t right;
} opsmith_size;

typedef struct opsmith_axis {
  // Inputs are numbered first, and then outputs.
  int32_t tensor;
  int32_t position;
  // Entries of `entries`, and of `texts` for the tensor's name and the extent's formula.
  int32_t size;
  int32_t name;
  int32_t formula;
  // Unless this is -1, the extent is `scale` times that dimension's, plus `offset`.
  int32_t dimension;
  int64_t scale;
  int64_t offset;
} opsmith_axis;

typedef struct opsmith_sizes {
  // Both start with the dimensions.
  const opsmith_size* entries;
  const char* const* texts;
  // Those of all inputs, and then of all outputs.
  const opsmith_axis* axes;
  int32_t count;
  int32_t dimension_count;
  int32_t input_count;
  int32_t axis_count;
} opsmith_sizes;

// Writes each dimension's extent, or fails if the shapes fit none inside the ranges.
opsmith_status opsmith_find_extents(const opsmith_sizes* sizes, const int64_t* const* input_shapes,
                                    int64_t* extents);
// Fails if an extent is outside its range. Skips the lists and the shapes that are NULL.
opsmith_status opsmith_write_shapes(const opsmith_sizes* sizes, const int64_t* extents,
                                    int64_t* const* input_shapes, int64_t* const* output_shapes);
// `values` has room for every entry, and starts with the extents.
void opsmith_compute_sizes(const opsmith_sizes* sizes, int64_t* values);
bool opsmith_is_empty(const opsmith_sizes* sizes, const int64_t* values, int32_t tensor);

#ifdef __cplusplus
}
#endif
