#include "compiler/workload/open_axes.h"

#include "compiler/base/error.h"
#include "compiler/language/syntax.h"
#include "compiler/onnx/model.h"

namespace opsmith {
namespace {

std::vector<OpenAxis> symbolic_axes(const OnnxModel& model) {
  std::vector<OpenAxis> axes;
  for (const OnnxPort& input : model.inputs) {
    for (size_t position = 0; input.shape && position < input.shape->size(); ++position) {
      const std::string& symbol = (*input.shape)[position].symbol;
      if (!symbol.empty() && symbol != "?") axes.push_back({input.name, position, symbol});
    }
  }
  return axes;
}

std::vector<OpenAxis> symbolic_axes(const SourceFile& file) {
  std::vector<OpenAxis> axes;
  std::set<std::string> defined;
  for (const Statement& statement : file.statements) {
    defined.insert(statement.name.text);
    if (statement.kind == Statement::Kind::assignment) defined.insert(statement.items[0].text);
    const Syntax& type = statement.value;
    if (statement.kind != Statement::Kind::declaration || type.kind != Syntax::Kind::type) continue;
    for (size_t position = 0; position < type.args.size(); ++position) {
      const Syntax& extent = type.args[position];
      if (extent.kind == Syntax::Kind::name && !defined.contains(extent.text))
        axes.push_back({statement.name.text, position, extent.text});
    }
  }
  return axes;
}

}  // namespace

std::vector<OpenAxis> open_axes(const Workload& workload) {
  std::vector<OpenAxis> axes;
  try {
    axes = workload.kind == Workload::Kind::onnx
               ? symbolic_axes(parse_onnx(workload.content, workload.file))
               : symbolic_axes(parse_source(workload.name, workload.content));
  } catch (const InputError&) {
    return {};
  }
  std::erase_if(axes, [&](const OpenAxis& axis) {
    return workload.shapes.contains(axis.input) || workload.dims.contains(axis.dimension) ||
           workload.ranges.contains(axis.dimension) || workload.derived.contains(axis.dimension);
  });
  return axes;
}

}  // namespace opsmith
