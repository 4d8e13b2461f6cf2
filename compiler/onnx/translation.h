#pragma once

#include <functional>

#include "compiler/onnx/builder.h"

namespace opsmith {

using Integers = Shape;
// The value ids of a node's outputs, in order; -1 for one that cannot be computed.
using Results = std::vector<int>;

// An ONNX node with its inputs resolved to value ids. Every accessor refuses, naming the node, what
// is missing, of the wrong kind or out of range.
class NodeView {
 public:
  // Imports a subgraph on the given inputs.
  using Runner = std::function<Results(const OnnxGraph&, const std::vector<int>&)>;

  NodeView(const OnnxNode& source, int64_t opset, std::vector<int> inputs,
           const GraphBuilder& build, Runner runner = {}, const OnnxGraph* graph = nullptr)
      : source_(source),
        opset_(opset),
        inputs_(std::move(inputs)),
        build_(build),
        runner_(std::move(runner)),
        graph_(graph) {}

  const OnnxNode& source() const { return source_; }
  int64_t opset() const { return opset_; }
  // The number of outputs up to the last one that has a name.
  size_t wanted_outputs() const;

  // -1 stands for an input that is left out.
  const std::vector<int>& inputs() const { return inputs_; }
  int optional_input(size_t position) const;
  bool has_input(size_t position) const { return optional_input(position) >= 0; }
  int input(size_t position) const;
  // The data of an input that must be known at import.
  Tensor constant_input(size_t position) const;
  Integers integers_input(size_t position) const;
  // Whether an input and an output are the graph's own, and it declares unlike extents on `axis`.
  bool declares_unlike(size_t input, size_t output, size_t axis) const;

  bool has(const std::string& attribute) const;
  // An attribute with no `fallback` is required.
  int64_t integer(const std::string& attribute, std::optional<int64_t> fallback = {}) const;
  double real(const std::string& attribute, std::optional<double> fallback = {}) const;
  Integers integers(const std::string& attribute, std::optional<Integers> fallback = {}) const;
  std::vector<double> reals(const std::string& attribute) const;
  // Defaults to the first choice.
  std::string word(const std::string& attribute,
                   std::initializer_list<std::string_view> choices) const;
  // A list that later opsets moved from an attribute to the second input.
  std::optional<Integers> attribute_or_input(const std::string& attribute) const;
  // All attributes, for an operator that gives them the same names and meanings.
  Attributes attributes() const;
  // The outputs of the subgraph in that attribute, whose nodes are added once for each call.
  Results run(const std::string& attribute, const std::vector<int>& inputs) const;

  // Counted from the start, and inside the rank.
  int64_t axis(int64_t given, int64_t rank) const;
  // The same for axes that must all differ.
  Integers axes(Integers given, int64_t rank) const;

 private:
  template <typename T>
  T get(const std::string& attribute, std::optional<T> fallback, const char* kind) const;

  const OnnxNode& source_;
  int64_t opset_;
  std::vector<int> inputs_;
  const GraphBuilder& build_;
  Runner runner_;
  const OnnxGraph* graph_;
};

// How one ONNX operator becomes operators of the language.
struct Translation {
  static constexpr size_t kAnyNumber = SIZE_MAX;

  std::string_view op_type;
  size_t max_inputs = 1;
  // Those that `translate` heeds. Any other is refused.
  std::vector<std::string_view> attributes;
  std::function<Results(const NodeView&, GraphBuilder&)> translate;
  // Before this opset the operator meant something else with the same attributes.
  int64_t first_opset = 1;
  // Empty for the standard operators. In another, a user's operator of the same name comes first.
  std::string_view domain;
  // Up to this opset it takes the place of the operator's later translation.
  int64_t last_opset = INT64_MAX;
  // How many of the first inputs may be sequences.
  size_t sequence_inputs = 0;
};

// Null if there is none.
const Translation* find_translation(std::string_view domain, std::string_view op_type,
                                    int64_t opset = INT64_MAX);
// What the newest form of a standard operator gives in the place of `node`.
Results translate_as(const std::string& op_type, const NodeView& node, GraphBuilder& build,
                     std::vector<int> inputs, const Attributes& attributes = {});

// An operator of the language that has the same operands and attributes.
Translation same_as(std::string_view op_type, const char* op, size_t max_inputs,
                    std::vector<std::string_view> attributes = {});

// The first input as f32, for an operator whose steps and numbers must stay in f32; and the way
// back.
int wide_input(const NodeView& node, GraphBuilder& build);
Results narrowed(const NodeView& node, GraphBuilder& build, int wide);
// The second input, which must be i32 or i64.
int integer_indices(const NodeView& node, const GraphBuilder& build);

// The forward convolution of `operands`, which are the language's, with the node's window.
Results convolve(const NodeView& node, GraphBuilder& build, std::vector<int> operands);

// The translations, one family to a file.
std::vector<Translation> arithmetic_translations();
std::vector<Translation> attention_translations();
std::vector<Translation> constant_translations();
std::vector<Translation> control_flow_translations();
std::vector<Translation> grouped_attention_translations();
std::vector<Translation> indexing_translations();
std::vector<Translation> narrow_weight_translations();
std::vector<Translation> older_translations();
std::vector<Translation> quantization_translations();
std::vector<Translation> reduction_translations();
std::vector<Translation> resize_translations();
std::vector<Translation> shape_translations();
std::vector<Translation> transformer_translations();
std::vector<Translation> window_translations();

}  // namespace opsmith
