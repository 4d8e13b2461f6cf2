#include <cmath>

#include "compiler/operators/builder.h"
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
  if (!mask) return;
  require(mask.dtype == DType::boolean || is_float(mask.dtype), "{}, but must be bool or a float",
          mask.described());
  const Shape scores = {q.shape[kBatch], q.shape[kHead], q.shape[kToken], k.shape[kToken]};
  require(broadcast_shapes(scores, mask.shape) == scores, "{}, which does not broadcast to {}",
          mask.described(), to_string(scores));
}

// Spelled out as a user might; the algorithm of the same name finds it by its structure.
void define_attention(Builder& op) {
  check_operands(op);
  op.works_in_blocks = true;
  const Operand &q = op[0], &k = op[1], &v = op[2], &mask = op[3];
  const bool causal = op.attributes.flag("causal");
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
        if (mask) {
          score = is_float(mask.dtype) ? score + widened(mask.broadcast(at))
                                       : select(mask.broadcast(at), score, unseen);
        }
        const Index last_seen = at[kToken] + (keys.extent - q.shape[kToken]);
        if (!causal || (last_seen - at[3]).range().min >= 0) return score;
        return select(binary(Op::less_equal, index_value(DType::i32, at[3]),
                             index_value(DType::i32, last_seen)),
                      score, unseen);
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
        return widened(cast(v.dtype, power[in_row(at, key[0])])) *
               widened(v[of_key(at, key[0], at[3])]);
      },
      [&](const Point& at, const Expr& sum) { return cast(q.dtype, sum * inverse[row(at)]); }));
}

}  // namespace

std::vector<Operator> attention_operators() {
  return {{"attention", {"q", "k", "v", "mask"}, 3, define_attention}};
}

}  // namespace opsmith
