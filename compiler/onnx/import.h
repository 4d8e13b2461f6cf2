#pragma once

#include "compiler/onnx/model.h"

namespace opsmith {

// Adds the model to `graph`, which must hold nothing but the users' operators: each of those
// implements the nodes of its name that the importer does not know. `dims` and `shapes` bind
// symbolic dimensions. Throws one InputError, with a line for each thing that it refuses.
void import_onnx(const OnnxModel& model, const NamedSizes& dims,
                 const std::map<std::string, Shape>& shapes, Graph& graph);

}  // namespace opsmith
