#pragma once

#include <map>
#include <optional>
#include <variant>

#include "compiler/base/tensor.h"

namespace opsmith {

using Attribute =
    std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>>;
using Attributes = std::map<std::string, Attribute>;

struct Value {
  enum class Source {
    input,     // given at each call
    declared,  // a `const` whose value comes at load
    weight,    // part of the model; `data` is absent in a model sent without its large weights
    computed,  // the result of a node
  };
  // The user's name: any text.
  std::string name;
  TensorType type;
  Source source = Source::computed;
  std::optional<Tensor> data;
};

struct Node {
  // The operator language's name, such as "conv2d".
  std::string op;
  // Value ids; -1 for an optional operand that is left out.
  std::vector<int> inputs;
  Attributes attributes;
  // Where the user wrote it, for errors: "node 'conv1' (Conv)" or "net.op:3:7".
  std::string place;
  std::vector<int> outputs;
};

struct GraphOutput {
  std::string name;
  int value = -1;
};

// Operators applied to values. Nodes are in an order in which they can run.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<GraphOutput> outputs;
  // For the user to read: warnings, and how often each rule matched.
  std::vector<std::string> notices;

  // Whether `op` is a built-in operator or one that a user declared.
  bool knows(const std::string& op) const;
  // Throws InputError for a type past the limits.
  int add_value(Value value);
  // Checks the operands and attributes, infers the results, and returns their ids. Throws
  // InputError, starting with the node's place.
  std::vector<int> add_node(Node node);
};

// The graph in the operator language.
std::string to_string(const Graph& graph);

}  // namespace opsmith
