// Convolutions and pools.
#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/base/arithmetic.h"
#include "compiler/onnx/translation.h"

namespace opsmith {
namespace {

// A sliding window's geometry, with one entry for each spatial axis.
class Window {
 public:
  // `weights` is -1 for a pool.
  Window(const NodeView& node, const GraphBuilder& build, int weights)
      : node_(node), build_(build) {
    const Shape shape = build.shape(node.input(0));
    if (shape.size() < 3 || shape.size() > 5) {
      build.refuse("the input {} must have 1 to 3 spatial axes", to_string(shape));
    }
    input_.assign(shape.begin() + 2, shape.end());
    kernel_ = weights < 0 ? list("kernel_shape", 1) : kernel_of(build.shape(weights));
    strides_ = list("strides", 1, Integers(rank(), 1));
    dilations_ = list("dilations", 1, Integers(rank(), 1));
    auto_pad_ = node.word("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
    pads_ = node.integers("pads", Integers(2 * rank()));
    if (pads_.size() != 2 * rank() ||
        !std::ranges::all_of(pads_, std::in_range<int32_t, int64_t>)) {
      build.refuse("pads={} must have {} entries of 32 bits", to_string(pads_), 2 * rank());
    }
    if (auto_pad_ != "NOTSET" && pads_ != Integers(2 * rank())) {
      build.refuse("it has both pads and auto_pad={}", auto_pad_);
    }
  }

  size_t rank() const { return input_.size(); }

  // Whether, along a dilated axis, rounding up takes the last window past the explicit padding.
  bool dilated_window_overhangs() const {
    for (size_t axis = 0; !pads_to_same() && axis < rank(); ++axis) {
      const Size padded = input_[axis] + pads_[axis] + pads_[axis + rank()];
      if (dilations_[axis] > 1 && (padded - covered(axis, 1)) % strides_[axis] != 0) return true;
    }
    return false;
  }

  // The node's attributes for the language, where padding is explicit.
  Attributes forward_attributes() const {
    Integers pads = pads_;
    for (size_t axis = 0; pads_to_same() && axis < rank(); ++axis) {
      const Size outputs = ceil_div(input_[axis], strides_[axis]);
      share(larger(covered(axis, outputs) - input_[axis], 0), axis, pads);
    }
    return attributes_with(pads);
  }

  Attributes transposed_attributes() const {
    if (!node_.has("output_shape") && !pads_to_same()) return attributes_with(pads_);
    const Integers extra = list("output_padding", 0, Integers(rank()));
    Integers pads = pads_;
    for (size_t axis = 0; axis < rank(); ++axis) {
      const Size wanted =
          node_.has("output_shape") ? list("output_shape", 1)[axis] : input_[axis] * strides_[axis];
      share(covered(axis, input_[axis]) + extra[axis] - wanted, axis, pads);
      if (node_.opset() < 11 && pads[axis] != pads[axis + rank()] && pads[axis + rank()] >= 0)
        build_.refuse("before opset 11, ONNX is unclear on which end takes an odd pad");
    }
    return attributes_with(pads);
  }

 private:
  // The upper limit keeps the arithmetic here inside 64 bits.
  Integers list(const std::string& attribute, int64_t least,
                std::optional<Integers> fallback = {}) const {
    Integers values = node_.integers(attribute, std::move(fallback));
    const auto outside = [&](int64_t value) { return value < least || value > INT32_MAX; };
    if (values.size() != rank() || std::ranges::any_of(values, outside)) {
      build_.refuse("{}={} must have {} entries, each from {} to {}", attribute, to_string(values),
                    rank(), least, INT32_MAX);
    }
    return values;
  }

  Integers kernel_of(const Shape& weights) const {
    if (weights.size() != rank() + 2) {
      build_.refuse("the weights {} must have {} axes, as the input does", to_string(weights),
                    rank() + 2);
    }
    Integers kernel(weights.begin() + 2, weights.end());
    if (const Integers given = node_.integers("kernel_shape", kernel); given != kernel) {
      build_.refuse("kernel_shape={} differs from the weights {}", to_string(given),
                    to_string(weights));
    }
    return kernel;
  }

  bool pads_to_same() const { return auto_pad_.starts_with("SAME"); }

  // The extent under that many consecutive windows.
  Size covered(size_t axis, const Size& windows) const {
    return (windows - 1) * strides_[axis] + (kernel_[axis] - 1) * dilations_[axis] + 1;
  }

  // An odd one goes at the end only for SAME_UPPER. A negative total, which lengthens a transposed
  // convolution's result, all goes at the end.
  void share(const Size& total, size_t axis, Integers& pads) const {
    pads[axis] = larger(auto_pad_ == "SAME_UPPER" ? total / 2 : total - total / 2, 0);
    pads[axis + rank()] = total - pads[axis];
  }

  Attributes attributes_with(const Integers& pads) const {
    Attributes attributes = node_.attributes();
    for (const char* used : {"auto_pad", "kernel_shape", "output_shape"}) attributes.erase(used);
    attributes["pads"] = pads;
    return attributes;
  }

  const NodeView& node_;
  const GraphBuilder& build_;
  Integers input_, kernel_, strides_, dilations_;
  // Every axis's start, then every axis's end.
  Integers pads_;
  std::string auto_pad_;
};

Results conv(const NodeView& node, GraphBuilder& build) {
  return convolve(node, build, node.inputs());
}

Results conv_integer(const NodeView& node, GraphBuilder& build) {
  return convolve(
      node, build,
      {node.input(0), node.input(1), -1, node.optional_input(2), node.optional_input(3)});
}

Results conv_transpose(const NodeView& node, GraphBuilder& build) {
  return build.apply_all("conv_transpose", node.inputs(),
                         Window(node, build, node.input(1)).transposed_attributes());
}

Results deform_conv(const NodeView& node, GraphBuilder& build) {
  return build.apply_all("deform_conv2d", node.inputs(),
                         Window(node, build, node.input(1)).forward_attributes());
}

Attributes pool_attributes(const NodeView& node, const GraphBuilder& build) {
  Attributes attributes = Window(node, build, -1).forward_attributes();
  attributes["kernel_shape"] = node.integers("kernel_shape");
  return attributes;
}

// ONNX's reference counts the taps that overhang the padding, and ONNX Runtime does not. Without
// dilations PyTorch settles it, by not counting them; with dilations nothing does.
Results average_pool(const NodeView& node, GraphBuilder& build) {
  if (node.integer("ceil_mode", 0) != 0 && node.integer("count_include_pad", 0) != 0 &&
      Window(node, build, -1).dilated_window_overhangs()) {
    build.refuse(
        "dilations with both ceil_mode and count_include_pad are not supported here, because "
        "ONNX's reference and ONNX Runtime divide the last window by different counts");
  }
  return build.apply_all("average_pool", node.inputs(), pool_attributes(node, build));
}

Results max_pool(const NodeView& node, GraphBuilder& build) {
  Attributes attributes = pool_attributes(node, build);
  if (node.wanted_outputs() > 1) {
    attributes["indices"] = int64_t{1};
  } else {
    attributes.erase("storage_order");  // It orders only the indices.
  }
  return build.apply_all("max_pool", node.inputs(), attributes);
}

Results lp_pool(const NodeView& node, GraphBuilder& build) {
  return build.apply_all("lp_pool", node.inputs(), pool_attributes(node, build));
}

// A depthwise convolution over the state and the input. The end of those is the next state.
Results causal_conv(const NodeView& node, GraphBuilder& build) {
  const int x = node.input(0);
  const int weights = node.input(1);
  const int64_t dilation = node.integer("dilation", 1);
  if (build.rank(x) != 3 || build.rank(weights) != 3 || !std::in_range<int32_t>(dilation))
    build.refuse("its input and weights must have three axes, and its dilation 32 bits");
  Shape history = build.shape(x);
  const Size length = std::exchange(history[2], (build.shape(weights)[2] - 1) * dilation);
  const int past =
      node.has_input(3) ? node.input(3) : build.expand(build.scalar(build.dtype(x), 0), history);
  if (build.shape(past) != history)
    build.refuse("{}, but its shape must be {}", build.described(past), to_string(history));
  const int all = translate_as("Concat", node, build, {past, x}, {{"axis", int64_t{2}}})[0];
  int y = build.is_empty(x) ? x
                            : build.apply("conv1d", {all, weights, node.optional_input(2)},
                                          {{"dilations", dilation}, {"group", history[1]}});
  if (node.word("activation", {"none", "silu", "swish"}) != "none") y = build.apply("silu", {y});
  return {y, build.slice(all, 2, length, history[2])};
}

Results global_average_pool(const NodeView& node, GraphBuilder& build) {
  return build.apply_all("global_average_pool", node.inputs());
}

Results global_max_pool(const NodeView& node, GraphBuilder& build) {
  const Shape shape = build.shape(node.input(0));
  if (shape.size() < 3) build.refuse("the input {} has no spatial axis", to_string(shape));
  Integers spatial(shape.size() - 2);
  std::iota(spatial.begin(), spatial.end(), 2);
  return build.apply_all("reduce_max", node.inputs(), {{"axes", spatial}});
}

std::vector<std::string_view> window_and(std::vector<std::string_view> attributes) {
  attributes.insert(attributes.end(), {"dilations", "kernel_shape", "pads", "strides"});
  return attributes;
}

}  // namespace

Results convolve(const NodeView& node, GraphBuilder& build, std::vector<int> operands) {
  const Window window(node, build, operands[1]);
  return build.apply_all(fmt::format("conv{}d", window.rank()), std::move(operands),
                         window.forward_attributes());
}

std::vector<Translation> window_translations() {
  return {
      {"AveragePool", 1, window_and({"auto_pad", "ceil_mode", "count_include_pad"}), average_pool},
      {"CausalConvWithState", 4, {"activation", "dilation"}, causal_conv},
      {"Conv", 3, window_and({"auto_pad", "group"}), conv},
      {"ConvInteger", 4, window_and({"auto_pad", "group"}), conv_integer},
      {"ConvTranspose", 3, window_and({"auto_pad", "group", "output_padding", "output_shape"}),
       conv_transpose},
      {"DeformConv", 5, window_and({"group", "offset_group"}), deform_conv},
      {"GlobalAveragePool", 1, {}, global_average_pool},
      {"GlobalMaxPool", 1, {}, global_max_pool},
      {"LpPool", 1, window_and({"auto_pad", "ceil_mode", "p"}), lp_pool},
      {"MaxPool", 1, window_and({"auto_pad", "ceil_mode", "storage_order"}), max_pool},
  };
}

}  // namespace opsmith
