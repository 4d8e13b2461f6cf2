#include "server/nearness.h"

#include "driver/records.h"

namespace opsmith {

double memory_traffic(const Definition& definition, const v1::Job& job) {
  double all = 0;
  double constants = 0;
  for (const std::vector<int>& ids : {definition.operands(), definition.results()}) {
    for (const int id : ids) {
      const Buffer& buffer = definition.buffers[id];
      all += buffer.type.bytes().most();
      constants += buffer.role == Role::constant ? buffer.type.bytes().most() : 0;
    }
  }
  if (all > target_of(job).caches.last) return all;
  return job.conditions().cold_weights() ? constants : 0;
}

void set_nearness(v1::TaskProgress& task, double traffic, const v1::Job& job) {
  task.clear_of_limit();
  task.clear_limit();
  if (task.best_us() == 0 || job.peak_gflops() == 0 || job.bandwidth_gbs() == 0) return;
  const double arithmetic = 1e-3 * task.operations() / task.best_us() / job.peak_gflops();
  const double memory = 1e-3 * traffic / task.best_us() / job.bandwidth_gbs();
  task.set_of_limit(std::max(arithmetic, memory));
  task.set_limit(memory > arithmetic ? "memory" : "arithmetic");
}

}  // namespace opsmith
