#pragma once

#include <optional>

#include "compiler/ir/schedule.h"

// Where kernels run inside one another's loops. The part of a producer that one iteration needs
// follows from its readers' index forms, and a temporary that lives in one iteration shrinks to it.
namespace opsmith {

struct Place {
  // How many of its first loops it has in common with the kernel before or after it.
  size_t shared = 0;
  // For each axis, the steps that it computes in one iteration of those loops, counted from where
  // they put the axis. An axis that they do not cut is whole.
  std::vector<Range> region;
  // The axes along which regions overlap or leave gaps. Each has one more loop, over the region.
  std::vector<int> halos;
  // For a sum beside a running maximum: that maximum, at the sum's point.
  Expr maximum;

  int64_t span(int axis) const { return region[axis].max - region[axis].min + 1; }
};

// Looks only at the shared loops, whose axes must exist. Throws InputError if a kernel would read
// what has not been computed.
std::vector<Place> place_kernels(const Definition& definition,
                                 const std::vector<KernelSchedule>& schedules);

// Makes each temporary that lives inside shared loops local, and as small as its region.
Definition shrink_temporaries(Definition definition, const std::vector<KernelSchedule>& schedules,
                              std::vector<Place>& places);

constexpr int64_t kLongestLoop = int64_t{1} << 40;
// Whether the loops of an axis are the digits of one mixed-radix number that reaches `extent`.
bool covers_once(const std::vector<Loop>& loops, int axis, const Size& extent);

// Past this, the templates never offer to keep temporaries whole that could be blocks.
constexpr int64_t kMostTemporaryBytes = 256 << 20;

// About what a task's tensors take while it runs.
int64_t bytes_in_use(const Definition& definition);

// Lengthens a temporary's rows if they are a power of two apart, and so would compete for a few
// cache sets.
void pad_rows(TensorType& type);

}  // namespace opsmith
