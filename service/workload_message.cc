#include "service/workload_message.h"

#include "compiler/base/error.h"
#include "store/text.h"

namespace opsmith {

v1::Workload to_message(const Workload& workload) {
  v1::Workload message;
  message.set_name(valid_utf8(workload.name));
  if (workload.kind == Workload::Kind::onnx) {
    message.set_onnx(workload.content);
  } else if (workload.kind == Workload::Kind::op_file) {
    message.set_op_file(valid_utf8(workload.content));
  } else {
    message.set_expression(valid_utf8(workload.content));
  }
  message.set_rules(valid_utf8(workload.rules));
  message.set_rules_name(valid_utf8(workload.rules_name));
  message.mutable_dims()->insert(workload.dims.begin(), workload.dims.end());
  for (const auto& [name, range] : workload.ranges) {
    v1::Range& sent = (*message.mutable_ranges())[valid_utf8(name)];
    sent.set_least(range.min);
    sent.set_most(range.max);
    if (const auto typical = workload.typical.find(name); typical != workload.typical.end())
      sent.mutable_typical()->Assign(typical->second.begin(), typical->second.end());
  }
  for (const auto& [name, text] : workload.derived)
    (*message.mutable_derived())[valid_utf8(name)] = valid_utf8(text);
  for (const auto& [name, shape] : workload.shapes) {
    (*message.mutable_shapes())[name].mutable_extents()->Assign(shape.begin(), shape.end());
  }
  return message;
}

std::string& source_of(v1::Workload& workload) {
  if (workload.has_onnx()) return *workload.mutable_onnx();
  if (workload.has_op_file()) return *workload.mutable_op_file();
  if (workload.has_expression()) return *workload.mutable_expression();
  throw InputError("the workload has no expression, op_file or onnx");
}

Workload from_message(v1::Workload message) {
  Workload workload;
  workload.kind = message.has_onnx()      ? Workload::Kind::onnx
                  : message.has_op_file() ? Workload::Kind::op_file
                                          : Workload::Kind::expression;
  workload.name = message.name();
  workload.content = std::move(source_of(message));
  workload.rules = message.rules();
  workload.rules_name = message.rules_name();
  workload.dims.insert(message.dims().begin(), message.dims().end());
  for (const auto& [name, range] : message.ranges()) {
    workload.ranges[name] = {range.least(), range.most()};
    if (!range.typical().empty())
      workload.typical[name].assign(range.typical().begin(), range.typical().end());
  }
  workload.derived.insert(message.derived().begin(), message.derived().end());
  for (const auto& [name, shape] : message.shapes()) {
    workload.shapes[name].assign(shape.extents().begin(), shape.extents().end());
  }
  return workload;
}

}  // namespace opsmith
