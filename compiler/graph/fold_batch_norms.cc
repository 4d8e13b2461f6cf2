#include <algorithm>

#include "compiler/graph/passes.h"
#include "compiler/graph/pattern.h"

namespace opsmith {
namespace {

// A batch norm is (x - mean) * scale + beta. These are vectors in f32.
struct Affine {
  int mean;
  int scale;
  int beta;
};

Affine affine_of(Rewriter& rewriter, const Match& match) {
  const auto wide = [&](const char* name) {
    return rewriter.cast(match.tensors.at(name), DType::f32);
  };
  const int epsilon =
      add_scalar(rewriter.graph, DType::f32, std::get<double>(match.attributes.at("e")));
  const int deviation = rewriter.add("sqrt", {rewriter.add("add", {wide("var"), epsilon})});
  return {wide("mean"), rewriter.add("div", {wide("gamma"), deviation}), wide("beta")};
}

// `vector` shaped to broadcast along `axis` of `tensor`.
int along(Rewriter& rewriter, int vector, int tensor, int64_t axis) {
  Shape shape(rewriter.rank(tensor) - axis, 1);
  shape[0] = rewriter.shape(vector)[0];
  return rewriter.reshape(vector, shape);
}

// The axis of the weights that runs along `axis` of the convolution's result, if there is one.
std::optional<int64_t> weight_axis(const Node& conv, int64_t axis, int rank) {
  const auto is = [&](const char* name, const char* word) {
    return conv.attributes.at(name) == Attribute(word);
  };
  const bool forward = conv.attributes.contains("kernel_layout");
  const bool transposed = conv.op == "conv_transpose" && conv.integer("group") == 1;
  if (!forward && !transposed && conv.op != "deform_conv2d") return std::nullopt;
  if (axis != (is("layout", "NHWC") ? rank - 1 : 1)) return std::nullopt;
  if (!forward) return transposed ? 1 : 0;
  return is("kernel_layout", "OIHW") ? 0 : is("kernel_layout", "HWIO") ? rank - 1 : rank - 2;
}

std::optional<int> fold_into_weights(Rewriter& rewriter, int x, int64_t axis,
                                     const Affine& affine) {
  if (rewriter.producer(x) == nullptr || !rewriter.has_one_user(x)) return std::nullopt;
  Node conv = *rewriter.producer(x);
  const std::optional<int64_t> channels = weight_axis(conv, axis, rewriter.rank(x));
  const size_t bias_slot = conv.op == "deform_conv2d" ? 3 : 2;
  const int w = conv.input(1);
  const int bias = conv.input(bias_slot);
  if (!channels || !rewriter.is_constant(w) || !rewriter.is_constant(bias)) return std::nullopt;
  const int scaled = rewriter.add(
      "mul", {rewriter.cast(w, DType::f32), along(rewriter, affine.scale, w, *channels)});
  const int centred = bias < 0
                          ? rewriter.add("neg", {affine.mean})
                          : rewriter.add("sub", {rewriter.cast(bias, DType::f32), affine.mean});
  conv.inputs.resize(std::max(conv.inputs.size(), bias_slot + 1));
  conv.inputs[1] = rewriter.cast(scaled, rewriter.dtype(w));
  conv.inputs[bias_slot] =
      rewriter.add("add", {rewriter.add("mul", {centred, affine.scale}), affine.beta});
  return rewriter.add(std::move(conv));
}

int as_elementwise(Rewriter& rewriter, int x, int64_t axis, const Affine& affine) {
  if (rewriter.origin.empty()) rewriter.origin = "batch_norm";
  int y = rewriter.cast(x, DType::f32);
  y = rewriter.add("sub", {y, along(rewriter, affine.mean, x, axis)});
  y = rewriter.add("mul", {y, along(rewriter, affine.scale, x, axis)});
  y = rewriter.add("add", {y, along(rewriter, affine.beta, x, axis)});
  return rewriter.cast(y, rewriter.dtype(x));
}

}  // namespace

void fold_batch_norms(Graph& graph) {
  const Pattern inference("batch_norm(x, gamma, beta, mean, var, training_mode=0, epsilon=e)");
  Rewriter::run(graph, [&](Rewriter& rewriter, const Node& node) {
    const std::optional<Match> match = inference.match(rewriter, node);
    const auto is_constant = [&](int value) { return rewriter.is_constant(value); };
    if (!match || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant)) return;
    const int x = match->tensors.at("x");
    const int64_t axis = node.integer("axis");
    const Affine affine = affine_of(rewriter, *match);
    const std::optional<int> folded = fold_into_weights(rewriter, x, axis, affine);
    rewriter.replace(node.outputs[0], folded ? *folded : as_elementwise(rewriter, x, axis, affine));
  });
}

}  // namespace opsmith
