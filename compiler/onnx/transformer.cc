// The norms, activations and embeddings of transformers, in ONNX and as ONNX Runtime fuses them.
#include "compiler/onnx/translation.h"

namespace opsmith {
namespace {

// In Results: an output that only training needs.
constexpr int kNotComputed = -1;

void require_float_stash(const NodeView& node, const GraphBuilder& build) {
  const OnnxElement stash{node.integer("stash_type", 1)};
  if (stash.dtype() != DType::f32) build.refuse("stash_type={} is not supported", stash.name());
}

int plus(GraphBuilder& build, int value, int optional) {
  return optional < 0 ? value : build.apply("add", {value, optional});
}

// The result has the type of the scale.
Results rms_norm(const NodeView& node, GraphBuilder& build) {
  require_float_stash(node, build);
  const int scale = node.input(1);
  int x = node.input(0);
  if (build.dtype(x) != build.dtype(scale)) x = build.cast(x, DType::f32);
  const int y =
      build.apply("rms_norm", {x, scale},
                  {{"axis", node.integer("axis", -1)}, {"epsilon", node.real("epsilon", 1e-5)}});
  return {build.dtype(y) == DType::f32 ? build.demote(y, build.dtype(scale)) : y};
}

// Before opset 21, the scale and the bias had one entry for each group.
Results group_norm(const NodeView& node, GraphBuilder& build) {
  require_float_stash(node, build);
  const int64_t groups = node.integer("num_groups");
  std::vector<int> operands = {node.input(0), node.input(1), node.input(2)};
  const Shape shape = build.shape(operands[0]);
  for (const int slot : {1, 2}) {
    if (node.opset() >= 21 || shape.size() < 2 || groups < 1 || shape[1] % groups != 0) break;
    const int column = build.reshape(operands[slot], {groups, 1});
    operands[slot] = build.reshape(build.expand(column, {groups, shape[1] / groups}), {shape[1]});
  }
  return build.apply_all("group_norm", operands,
                         {{"num_groups", groups}, {"epsilon", node.real("epsilon", 1e-5)}});
}

Results skip_layer_norm(const NodeView& node, GraphBuilder& build) {
  const int sum = plus(build, plus(build, node.input(0), node.optional_input(4)), node.input(1));
  const int y = build.apply("layer_norm", {sum, node.input(2), node.optional_input(3)},
                            {{"epsilon", node.real("epsilon", 1e-12)}});
  return {y, kNotComputed, kNotComputed, sum};
}

Results skip_rms_norm(const NodeView& node, GraphBuilder& build) {
  const int sum = plus(build, plus(build, node.input(0), node.optional_input(3)), node.input(1));
  const int y =
      build.apply("rms_norm", {sum, node.input(2)}, {{"epsilon", node.real("epsilon", 1e-12)}});
  return {y, kNotComputed, kNotComputed, sum};
}

auto gelu_of_sum(const char* approximation) {
  return [approximation](const NodeView& node, GraphBuilder& build) {
    return build.apply_all("gelu", {plus(build, node.input(0), node.optional_input(1))},
                           {{"approximate", approximation}});
  };
}

// x * sigmoid(alpha * x)
auto swish(double default_alpha) {
  return [default_alpha](const NodeView& node, GraphBuilder& build) -> Results {
    const int x = node.input(0);
    const double alpha = node.real("alpha", default_alpha);
    if (alpha == 1 || !is_float(build.dtype(x))) return build.apply_all("silu", {x});
    const int wide = build.cast(x, DType::f32);
    const int gate =
        build.apply("sigmoid", {build.apply("mul", {wide, build.scalar(DType::f32, alpha)})});
    return {build.demote(build.apply("mul", {wide, gate}), build.dtype(x))};
  };
}

// The rows of a matrix. An index outside it is an error, as for Gather.
int rows_of(GraphBuilder& build, int table, int indices) {
  if (build.rank(table) != 2) build.refuse("{} is not a matrix", to_string(build.type(table)));
  const int64_t rows = build.shape(table)[0];
  const std::optional<Tensor> data = build.at_hand(indices);
  for (int64_t i = 0, count = data ? data->type().elements() : Size(); i < count; ++i) {
    if (!(data->get(i) >= 0 && data->get(i) < static_cast<double>(rows)))
      build.refuse("index {} is outside the extent {}", data->get(i), rows);
  }
  return build.apply_to_indices("gather", {table, indices}, indices, {rows});
}

// i64[1, count], from 0.
int counting(GraphBuilder& build, const Size& count) {
  return build.reshape(build.ramp(DType::i64, count, 0, 1), {1, count});
}

// `x` is [batch, head, token, width] or [batch, token, head * width]. The angles are
// [batch, token, pair], or rows of a table at `positions`.
int rotate(const NodeView& node, GraphBuilder& build, int cos, int sin, int positions,
           int64_t width) {
  const int x = node.input(0);
  const Shape shape = build.shape(x);
  Shape split = shape;
  if (shape.size() == 3 && width > 0 && shape[2] % width == 0)
    split = {shape[0], shape[1], shape[2] / width, width};
  if (split.size() != 4) build.refuse("{} does not split into heads", to_string(build.type(x)));
  const int64_t turned = node.integer("rotary_embedding_dim", 0);
  const int64_t pairs = (turned != 0 ? Size(turned) : split[3]) / 2;
  std::vector<int> operands = {build.reshape(x, split)};
  for (int angles : {cos, sin}) {
    if (positions >= 0) angles = rows_of(build, angles, positions);
    Shape spread = build.shape(angles);
    if (spread.size() != 3 || spread[2] != pairs) {
      build.refuse("the angles {} are not [batch, token, {}]", to_string(build.type(angles)),
                   pairs);
    }
    spread.insert(spread.begin() + (shape.size() == 3 ? 2 : 1), 1);
    operands.push_back(build.reshape(angles, spread));
  }
  const Attributes attributes = {{"interleaved", node.integer("interleaved", 0)}};
  return build.reshape(build.apply("rotary_embedding", operands, attributes), shape);
}

// Of a head in an input of rank 3; 0 if the node does not say.
int64_t head_width(const NodeView& node, const GraphBuilder& build) {
  const int64_t heads = node.integer("num_heads", 0);
  const Shape shape = build.shape(node.input(0));
  if (shape.size() != 3 || heads < 1) return 0;
  if (shape[2] % heads != 0) build.refuse("{} does not split into {} heads", shape[2], heads);
  return shape[2] / heads;
}

Results rotary_embedding(const NodeView& node, GraphBuilder& build) {
  return {rotate(node, build, node.input(1), node.input(2), node.optional_input(3),
                 head_width(node, build))};
}

// One position alone is that of the first token.
Results runtime_rotary_embedding(const NodeView& node, GraphBuilder& build) {
  if (node.real("scale", 1) != 1 || node.integer("is_packed_batching", 0) != 0)
    build.refuse("scale and is_packed_batching are supported only with their defaults");
  const Shape shape = build.shape(node.input(0));
  const int cos = node.input(2);
  if (shape.size() < 3 || build.rank(cos) != 2)
    build.refuse("it needs an input of three or four axes, and matrices of angles");
  int positions = node.input(1);
  if (build.rank(positions) < 2 && build.type(positions).elements() == 1)
    positions = build.apply("add", {counting(build, shape[shape.size() - 2]), positions});
  const int64_t width = node.integer("rotary_embedding_dim", 0) != 0 ? Size(head_width(node, build))
                                                                     : 2 * build.shape(cos)[1];
  return {rotate(node, build, cos, node.input(3), positions, width)};
}

// The second result is the length of each sequence, for Attention's mask.
Results embed_and_norm(const NodeView& node, GraphBuilder& build) {
  const Shape shape = build.shape(node.input(0));
  if (shape.size() != 2) build.refuse("the ids {} are not a matrix", to_string(shape));
  const int positions = node.has_input(8) ? node.input(8) : counting(build, shape[1]);
  int sum = rows_of(build, node.input(2), node.input(0));
  sum = plus(build, sum, rows_of(build, node.input(3), positions));
  if (node.has_input(1)) sum = plus(build, sum, rows_of(build, node.input(4), node.input(1)));
  const int y = build.apply("layer_norm", {sum, node.input(5), node.input(6)},
                            {{"epsilon", node.real("epsilon", 1e-12)}});
  if (!node.has_input(7)) return {y, build.expand(build.scalar(DType::i32, 0), {shape[0]}), sum};
  const int mask = node.input(7);
  const int kept = build.apply("equal", {mask, build.scalar(build.dtype(mask), 1)});
  const int lengths = build.apply("reduce_sum", {build.cast(kept, DType::i32)},
                                  {{"axes", Shape{1}}, {"keepdims", int64_t{0}}});
  return {y, lengths, sum};
}

}  // namespace

std::vector<Translation> transformer_translations() {
  std::vector<Translation> all = {
      {"BiasGelu", 2, {}, gelu_of_sum("none")},
      {"EmbedLayerNormalization", 9, {"epsilon", "mask_index_type"}, embed_and_norm},
      {"FastGelu", 2, {}, gelu_of_sum("tanh")},
      {"Gelu", 1, {}, gelu_of_sum("none")},
      {"QuickGelu", 1, {"alpha"}, swish(1.702)},
      {"RotaryEmbedding",
       4,
       {"interleaved", "is_packed_batching", "num_heads", "rotary_embedding_dim", "scale"},
       runtime_rotary_embedding},
      {"SkipLayerNormalization", 5, {"epsilon"}, skip_layer_norm},
      {"SkipSimplifiedLayerNormalization", 4, {"epsilon"}, skip_rms_norm}};
  for (Translation& translation : all) translation.domain = "com.microsoft";
  all.insert(all.end(),
             {{"GroupNormalization", 3, {"epsilon", "num_groups", "stash_type"}, group_norm},
              {"RMSNormalization", 2, {"axis", "epsilon", "stash_type"}, rms_norm},
              {"RotaryEmbedding",
               4,
               {"interleaved", "num_heads", "rotary_embedding_dim"},
               rotary_embedding},
              // ONNX Runtime's own, which it writes in the standard domain.
              {"SimplifiedLayerNormalization", 2, {"axis", "epsilon", "stash_type"}, rms_norm},
              {"Swish", 1, {"alpha"}, swish(1)}});
  return all;
}

}  // namespace opsmith
