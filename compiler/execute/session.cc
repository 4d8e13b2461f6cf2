#include "compiler/execute/session.h"

#include <algorithm>

#include "compiler/base/error.h"
#include "compiler/base/mapped_file.h"
#include "compiler/execute/driver.h"
#include "compiler/execute/image.h"

namespace opsmith {
namespace {

class LoadedPlan {
 public:
  LoadedPlan(std::shared_ptr<const Plan> plan, const Runner& runner)
      : plan_(std::move(plan)),
        image_(plan_->programs, plan_->target, runner.device()),
        table_(plan_->table()),
        instance_{&table_, image_.code(), runner.executor()} {
    for (const Tensor& weight : plan_->weights) weights_.push_back(aligned(weight));
    table_.weights = weights_.data();
    for (const std::string& error : plan_->errors) errors_.push_back(error.c_str());
    table_.errors = errors_.data();
    for (const std::string& text : plan_->sizes.texts()) texts_.push_back(text.c_str());
    table_.sizes.texts = texts_.data();
  }
  ~LoadedPlan() { opsmith_instance_unload(&instance_); }

  opsmith_instance* instance() { return &instance_; }

 private:
  // Kernels may read a weight in place, and one in a model's file can lie at any address.
  const void* aligned(const Tensor& weight) {
    if (reinterpret_cast<uintptr_t>(weight.data()) % byte_size(weight.type().dtype) == 0)
      return weight.data();
    const std::span<const std::byte> bytes(weight.data(), weight.type().bytes());
    std::ranges::copy(bytes, copies_.emplace_back(weight.type()).data());
    release_pages(bytes);
    return copies_.back().data();
  }

  std::shared_ptr<const Plan> plan_;
  Image image_;
  std::vector<Tensor> copies_;
  std::vector<const void*> weights_;
  std::vector<const char*> errors_;
  std::vector<const char*> texts_;
  opsmith_plan table_;
  opsmith_instance instance_;
};

const Tensor& operand_for(const Signature::Entry& entry, const NamedTensors& operands) {
  const auto found = operands.find(entry.name);
  if (found == operands.end())
    throw InputError("no value for '{}' ({})", entry.name, to_string(entry.type));
  const auto& [dtype, shape] = found->second.type();
  const bool fits = varies(entry.type.shape) ? shape.size() == entry.type.shape.size()
                                             : shape == entry.type.shape;
  if (dtype != entry.type.dtype || !fits) {
    throw InputError("'{}' must be {}, not {}", entry.name, to_string(entry.type),
                     to_string(found->second.type()));
  }
  return found->second;
}

}  // namespace

Executable executable_of(Plan plan) {
  const auto shared = std::make_shared<const Plan>(std::move(plan));
  const auto load = [shared](const Runner& runner, const void* const* constants) {
    const auto loaded = std::make_shared<LoadedPlan>(shared, runner);
    require(opsmith_instance_load(loaded->instance(), constants));
    const auto call = [loaded, stream = runner.stream()](
                          const void* const* inputs, void* const* outputs, double* microseconds) {
      require(opsmith_instance_run(loaded->instance(), inputs, outputs, stream, microseconds));
    };
    const auto resize = [loaded](const int64_t* const* shapes) {
      require(opsmith_instance_resize(loaded->instance(), shapes, nullptr));
    };
    return Executable::Loaded{call, resize};
  };
  return {shared->signature, load};
}

Session::Session(const Executable& executable, const Target& target, const Device& device,
                 const NamedTensors& operands)
    : signature_(executable.signature), runner_(device, target) {
  std::vector<const void*> constants;
  for (const Signature::Entry& constant : signature_.constants)
    constants.push_back(operand_for(constant, operands).data());
  loaded_ = executable.load(runner_, constants.data());
  set_inputs(operands);
}

void Session::set_inputs(const NamedTensors& operands) {
  std::vector<Tensor> inputs;
  for (const Signature::Entry& input : signature_.inputs)
    inputs.push_back(operand_for(input, operands));
  if (!signature_.dimensions.empty()) resize(inputs);
  memory_.clear();
  inputs_.clear();
  outputs_.clear();
  output_types_.clear();
  for (const Tensor& input : inputs)
    inputs_.push_back(memory_.emplace_back(runner_.upload(input)).get());
  inputs_in_place_ = inputs_;
  for (const Signature::Entry& output : signature_.outputs) {
    output_types_.push_back({output.type.dtype, shape_at(output.type.shape, extents_)});
    outputs_.push_back(memory_.emplace_back(runner_.allocate(output_types_.back().bytes())).get());
    if (output.replaces < 0) continue;
    runner_.copy(outputs_.back(), inputs_[output.replaces], output_types_.back().bytes());
    inputs_in_place_[output.replaces] = outputs_.back();
  }
}

void Session::resize(const std::vector<Tensor>& inputs) {
  std::vector<std::vector<int64_t>> shapes;
  std::vector<const int64_t*> pointers;
  shapes.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    const Shape& shape = input.type().shape;
    pointers.push_back(shapes.emplace_back(shape.begin(), shape.end()).data());
  }
  loaded_.resize(pointers.data());
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Shape& declared = signature_.inputs[index].type.shape;
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      if (const std::optional<Multiple> found = multiple_in(declared[axis]))
        extents_[found->dimension.name] = (shapes[index][axis] - found->offset) / found->scale;
    }
  }
}

void Session::call_in_place(double* microseconds) const {
  loaded_.call(inputs_in_place_.data(), outputs_.data(), microseconds);
}

std::vector<Tensor> Session::run() const {
  loaded_.call(inputs_.data(), outputs_.data(), nullptr);
  std::vector<Tensor> results;
  for (size_t index = 0; index < outputs_.size(); ++index)
    results.push_back(runner_.download(output_types_[index], outputs_[index]));
  return results;
}

std::vector<double> Session::time(int samples, double seconds) const {
  const auto once = [this] { call_in_place(nullptr); };
  const double estimate = runner_.timer(once, 1)();
  const int calls = runner_.calls_per_batch(estimate);
  if (samples == 0)
    samples = static_cast<int>(std::clamp(seconds * 1e6 / (estimate * calls), 3.0, 1000.0));
  const Runner::Timer timer = runner_.timer(once, calls);
  std::vector<double> times(samples);
  std::generate(times.begin(), times.end(), timer);
  return times;
}

std::vector<double> Session::profile() const {
  std::vector<double> microseconds(signature_.steps.size());
  call_in_place(microseconds.data());
  return microseconds;
}

}  // namespace opsmith
