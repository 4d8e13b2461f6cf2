#include "compiler/onnx/builder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/base/error.h"
#include "compiler/onnx/size_arithmetic.h"
#include "compiler/operators/builder.h"
#include "compiler/operators/rounding.h"
#include "compiler/reference/evaluate.h"

namespace opsmith {
namespace {

constexpr int64_t kMaxTableElements = 1 << 24;
// A node that costs more than this runs at load instead, as compiled code.
constexpr int64_t kMaxEvaluatedPoints = 1 << 13;

bool is_cheap(const Definition& definition) {
  double total = 0;
  for (const Kernel& kernel : definition.kernels) {
    double points = 1;
    for (const Axis& axis : kernel.axes) points *= static_cast<double>(axis.extent.most());
    total += points;
  }
  return total <= kMaxEvaluatedPoints;
}

Tensor to_tensor(const TensorType& type, const Evaluated& result) {
  Tensor tensor(type);
  for (size_t i = 0; i < result.positions.size(); ++i) {
    if (is_float(type.dtype)) {
      tensor.set(result.positions[i], result.values[i]);
    } else {
      tensor.set_int(result.positions[i], result.integers[i]);
    }
  }
  return tensor;
}

Tensor rounded_to(DType type, const Tensor& wide) {
  Tensor tensor({type, wide.type().shape});
  for (int64_t at = 0, count = wide.type().elements(); at < count; ++at)
    tensor.set(at, wide.get(at));
  return tensor;
}

bool is_exact_in(DType type, const Tensor& wide) {
  for (int64_t at = 0, count = wide.type().elements(); at < count; ++at) {
    const double number = wide.get(at);
    if (!std::isnan(number) && round_to(type, number) != number) return false;
  }
  return true;
}

}  // namespace

void GraphBuilder::fail(const std::string& reason) const {
  throw InputError(place_ + ": " + reason);
}

std::string GraphBuilder::described(int value) const {
  const std::string& name = graph_.values[value].name;
  return fmt::format("{} is {}", name.empty() ? "an input" : "tensor '" + name + "'",
                     to_string(type(value)));
}

std::optional<Tensor> GraphBuilder::known(int value) const {
  if (is_large(graph_.values[value].type)) return std::nullopt;
  const auto found = unrounded_.find(value);
  return found == unrounded_.end() ? graph_.values[value].data
                                   : rounded_to(dtype(value), found->second);
}

std::optional<Shape> GraphBuilder::sizes_in(int value) const {
  if (const auto found = sizes_.find(value); found != sizes_.end()) return found->second;
  const std::optional<Tensor> data = is_float(dtype(value)) ? std::nullopt : known(value);
  if (!data || type(value).elements() > kMostSizes) return std::nullopt;
  Shape elements(type(value).elements());
  for (size_t at = 0; at < elements.size(); ++at) elements[at] = data->get_int(at);
  return elements;
}

DType GraphBuilder::supported(OnnxElement element, std::string_view subject) const {
  if (!element.dtype()) refuse("the type {} of {} is not supported", element.name(), subject);
  return *element.dtype();
}

// Not Graph::add_value, which refuses empty tensors.
int GraphBuilder::add_value(Value value) {
  check_limits(value.type.shape, place_);
  graph_.values.push_back(std::move(value));
  return static_cast<int>(graph_.values.size()) - 1;
}

int GraphBuilder::input(std::string name, TensorType type) {
  if (is_4_bit(type.dtype)) refuse("only constants can be INT4 or UINT4");
  return add_value({std::move(name), std::move(type), Value::Source::input});
}

int GraphBuilder::weight(const OnnxTensor& tensor, const std::string& name) {
  const DType dtype = reads_doubles_ && tensor.data
                          ? tensor.data->type().dtype
                          : supported(tensor.element, fmt::format("tensor '{}'", name));
  return add_value({name, {dtype, tensor.shape}, Value::Source::weight, tensor.data});
}

int GraphBuilder::as_4_bit(int bytes, const Shape& shape) {
  Value codes = graph_.values[bytes];
  if (codes.source != Value::Source::weight)
    refuse("{}, and packs 4-bit codes, so it must be an initializer", described(bytes));
  codes.type = {DType::u4, shape};
  if (codes.data) {
    const auto owner = std::make_shared<Tensor>(*codes.data);
    codes.data = Tensor(codes.type, {owner, owner->data()});
  }
  return add_value(std::move(codes));
}

int GraphBuilder::constant(Tensor data) {
  TensorType type = data.type();
  return add_value({"", std::move(type), Value::Source::weight, std::move(data)});
}

Tensor GraphBuilder::table(TensorType type) {
  check_limits(type.shape, place_ + ": a result");
  if (type.elements() > kMaxTableElements - table_elements_) {
    refuse("the ranges and index tables of a model are limited to {} elements", kMaxTableElements);
  }
  table_elements_ += type.elements();
  return Tensor(std::move(type));
}

int GraphBuilder::sizes(const TensorType& type, const Shape& elements) {
  if (!varies(elements)) {
    Tensor data = table(type);
    for (size_t at = 0; at < elements.size(); ++at) data.set_int(at, elements[at]);
    return constant(data);
  }
  int value = add_sizes(graph_, type, elements);
  graph_.nodes.back().place = place_;
  if (shape(value) != type.shape) value = add_node("reshape", {value}, {{"shape", type.shape}})[0];
  sizes_[value] = elements;
  return value;
}

int GraphBuilder::integers(const Shape& values) {
  return sizes({DType::i64, {std::ssize(values)}}, values);
}

int GraphBuilder::ramp(DType type, const Size& count, const Size& start, const Size& step) {
  if (count == 0) return empty({type, {0}});
  if (varies({count, start, step})) {
    const int value = add_ramp(graph_, type, count, start, step);
    graph_.nodes.back().place = place_;
    return value;
  }
  Tensor data = table({type, {count}});
  for (int64_t at = 0, end = count; at < end; ++at) data.set_int(at, start + at * step);
  return constant(data);
}

int GraphBuilder::own_index(int value, int64_t axis, const Size& stride) {
  Shape upright(rank(value) - axis, 1);
  upright[0] = shape(value)[axis];
  return reshape(ramp(DType::i64, upright[0], 0, stride), upright);
}

int GraphBuilder::sequence(std::vector<int> items) {
  const int value = empty({DType::i64, {0}});
  sequences_[value] = std::move(items);
  return value;
}

const std::vector<int>& GraphBuilder::items_of(int value) const {
  if (!is_sequence(value)) refuse("{}, but must be a sequence", described(value));
  return sequences_.at(value);
}

// The operator on single numbers gives the type.
int GraphBuilder::empty_result(const Operator& op, const std::vector<int>& inputs,
                               const Attributes& attributes) {
  Shape result;
  std::vector<int> numbers;
  for (const int input : inputs) {
    numbers.push_back(input < 0 ? -1 : scalar(dtype(input), 1));
    if (input < 0) continue;
    const std::optional<Shape> both = broadcast_shapes(result, shape(input));
    if (!both)
      refuse("the shapes {} and {} do not broadcast", to_string(result), to_string(shape(input)));
    result = *both;
  }
  return empty({dtype(apply(op.name, numbers, attributes)), result});
}

std::vector<int> GraphBuilder::add(Node node) {
  for (int value : node.inputs) {
    if (value >= 0 && is_empty(value)) {
      refuse("the empty operand {} is not supported", to_string(type(value)));
    }
  }
  node.place = place_;
  return graph_.add_node(std::move(node));
}

std::vector<int> GraphBuilder::add_node(std::string op, std::vector<int> inputs,
                                        Attributes attributes) {
  return add({std::move(op), std::move(inputs), std::move(attributes)});
}

std::vector<int> GraphBuilder::call(const std::string& op, std::vector<int> inputs,
                                    Attributes attributes) {
  Node node{op, std::move(inputs), std::move(attributes)};
  node.declaration = graph_.operators.at(op);
  return add(std::move(node));
}

std::vector<int> GraphBuilder::apply_all(std::string op, std::vector<int> inputs,
                                         Attributes attributes) {
  if (std::ranges::any_of(inputs, [&](int input) { return input >= 0 && is_empty(input); })) {
    const Operator& found = *find_operator(op);
    if (found.is(Trait::elementwise)) return {empty_result(found, inputs, attributes)};
  }
  const bool on_sizes =
      std::ranges::any_of(inputs, [&](int input) { return sizes_.contains(input); });
  add_node(std::move(op), std::move(inputs), std::move(attributes));
  return on_sizes ? evaluate_last_node_on_sizes() : evaluate_last_node();
}

int GraphBuilder::apply_to_indices(std::string op, std::vector<int> inputs, int indices,
                                   const Shape& extents, Attributes attributes) {
  if (at_hand(indices) || sizes_.contains(indices))
    return apply(std::move(op), std::move(inputs), std::move(attributes));
  Node node{std::move(op), std::move(inputs), std::move(attributes)};
  node.range_error =
      fmt::format("{}: an index is outside the extent{}", place_,
                  extents.size() == 1 ? fmt::format(" {}", extents[0]) : "s " + to_string(extents));
  return add(std::move(node)).front();
}

void GraphBuilder::check_indices(int indices, const Shape& extents) const {
  const auto check = [&](const Size& index, size_t position) {
    const Size& extent = extents[position % extents.size()];
    if (index < -extent || index >= extent)
      refuse("index {} is outside the extent {}", index, extent);
  };
  if (const std::optional<Tensor> data = at_hand(indices)) {
    for (int64_t at = 0, count = data->type().elements(); at < count; ++at)
      check(data->get_int(at), at);
  } else if (sizes_.contains(indices)) {
    for (size_t at = 0; const Size& index : sizes_.at(indices)) check(index, at++);
  }
}

int GraphBuilder::wrapped_indices(int indices, const Shape& extents) {
  check_indices(indices, extents);
  const int moduli =
      reshape(integers(extents), rank(indices) == 0 ? Shape{} : Shape{std::ssize(extents)});
  return apply_to_indices("mod", {cast(indices, DType::i64), moduli}, indices, extents);
}

int GraphBuilder::indices_below(int indices, const Size& extent) {
  const int wide = cast(indices, DType::i64);
  const int negative = apply("less", {wide, scalar(DType::i64, 0)});
  const int outside = scalar(DType::i64, static_cast<double>(extent.most()));
  return wrapped_indices(apply("where", {negative, outside, wide}), {extent});
}

std::vector<int> GraphBuilder::evaluate_last_node_on_sizes() {
  const Node node = graph_.nodes.back();
  std::vector<Shape> operands;
  for (const int value : node.inputs) {
    if (value < 0) continue;
    std::optional<Shape> elements = sizes_in(value);
    if (!elements) return node.outputs;
    operands.push_back(*std::move(elements));
  }
  const auto results = evaluate_sizes(definition_of(node), std::move(operands));
  if (!results) return node.outputs;
  graph_.nodes.pop_back();
  std::vector<int> values;
  for (const Shape& elements : *results)
    values.push_back(sizes(type(node.outputs[values.size()]), elements));
  return values;
}

std::vector<int> GraphBuilder::evaluate_last_node() {
  const Node& node = graph_.nodes.back();
  std::vector<Tensor> operands;
  std::vector<int> wide;
  for (int value : node.inputs) {
    if (value < 0) continue;
    const std::optional<Tensor> data = known(value);
    if (!data) return node.outputs;
    if (unrounded_.contains(value)) wide.push_back(static_cast<int>(operands.size()));
    operands.push_back(unrounded_.contains(value) ? unrounded_.at(value) : *data);
  }
  const Definition& plain = definition_of(node);
  if (!is_cheap(plain) || depends_on_dimensions(node)) return node.outputs;
  const std::vector<int> buffers = plain.results();
  for (const int buffer : buffers) {
    if (is_narrow(plain.buffers[buffer].type.dtype)) wide.push_back(buffer);
  }
  const Definition definition = keep_wide(plain, wide);
  const std::vector<Evaluated> results = evaluate(definition, operands);
  std::vector<int> outputs = node.outputs;
  graph_.nodes.pop_back();
  for (size_t i = 0; i < results.size(); ++i)
    set_known(outputs[i], to_tensor(definition.buffers[buffers[i]].type, results[i]));
  return outputs;
}

// `data` is f32 for a narrow float, which becomes a `demote` of it unless it is exact.
void GraphBuilder::set_known(int value, const Tensor& data) {
  const DType to = dtype(value);
  if (is_narrow(to) && !is_exact_in(to, data)) {
    unrounded_[value] = data;
    add_node("demote", {constant(data)}, {{"to", std::string(name_of(to))}});
    graph_.nodes.back().outputs = {value};
    return;
  }
  graph_.values[value].source = Value::Source::weight;
  graph_.values[value].data = is_narrow(to) ? rounded_to(to, data) : data;
}

int GraphBuilder::reshape(int value, const Shape& shape) {
  const TensorType from = type(value);
  if (from.shape == shape) return value;
  check_limits(shape, place_ + ": the result");
  if (element_count(shape) != from.elements()) {
    refuse("cannot reshape {} to {}", to_string(from), to_string(shape));
  }
  if (is_empty(value)) return empty({from.dtype, shape});
  const std::optional<Tensor> data = known(value);
  if (data && !unrounded_.contains(value)) return constant(data->reshaped(shape));
  return apply("reshape", {value}, {{"shape", shape}});
}

int GraphBuilder::cast(int value, DType to) {
  if (dtype(value) == to) return value;
  if (is_empty(value)) return empty({to, shape(value)});
  return apply("cast", {value}, {{"to", std::string(name_of(to))}});
}

int GraphBuilder::cast_to_double(int value) {
  if (!std::exchange(reads_doubles_, true)) {
    graph_.notices.push_back(fmt::format("the model casts {} to DOUBLE, which is computed in f32",
                                         name_of(dtype(value))));
  }
  return cast(value, DType::f32);
}

int GraphBuilder::demote(int value, DType to) {
  if (!is_narrow(to) || is_empty(value)) return cast(value, to);
  return apply("demote", {value}, {{"to", std::string(name_of(to))}});
}

int GraphBuilder::expand(int value, const Shape& shape) {
  check_limits(shape, place_ + ": the result");
  if (element_count(shape) == 0) return empty({dtype(value), shape});
  if (element_count(shape) == type(value).elements()) return reshape(value, shape);
  return apply("expand", {value}, {{"shape", shape}});
}

int GraphBuilder::slice(int value, int64_t axis, const Size& start, const Size& count) {
  TensorType result = type(value);
  if (result.shape[axis] == count) return value;
  result.shape[axis] = count;
  if (result.elements() == 0) return empty(result);
  return apply("slice", {value},
               {{"starts", Shape{start}}, {"ends", Shape{start + count}}, {"axes", Shape{axis}}});
}

}  // namespace opsmith
