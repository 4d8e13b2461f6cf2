#pragma once

#include "compiler/graph/windows.h"
#include "compiler/ir/definition.h"

namespace opsmith {

// One fused operator of a graph.
struct Step {
  // The task's canonical text, in the operator language. It does not depend on the user's names.
  // Empty for a view: the one output is the one input's memory under another shape, or the
  // concatenation of several inputs that their windows have put side by side.
  std::string task;
  // Value ids, in the order of the definition's operands and results.
  std::vector<int> inputs;
  std::vector<int> outputs;
  // All its inputs are constant, so it runs once, at load, and is not tuned.
  bool at_load = false;
  // The operators in it, by the names that the user knows them by.
  std::vector<std::string> ops;
  // Makes it a check, which is not tuned. Its result is an i32 scalar: 0, or 1 if the call or the
  // load must fail with this message.
  std::string error;
  // The position of an input whose memory the result may take, or -1. See work_in_place.h.
  int replaces = -1;
  // With that, it runs as the Overwrite of its plain definition, which needs no schedule.
  bool writes_only_changes = false;
};

struct Partition {
  // After folding and layout conversion. Its inputs, declared constants and outputs keep the names,
  // types and order of the original's. Each output is a different value, written by a call-time
  // step directly or through views; only an empty output has no step.
  Graph graph;
  // In an order in which they can run.
  std::vector<Step> steps;
  Windows windows;
};

// Folds, converts layouts and fuses. The steps depend on the data of a large weight only where
// that shows that a fold would leave the range of f32.
Partition partition(Graph graph);

// Whether `name`, the language's or ONNX's, is a name of `op`.
bool is_name_of(const std::string& name, const std::string& op);

struct TaskCount {
  std::string task;
  int count = 0;
};

// The distinct call-time tasks, in order of first use. With `ops` (the language's names or ONNX's),
// only tasks that contain one of them; a name that matches nothing is an InputError that lists what
// the graph has. Steps that need no schedule are listed only if `ops` or no other step is there.
std::vector<TaskCount> distinct_tasks(const Partition& partition,
                                      const std::vector<std::string>& ops = {});

struct Task {
  std::string text;
  // The operators in it, by the language's names.
  std::vector<std::string> ops;
  // Fused into as few kernels as possible: what templates schedule.
  Definition definition;
  // Operator by operator, with the same operands and results: what the reference evaluates.
  Definition plain;
};

// Takes a step's text, or any expression or .op text as one task. Every read is proved to be inside
// its tensor, so text from the network is safe to compile. Throws InputError.
Task parse_task(const std::string& text);

// The task of fixed shapes that one with ranges is at `extents`, with the same operands and
// results. Throws InputError where a tensor is empty.
Task task_at(const Task& task, const Extents& extents);

}  // namespace opsmith
