#pragma once

#include "compiler/execute/bench.h"
#include "compiler/execute/guarded_buffer.h"
#include "compiler/execute/image.h"

namespace opsmith {

struct CompiledTask {
  CompiledTask(Program program, double error_growth, const Target& target, const Device& device)
      : program(std::move(program)),
        error_growth(error_growth),
        target(target),
        emulated(device.emulated),
        image({&this->program, 1}, target, device) {}

  Program program;
  double error_growth;
  Target target;
  bool emulated;
  Image image;
};

// Where a task's operands and results are on the device, by buffer id.
using Addresses = std::map<int, void*>;

using Temporaries = std::map<int, GuardedBuffer>;

// A compiled task on a device, with its constants prepared and its temporaries allocated.
class LoadedTask {
 public:
  // It takes `shared`, with what they hold, for its temporaries of those ids. Code for ranges runs
  // at `extents`, and its buffers are just as large as those make them.
  LoadedTask(const Runner& runner, std::shared_ptr<const CompiledTask> code,
             const Addresses& operands, Temporaries shared = {}, Extents extents = {});

  // Queues one call.
  using Call = std::function<void()>;
  // `addresses` may also replace prepared buffers. The result must not outlive this object.
  Call bind(const Addresses& addresses) const { return bind(addresses, false); }
  // What such a call passes to one routine.
  std::vector<void*> parameters(int routine, const Addresses& addresses) const;

  const CompiledTask& code() const { return *code_; }
  // The ids and sizes of the constant and prepared buffers that a call reads.
  std::map<int, int64_t> weights() const;
  Temporaries temporaries() const;
  bool margins_intact() const;

 private:
  Call bind(const Addresses& addresses, bool at_load) const;

  const Runner& runner_;
  std::shared_ptr<const CompiledTask> code_;
  Extents extents_;
  std::shared_ptr<void> module_;
  std::map<int, GuardedBuffer> buffers_;
};

// A task's operands and results on the device.
class TaskBuffers {
 public:
  // Each starts at a multiple of `alignment`, or of what its type and the executor need if more.
  TaskBuffers(const Runner& runner, const std::vector<Buffer>& buffers,
              const std::vector<Tensor>& operands, int64_t alignment = 1);

  const Addresses& addresses() const { return addresses_; }
  bool margins_intact() const;

 private:
  std::vector<GuardedBuffer> buffers_;
  Addresses addresses_;
};

}  // namespace opsmith
