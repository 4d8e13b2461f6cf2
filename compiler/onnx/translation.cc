#include "compiler/onnx/translation.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

namespace opsmith {

size_t NodeView::wanted_outputs() const {
  size_t count = source_.outputs.size();
  while (count > 0 && source_.outputs[count - 1].empty()) --count;
  return count;
}

int NodeView::optional_input(size_t position) const {
  return position < inputs_.size() ? inputs_[position] : -1;
}

int NodeView::input(size_t position) const {
  if (!has_input(position)) build_.refuse("input {} is missing", position);
  return inputs_[position];
}

Tensor NodeView::constant_input(size_t position) const {
  const int value = input(position);
  if (build_.is_empty(value)) return Tensor(build_.type(value));
  const std::optional<Tensor> data = build_.known(value);
  if (const std::optional<Shape> sizes = data ? std::nullopt : build_.sizes_in(value))
    build_.refuse("input '{}' cannot vary, but it is {}", source_.inputs[position],
                  to_string(*sizes));
  if (!data) {
    build_.refuse("input '{}' must be known at import, from shapes and small constants alone",
                  source_.inputs[position]);
  }
  return *data;
}

Integers NodeView::integers_input(size_t position) const {
  const std::optional<Shape> sizes = build_.sizes_in(input(position));
  if (sizes && build_.rank(input(position)) <= 1) return *sizes;
  const Tensor data = constant_input(position);
  if (is_float(data.type().dtype) || data.type().shape.size() > 1) {
    build_.refuse("input '{}' must be a list of integers, and is {}", source_.inputs[position],
                  to_string(data.type()));
  }
  Integers values(data.type().elements());
  for (size_t i = 0; i < values.size(); ++i) values[i] = data.get_int(i);
  return values;
}

bool NodeView::declares_unlike(size_t input, size_t output, size_t axis) const {
  if (graph_ == nullptr || output >= source_.outputs.size()) return false;
  const auto declared = [&](const std::vector<OnnxPort>& ports, const std::string& name) {
    const auto port = std::ranges::find(ports, name, &OnnxPort::name);
    if (port == ports.end() || !port->shape || axis >= port->shape->size()) return std::string();
    const auto& [extent, symbol] = (*port->shape)[axis];
    return extent ? std::to_string(*extent) : symbol;
  };
  const std::string before = declared(graph_->inputs, source_.inputs[input]);
  const std::string after = declared(graph_->outputs, source_.outputs[output]);
  return !before.empty() && !after.empty() && before != after;
}

bool NodeView::has(const std::string& attribute) const {
  return std::ranges::count(source_.attribute_names, attribute) > 0;
}

template <typename T>
T NodeView::get(const std::string& attribute, std::optional<T> fallback, const char* kind) const {
  if (!has(attribute)) {
    if (!fallback) build_.refuse("the attribute '{}' is missing", attribute);
    return *fallback;
  }
  const auto found = source_.attributes.find(attribute);
  if (found == source_.attributes.end() || !std::holds_alternative<T>(found->second)) {
    build_.refuse("the attribute '{}' must be {}", attribute, kind);
  }
  return std::get<T>(found->second);
}

int64_t NodeView::integer(const std::string& attribute, std::optional<int64_t> fallback) const {
  return get<Size>(attribute, fallback, "an integer");
}

double NodeView::real(const std::string& attribute, std::optional<double> fallback) const {
  return get(attribute, fallback, "a float");
}

Integers NodeView::integers(const std::string& attribute, std::optional<Integers> fallback) const {
  return get(attribute, std::move(fallback), "a list of integers");
}

std::vector<double> NodeView::reals(const std::string& attribute) const {
  return get<std::vector<double>>(attribute, std::nullopt, "a list of floats");
}

std::string NodeView::word(const std::string& attribute,
                           std::initializer_list<std::string_view> choices) const {
  std::string value = get<std::string>(attribute, std::string(*choices.begin()), "a string");
  if (std::ranges::count(choices, value) == 0) {
    build_.refuse("{}='{}' is not supported; it may be {}", attribute, value,
                  fmt::join(choices, ", "));
  }
  return value;
}

std::optional<Integers> NodeView::attribute_or_input(const std::string& attribute) const {
  if (has(attribute) && has_input(1)) {
    build_.refuse("'{}' is given both as an attribute and as an input", attribute);
  }
  if (has(attribute)) return integers(attribute);
  if (has_input(1)) return integers_input(1);
  return std::nullopt;
}

Attributes NodeView::attributes() const {
  for (const std::string& name : source_.attribute_names) {
    if (!source_.attributes.contains(name)) {
      build_.refuse("the attribute '{}' must be a number, a list of numbers or a string", name);
    }
  }
  return source_.attributes;
}

Results NodeView::run(const std::string& attribute, const std::vector<int>& inputs) const {
  const auto found = source_.graphs.find(attribute);
  if (found == source_.graphs.end()) build_.refuse("the attribute '{}' must be a graph", attribute);
  return runner_(*found->second, inputs);
}

int64_t NodeView::axis(int64_t given, int64_t rank) const {
  if (given < -rank || given >= rank) build_.refuse("axis {} is outside rank {}", given, rank);
  return given < 0 ? given + rank : given;
}

Integers NodeView::axes(Integers given, int64_t rank) const {
  for (auto at = given.begin(); at != given.end(); ++at) {
    *at = axis(*at, rank);
    if (std::find(given.begin(), at, *at) != at) build_.refuse("axis {} is given twice", *at);
  }
  return given;
}

const Translation* find_translation(std::string_view domain, std::string_view op_type,
                                    int64_t opset) {
  using Table = std::map<std::tuple<std::string_view, std::string_view, int64_t>, Translation>;
  static const Table kTranslations = [] {
    Table all;
    for (const auto family :
         {arithmetic_translations, attention_translations, constant_translations,
          control_flow_translations, grouped_attention_translations, indexing_translations,
          narrow_weight_translations, older_translations, quantization_translations,
          reduction_translations, resize_translations, shape_translations, transformer_translations,
          window_translations}) {
      for (const Translation& each : family())
        all[{each.domain, each.op_type, each.last_opset}] = each;
    }
    return all;
  }();
  const auto found = kTranslations.lower_bound({domain, op_type, opset > 0 ? opset : INT64_MAX});
  if (found == kTranslations.end()) return nullptr;
  const Translation& nearest = found->second;
  return nearest.domain == domain && nearest.op_type == op_type ? &nearest : nullptr;
}

Results translate_as(const std::string& op_type, const NodeView& node, GraphBuilder& build,
                     std::vector<int> inputs, const Attributes& attributes) {
  const OnnxNode& source = node.source();
  OnnxNode other{source.place, "", op_type, source.inputs, source.outputs, {}, attributes};
  other.inputs.resize(inputs.size());
  for (const auto& [name, value] : attributes) other.attribute_names.push_back(name);
  return find_translation("", op_type)
      ->translate(NodeView(other, node.opset(), std::move(inputs), build), build);
}

Translation same_as(std::string_view op_type, const char* op, size_t max_inputs,
                    std::vector<std::string_view> attributes) {
  return {op_type, max_inputs, std::move(attributes),
          [op](const NodeView& node, GraphBuilder& build) {
            return build.apply_all(op, node.inputs(), node.attributes());
          }};
}

int wide_input(const NodeView& node, GraphBuilder& build) {
  const int x = node.input(0);
  if (!is_float(build.dtype(x))) build.refuse("it needs floats, not {}", to_string(build.type(x)));
  return build.cast(x, DType::f32);
}

Results narrowed(const NodeView& node, GraphBuilder& build, int wide) {
  return {build.demote(wide, build.dtype(node.input(0)))};
}

int integer_indices(const NodeView& node, const GraphBuilder& build) {
  const int indices = node.input(1);
  if (build.dtype(indices) != DType::i32 && build.dtype(indices) != DType::i64) {
    build.refuse("its indices must be i32 or i64, and are {}", to_string(build.type(indices)));
  }
  return indices;
}

}  // namespace opsmith
