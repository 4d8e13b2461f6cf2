#pragma once

#include <fmt/core.h>

#include "compiler/onnx/model.h"

namespace opsmith {

// Adds values and nodes to a graph, by value id. A node whose operands are small and known is
// evaluated at once, which resolves a model's shape arithmetic. Values may be empty, but no node
// may read an empty one.
class GraphBuilder {
 public:
  explicit GraphBuilder(Graph& graph) : graph_(graph) {}

  // Where the nodes and errors that follow come from.
  const std::string& place() const { return place_; }
  void set_place(std::string place) { place_ = std::move(place); }
  // Throws InputError, starting with the place.
  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    fail(fmt::format(format, std::forward<Args>(args)...));
  }

  TensorType type(int value) const { return graph_.values[value].type; }
  Shape shape(int value) const { return type(value).shape; }
  DType dtype(int value) const { return graph_.values[value].type.dtype; }
  int64_t rank(int value) const { return std::ssize(graph_.values[value].type.shape); }
  bool is_empty(int value) const { return graph_.values[value].type.elements() == 0; }
  // "tensor 'w' is f32[4]"
  std::string described(int value) const;
  // The data of a constant that is not large.
  std::optional<Tensor> known(int value) const;
  // The elements of a small integer tensor that follows from shapes and constants alone.
  std::optional<Shape> sizes_in(int value) const;
  // The same as `known` for a large one too, if the model came with it.
  std::optional<Tensor> at_hand(int value) const { return graph_.values[value].data; }
  // Refuses a type that opsmith lacks. `subject` says what has that type.
  DType supported(OnnxElement element, std::string_view subject) const;

  int input(std::string name, TensorType type);
  int weight(const OnnxTensor& tensor, const std::string& name);
  // The bytes of a u8 weight as a u4 one of `shape`, which has twice its elements.
  int as_4_bit(int bytes, const Shape& shape);
  int constant(Tensor data);
  // A zeroed tensor to fill and pass to `constant`. A model's tables are limited in total size.
  Tensor table(TensorType type);
  int scalar(DType type, double value) { return add_scalar(graph_, type, value); }
  int integers(const Shape& values);
  // Each element's own index along `axis` of `value`, times `stride`, shaped to broadcast with it.
  int own_index(int value, int64_t axis, const Size& stride = 1);
  // start, start + step and so on.
  int ramp(DType type, const Size& count, const Size& start, const Size& step);
  int empty(TensorType type) { return constant(table(std::move(type))); }

  // A sequence of tensors is an empty value, which stands for its items.
  int sequence(std::vector<int> items);
  bool is_sequence(int value) const { return sequences_.contains(value); }
  const std::vector<int>& items_of(int value) const;

  // The results of a built-in operator. An elementwise one may have empty operands.
  std::vector<int> apply_all(std::string op, std::vector<int> inputs, Attributes attributes = {});
  int apply(std::string op, std::vector<int> inputs, Attributes attributes = {}) {
    return apply_all(std::move(op), std::move(inputs), std::move(attributes)).front();
  }
  // The same for a node that reads `indices`, which makes a call fail if they are outside `extents`
  // and are not at hand; see Node::range_error.
  int apply_to_indices(std::string op, std::vector<int> inputs, int indices, const Shape& extents,
                       Attributes attributes = {});
  // Refuses indices that are at hand and outside the extents, which apply to them in rotation.
  void check_indices(int indices, const Shape& extents) const;
  // In i64 and counted from the start, with both of those checks.
  int wrapped_indices(int indices, const Shape& extents);
  // The same for indices that may not be negative.
  int indices_below(int indices, const Size& extent);
  // The same as `apply_all`, never evaluated at import.
  std::vector<int> add_node(std::string op, std::vector<int> inputs, Attributes attributes);
  // The results of a user's operator, even one named as a built-in one is.
  std::vector<int> call(const std::string& op, std::vector<int> inputs, Attributes attributes);

  // These take and give empty values too, and add no node that would change nothing.
  int reshape(int value, const Shape& shape);
  int cast(int value, DType to);
  // A cast of f16 or bf16 to DOUBLE, for which f32 stands in, as it then does for single numbers.
  int cast_to_double(int value);
  // Undoes a cast to f32, without rounding.
  int demote(int value, DType to);
  // `value` must broadcast to `shape`.
  int expand(int value, const Shape& shape);
  // `count` elements along `axis`, all of which must be inside.
  int slice(int value, int64_t axis, const Size& start, const Size& count);

 private:
  [[noreturn]] void fail(const std::string& reason) const;
  int add_value(Value value);
  std::vector<int> add(Node node);
  int empty_result(const Operator& op, const std::vector<int>& inputs,
                   const Attributes& attributes);
  int sizes(const TensorType& type, const Shape& elements);
  std::vector<int> evaluate_last_node();
  std::vector<int> evaluate_last_node_on_sizes();
  void set_known(int value, const Tensor& data);

  Graph& graph_;
  std::string place_;
  int64_t table_elements_ = 0;
  bool reads_doubles_ = false;
  // In f32, the evaluated f16 and bf16 values that their own type cannot hold.
  std::map<int, Tensor> unrounded_;
  // The values that `sizes` made.
  std::map<int, Shape> sizes_;
  std::map<int, std::vector<int>> sequences_;
};

}  // namespace opsmith
