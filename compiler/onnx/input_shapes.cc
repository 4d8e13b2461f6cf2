#include "compiler/onnx/input_shapes.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/base/error.h"
#include "compiler/graph/parse_graph.h"

namespace opsmith {
namespace {

using Symbols = NamedSizes;

// Some exporters name every unknown dimension "?", which relates none of them to another.
bool is_unnamed(const std::string& symbol) { return symbol.empty() || symbol == "?"; }

std::string listing(const std::set<std::string>& names) {
  return names.empty() ? "none" : fmt::format("'{}'", fmt::join(names, "', '"));
}

void check_names(const std::vector<OnnxPort>& inputs, const Symbols& dims,
                 const std::map<std::string, Shape>& shapes) {
  std::set<std::string> names;
  std::set<std::string> symbols;
  for (const OnnxPort& input : inputs) {
    names.insert(input.name);
    if (!input.shape) continue;
    for (const OnnxDimension& dimension : *input.shape) symbols.insert(dimension.symbol);
  }
  symbols.erase("");
  for (const auto& [name, extent] : dims) {
    if (!symbols.contains(name) && !derives_another(name, dims)) {
      throw InputError("--dim {}: no input has that symbolic dimension; the model has {}", name,
                       listing(symbols));
    }
    if (extent.least() < 0) throw InputError("--dim {}={}: it must not be negative", name, extent);
  }
  for (const auto& [name, shape] : shapes) {
    if (!names.contains(name)) {
      throw InputError("--shape {}: no input has that name; the model has {}", name,
                       listing(names));
    }
  }
}

void bind_symbols(const OnnxPort& input, const Shape& shape, Symbols& symbols) {
  if (!fits(shape, input)) {
    throw InputError("--shape {}: {} does not fit the input's declared shape {}", input.name,
                     to_string(shape), declared_shape(input));
  }
  for (size_t axis = 0; input.shape && axis < shape.size(); ++axis) {
    const std::string& symbol = (*input.shape)[axis].symbol;
    if (is_unnamed(symbol)) continue;
    const Size bound = symbols.emplace(symbol, shape[axis]).first->second;
    if (bound != shape[axis]) {
      throw InputError("--shape {}: it makes '{}' {}, which is already bound to {}", input.name,
                       symbol, shape[axis], bound);
    }
  }
}

// Exporters name a dimension after its value, as in "past + T".
std::optional<Size> arithmetic_in(std::string symbol, const Symbols& symbols) {
  for (size_t at = 0; (at = symbol.find("//", at)) != std::string::npos;) symbol.erase(at, 1);
  try {
    const Size size = evaluate_size("", symbol, symbols);
    return size.least() >= 0 ? std::optional(size) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

Shape resolve(const OnnxPort& input, const Symbols& symbols, std::vector<std::string>& unbound) {
  if (!input.shape) {
    unbound.push_back(
        fmt::format("input '{0}' has no declared shape; give it with --shape {0}=...", input.name));
    return {};
  }
  Shape shape;
  for (const auto& [extent, symbol] : *input.shape) {
    if (extent || symbols.contains(symbol)) {
      shape.push_back(extent ? Size(*extent) : symbols.at(symbol));
      continue;
    }
    if (const std::optional<Size> size = arithmetic_in(symbol, symbols)) {
      shape.push_back(*size);
      continue;
    }
    const std::string remedy =
        is_unnamed(symbol)
            ? fmt::format("is unknown; give the shape with --shape {}=...", input.name)
            : fmt::format("is the symbolic dimension '{0}'; bind it with --dim {0}=VALUE", symbol);
    unbound.push_back(fmt::format("input '{}': axis {} {}", input.name, shape.size(), remedy));
    shape.push_back(1);
  }
  return shape;
}

}  // namespace

bool fits(const Shape& shape, const OnnxPort& port) {
  const auto agrees = [](const Size& extent, const OnnxDimension& dimension) {
    return !dimension.extent || *dimension.extent == extent;
  };
  return !port.shape || std::ranges::equal(shape, *port.shape, agrees);
}

std::string declared_shape(const OnnxPort& port) {
  std::vector<std::string> texts;
  for (const auto& [extent, symbol] : *port.shape) {
    texts.push_back(extent ? std::to_string(*extent) : symbol.empty() ? "?" : symbol);
  }
  return fmt::format("[{}]", fmt::join(texts, ","));
}

std::vector<Shape> input_shapes(const std::vector<OnnxPort>& inputs, const Symbols& dims,
                                const std::map<std::string, Shape>& shapes) {
  check_names(inputs, dims, shapes);
  Symbols symbols = dims;
  for (const OnnxPort& input : inputs) {
    if (shapes.contains(input.name)) bind_symbols(input, shapes.at(input.name), symbols);
  }
  std::vector<Shape> result;
  std::vector<std::string> unbound;
  for (const OnnxPort& input : inputs) {
    result.push_back(shapes.contains(input.name) ? shapes.at(input.name)
                                                 : resolve(input, symbols, unbound));
  }
  if (!unbound.empty()) throw InputError("{}", fmt::join(unbound, "\n"));
  return result;
}

}  // namespace opsmith
