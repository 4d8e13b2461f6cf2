#include "compiler/onnx/model.h"

#include <fmt/format.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "compiler/base/error.h"
#include "compiler/base/text.h"
#include "compiler/onnx/external_data.h"

namespace opsmith {
namespace {

constexpr int64_t kMaxSmallElements = 1024;

struct ElementFacts {
  std::string_view name;
  std::optional<DType> dtype;
};

// By code. The protobuf classes may be older than the file, and lack the later names.
constexpr std::array<ElementFacts, 27> kElements = {{
    {"UNDEFINED"},
    {"FLOAT", DType::f32},
    {"UINT8", DType::u8},
    {"INT8", DType::i8},
    {"UINT16"},
    {"INT16"},
    {"INT32", DType::i32},
    {"INT64", DType::i64},
    {"STRING"},
    {"BOOL", DType::boolean},
    {"FLOAT16", DType::f16},
    {"DOUBLE"},
    {"UINT32"},
    {"UINT64"},
    {"COMPLEX64"},
    {"COMPLEX128"},
    {"BFLOAT16", DType::bf16},
    {"FLOAT8E4M3FN"},
    {"FLOAT8E4M3FNUZ"},
    {"FLOAT8E5M2"},
    {"FLOAT8E5M2FNUZ"},
    {"UINT4", DType::u4},
    {"INT4", DType::i4},
    {"FLOAT4E2M1"},
    {"FLOAT8E8M0"},
    {"UINT2"},
    {"INT2"},
}};

// Names end up in C strings, and in paths.
void refuse_nul(const char* kind, const std::string& name) {
  const size_t nul = name.find('\0');
  if (nul == std::string::npos) return;
  throw InputError("the {} '{}' goes on with a NUL, which no name may hold", kind,
                   name.substr(0, nul));
}

void check_names(const onnx::GraphProto& graph) {
  for (const auto& input : graph.input()) refuse_nul("tensor name", input.name());
  for (const auto& output : graph.output()) refuse_nul("tensor name", output.name());
  for (const auto& tensor : graph.initializer()) refuse_nul("tensor name", tensor.name());
  for (const onnx::NodeProto& node : graph.node()) {
    refuse_nul("node name", node.name());
    for (const std::string& name : node.input()) refuse_nul("tensor name", name);
    for (const std::string& name : node.output()) refuse_nul("tensor name", name);
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) check_names(attribute.g());
    }
  }
}

onnx::ModelProto parse_proto(std::string_view bytes) {
  onnx::ModelProto model;
  require(bytes.size() <= INT_MAX && model.ParseFromArray(bytes.data(), bytes.size()),
          "this is not an ONNX model, or it is cut short");
  if (!model.has_graph()) throw InputError("this is not an ONNX model: it has no graph");
  check_names(model.graph());
  return model;
}

std::string place_of(const onnx::NodeProto& node, int position) {
  if (!node.name().empty()) return fmt::format("node '{}' ({})", node.name(), node.op_type());
  return fmt::format("node {} ({}, output '{}')", position, node.op_type(),
                     node.output_size() > 0 ? node.output(0) : "");
}

// Takes the data out of TensorProtos, and leaves a large tensor's where it is, aligned or not.
class TensorReader {
 public:
  explicit TensorReader(const std::optional<std::filesystem::path>& file) {
    if (file) external_.emplace(*file);
  }

  OnnxTensor take(onnx::TensorProto& proto, const std::string& name) {
    subject_ = fmt::format("tensor '{}'", name);
    OnnxTensor tensor{{proto.data_type()}, {proto.dims().begin(), proto.dims().end()}};
    check_limits(tensor.shape, subject_);
    if (tensor.element.is_double() && element_count(tensor.shape) == 1)
      tensor.data = single_double(proto, tensor.shape);
    if (!tensor.element.dtype()) return tensor;
    const TensorType type{*tensor.element.dtype(), tensor.shape};
    if (proto.has_segment()) fail("segments are not supported");
    if (type.elements() == 0) {
      tensor.data = Tensor(type);
    } else if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
      if (external_) tensor.data = over(type, external_bytes(proto, type));
    } else if (proto.has_raw_data()) {
      check_count(type, proto.raw_data().size(), type.bytes(), "bytes");
      const std::shared_ptr<std::string> raw(proto.release_raw_data());
      tensor.data = over(type, {raw, reinterpret_cast<std::byte*>(raw->data())});
    } else if (type.dtype == DType::f32) {
      tensor.data = from_field(type, proto.float_data());
    } else if (type.dtype == DType::i64) {
      tensor.data = from_field(type, proto.int64_data());
    } else {
      tensor.data = from_field(type, proto.int32_data());
    }
    return tensor;
  }

 private:
  [[noreturn]] void fail(const std::string& reason) const {
    throw InputError(subject_ + ": " + reason);
  }

  void check_count(const TensorType& type, uint64_t has, uint64_t needs, const char* unit) const {
    if (has == needs) return;
    fail(fmt::format("{} needs {} {}, and it has {}", to_string(type), needs, unit, has));
  }

  uint64_t number(const onnx::StringStringEntryProto& entry) const {
    if (const auto value = parse_number<uint64_t>(entry.value())) return *value;
    fail(fmt::format("the {} of its external data is '{}'", entry.key(), entry.value()));
  }

  std::shared_ptr<std::byte> external_bytes(const onnx::TensorProto& proto,
                                            const TensorType& type) {
    std::string location;
    uint64_t offset = 0;
    for (const auto& entry : proto.external_data()) {
      if (entry.key() == "location") location = entry.value();
      if (entry.key() == "offset") offset = number(entry);
      if (entry.key() == "length") check_count(type, number(entry), type.bytes(), "bytes");
    }
    refuse_nul("file name", location);
    if (location.empty()) fail("its external data has no location");
    return external_->map(location, offset, type.bytes(), subject_);
  }

  static std::optional<Tensor> single_double(const onnx::TensorProto& proto, const Shape& shape) {
    double value = 0;
    if (proto.raw_data().size() == sizeof value) {
      std::memcpy(&value, proto.raw_data().data(), sizeof value);
    } else if (proto.double_data_size() == 1) {
      value = proto.double_data(0);
    } else {
      return std::nullopt;
    }
    Tensor tensor({DType::f32, shape});
    tensor.set(0, value);
    return tensor;
  }

  static Tensor over(const TensorType& type, std::shared_ptr<std::byte> bytes) {
    const bool aligned = reinterpret_cast<uintptr_t>(bytes.get()) % byte_size(type.dtype) == 0;
    if ((aligned || is_large(type)) && type.dtype != DType::boolean)
      return {type, std::move(bytes)};
    Tensor copy(type);
    std::memcpy(copy.data(), bytes.get(), type.bytes());
    release_pages({bytes.get(), static_cast<size_t>(type.bytes())});
    if (type.dtype == DType::boolean) {
      // Kernels need every true to be exactly 1.
      for (int64_t i = 0, count = type.elements(); i < count; ++i) copy.set_int(i, copy.get_int(i));
    }
    return copy;
  }

  // Narrow types have their bits in the low end of each entry, and 4-bit ones share it in pairs.
  template <typename Field>
  Tensor from_field(const TensorType& type, const Field& field) const {
    const int64_t size = byte_size(type.dtype);
    check_count(type, field.size(), type.bytes() / size,
                is_4_bit(type.dtype) ? "pairs" : "elements");
    Tensor tensor(type);
    for (int i = 0; i < field.size(); ++i) {
      const typename Field::value_type value =
          type.dtype == DType::boolean ? field[i] != 0 : field[i];
      std::memcpy(tensor.data() + i * size, &value, size);
    }
    return tensor;
  }

  std::optional<ExternalData> external_;
  std::string subject_;
};

// The double with the float's shortest decimal form, so that an epsilon of 1e-5 gives the same task
// whether a model spells it out or leaves it to the default.
double widen(float value) { return std::strtod(fmt::format("{}", value).c_str(), nullptr); }

std::optional<Attribute> plain_value(const onnx::AttributeProto& attribute) {
  switch (attribute.type()) {
    case onnx::AttributeProto::INT:
      return attribute.i();
    case onnx::AttributeProto::FLOAT:
      return widen(attribute.f());
    case onnx::AttributeProto::STRING:
      return attribute.s();
    case onnx::AttributeProto::INTS:
      return Shape(attribute.ints().begin(), attribute.ints().end());
    case onnx::AttributeProto::FLOATS: {
      std::vector<double> values;
      for (float value : attribute.floats()) values.push_back(widen(value));
      return values;
    }
    default:
      return std::nullopt;
  }
}

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

// Users know a Constant's tensor by the node's output.
const std::string& tensor_name(const onnx::NodeProto& node) {
  return node.output_size() > 0 ? node.output(0) : node.name();
}

OnnxGraph take_graph(onnx::GraphProto& proto, TensorReader& reader);

OnnxNode take_node(onnx::NodeProto& proto, int position, TensorReader& reader) {
  OnnxNode node{.place = place_of(proto, position),
                .domain = is_standard(proto.domain()) ? "" : proto.domain(),
                .op_type = proto.op_type(),
                .inputs = {proto.input().begin(), proto.input().end()},
                .outputs = {proto.output().begin(), proto.output().end()}};
  for (onnx::AttributeProto& attribute : *proto.mutable_attribute()) {
    node.attribute_names.push_back(attribute.name());
    if (attribute.type() == onnx::AttributeProto::TENSOR) {
      node.tensors[attribute.name()] = reader.take(*attribute.mutable_t(), tensor_name(proto));
    } else if (attribute.type() == onnx::AttributeProto::GRAPH) {
      node.graphs[attribute.name()] =
          std::make_shared<OnnxGraph>(take_graph(*attribute.mutable_g(), reader));
    } else if (std::optional<Attribute> value = plain_value(attribute)) {
      node.attributes[attribute.name()] = std::move(*value);
    }
  }
  return node;
}

OnnxPort port_of(const onnx::ValueInfoProto& proto) {
  const onnx::TypeProto::Tensor& type = proto.type().tensor_type();
  OnnxPort port{proto.name(), proto.type().has_tensor_type(), {type.elem_type()}};
  if (!type.has_shape()) return port;
  port.shape.emplace();
  for (const auto& dimension : type.shape().dim()) {
    port.shape->push_back({.symbol = dimension.dim_param()});
    // Some exporters write -1 for an unknown extent.
    if (dimension.has_dim_value() && dimension.dim_value() >= 0) {
      port.shape->back().extent = dimension.dim_value();
    }
  }
  return port;
}

OnnxGraph take_graph(onnx::GraphProto& proto, TensorReader& reader) {
  if (proto.sparse_initializer_size() > 0) {
    throw InputError("tensor '{}': sparse initializers are not supported",
                     proto.sparse_initializer(0).values().name());
  }
  OnnxGraph graph;
  for (onnx::TensorProto& tensor : *proto.mutable_initializer()) {
    require(graph.initializers.emplace(tensor.name(), reader.take(tensor, tensor.name())).second,
            "tensor '{}' has two initializers", tensor.name());
  }
  for (const auto& input : proto.input()) {
    (graph.initializers.contains(input.name()) ? graph.defaulted : graph.inputs)
        .push_back(port_of(input));
  }
  for (const auto& output : proto.output()) graph.outputs.push_back(port_of(output));
  for (int i = 0; i < proto.node_size(); ++i) {
    graph.nodes.push_back(take_node(*proto.mutable_node(i), i, reader));
  }
  return graph;
}

void strip_if_large(onnx::TensorProto& proto, const std::string& name, TensorReader& reader) {
  const OnnxTensor tensor = reader.take(proto, name);
  if (tensor.element.is_double() && tensor.data) return;
  onnx::TensorProto stripped;
  stripped.set_name(proto.name());
  stripped.set_data_type(proto.data_type());
  *stripped.mutable_dims() = proto.dims();
  if (tensor.data && !is_large(tensor.data->type())) {
    stripped.set_raw_data(tensor.data->data(), tensor.data->type().bytes());
  } else {
    stripped.set_data_location(onnx::TensorProto::EXTERNAL);
  }
  proto = std::move(stripped);
}

void strip_graph(onnx::GraphProto& graph, TensorReader& reader) {
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
    strip_if_large(tensor, tensor.name(), reader);
  }
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    // Exporters put stack traces in these, and in metadata fields newer than the classes.
    node.clear_doc_string();
    node.mutable_unknown_fields()->Clear();
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) strip_if_large(*attribute.mutable_t(), tensor_name(node), reader);
      if (attribute.has_g()) strip_graph(*attribute.mutable_g(), reader);
    }
  }
}

}  // namespace

bool OnnxElement::is_double() const { return code == onnx::TensorProto::DOUBLE; }

std::optional<DType> OnnxElement::dtype() const {
  return code >= 0 && code < std::ssize(kElements) ? kElements[code].dtype : std::nullopt;
}

std::string OnnxElement::name() const {
  return code >= 0 && code < std::ssize(kElements) ? std::string(kElements[code].name)
                                                   : fmt::format("number {}", code);
}

bool is_large(const TensorType& type) {
  const bool integer_vector = !is_float(type.dtype) && type.shape.size() == 1;
  return type.elements().most() > kMaxSmallElements && type.dtype != DType::i64 && !integer_vector;
}

void check_limits(const Shape& shape, std::string_view subject) {
  require(shape.size() <= kMaxRank, "{} has {} axes, and the limit is {}", subject, shape.size(),
          kMaxRank);
  int64_t count = 1;
  for (const Size& size : shape) {
    const int64_t extent = size.most();
    if (size.least() < 0)
      throw InputError("{} has a negative extent: {}", subject, to_string(shape));
    if (extent > kMaxElements / count) {
      throw InputError("{} has the shape {}, past the limit of {} elements", subject,
                       to_string(shape), kMaxElements);
    }
    count *= std::max<int64_t>(extent, 1);
  }
}

OnnxModel parse_onnx(std::string_view bytes, const std::optional<std::filesystem::path>& file) {
  onnx::ModelProto proto = parse_proto(bytes);
  TensorReader reader(file);
  OnnxModel model{take_graph(*proto.mutable_graph(), reader)};
  for (const auto& import : proto.opset_import()) {
    if (is_standard(import.domain())) model.opset = import.version();
  }
  return model;
}

void override_defaults(OnnxModel& model, const std::set<std::string>& names) {
  for (OnnxPort port : model.defaulted) {
    if (!names.contains(port.name)) continue;
    const auto initializer = model.initializers.extract(port.name);
    if (!initializer) continue;
    // What the declaration leaves open is as in the default.
    const Shape& shape = initializer.mapped().shape;
    if (!port.shape) port.shape.emplace(shape.size());
    for (size_t axis = 0; port.shape->size() == shape.size() && axis < shape.size(); ++axis) {
      OnnxDimension& dimension = (*port.shape)[axis];
      if (!dimension.extent && dimension.symbol.empty()) dimension.extent = shape[axis];
    }
    model.inputs.push_back(std::move(port));
  }
}

std::string strip_large_weights(std::string_view bytes,
                                const std::optional<std::filesystem::path>& file) {
  onnx::ModelProto proto = parse_proto(bytes);
  TensorReader reader(file);
  strip_graph(*proto.mutable_graph(), reader);
  return proto.SerializeAsString();
}

}  // namespace opsmith
