#pragma once

#include "compiler/execute/runner.h"
#include "compiler/plan/plan.h"

namespace opsmith {

using NamedTensors = std::map<std::string, Tensor>;

// A compiled graph, not yet loaded.
struct Executable {
  // Queues one call on the runner's stream; with `microseconds`, also times each step.
  using Call =
      std::function<void(const void* const* inputs, void* const* outputs, double* microseconds)>;
  // Only for a signature with dimensions; see `resize` in include/opsmith/library.h.
  using Resize = std::function<void(const int64_t* const* input_shapes)>;
  struct Loaded {
    Call call;
    Resize resize;
  };

  Signature signature;
  std::function<Loaded(const Runner& runner, const void* const* constants)> load;
};

// Compiles the plan's code into this process when it is loaded.
Executable executable_of(Plan plan);

// An executable on a device, with values for its inputs and declared constants.
class Session {
 public:
  // `target` is the executable's. Throws InputError if an operand is missing or of another type.
  Session(const Executable& executable, const Target& target, const Device& device,
          const NamedTensors& operands);

  // Replaces the inputs, and so the extents, which must be inside their ranges and agree.
  void set_inputs(const NamedTensors& operands);
  const Extents& extents() const { return extents_; }

  // Makes one call, and returns the outputs in the signature's order.
  std::vector<Tensor> run() const;
  // Microseconds a call, copies excluded: `samples` of them, or enough for about `seconds` if 0.
  std::vector<double> time(int samples, double seconds) const;
  // Makes one call, and returns the microseconds of each step.
  std::vector<double> profile() const;

 private:
  void resize(const std::vector<Tensor>& inputs);
  void call_in_place(double* microseconds) const;

  Signature signature_;
  Runner runner_;
  std::vector<DeviceMemory> memory_;
  std::vector<const void*> inputs_;
  // The same, but with each output in the place of an input that it may replace. Times take these.
  std::vector<const void*> inputs_in_place_;
  std::vector<void*> outputs_;
  std::vector<TensorType> output_types_;
  Extents extents_;
  Executable::Loaded loaded_;
};

}  // namespace opsmith
