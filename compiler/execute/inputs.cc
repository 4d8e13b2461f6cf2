#include "compiler/execute/inputs.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "compiler/algorithms/attention_form.h"
#include "compiler/execute/attention_inputs.h"
#include "compiler/reference/evaluate.h"

namespace opsmith {
namespace {

struct Domain {
  double low = -1;
  double high = 1;
  double scale = 1;
};

Domain whole_domain(DType type) {
  switch (type) {
    case DType::i8:
      return {-128, 127};
    case DType::u8:
      return {0, 255};
    case DType::i4:
      return {-8, 7};
    case DType::u4:
      return {0, 15};
    case DType::boolean:
      return {0, 1};
    default:
      return is_float(type) ? Domain{} : Domain{-1000, 1000};
  }
}

bool reads(const Expr& node) { return node->op == Op::read || node->op == Op::gather; }

// Works out each buffer's domain from how the kernels use it.
class Domains {
 public:
  explicit Domains(const Definition& definition) : definition_(definition) {
    for (const Buffer& buffer : definition.buffers)
      domains_.push_back(whole_domain(buffer.type.dtype));
    for (const Kernel& kernel : definition.kernels) {
      const auto see = [&](const Expr& node) { constrain(kernel, node); };
      if (kernel.body) visit(kernel.body, see);
      visit(kernel.epilogue, see);
      if (kernel.reducer == Reducer::sum) normalise_sum(kernel);
    }
    for (const auto& [buffer, scale] : score_scales_of(definition)) domains_[buffer].scale = scale;
    fill_caches();
  }

  Domain& operator[](int buffer) { return domains_[buffer]; }
  bool quantises() const { return quantises_; }

 private:
  void constrain(const Kernel& kernel, const Expr& node) {
    if (node->op == Op::gather) return keep_indices_near(node);
    if (node->op == Op::cast && is_float(node->args[0]->type) &&
        (node->type == DType::i8 || node->type == DType::u8))
      quantises_ = true;
    if (!is_float(node->type)) return;
    const bool fractional_power =
        node->op == Op::pow && !(node->args[1]->op == Op::constant && node->args[1]->real >= 0 &&
                                 node->args[1]->real == std::floor(node->args[1]->real));
    if (node->op == Op::sqrt || node->op == Op::log || fractional_power)
      make_positive(kernel, node->args[0]);
    if (node->op == Op::div) make_positive(kernel, node->args[1]);
  }

  // One value past each end tries the guard.
  void keep_indices_near(const Expr& gather) {
    const Shape& shape = definition_.buffers[gather->buffer].type.shape;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      visit(gather->args[dim + 1], [&](const Expr& node) {
        if (!reads(node) || is_float(node->type)) return;
        Domain& domain = domains_[node->buffer];
        domain.low = std::max(domain.low, -1.0);
        domain.high = std::min(domain.high, static_cast<double>(shape[dim]));
      });
    }
  }

  // The integers that say which keys exist, and where queries stand, leave most keys in use. So
  // attention over a cache is timed when that is nearly full.
  void fill_caches() {
    const std::optional<AttentionForm> form = match_attention(definition_);
    if (!form || !form->exists) return;
    const auto keys = static_cast<double>(form->axes[form->key].extent.most());
    double queries = 1;
    for (const int axis : form->queries)
      queries = std::max<double>(queries, form->axes[axis].extent.most());
    const auto draw_below = [&](const Expr& expr, double high) {
      visit(expr, [&](const Expr& node) {
        if (reads(node) && (node->type == DType::i32 || node->type == DType::i64))
          domains_[node->buffer] = {std::floor(high * 7 / 8), high};
      });
    };
    if (form->score->op == Op::select)
      draw_below(form->score->args[0], std::max(keys - queries, 0.0));
    draw_below(form->exists, keys);
  }

  // Follows the operations that keep positive numbers positive.
  void make_positive(const Kernel& kernel, const Expr& node) {
    if (!positive_.emplace(&kernel, node.get()).second) return;
    if (node->op == Op::reduced) return make_positive(kernel, kernel.body);
    if (reads(node)) {
      Domain& domain = domains_[node->buffer];
      domain.low = is_float(node->type) ? 0.25 : 1;
      for (const Kernel& producer : definition_.kernels) {
        if (producer.output == node->buffer) make_positive(producer, producer.epilogue);
      }
      return;
    }
    for (Op op : {Op::add, Op::mul, Op::div, Op::min, Op::max, Op::cast, Op::guard}) {
      if (node->op != op) continue;
      for (const Expr& operand : node->args) make_positive(kernel, operand);
    }
  }

  // Shrinks one factor of a sum of products, as a trained network's weights are. Large sums would
  // saturate an activation, or have it magnify their rounding errors.
  void normalise_sum(const Kernel& kernel) {
    const Expr& product = kernel.body->op == Op::guard ? kernel.body->args[0] : kernel.body;
    if (product->op != Op::mul || !is_float(product->type)) return;
    double depth = 1;
    for (const Axis& axis : kernel.axes) depth *= axis.reduces ? int64_t{axis.extent} : 1;
    for (Expr factor : {product->args[1], product->args[0]}) {
      while (factor->op == Op::cast || factor->op == Op::guard) factor = factor->args[0];
      if (!reads(factor) || !is_float(factor->type) ||
          definition_.buffers[factor->buffer].role == Role::temporary)
        continue;
      double& scale = domains_[factor->buffer].scale;
      scale = std::min(scale, 2 / std::sqrt(depth));
      return;
    }
  }

  const Definition& definition_;
  std::vector<Domain> domains_;
  std::set<std::pair<const Kernel*, const ExprNode*>> positive_;
  bool quantises_ = false;
};

// The share of some sampled results that are distinct.
double variety(const Task& task, const std::vector<Tensor>& operands) {
  constexpr double kPoints = 48;
  const Definition& plain = task.plain;
  const double elements = plain.buffers[plain.results()[0]].type.elements();
  const std::vector<double> values =
      evaluate(plain, operands, operation_count(plain) * kPoints / elements)[0].values;
  std::set<double> distinct;
  for (double value : values) distinct.insert(std::isnan(value) ? 0 : value);
  return distinct.size() / std::min<double>(values.size(), kPoints);
}

template <typename Element>
void scatter(const Tensor& palette, const Tensor& tensor, uint64_t state) {
  const auto* from = reinterpret_cast<const Element*>(palette.data());
  auto* to = reinterpret_cast<Element*>(tensor.data());
  const uint64_t choices = palette.type().bytes() / sizeof(Element);
  for (size_t at = 0, count = tensor.type().bytes() / sizeof(Element); at < count; ++at) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    to[at] = from[(state >> 32) * choices >> 32];
  }
}

}  // namespace

// Rounding a value to its type is slow, so a large tensor draws from a palette of rounded values.
Tensor random_tensor(const TensorType& type, double low, double high, uint64_t seed) {
  constexpr int64_t kPalette = 1 << 13;
  std::mt19937_64 random(seed);
  Tensor palette({type.dtype, {smaller(type.elements(), kPalette)}});
  for (int64_t at = 0; at < palette.type().elements(); ++at) {
    const double unit = std::ldexp(static_cast<double>(random() >> 11), -53);
    palette.set(at, is_float(type.dtype) ? low + unit * (high - low)
                                         : std::floor(low + unit * (high - low + 1)));
  }
  if (type.elements() <= kPalette) return palette.reshaped(type.shape);
  Tensor tensor(type);
  const int size = byte_size(type.dtype);
  (size == 1   ? scatter<uint8_t>
   : size == 2 ? scatter<uint16_t>
   : size == 4 ? scatter<uint32_t>
               : scatter<uint64_t>)(palette, tensor, random());
  return tensor;
}

std::vector<Tensor> seeded_operands(const Task& task, uint64_t seed) {
  Domains domains(task.definition);
  const std::vector<int> ids = task.definition.operands();
  const std::map<int, Mask> masks = masks_of(task.definition);
  const auto draw = [&](size_t index, double shrink) {
    const Domain& domain = domains[ids[index]];
    const double scale = domain.scale * shrink;
    Tensor tensor = random_tensor(task.definition.buffers[ids[index]].type, domain.low * scale,
                                  domain.high * scale, seed * ids.size() + index);
    if (masks.contains(ids[index])) draw_mask(tensor, masks.at(ids[index]), MaskPattern::causal);
    return tensor;
  };
  std::vector<Tensor> operands;
  for (size_t index = 0; index < ids.size(); ++index) operands.push_back(draw(index, 1));
  const Buffer& result = task.plain.buffers[task.plain.results()[0]];
  if (!domains.quantises() || result.type.elements() == 0) return operands;

  // Results that all saturate would hide any error, so search for scales that spread them.
  constexpr double kEnough = 0.3;
  double best = variety(task, operands);
  for (size_t index = 0; index < ids.size(); ++index) {
    if (!is_float(operands[index].type().dtype)) continue;
    for (double shrink = 0x1p-3; shrink >= 0x1p-15 && best < kEnough; shrink *= 0x1p-3) {
      std::vector<Tensor> tried = operands;
      tried[index] = draw(index, shrink);
      if (const double score = variety(task, tried); score > best) {
        best = score;
        operands = std::move(tried);
      }
    }
  }
  return operands;
}

}  // namespace opsmith
