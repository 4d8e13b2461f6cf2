#include <cmath>

#include "compiler/operators/expressions.h"
#include "compiler/operators/families.h"

namespace opsmith {
namespace {

enum Dim { kBatch, kHead, kToken, kWidth };

void check_operands(const Builder& op) {
  const Operand &q = op[0], &k = op[1], &v = op[2], &mask = op[3];
  for (const Operand& operand : {q, k, v}) {
    require_float(operand);
    require_same_type(q, operand);
    require(operand.rank() == 4, "{}, but must be [batch, heads, tokens, width]",
            operand.described());
  }
  require(k.shape[kBatch] == q.shape[kBatch] && k.shape[kWidth] == q.shape[kWidth],
          "{} and {}: their batches or widths differ", q.described(), k.described());
  require(q.shape[kHead] % k.shape[kHead] == 0, "{} and {}: the heads of k must divide those of q",
          q.described(), k.described());
  require(std::equal(k.shape.begin(), k.shape.end() - 1, v.shape.begin()),
          "{} and {}: they may differ only in width", k.described(), v.described());
  for (const Operand& counts : {op[4], op[5]}) {
    if (counts) require_indices(counts);
    require_scalar_or_vector(counts, q.shape[kBatch]);
  }
  if (!mask) return;
  require(mask.dtype == DType::boolean || is_float(mask.dtype), "{}, but must be bool or a float",
          mask.described());
  const Shape scores = {q.shape[kBatch], q.shape[kHead], q.shape[kToken], k.shape[kToken]};
  require(broadcast_shapes(scores, mask.shape) == scores, "{}, which does not broadcast to {}",
          mask.described(), to_string(scores));
}

// Which keys a query sees, apart from the mask. Each test is null where it always holds.
class Sight {
 public:
  explicit Sight(Builder& op)
      : lengths_(op[4]),
        starts_(op[5]),
        queries_(op[0].shape[kToken]),
        keys_(op[1].shape[kToken]),
        causal_(op.attributes.flag("causal")),
        window_(op.attributes.integer("window", 0, {0, kFarthest})) {}

  // Any other key is without effect, whatever it and its value hold.
  Expr exists(const Index& batch, const Index& key) const {
    if (!lengths_) return nullptr;
    const Expr filled = less(whole(key), length(batch));
    return window_ == 0 ? filled : both(filled, less(position(batch, -window_), whole(key)));
  }

  Expr sees(const Index& batch, const Index& query, const Index& key) const {
    const Index lead = query + (keys_ - queries_) - key;
    const bool sees_last = !starts_ && (lengths_ ? queries_ == 1 : lead.range().min >= 0);
    const Expr earlier =
        causal_ && !sees_last ? at_most(whole(key), position(batch, query)) : nullptr;
    if (window_ == 0) return earlier;
    const Expr recent = less(position(batch, query - window_), whole(key));
    return earlier ? both(earlier, recent) : recent;
  }

 private:
  // Keeps sums of positions inside i32.
  static constexpr int64_t kFarthest = 1 << 29;

  static Expr count(const Operand& counts, const Index& batch, int64_t least, const Size& most) {
    const Expr given = scalar_or_entry(counts, batch);
    return cast(DType::i32, smaller(larger(given, index_value(given->type, least)),
                                    index_value(given->type, most)));
  }

  Expr length(const Index& batch) const { return count(lengths_, batch, 0, keys_); }

  // Among the keys.
  Expr position(const Index& batch, const Index& query) const {
    if (starts_) return count(starts_, batch, -kFarthest, kFarthest) + whole(query);
    return lengths_ ? length(batch) + whole(query - queries_) : whole(query + (keys_ - queries_));
  }

  Operand lengths_;
  Operand starts_;
  Size queries_;
  Size keys_;
  bool causal_;
  int64_t window_;
};

Expr only_where(const Expr& condition, const Expr& value, double otherwise) {
  return condition ? select(condition, value, like(value, otherwise)) : value;
}

// Spelled out as a user might; the algorithm of the same name finds it by its structure.
void define_attention(Builder& op) {
  check_operands(op);
  op.works_in_blocks = true;
  const Operand &q = op[0], &k = op[1], &v = op[2], &mask = op[3];
  const Sight sight(op);
  const Expr cap = op.attributes.number("softcap", 0);
  require(cap->real >= 0 && std::isfinite(cap->real), "softcap must be finite and not negative");
  const Expr scale = op.attributes.number("scale", 1 / std::sqrt(int64_t{q.shape[kWidth]}));
  const Axes rows = {{"b", q.shape[kBatch]}, {"h", q.shape[kHead]}, {"i", q.shape[kToken]}};
  const Axis keys = {"j", k.shape[kToken]};
  const auto with = [&](const Axis& last) { return Axes{rows[0], rows[1], rows[2], last}; };
  const auto row = [](const Point& at) { return Point(at.begin(), at.begin() + 3); };
  const auto in_row = [](const Point& at, const Index& last) {
    return Point{at[kBatch], at[kHead], at[kToken], last};
  };
  const auto of_key = [&](const Point& at, const Index& key, const Index& column) {
    return Point{at[kBatch], at[kHead] / (q.shape[kHead] / k.shape[kHead]), key, column};
  };
  const Expr unseen = real(-HUGE_VAL);

  const Operand scores = op.reduce(
      "scores", with(keys), Reducer::sum, {{"c", q.shape[kWidth]}},
      [&](const Point& at, const Point& c) {
        return widened(q[in_row(at, c[0])]) * widened(k[of_key(at, at[3], c[0])]);
      },
      [&](const Point& at, const Expr& dot) {
        Expr score = dot * scale;
        if (cap->real > 0) score = unary(Op::tanh, score * real(1 / cap->real)) * cap;
        if (mask) {
          score = is_float(mask.dtype) ? score + widened(mask.broadcast(at))
                                       : select(mask.broadcast(at), score, unseen);
        }
        score = only_where(sight.sees(at[kBatch], at[kToken], at[3]), score, -HUGE_VAL);
        return only_where(sight.exists(at[kBatch], at[3]), score, -HUGE_VAL);
      });
  const auto each_key = [&](const Operand& source) {
    return [&](const Point& at, const Point& key) { return source[in_row(at, key[0])]; };
  };
  const Operand largest =
      op.reduce("largest", rows, Reducer::max, {keys}, each_key(scores),
                [&](const Point&, const Expr& value) {
                  return select(binary(Op::equal, value, unseen), real(0), value);
                });
  const Operand power = op.map("power", with(keys), [&](const Point& at) {
    return unary(Op::exp, scores[at] - largest[row(at)]);
  });
  const Operand inverse =
      op.reduce("inverse_total", rows, Reducer::sum, {keys}, each_key(power),
                [](const Point&, const Expr& total) {
                  return select(binary(Op::equal, total, real(0)), total, real(1) / total);
                });
  op.result(op.reduce(
      "y", with({"d", v.shape[kWidth]}), Reducer::sum, {keys},
      [&](const Point& at, const Point& key) {
        const Expr value = v[of_key(at, key[0], at[3])];
        return widened(cast(v.dtype, power[in_row(at, key[0])])) *
               widened(only_where(sight.exists(at[kBatch], key[0]), value, 0));
      },
      [&](const Point& at, const Expr& sum) { return cast(q.dtype, sum * inverse[row(at)]); }));
}

}  // namespace

std::vector<Operator> attention_operators() {
  return {{"attention", {"q", "k", "v", "mask", "lengths", "starts"}, 3, define_attention}};
}

}  // namespace opsmith
