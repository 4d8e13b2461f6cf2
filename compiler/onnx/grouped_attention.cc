// ONNX Runtime's GroupQueryAttention, which adds keys and values to a cache and attends to that.
#include <algorithm>

#include "compiler/onnx/translation.h"

namespace opsmith {
namespace {

enum Input {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotalLength,
  kCos,
  kSin,
  kPositions,
  kBias,
  kFirstUnsupported,
};
constexpr int kTokens = 2;

class GroupedAttention {
 public:
  GroupedAttention(const NodeView& node, GraphBuilder& build) : node_(node), build_(build) {
    refuse_unsupported();
    const Shape shape = build.shape(node.input(kQuery));
    if (shape.size() != 3) build.refuse("its query must have three axes");
    batch_ = shape[0];
    tokens_ = shape[1];
    const Size past = has_past() ? build.shape(node.input(kPastKey))[kTokens] : Size();
    grows_ = !has_past() || outgrows(past);
    capacity_ = grows_ ? past + tokens_ : past;
    if (!is_at_most(tokens_, capacity_))
      build.refuse("its {} new tokens may not fit the cache of {}", tokens_, capacity_);
    const int given = build.reshape(node.input(kLastPositions), {batch_});
    lengths_ = build.apply("add", {build.indices_below(given, capacity_), number(1)});
    // A first prompt may be padded at its end, and so be longer than its length.
    starts_ = build.apply("max", {build.apply("sub", {lengths_, number(tokens_)}), number(0)});
  }

  Results translate() {
    const int64_t heads = node_.integer("num_heads");
    const int64_t shared = node_.integer("kv_num_heads");
    if (heads < 1 || shared < 1 || heads > kMaxElements || heads % shared != 0)
      build_.refuse("kv_num_heads={} must divide num_heads={}", shared, heads);
    int q = node_.input(kQuery);
    int k = -1;
    int v = -1;
    if (node_.has_input(kKey) || node_.has_input(kValue)) {
      q = split(q, heads);
      k = split(node_.input(kKey), shared);
      v = split(node_.input(kValue), shared);
    } else {
      const int packed = split(q, heads + 2 * shared);
      q = build_.slice(packed, 2, 0, heads);
      k = build_.slice(packed, 2, heads, shared);
      v = build_.slice(packed, 2, heads + shared, shared);
    }
    if (node_.integer("do_rotary", 0) != 0) rotate(q, k);
    k = cached(kPastKey, swap_heads_and_tokens(k));
    v = cached(kPastValue, swap_heads_and_tokens(v));
    const int y = build_.apply(
        "attention",
        {swap_heads_and_tokens(q), k, v, bias(), lengths_, tokens_ == 1 ? -1 : starts_},
        attributes());
    return {build_.reshape(swap_heads_and_tokens(y), {batch_, tokens_, heads * build_.shape(y)[3]}),
            k, v};
  }

 private:
  void refuse_unsupported() const {
    for (size_t slot = kFirstUnsupported; slot < node_.inputs().size(); ++slot) {
      if (node_.has_input(slot)) build_.refuse("input {} is not supported", slot);
    }
    for (const char* name : {"qk_output", "sliding_window_cache", "smooth_softmax"}) {
      if (node_.integer(name, 0) > 0) build_.refuse("{} is not supported", name);
    }
    for (const char* name : {"k_quant_type", "v_quant_type"}) node_.word(name, {"NONE"});
    if (has_past() != node_.has_input(kPastValue))
      build_.refuse("past keys and past values must be given together");
    if (has_past() && build_.rank(node_.input(kPastKey)) != 4)
      build_.refuse("{}, but must have four axes", build_.described(node_.input(kPastKey)));
  }

  bool has_past() const { return node_.has_input(kPastKey); }
  int number(const Size& value) const { return build_.reshape(build_.integers({value}), {}); }

  // ONNX Runtime decides this at each call, by the total length. If that is data here, the model's
  // declarations decide.
  bool outgrows(const Size& past) const {
    const std::optional<Shape> total = build_.sizes_in(node_.input(kTotalLength));
    if (!total) return past == 0 || node_.declares_unlike(kPastKey, 1, kTokens);
    if (total->size() == 1 && total->front() == past + tokens_) return true;
    if (total->size() == 1 && is_at_most(total->front(), past)) return false;
    build_.refuse(
        "total_sequence_length is {}, but must be {} if the cache grows, or else at most {}",
        to_string(*total), past + tokens_, past);
  }

  // Into [batch, token, head, width].
  int split(int value, int64_t heads) const {
    const Shape shape = build_.shape(value);
    if (shape.size() != 3 || shape[0] != batch_ || shape[1] != tokens_ || shape[2] % heads != 0) {
      build_.refuse("{}, which does not split into {} heads of {} tokens", build_.described(value),
                    heads, tokens_);
    }
    return build_.reshape(value, {batch_, tokens_, heads, shape[2] / heads});
  }

  int swap_heads_and_tokens(int value) const {
    return build_.apply("transpose", {value}, {{"perm", Shape{0, 2, 1, 3}}});
  }

  // As [batch, token]. Of those given for a first prompt, only the first counts.
  int positions() const {
    const auto from = [&](int first) {
      return build_.apply("add", {first, build_.ramp(DType::i64, tokens_, 0, 1)});
    };
    if (!node_.has_input(kPositions)) return from(build_.reshape(starts_, {batch_, 1}));
    const int given = build_.reshape(node_.input(kPositions), {batch_, tokens_});
    const int total = build_.cast(build_.reshape(node_.input(kTotalLength), {}), DType::i64);
    const int first = build_.slice(build_.slice(given, 0, 0, 1), 1, 0, 1);
    return build_.apply("where",
                        {build_.apply("equal", {total, number(tokens_)}), from(first), given});
  }

  void rotate(int& q, int& k) const {
    const int rows = build_.reshape(positions(), {batch_, tokens_, 1});
    std::vector<int> angles;
    for (const int table : {node_.input(kCos), node_.input(kSin)}) {
      if (build_.rank(table) != 2) build_.refuse("{}, not a matrix", build_.described(table));
      angles.push_back(
          build_.apply("gather", {table, build_.indices_below(rows, build_.shape(table)[0])}));
    }
    for (int* value : {&q, &k}) {
      *value = build_.apply("rotary_embedding", {*value, angles[0], angles[1]},
                            {{"interleaved", node_.integer("rotary_interleaved", 0)}});
    }
  }

  int cached(Input slot, int fresh) const {
    if (capacity_ == tokens_ && grows_) return fresh;
    int cache = node_.input(slot);
    if (grows_) {
      cache = build_.apply("pad", {cache}, {{"pads", Shape{0, 0, 0, 0, 0, 0, tokens_, 0}}});
      const int is_past = build_.apply(
          "less", {build_.own_index(cache, kTokens), build_.reshape(starts_, {batch_, 1, 1, 1})});
      cache = build_.apply("where", {is_past, cache, build_.scalar(build_.dtype(cache), 0)});
    }
    return build_.apply("update_slice", {cache, fresh, starts_}, {{"axis", int64_t{kTokens}}});
  }

  // It reaches only to the total length.
  int bias() const {
    const int given = node_.optional_input(kBias);
    if (given < 0) return given;
    if (build_.rank(given) != 4) build_.refuse("{}, but needs four axes", build_.described(given));
    const Size missing = capacity_ - build_.shape(given)[3];
    if (missing == 0) return given;
    return build_.apply("pad", {given}, {{"pads", Shape{0, 0, 0, 0, 0, 0, 0, missing}}});
  }

  Attributes attributes() const {
    const int64_t window = node_.integer("local_window_size", -1);
    if (window == 0 || window < -1) build_.refuse("local_window_size={} is not supported", window);
    Attributes all = {{"causal", node_.integer("causal", 1)},
                      {"softcap", std::max(node_.real("softcap", 0), 0.0)},
                      {"window", window < capacity_.most() ? std::max<int64_t>(window, 0) : 0}};
    if (node_.real("scale", 0) != 0) all["scale"] = node_.real("scale");
    return all;
  }

  const NodeView& node_;
  GraphBuilder& build_;
  Size batch_;
  Size tokens_;
  // Whether the present cache is the past one and the new tokens, rather than of the past's shape.
  bool grows_ = false;
  Size capacity_;
  // Both are i64[batch]: the filled part of the present cache, and where the new tokens go.
  int lengths_ = -1;
  int starts_ = -1;
};

}  // namespace

std::vector<Translation> grouped_attention_translations() {
  const auto translate = [](const NodeView& node, GraphBuilder& build) {
    return GroupedAttention(node, build).translate();
  };
  return {
      {.op_type = "GroupQueryAttention",
       .max_inputs = 17,
       .attributes = {"causal", "do_rotary", "k_quant_type", "kv_num_heads", "local_window_size",
                      "num_heads", "qk_output", "rotary_interleaved", "scale",
                      "sliding_window_cache", "smooth_softmax", "softcap", "v_quant_type"},
       .translate = translate,
       .domain = "com.microsoft"}};
}

}  // namespace opsmith
