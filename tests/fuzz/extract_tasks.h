#pragma once

#include "compiler/base/error.h"
#include "compiler/graph/partition.h"
#include "compiler/workload/workload.h"

namespace opsmith {

// Does what a coordinator does with a workload from the network, and then what its workers do with
// the tasks. A refusal is a right answer; any other exception ends the run.
inline void extract_tasks(const Workload& workload) {
  try {
    for (const TaskCount& entry : distinct_tasks(partition(load_graph(workload)))) {
      parse_task(entry.task);
    }
  } catch (const InputError&) {
  }
}

}  // namespace opsmith
