// Each convolution becomes a channels-last one between two transposes. The second moves down
// through the operators that can work in either layout, until the next convolution's first cancels
// it.
#include <algorithm>
#include <set>

#include "compiler/graph/passes.h"
#include "compiler/graph/rewriter.h"
#include "compiler/operators/formula.h"
#include "compiler/operators/rows.h"

namespace opsmith {
namespace {

Shape channels_last(int rank) {
  Shape order = axis_range(0, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool is_channels_first(const Node& node) {
  return node.is(Trait::image) && node.attributes.at("layout") == Attribute("NCHW");
}

// One operator alone would gain less than its transposes cost.
bool is_worth_converting(Graph& graph) {
  int convolutions = 0;
  int reductions = 0;
  Rewriter::run(graph, [&](Rewriter& rewriter, const Node& node) {
    if (rewriter.is_constant(node.outputs[0])) return;
    convolutions += node.is(Trait::convolution) && is_channels_first(node) ? 1 : 0;
    const auto reduces = [](const Kernel& kernel) { return kernel.body != nullptr; };
    reductions += std::ranges::any_of(definition_of(node).kernels, reduces) ? 1 : 0;
  });
  return convolutions >= 1 && reductions >= 2;
}

class Converter {
 public:
  // `converted` has the values that are at hand with channels last.
  Converter(Rewriter& rewriter, const Node& node, std::set<int>& converted)
      : rewriter_(rewriter), node_(node), converted_(converted) {}

  // Changes the copy of the node to work with channels last, if it should.
  bool convert() {
    if (node_.formula) return convert_formula();
    if (node_.inputs.empty()) return false;
    if (node_.is(Trait::elementwise)) return convert_elementwise();
    if (node_.op == "concat") return convert_concat();
    const int x = node_.inputs[0];
    if (!is_converted(x) && !(node_.is(Trait::convolution) && is_channels_first(node_)))
      return false;
    order_ = channels_last(rewriter_.rank(x));
    if (!convert_attributes()) return false;
    move_channels(0);
    return true;
  }

  void replace_results() {
    const std::vector<int> results = node_.outputs;
    const int first = rewriter_.add(node_);
    const Shape order = order_without(dropped_);
    const int restored = rewriter_.transpose(first, inverse_of(order));
    if (order.size() >= 3 && order == channels_last(rewriter_.rank(first)))
      converted_.insert(restored);
    rewriter_.replace(results[0], restored);
    for (int i = 1; i < results.size(); ++i) rewriter_.replace(results[i], first + i);
  }

 private:
  bool is_converted(int value) const { return converted_.contains(value); }

  void move_channels(size_t slot) {
    if (node_.input(slot) < 0) return;
    int& value = node_.inputs[slot];
    Shape shape = rewriter_.shape(value);
    shape.insert(shape.begin(), order_.size() - shape.size(), 1);
    if (shape.size() != rewriter_.rank(value)) value = rewriter_.reshape(value, shape);
    value = rewriter_.transpose(value, order_);
  }

  bool convert_elementwise() {
    const Shape shape = rewriter_.shape(node_.outputs[0]);
    const auto leads = [&](int input) {
      return is_converted(input) && rewriter_.shape(input) == shape;
    };
    if (std::ranges::none_of(node_.inputs, leads)) return false;
    order_ = channels_last(static_cast<int>(shape.size()));
    for (size_t slot = 0; slot < node_.inputs.size(); ++slot) {
      const int input = node_.inputs[slot];
      if (input >= 0 && element_count(rewriter_.shape(input)) != 1) move_channels(slot);
    }
    return true;
  }

  bool convert_concat() {
    if (std::ranges::none_of(node_.inputs, [&](int input) { return is_converted(input); }))
      return false;
    order_ = channels_last(rewriter_.rank(node_.outputs[0]));
    move_axis();
    for (size_t slot = 0; slot < node_.inputs.size(); ++slot) move_channels(slot);
    return true;
  }

  bool convert_formula() {
    Formula formula = *node_.formula;
    const int rank = rewriter_.rank(node_.outputs[0]);
    order_ = axis_range(0, rank);
    bool any = false;
    for (int slot = 0; slot < node_.inputs.size(); ++slot) {
      int& input = node_.inputs[slot];
      if (!is_converted(input)) continue;
      const Shape order = channels_last(rewriter_.rank(input));
      transpose_operand(formula, slot, order);
      input = rewriter_.transpose(input, order);
      if (order.size() == rank) order_ = order;
      any = true;
    }
    transpose_result(formula, order_);
    node_.formula = std::make_shared<const Formula>(std::move(formula));
    return any;
  }

  void move_axis() {
    if (node_.attributes.contains("axis"))
      node_.attributes["axis"] = inverse_of(order_)[node_.integer("axis")];
  }

  void move_axes() {
    node_.attributes["axes"] = permuted(inverse_of(order_), node_.integers("axes"));
  }

  bool convert_attributes() {
    const std::string& op = node_.op;
    if (is_channels_first(node_) && node_.outputs.size() == 1) {
      node_.attributes["layout"] = "NHWC";
      if (op == "deform_conv2d") {
        for (const size_t slot : {2, 4}) move_channels(slot);
      }
    } else if (node_.is(Trait::along_axis) ||
               (node_.is(Trait::quantization) && node_.integer("block_size") == 0) ||
               (op == "gather" && rewriter_.rank(node_.inputs[1]) == 1)) {
      move_axis();
    } else if (op == "slice") {
      move_axes();
    } else if (op == "pad") {
      Shape both = order_;
      for (const int64_t axis : order_) both.push_back(axis + std::ssize(order_));
      node_.attributes["pads"] = permuted(node_.integers("pads"), both);
    } else if (node_.is(Trait::reduction)) {
      if (node_.integer("keepdims") == 0) dropped_ = node_.integers("axes");
      move_axes();
    } else {
      return op == "dynamic_quantize";
    }
    return true;
  }

  // The order of the axes that remain when those of `dropped` go.
  Shape order_without(const Shape& dropped) const {
    Shape order;
    for (const int64_t axis : order_) {
      if (std::ranges::count(dropped, axis) != 0) continue;
      order.push_back(axis -
                      std::ranges::count_if(dropped, [&](int64_t gone) { return gone < axis; }));
    }
    return order;
  }

  Rewriter& rewriter_;
  Node node_;
  std::set<int>& converted_;
  Shape order_;
  // Axes of the operand that the result lacks.
  Shape dropped_;
};

}  // namespace

void convert_layouts(Graph& graph) {
  if (!is_worth_converting(graph)) return;
  std::set<int> converted;
  Rewriter::run(graph, [&](Rewriter& rewriter, const Node& node) {
    if (rewriter.is_constant(node.outputs[0])) return;
    Converter converter(rewriter, node, converted);
    if (converter.convert()) converter.replace_results();
  });
}

}  // namespace opsmith
