#pragma once

#include "compiler/onnx/model.h"

namespace opsmith {

// The shape of each input. Symbolic dimensions take their extents from `dims` (--dim) and `shapes`
// (--shape); a symbol that one input's shape binds holds for the others too. Throws InputError for
// what stays unbound, and for a binding that contradicts the model or names nothing in it.
std::vector<Shape> input_shapes(const std::vector<OnnxPort>& inputs, const NamedSizes& dims,
                                const std::map<std::string, Shape>& shapes);

// Whether `shape` has the port's rank and fixed extents, where it declares them.
bool fits(const Shape& shape, const OnnxPort& port);

// "[batch,3,?,224]", for a port that declares a shape.
std::string declared_shape(const OnnxPort& port);

}  // namespace opsmith
