#include "tests/onnx/test_model.h"

#include <onnx/onnx_pb.h>

#include <cstring>
#include <set>
#include <sstream>

namespace opsmith {
namespace {

std::string element_name(const std::string& type) { return type.substr(0, type.find('[')); }

// What stands between the brackets, split at commas.
std::vector<std::string> entries_of(const std::string& text) {
  const size_t start = text.find('[') + 1;
  std::istringstream list(text.substr(start, text.size() - start - 1));
  std::vector<std::string> entries;
  for (std::string entry; std::getline(list, entry, ',');) entries.push_back(entry);
  return entries;
}

// The classes are older than UINT4 and INT4.
int code_of(const std::string& type) {
  using Proto = onnx::TensorProto;
  static const std::map<std::string, int> kCodes = {{"f32", Proto::FLOAT},
                                                    {"f16", Proto::FLOAT16},
                                                    {"bf16", Proto::BFLOAT16},
                                                    {"i8", Proto::INT8},
                                                    {"u8", Proto::UINT8},
                                                    {"i32", Proto::INT32},
                                                    {"i64", Proto::INT64},
                                                    {"bool", Proto::BOOL},
                                                    {"f64", Proto::DOUBLE},
                                                    {"u4", 21},
                                                    {"i4", 22}};
  return kCodes.at(element_name(type));
}

void write_typed_field(const Tensor& data, onnx::TensorProto& proto) {
  const DType dtype = data.type().dtype;
  for (int64_t i = 0; i < data.type().bytes() / byte_size(dtype); ++i) {
    if (is_4_bit(dtype)) {
      proto.add_int32_data(std::to_integer<int>(data.data()[i]));
    } else if (dtype == DType::f32) {
      proto.add_float_data(data.get(i));
    } else if (dtype == DType::i64) {
      proto.add_int64_data(data.get_int(i));
    } else if (is_float(dtype)) {
      proto.add_int32_data(reinterpret_cast<const uint16_t*>(data.data())[i]);
    } else {
      proto.add_int32_data(data.get_int(i));
    }
  }
}

void write_tensor(const TestTensor& tensor, onnx::TensorProto& proto) {
  proto.set_name(tensor.name);
  proto.set_data_type(code_of(tensor.type));
  for (const std::string& extent : entries_of(tensor.type)) proto.add_dims(std::stoll(extent));
  for (const auto& [key, value] : tensor.external) {
    proto.set_data_location(onnx::TensorProto::EXTERNAL);
    auto& entry = *proto.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
  if (!tensor.external.empty()) return;
  if (proto.data_type() == onnx::TensorProto::DOUBLE) {
    return proto.mutable_double_data()->Assign(tensor.values.begin(), tensor.values.end());
  }
  const Tensor data = tensor.data();
  if (tensor.in_typed_field) return write_typed_field(data, proto);
  proto.set_raw_data(data.data(), data.type().bytes());
}

void write_list(const std::string& list, onnx::TensorProto& proto) {
  proto.set_name(list);
  proto.set_data_type(onnx::TensorProto::INT64);
  for (const std::string& entry : entries_of(list)) proto.add_int64_data(std::stoll(entry));
  proto.add_dims(proto.int64_data_size());
}

void write_input(const TestTensor& input, onnx::ValueInfoProto& proto) {
  proto.set_name(input.name);
  auto& type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(code_of(input.type));
  auto& shape = *type.mutable_shape();
  for (const std::string& extent : entries_of(input.type)) {
    auto& dimension = *shape.add_dim();
    if (std::isdigit(extent[0])) {
      dimension.set_dim_value(std::stoll(extent));
    } else if (extent == "'?'") {
      dimension.set_dim_param("?");
    } else if (extent != "?") {
      dimension.set_dim_param(extent);
    }
  }
}

void write_attribute(const Attribute& value, onnx::AttributeProto& proto) {
  if (const auto* integer = std::get_if<Size>(&value)) {
    proto.set_type(proto.INT);
    proto.set_i(*integer);
  } else if (const auto* real = std::get_if<double>(&value)) {
    proto.set_type(proto.FLOAT);
    proto.set_f(*real);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    proto.set_type(proto.STRING);
    proto.set_s(*text);
  } else if (const auto* integers = std::get_if<Shape>(&value)) {
    proto.set_type(proto.INTS);
    for (int64_t entry : *integers) proto.add_ints(entry);
  } else {
    proto.set_type(proto.FLOATS);
    for (double entry : std::get<std::vector<double>>(value)) proto.add_floats(entry);
  }
}

void write_graph(const TestModel& model, onnx::GraphProto& graph);

void write_node(const TestNode& node, onnx::NodeProto& proto) {
  const size_t colon = node.op_type.find(':');
  if (colon != std::string::npos) proto.set_domain(node.op_type.substr(0, colon));
  proto.set_op_type(node.op_type.substr(colon + 1));
  proto.set_name(node.name);
  for (const std::string& name : node.inputs) proto.add_input(name);
  for (const std::string& name : node.outputs) proto.add_output(name);
  for (const auto& [name, value] : node.attributes) {
    auto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    write_attribute(value, attribute);
  }
  if (node.value) {
    auto& attribute = *proto.add_attribute();
    attribute.set_name("value");
    attribute.set_type(attribute.TENSOR);
    write_tensor(*node.value, *attribute.mutable_t());
  }
  for (const auto& [name, graph] : node.graphs) {
    auto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    attribute.set_type(attribute.GRAPH);
    write_graph(*graph, *attribute.mutable_g());
  }
}

void write_graph(const TestModel& model, onnx::GraphProto& graph) {
  for (const TestTensor& input : model.inputs) write_input(input, *graph.add_input());
  for (const TestTensor& weight : model.weights) write_tensor(weight, *graph.add_initializer());
  std::set<std::string> lists;
  for (const TestNode& node : model.nodes) {
    write_node(node, *graph.add_node());
    for (const std::string& name : node.inputs) {
      if (name.starts_with('[') && lists.insert(name).second) {
        write_list(name, *graph.add_initializer());
      }
    }
  }
  for (const std::string& name : model.outputs) graph.add_output()->set_name(name);
}

}  // namespace

Tensor TestTensor::data() const {
  Shape shape;
  for (const std::string& extent : entries_of(type)) shape.push_back(std::stoll(extent));
  Tensor tensor({parse_constant_dtype(element_name(type)).value(), shape});
  for (int64_t i = 0, count = element_count(shape); i < count; ++i) {
    tensor.set(i, values.empty() ? i + 1 : values[i % values.size()]);
  }
  return tensor;
}

std::string TestModel::serialised() const {
  onnx::ModelProto model;
  model.add_opset_import()->set_version(opset);
  write_graph(*this, *model.mutable_graph());
  return model.SerializeAsString();
}

}  // namespace opsmith
