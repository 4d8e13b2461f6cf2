#include "compiler/library/manifest_object.h"

#include <algorithm>
#include <map>

#include "compiler/library/abi_types.h"
#include "compiler/library/manifest.h"
#include "compiler/plan/code.h"

namespace opsmith {
namespace {

using Pointer = DataObject::Address;

template <typename Values, typename Add>
Pointer add_each(DataObject& object, const Values& values, const Add& add) {
  std::vector<Pointer> addresses;
  for (const auto& value : values) addresses.push_back(add(object, value));
  return object.add_pointers(addresses);
}

Pointer add_texts(DataObject& object, const auto& texts) {
  return add_each(object, texts, std::mem_fn(&DataObject::add_text));
}

Pointer add_tensor(DataObject& object, const Signature::Entry& entry) {
  const auto type = std::find(kAbiTypes.begin(), kAbiTypes.end(), entry.type.dtype);
  const Pointer tensor =
      object.add_struct(opsmith_tensor{.size = sizeof(opsmith_tensor),
                                       .type = static_cast<opsmith_type>(type - kAbiTypes.begin()),
                                       .rank = static_cast<int32_t>(entry.type.shape.size()),
                                       .bytes = static_cast<size_t>(entry.type.bytes().most()),
                                       .replaces = entry.replaces});
  object.point(tensor + offsetof(opsmith_tensor, name), object.add_text(entry.name));
  std::vector<int64_t> most;
  std::vector<std::string> formulas;
  for (const Size& extent : entry.type.shape) {
    most.push_back(extent.most());
    formulas.push_back(to_string(extent));
  }
  object.point(tensor + offsetof(opsmith_tensor, shape), object.add<int64_t>(most));
  object.point(tensor + offsetof(opsmith_tensor, extents), add_texts(object, formulas));
  return tensor;
}

Pointer add_dimension(DataObject& object, const Dimension& dimension) {
  const Pointer added = object.add_struct(opsmith_dimension{
      .size = sizeof(opsmith_dimension), .least = dimension.least, .most = dimension.most});
  object.point(added + offsetof(opsmith_dimension, name), object.add_text(dimension.name));
  return added;
}

Pointer add_step(DataObject& object, const Signature::Work& work) {
  const Pointer step = object.add_struct(opsmith_step{
      .size = sizeof(opsmith_step), .operations = work.operations, .bytes = work.bytes});
  object.point(step + offsetof(opsmith_step, task), object.add_text(work.task));
  return step;
}

// Where each weight is, by its data, so that two plans share them.
using PlacedWeights = std::map<const void*, Pointer>;

Pointer add_weight(DataObject& object, const Tensor& weight) {
  return object.add_bulk({weight.data(), static_cast<size_t>(weight.type().bytes())});
}

Pointer add_weights(DataObject& object, const std::vector<Tensor>& weights, PlacedWeights& placed) {
  std::vector<Pointer> starts;
  for (const Tensor& weight : weights)
    placed[weight.data()] = starts.emplace_back(add_weight(object, weight));
  starts.push_back(object.add_bulk({}));
  return object.add_pointers(starts);
}

Pointer add_routines(DataObject& object, std::span<opsmith_routine> routines, bool on_cpu) {
  std::vector<opsmith_routine> unnamed(routines.begin(), routines.end());
  for (opsmith_routine& routine : unnamed) routine.symbol = nullptr;
  const Pointer array = object.add<opsmith_routine>(unnamed);
  for (size_t index = 0; index < routines.size(); ++index) {
    const Pointer routine = array + index * sizeof(opsmith_routine);
    const std::string symbol = routines[index].symbol;
    object.point(routine + offsetof(opsmith_routine, symbol), object.add_text(symbol));
    if (on_cpu)
      object.point(routine + offsetof(opsmith_routine, function), object.external(symbol));
  }
  return array;
}

// Its padding is zero, so that the same plan gives the same file.
Pointer add_head(DataObject& object, const Plan& plan, const opsmith_code& code,
                 bool weights_in_order) {
  const Signature& signature = plan.signature;
  opsmith_manifest head = opsmith_manifest();
  head.info.size = sizeof head.info;
  head.info.threads = signature.threads;
  head.info.input_count = static_cast<int32_t>(signature.inputs.size());
  head.info.constant_count = static_cast<int32_t>(signature.constants.size());
  head.info.output_count = static_cast<int32_t>(signature.outputs.size());
  head.info.step_count = static_cast<int32_t>(signature.steps.size());
  head.info.dimension_count = static_cast<int32_t>(signature.dimensions.size());
  head.plan = plan.table();
  head.plan.places = nullptr;
  head.plan.actions = nullptr;
  head.plan.sizes = plan.sizes.counts();
  head.plan.weights_in_file = weights_in_order ? std::ssize(plan.weights) : 0;
  head.code.overlaps_launches = code.overlaps_launches;
  head.code.exact_generation = code.exact_generation;
  head.code.generation = code.generation;
  head.code.routine_count = code.routine_count;
  return object.add_struct(head);
}

#define POINT(field, target) object.point(head + offsetof(opsmith_manifest, field), target)

// A manifest with its plan and its code, but for the weights.
Pointer add_plan(DataObject& object, const Plan& plan, const std::string& ptx,
                 bool weights_in_order) {
  RoutineTable table(plan.programs);
  const Pointer head = add_head(object, plan, table.code(plan.target, nullptr), weights_in_order);
  POINT(plan.places, object.add<opsmith_place>(plan.places));
  POINT(plan.actions, object.add<opsmith_action>(plan.actions));
  POINT(plan.errors, add_texts(object, plan.errors));
  POINT(plan.sizes.entries, object.add<opsmith_size>(plan.sizes.entries()));
  POINT(plan.sizes.texts, add_texts(object, plan.sizes.texts()));
  POINT(plan.sizes.axes, object.add<opsmith_axis>(plan.sizes.axes()));
  POINT(code.image, object.add_text(ptx));
  POINT(code.routines, add_routines(object, table.routines(), plan.target.backend == Backend::cpu));
  return head;
}

Pointer add_portable(DataObject& object, const Plan& plan, const PlacedWeights& placed) {
  const Pointer head = add_plan(object, plan, generate_image(plan.programs, plan.target), false);
  const auto place = [&](DataObject&, const Tensor& weight) {
    const auto found = placed.find(weight.data());
    return found != placed.end() ? found->second : add_weight(object, weight);
  };
  POINT(plan.weights, add_each(object, plan.weights, place));
  return head;
}

}  // namespace

DataObject manifest_object(const Plan& plan, const std::string& ptx,
                           const std::optional<Plan>& portable) {
  const Signature& signature = plan.signature;
  const bool on_cpu = plan.target.backend == Backend::cpu;
  DataObject object;
  const Pointer head = add_plan(object, plan, ptx, true);
  object.define(OPSMITH_INNER_SYMBOL("manifest"), head);
  POINT(info.target, object.add_text(signature.target));
  POINT(info.inputs, add_each(object, signature.inputs, add_tensor));
  POINT(info.constants, add_each(object, signature.constants, add_tensor));
  POINT(info.outputs, add_each(object, signature.outputs, add_tensor));
  POINT(info.steps, add_each(object, signature.steps, add_step));
  POINT(info.dimensions, add_each(object, signature.dimensions, add_dimension));
  PlacedWeights placed;
  POINT(plan.weights, add_weights(object, plan.weights, placed));
  if (portable) POINT(portable, add_portable(object, *portable, placed));
  POINT(open, object.external(on_cpu ? "opsmith_open_cpu" : "opsmith_open_cuda"));
  POINT(features, add_texts(object, on_cpu ? plan.target.features : Target().features));
#undef POINT
  return object;
}

}  // namespace opsmith
