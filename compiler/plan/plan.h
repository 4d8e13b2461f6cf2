#pragma once

#include <array>

#include "compiler/graph/partition.h"
#include "compiler/ir/program.h"
#include "compiler/ir/schedule.h"
#include "compiler/plan/size_table.h"
#include "compiler/runtime/instance.h"

namespace opsmith {

// What a compiled graph takes, gives and does: the C++ form of `opsmith_info`.
struct Signature {
  struct Entry {
    std::string name;
    TensorType type;
    // For an output: the input whose memory it may have, or -1.
    int replaces = -1;
  };
  // At the largest extents.
  struct Work {
    std::string task;
    double operations = 0;
    double bytes = 0;
  };
  std::string target;
  int threads = 1;
  std::vector<Entry> inputs;
  std::vector<Entry> constants;
  std::vector<Entry> outputs;
  std::vector<Work> steps;
  std::vector<Dimension> dimensions;
};

Signature::Work listing_at(const Task& task, const Extents& extents);

// A graph as the runtime's tables; see compiler/runtime/instance.h.
struct Plan {
  Target target;
  Signature signature;
  // One for each distinct task, its tensors' strides and its variant. Actions number their routines
  // in one sequence.
  std::vector<Program> programs;
  std::vector<std::string> tasks;

  std::vector<Tensor> weights;
  std::vector<opsmith_place> places;
  std::vector<opsmith_action> actions;
  int load_actions = 0;
  std::array<int64_t, OPSMITH_ARENAS> arena_bytes = {};
  std::vector<std::string> errors;
  SizeTable sizes;

  // Points into this plan, and leaves `weights`, `errors` and `sizes.texts` to the caller.
  opsmith_plan table() const;
};

// A call takes the first of a task's variants whose `up_to` is at least the `work_of` its
// definition at the call's extents, or else the last.
struct Variant {
  Schedule schedule;
  int64_t up_to = INT64_MAX;
};

// Called once for each distinct task, those that run at load included. It gives one variant or
// more, in rising order.
using ScheduleChooser = std::function<std::vector<Variant>(const Task&)>;

// Lowers every step and lays out memory. Throws InputError if a weight has no data.
Plan make_plan(const Partition& partition, const Target& target, const ScheduleChooser& choose);

}  // namespace opsmith
