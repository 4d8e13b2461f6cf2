// ONNX's Attention, and ONNX Runtime's Attention and MultiHeadAttention.
#include <algorithm>
#include <cmath>
#include <tuple>

#include "compiler/onnx/translation.h"

namespace opsmith {
namespace {

constexpr int kNone = -1;

// What the three have in common: queries, keys and values as [batch, head, token, width], and one
// mask for everything that hides a key.
class Heads {
 public:
  Heads(const NodeView& node, GraphBuilder& build) : node_(node), build_(build) {}

  int q = kNone;
  int k = kNone;
  int v = kNone;

  Size batch() const { return build_.shape(q)[0]; }
  Size queries() const { return build_.shape(q)[2]; }
  Size keys() const { return build_.shape(k)[2]; }

  // From [batch, token, head * width]. A tensor of rank 4 is already split.
  int split(int value, const std::string& count_attribute) const {
    const Shape shape = build_.shape(value);
    if (shape.size() == 4) return value;
    const int64_t count = node_.integer(count_attribute);
    if (shape.size() != 3 || count < 1 || shape[2] % count != 0) {
      build_.refuse("{} does not split into {} heads", to_string(build_.type(value)), count);
    }
    return swap_heads_and_tokens(
        build_.reshape(value, {shape[0], shape[1], count, shape[2] / count}));
  }

  int join(int value) const {
    const Shape shape = build_.shape(value);
    return build_.reshape(swap_heads_and_tokens(value), {shape[0], shape[2], shape[1] * shape[3]});
  }

  // Puts cached keys and values first, and returns how many there are.
  Size prepend(int past_keys, int past_values) {
    if ((past_keys == kNone) != (past_values == kNone))
      build_.refuse("past keys and past values must be given together");
    if (past_keys == kNone || build_.is_empty(past_keys)) return 0;
    k = build_.apply("concat", {past_keys, k}, {{"axis", int64_t{2}}});
    v = build_.apply("concat", {past_values, v}, {{"axis", int64_t{2}}});
    return build_.shape(past_keys)[2];
  }

  // first, first + 1, ...
  int positions(const Size& count, const Size& first = 0) const {
    return build_.ramp(DType::i64, count, first, 1);
  }

  // One number for each entry of the batch, as i64[batch, 1, 1, 1].
  int per_batch(int value) const {
    return build_.cast(build_.reshape(value, {batch(), 1, 1, 1}), DType::i64);
  }

  // A bool tensor keeps where it is true, and a float one is added to the scores.
  void add_mask(int mask) {
    if (mask == kNone) return;
    const auto is_bool = [&](int value) { return build_.dtype(value) == DType::boolean; };
    if (mask_ != kNone && is_bool(mask_)) std::swap(mask, mask_);
    mask_ = mask_ == kNone   ? mask
            : is_bool(mask_) ? build_.apply("logical_and", {mask_, mask})
            : is_bool(mask)  ? build_.apply("where", {mask, mask_, number(-HUGE_VAL)})
                             : build_.apply("add", {mask_, mask});
  }

  // Keeps the keys for which `key - query - offset` compares with `limit` as `test` says.
  void add_band(const char* test, int offset, const Size& limit) {
    const int rows = build_.reshape(positions(queries(), limit), {queries(), 1});
    add_mask(build_.apply(test, {positions(keys()), build_.apply("add", {rows, offset})}));
  }

  // Query i sees the keys up to i + offset.
  void make_causal(const Size& offset) {
    if (offset == keys() - queries()) {
      causal_ = true;
    } else {
      add_band("less_equal", build_.scalar(DType::i64, 0), offset);
    }
  }

  // Each entry of the batch has only so many keys, and its last query is at the last of those.
  void set_lengths(int lengths) { lengths_ = build_.reshape(lengths, {batch()}); }

  // The position of the first query among the keys.
  int first_position(const Size& past) const {
    if (lengths_ == kNone) return build_.integers({past});
    return build_.apply("sub", {per_batch(lengths_), build_.integers({queries()})});
  }

  int attend(std::optional<double> scale, double cap = 0) const {
    Attributes attributes = {{"causal", int64_t{causal_}}, {"softcap", std::max(cap, 0.0)}};
    if (scale) attributes["scale"] = *scale;
    return build_.apply("attention", {q, k, v, mask_, lengths_}, attributes);
  }

  // The same step by step, to show the scores. Returns the result, and then
  // the scores as they are first, after the cap, after the mask and after softmax.
  std::vector<int> spell_out(std::optional<double> scale, double cap) {
    if (lengths_ != kNone) add_mask(build_.apply("less", {positions(keys()), per_batch(lengths_)}));
    const bool may_see_nothing = mask_ != kNone || (causal_ && !is_at_most(queries(), keys()));
    if (causal_) add_band("less_equal", first_position(keys() - queries()), 0);
    const int turned =
        build_.apply("transpose", {for_each_query(k)}, {{"perm", Shape{0, 1, 3, 2}}});
    const auto times = [&](int value, double factor) {
      const int wide = build_.cast(value, DType::f32);
      return build_.demote(build_.apply("mul", {wide, build_.scalar(DType::f32, factor)}),
                           build_.dtype(q));
    };
    const int scores = times(build_.apply("matmul", {q, turned}),
                             scale.value_or(1 / std::sqrt(int64_t{build_.shape(q)[3]})));
    const int capped =
        cap > 0 ? times(build_.apply("tanh", {times(scores, 1 / cap)}), cap) : scores;
    int bias = mask_;
    if (bias != kNone && build_.dtype(bias) == DType::boolean)
      bias = build_.apply("where", {bias, number(0), number(-HUGE_VAL)});
    const int masked = bias == kNone ? capped : build_.apply("add", {capped, bias});
    int shares = build_.apply("softmax", {masked});
    int y = build_.apply("matmul", {shares, for_each_query(v)});
    if (may_see_nothing) {
      const int largest = build_.apply("reduce_max", {bias}, {{"axes", Shape{-1}}});
      const int blind = build_.apply("equal", {largest, number(-HUGE_VAL)});
      for (int* value : {&shares, &y}) *value = build_.apply("where", {blind, number(0), *value});
    }
    return {y, scores, capped, masked, shares};
  }

  int number(double value) const { return build_.scalar(build_.dtype(q), value); }

 private:
  int swap_heads_and_tokens(int value) const {
    return build_.apply("transpose", {value}, {{"perm", Shape{0, 2, 1, 3}}});
  }

  // Repeats each head for the queries' heads that share it.
  int for_each_query(int value) const {
    const Shape shape = build_.shape(value);
    const int64_t heads = build_.shape(q)[1];
    if (shape[1] == heads) return value;
    if (shape[1] == 0 || heads % shape[1] != 0)
      build_.refuse("{} heads of queries cannot share {} of keys or values", heads, shape[1]);
    const int apart = build_.reshape(value, {shape[0], shape[1], 1, shape[2], shape[3]});
    return build_.reshape(
        build_.expand(apart, {shape[0], shape[1], heads / shape[1], shape[2], shape[3]}),
        {shape[0], heads, shape[2], shape[3]});
  }

  const NodeView& node_;
  GraphBuilder& build_;
  int mask_ = kNone;
  int lengths_ = kNone;
  bool causal_ = false;
};

// From opset 24, the keys past the end of a mask are hidden even if it has only one.
int lengthened_mask(const NodeView& node, GraphBuilder& build, const Size& keys) {
  const int mask = node.optional_input(3);
  if (mask == kNone || build.rank(mask) == 0) return mask;
  const Size length = build.shape(mask).back();
  if (is_at_most(keys, length) || (length == 1 && node.opset() < 24)) return mask;
  Shape pads(2 * build.rank(mask));
  pads.back() = keys - length;
  const double hidden = build.dtype(mask) == DType::boolean ? 0 : -HUGE_VAL;
  return build.apply("pad", {mask}, {{"pads", pads}, {"value", hidden}});
}

Results standard_attention(const NodeView& node, GraphBuilder& build) {
  const OnnxElement precision{node.integer("softmax_precision", 1)};
  if (!is_float(build.supported(precision, "softmax_precision")))
    build.refuse("softmax_precision={} is not supported", precision.name());
  Heads heads(node, build);
  heads.q = heads.split(node.input(0), "q_num_heads");
  heads.k = heads.split(node.input(1), "kv_num_heads");
  heads.v = heads.split(node.input(2), "kv_num_heads");
  const Size past = heads.prepend(node.optional_input(4), node.optional_input(5));
  heads.add_mask(lengthened_mask(node, build, heads.keys()));
  if (node.has_input(6)) {
    if (node.has_input(4)) build.refuse("nonpad_kv_seqlen cannot be given with past keys");
    heads.set_lengths(node.input(6));
  }
  if (node.integer("is_causal", 0) != 0)
    heads.make_causal(node.has_input(6) ? heads.keys() - heads.queries() : past);
  for (const auto& [side, test, sign] : {std::tuple("left_window_size", "greater_equal", -1),
                                         std::tuple("right_window_size", "less_equal", 1)}) {
    const int64_t size = node.integer(side, -1);
    if (size < -1) build.refuse("{}={} is negative", side, size);
    if (size >= 0)
      heads.add_band(test, heads.first_position(past), sign * std::min<int64_t>(size, INT32_MAX));
  }

  const std::optional scale = node.has("scale") ? std::optional(node.real("scale")) : std::nullopt;
  const double cap = node.real("softcap", 0);
  const int64_t shown = node.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) build.refuse("qk_matmul_output_mode={} is not supported", shown);
  Results results = {kNone, heads.k, heads.v};
  if (node.wanted_outputs() > 3) {
    const std::vector<int> steps = heads.spell_out(scale, cap);
    results[0] = steps[0];
    results.push_back(steps[1 + shown]);
  } else {
    results[0] = heads.attend(scale, cap);
  }
  if (build.rank(node.input(0)) == 3) results[0] = heads.join(results[0]);
  return results;
}

// ONNX Runtime's mask holds each sequence's end, perhaps followed by each start; or 0 for each
// hidden key, perhaps for each query. It lowers their scores by `mask_filter_value`.
void add_padding_mask(const NodeView& node, GraphBuilder& build, Heads& heads, int mask) {
  if (mask == kNone) return;
  const Shape shape = build.shape(mask);
  const Size batch = heads.batch();
  int kept = kNone;
  if (shape == Shape{batch} || shape == Shape{2 * batch}) {
    const int keys = heads.positions(heads.keys());
    const auto part = [&](const Size& at) {
      return heads.per_batch(build.slice(mask, 0, at, batch));
    };
    kept = build.apply("less", {keys, part(0)});
    if (shape[0] != batch)
      kept = build.apply("logical_and", {kept, build.apply("greater_equal", {keys, part(batch)})});
  } else if (shape.size() == 2 || shape.size() == 3) {
    const int rows =
        build.reshape(mask, {shape[0], 1, shape.size() == 3 ? shape[1] : Size(1), shape.back()});
    kept = build.apply("greater", {rows, build.scalar(build.dtype(mask), 0)});
  } else {
    build.refuse("the mask {} is not supported", to_string(build.type(mask)));
  }
  const int lowered = heads.number(node.real("mask_filter_value", -10000));
  heads.add_mask(build.apply("where", {kept, heads.number(0), lowered}));
}

// Both of ONNX Runtime's operators, once their keys and values are complete.
int attend_as_runtime(const NodeView& node, GraphBuilder& build, Heads& heads, int mask,
                      const Size& past) {
  add_padding_mask(node, build, heads, mask);
  heads.add_mask(node.optional_input(5));
  if (node.integer("unidirectional", 0) != 0 && heads.queries().most() > 1) {
    // ONNX Runtime would align the first queries with the first keys, and the last with the last.
    if (heads.keys() - past != heads.queries())
      build.refuse("unidirectional=1 needs as many new keys as queries");
    heads.make_causal(past);
  }
  const double scale = node.real("scale", 0);
  return heads.join(heads.attend(scale != 0 ? std::optional(scale) : std::nullopt));
}

// One of the tensors that are stacked along `axis`.
int layer_of(GraphBuilder& build, int value, int64_t axis, int64_t layer, int64_t layers) {
  Shape shape = build.shape(value);
  if (shape.size() != 5 || shape[axis] != layers) {
    build.refuse("{} must have five axes, with an extent of {} on axis {}",
                 to_string(build.type(value)), layers, axis);
  }
  shape.erase(shape.begin() + axis);
  return build.reshape(build.slice(value, axis, layer, 1), shape);
}

Results projected_attention(const NodeView& node, GraphBuilder& build) {
  for (const char* name : {"do_rotary", "past_present_share_buffer"}) {
    if (node.integer(name, 0) != 0) build.refuse("{}=1 is not supported", name);
  }
  int packed = build.apply("matmul", {node.input(0), node.input(1)});
  if (node.has_input(2)) packed = build.apply("add", {packed, node.input(2)});
  if (build.rank(packed) != 3) build.refuse("its input must have three axes");
  const int64_t total = build.shape(packed)[2];
  const Integers widths = node.integers("qkv_hidden_sizes", Integers(3, total / 3));
  const auto fits = [&](int64_t width) { return width > 0 && width < total; };
  if (widths.size() != 3 || !std::ranges::all_of(widths, fits) ||
      widths[0] + widths[1] + widths[2] != total) {
    build.refuse("the weights' {} columns do not split into {}", total, to_string(widths));
  }
  Heads heads(node, build);
  heads.q = heads.split(build.slice(packed, 2, 0, widths[0]), "num_heads");
  heads.k = heads.split(build.slice(packed, 2, widths[0], widths[1]), "num_heads");
  heads.v = heads.split(build.slice(packed, 2, total - widths[2], widths[2]), "num_heads");
  const auto cached = [&](int64_t layer) {
    return node.has_input(4) ? layer_of(build, node.input(4), 0, layer, 2) : kNone;
  };
  const int past_keys = cached(0);
  const Size past = heads.prepend(past_keys, cached(1));
  const int y = attend_as_runtime(node, build, heads, node.optional_input(3), past);
  if (node.wanted_outputs() < 2) return {y};
  std::vector<int> present = {heads.k, heads.v};
  for (int& value : present) {
    Shape shape = build.shape(value);
    shape.insert(shape.begin(), 1);
    value = build.reshape(value, shape);
  }
  return {y, build.apply("concat", present, {{"axis", int64_t{0}}})};
}

Results multi_head_attention(const NodeView& node, GraphBuilder& build) {
  if (node.has_input(8) || node.has_input(9))
    build.refuse("past_sequence_length and cache_indirection are not supported");
  Heads heads(node, build);
  int64_t biased = 0;
  // The last input that is given holds the missing ones too, as [batch, token, head, part, width].
  const int packed = !node.has_input(1) ? 0 : !node.has_input(2) ? 1 : 3;
  const auto part = [&](int slot) {
    int value = node.input(std::min(slot, packed));
    if (slot >= packed) {
      value = layer_of(build, value, 3, slot - packed, 3 - packed);
      const Shape shape = build.shape(value);
      value = build.reshape(value, {shape[0], shape[1], shape[2] * shape[3]});
    }
    // Keys and values that are already split come from a cache, and have had their bias.
    if (node.has_input(3) && build.rank(value) == 3) {
      const int bias = node.input(3);
      const int64_t width = build.shape(value)[2];
      if (build.rank(bias) != 1 || build.shape(bias)[0] < biased + width)
        build.refuse("the bias {} is too short", to_string(build.type(bias)));
      value = build.apply("add", {value, build.slice(bias, 0, biased, width)});
      biased += width;
    }
    return heads.split(value, "num_heads");
  };
  heads.q = part(0);
  heads.k = part(1);
  heads.v = part(2);
  const Size past = heads.prepend(node.optional_input(6), node.optional_input(7));
  return {attend_as_runtime(node, build, heads, node.optional_input(4), past), heads.k, heads.v};
}

}  // namespace

std::vector<Translation> attention_translations() {
  return {
      {"Attention",
       7,
       {"is_causal", "kv_num_heads", "left_window_size", "q_num_heads", "qk_matmul_output_mode",
        "right_window_size", "scale", "softcap", "softmax_precision"},
       standard_attention},
      {.op_type = "Attention",
       .max_inputs = 7,
       .attributes = {"do_rotary", "mask_filter_value", "num_heads", "past_present_share_buffer",
                      "qkv_hidden_sizes", "rotary_embedding_dim", "scale", "unidirectional"},
       .translate = projected_attention,
       .domain = "com.microsoft"},
      {.op_type = "MultiHeadAttention",
       .max_inputs = 10,
       .attributes = {"mask_filter_value", "num_heads", "scale", "unidirectional"},
       .translate = multi_head_attention,
       .domain = "com.microsoft"}};
}

}  // namespace opsmith
