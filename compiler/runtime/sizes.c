#include "compiler/runtime/sizes.h"

#include <inttypes.h>

// The compiler has seen that nothing overflows inside the ranges, and divisors are positive.
static int64_t apply(int64_t operation, int64_t left, int64_t right) {
  if (operation == '+') return left + right;
  if (operation == '*') return left * right;
  return operation == '<' ? left < right : left / right - (left % right < 0);
}

static int64_t value_at(const opsmith_sizes* sizes, int64_t entry, const int64_t* extents) {
  const opsmith_size size = sizes->entries[entry];
  if (size.operation == OPSMITH_DIMENSION) return extents[entry];
  if (size.operation == OPSMITH_NUMBER) return size.left;
  return apply(size.operation, value_at(sizes, size.left, extents),
               value_at(sizes, size.right, extents));
}

static bool is_inside(const opsmith_sizes* sizes, int32_t dimension, int64_t extent) {
  return extent >= sizes->entries[dimension].left && extent <= sizes->entries[dimension].right;
}

// The first that tells the dimension. Every dimension has one.
static const opsmith_axis* axis_of(const opsmith_sizes* sizes, int32_t dimension) {
  const opsmith_axis* axis = sizes->axes;
  while (axis->dimension != dimension) ++axis;
  return axis;
}

static opsmith_status mismatch(const opsmith_sizes* sizes, const opsmith_axis* axis, int64_t given,
                               int64_t expected) {
  const char* name = sizes->texts[axis->name];
  if (axis->size < sizes->dimension_count && axis_of(sizes, axis->size)->size == axis->size) {
    const opsmith_axis* first = axis_of(sizes, axis->size);
    return opsmith_fail(OPSMITH_INVALID_ARGUMENT,
                        "%s is %" PRId64 " in axis %d of '%s', but %" PRId64 " in axis %d of '%s'",
                        sizes->texts[axis->size], expected, first->position,
                        sizes->texts[first->name], given, axis->position, name);
  }
  const bool fixed = sizes->entries[axis->size].operation == OPSMITH_NUMBER;
  return opsmith_fail(OPSMITH_INVALID_ARGUMENT,
                      "axis %d of '%s' is %" PRId64 ", but must be %s%s%" PRId64, axis->position,
                      name, given, fixed ? "" : sizes->texts[axis->formula],
                      fixed ? "" : ", which is ", expected);
}

opsmith_status opsmith_find_extents(const opsmith_sizes* sizes, const int64_t* const* input_shapes,
                                    int64_t* extents) {
  int32_t count = 0;
  for (; count < sizes->axis_count && sizes->axes[count].tensor < sizes->input_count; ++count) {
    const opsmith_axis* axis = &sizes->axes[count];
    if (input_shapes && input_shapes[axis->tensor]) continue;
    return opsmith_fail(OPSMITH_INVALID_ARGUMENT, "the shape of '%s' is null",
                        sizes->texts[axis->name]);
  }
  for (int32_t dimension = 0; dimension < sizes->dimension_count; ++dimension) {
    const opsmith_axis* axis = axis_of(sizes, dimension);
    const int64_t given = input_shapes[axis->tensor][axis->position];
    const opsmith_size range = sizes->entries[dimension];
    extents[dimension] = given < 0 || given > INT32_MAX ? -1 : (given - axis->offset) / axis->scale;
    if (is_inside(sizes, dimension, extents[dimension])) continue;
    return opsmith_fail(
        OPSMITH_INVALID_ARGUMENT,
        "%s is %" PRId64 " in axis %d of '%s', outside its range %" PRId64 "..%" PRId64,
        sizes->texts[axis->size == dimension ? dimension : axis->formula], given, axis->position,
        sizes->texts[axis->name], range.left * axis->scale + axis->offset,
        range.right * axis->scale + axis->offset);
  }
  for (const opsmith_axis* axis = sizes->axes; count-- > 0; ++axis) {
    const int64_t given = input_shapes[axis->tensor][axis->position];
    const int64_t expected = value_at(sizes, axis->size, extents);
    if (given != expected) return mismatch(sizes, axis, given, expected);
  }
  return OPSMITH_OK;
}

opsmith_status opsmith_write_shapes(const opsmith_sizes* sizes, const int64_t* extents,
                                    int64_t* const* input_shapes, int64_t* const* output_shapes) {
  for (int32_t dimension = 0; dimension < sizes->dimension_count; ++dimension) {
    if (!extents) return opsmith_fail(OPSMITH_INVALID_ARGUMENT, "the extents are null");
    if (is_inside(sizes, dimension, extents[dimension])) continue;
    return opsmith_fail(OPSMITH_INVALID_ARGUMENT,
                        "%s is %" PRId64 ", outside its range %" PRId64 "..%" PRId64,
                        sizes->texts[dimension], extents[dimension], sizes->entries[dimension].left,
                        sizes->entries[dimension].right);
  }
  for (int32_t index = 0; index < sizes->axis_count; ++index) {
    const opsmith_axis axis = sizes->axes[index];
    const bool is_input = axis.tensor < sizes->input_count;
    int64_t* const* list = is_input ? input_shapes : output_shapes;
    int64_t* shape = list ? list[is_input ? axis.tensor : axis.tensor - sizes->input_count] : NULL;
    if (shape) shape[axis.position] = value_at(sizes, axis.size, extents);
  }
  return OPSMITH_OK;
}

void opsmith_compute_sizes(const opsmith_sizes* sizes, int64_t* values) {
  for (int32_t entry = sizes->dimension_count; entry < sizes->count; ++entry) {
    const opsmith_size size = sizes->entries[entry];
    values[entry] = size.operation == OPSMITH_NUMBER
                        ? size.left
                        : apply(size.operation, values[size.left], values[size.right]);
  }
}

bool opsmith_is_empty(const opsmith_sizes* sizes, const int64_t* values, int32_t tensor) {
  for (int32_t index = 0; index < sizes->axis_count; ++index) {
    if (sizes->axes[index].tensor == tensor && values[sizes->axes[index].size] == 0) return true;
  }
  return false;
}
