#pragma once

#include "compiler/base/tensor.h"
#include "compiler/language/limits.h"
#include "compiler/operators/operators.h"

namespace opsmith {

struct Formula;
struct Graph;
struct UserOperator;
using UserOperators = std::map<std::string, std::shared_ptr<const UserOperator>>;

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
  // Makes it a call of this user's operator, even if a built-in one has the name.
  std::shared_ptr<const UserOperator> declaration;
  // Makes it a statement of index notation; `op` is then "formula".
  std::shared_ptr<const Formula> formula;
  // The operator that it is a part of, if it came from one.
  std::string origin;
  // If it is not empty, the call or the load fails with this message: for a `gather`, or a `mod` by
  // extents, if an index is outside as counted from either end; for an f32 `mul`, if it overflows.
  std::string range_error;

  // Graph::add_node sets one of these, and puts `attributes` in their normal form. A user's
  // operator has a body, whose first values are its operands.
  std::shared_ptr<const Application> applied;
  std::shared_ptr<const Graph> body;

  int input(size_t slot) const { return slot < inputs.size() ? inputs[slot] : -1; }
  // Only built-in operators have traits.
  bool is(Trait trait) const;
  Size integer(const std::string& name) const { return std::get<Size>(attributes.at(name)); }
  const Shape& integers(const std::string& name) const {
    return std::get<Shape>(attributes.at(name));
  }
};

// For an added node that is not a user's operator. Its operands are the inputs that are present.
const Definition& definition_of(const Node& node);

// Whether an added node's results depend on a dimension, and so are not constant whatever it reads.
bool depends_on_dimensions(const Node& node);

struct GraphOutput {
  std::string name;
  int value = -1;
};

// Operators applied to values. Nodes are in an order in which they can run.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<GraphOutput> outputs;
  // Those that vary, sorted.
  std::vector<Dimension> dimensions;
  // For the user to read: warnings, and how often each rule matched.
  std::vector<std::string> notices;
  UserOperators operators;
  // The total size of the bodies of its calls of `operators`.
  int64_t expansion = 0;

  // Whether `op` is a built-in operator or one that a user declared.
  bool knows(const std::string& op) const;
  // Throws InputError for a type past the limits.
  int add_value(Value value);
  // Checks the operands and attributes, infers the results, and returns their ids. Throws
  // InputError, starting with the node's place.
  std::vector<int> add_node(Node node);
};

// Drops the nodes and weights that no output needs, and renumbers the values.
void remove_unused(Graph& graph);

// A weight of rank 0. An integer type takes the nearest value towards zero.
int add_scalar(Graph& graph, DType type, double number);
// A node that gives these numbers, as a scalar or a vector.
int add_sizes(Graph& graph, const TensorType& type, const Shape& sizes);
// A node that gives the vector of start, start + step and so on.
int add_ramp(Graph& graph, DType type, const Size& count, const Size& start, const Size& step);
// Whether `value` is a weight with one element, which is at hand.
bool is_known_scalar(const Value& value);

// The graph in the operator language.
std::string to_string(const Graph& graph);

}  // namespace opsmith
