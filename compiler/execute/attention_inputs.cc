#include "compiler/execute/attention_inputs.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

// The standard deviation of scores. Much more would make denormal weights, which are slow.
constexpr double kScoreSpread = 2;

// The operand that `node` is an element of, or -1.
int operand_under(const Definition& definition, Expr node) {
  while (node->op == Op::cast || node->op == Op::guard) node = node->args[0];
  if (node->op != Op::read) return -1;
  const Role role = definition.buffers[node->buffer].role;
  return role == Role::input || role == Role::constant ? node->buffer : -1;
}

const Kernel* producer_of(const Definition& definition, const Expr& node) {
  if (node->op != Op::read) return nullptr;
  const auto found = std::ranges::find(definition.kernels, node->buffer, &Kernel::output);
  return found == definition.kernels.end() ? nullptr : &*found;
}

void visit_all(const Definition& definition, const std::function<void(const Expr&)>& see) {
  for (const Kernel& kernel : definition.kernels) {
    if (kernel.body) visit(kernel.body, see);
    visit(kernel.epilogue, see);
  }
}

// Takes constant factors and divisors off `node`, and returns their product's size.
double take_gain(Expr& node) {
  const auto is_scale = [](const Expr& arg) { return arg->op == Op::constant && arg->real != 0; };
  double gain = 1;
  while (true) {
    if (node->op == Op::cast) {
      node = node->args[0];
    } else if ((node->op == Op::mul || node->op == Op::div) && is_scale(node->args[1])) {
      gain *= node->op == Op::mul ? node->args[1]->real : 1 / node->args[1]->real;
      node = node->args[0];
    } else if (node->op == Op::mul && is_scale(node->args[0])) {
      gain *= node->args[0]->real;
      node = node->args[1];
    } else {
      return std::abs(gain);
    }
  }
}

// Follows each softmax back from its maximum to the product that gives its scores.
class Scores {
 public:
  explicit Scores(const Definition& definition) : definition_(definition) {
    visit_all(definition, [&](const Expr& power) {
      if (power->op != Op::exp) return;
      visit(power, [&](const Expr& node) {
        const Kernel* maximum = producer_of(definition, node);
        if (maximum && maximum->reducer == Reducer::max) follow(*maximum, maximum->body, 1);
      });
    });
  }

  std::map<int, double> scales;
  std::vector<int> addends;

 private:
  // Whether `node`, which counts `gain` times in the scores, comes from a product.
  bool follow(const Kernel& kernel, Expr node, double gain) {
    gain *= take_gain(node);
    const auto [known, is_new] = followed_.try_emplace({&kernel, node.get()}, false);
    if (!is_new) return known->second;
    if (node->op == Op::reduced) return known->second = spread(kernel, gain);
    if (const Kernel* producer = producer_of(definition_, node))
      return known->second = follow(*producer, producer->epilogue, gain);
    for (const Expr& arg : node->args) known->second |= follow(kernel, arg, gain);
    if (!known->second || node->op != Op::add) return known->second;
    for (const Expr& arg : node->args) {
      const int operand = operand_under(definition_, arg);
      if (operand >= 0 && is_float(definition_.buffers[operand].type.dtype))
        addends.push_back(operand);
    }
    return true;
  }

  bool spread(const Kernel& kernel, double gain) {
    std::vector<Expr> factors = operands_of(kernel);
    if (factors.empty()) return false;
    std::vector<int> operands;
    for (Expr& factor : factors) {
      gain *= take_gain(factor);
      const int operand = operand_under(definition_, factor);
      if (operand >= 0 && is_float(factor->type)) operands.push_back(operand);
    }
    double depth = 1;
    for (const Axis& axis : kernel.axes) depth *= axis.reduces ? int64_t{axis.extent} : 1;
    // A product of two numbers that are uniform between -1 and 1 has a deviation of a third.
    const double wanted = 3 * kScoreSpread / (std::sqrt(depth) * gain);
    for (const int operand : operands)
      scales[operand] = std::clamp(std::pow(wanted, 1.0 / operands.size()), 0x1p-6, 0x1p6);
    return true;
  }

  const Definition& definition_;
  std::map<std::pair<const Kernel*, const ExprNode*>, bool> followed_;
};

// `keeps` is the value of `condition` that leaves a score alone.
void add_conditions(const Definition& definition, const Expr& condition, bool keeps,
                    std::map<int, Mask>& masks) {
  const std::vector<Expr>& args = condition->args;
  if (const int operand = operand_under(definition, condition); operand >= 0) {
    masks[operand] = {keeps, keeps ? 0.0 : 1.0};
  } else if (condition->op == Op::logical_not ||
             (condition->op == Op::equal && is_constant(args[1], 0))) {
    add_conditions(definition, args[0], !keeps, masks);
  } else if (condition->op == Op::logical_and || condition->op == Op::logical_or) {
    for (const Expr& arg : args) add_conditions(definition, arg, keeps, masks);
  }
}

// The keys from `first` up to `end` that a query sees. The last query's own key is the last.
std::pair<int64_t, int64_t> keys_in_sight(MaskPattern pattern, int64_t query, int64_t queries,
                                          int64_t keys) {
  const int64_t own = std::max<int64_t>(query + keys - queries, 0);
  if (pattern == MaskPattern::causal) return {0, own + 1};
  if (pattern == MaskPattern::random) return {0, keys};
  // A stretch of rows long enough to fill a block, and some rows alone.
  const bool blank = (query >= queries / 2 && query <= queries * 3 / 4) || query % 19 == 0;
  if (pattern == MaskPattern::blank_rows && blank) return {0, 0};
  return {std::max<int64_t>(own - keys / 5, 0), std::min(own + 1 + keys / 11, keys)};
}

}  // namespace

std::map<int, Mask> masks_of(const Definition& definition) {
  std::map<int, Mask> masks;
  const auto reduces = [](const Kernel& kernel) { return kernel.reducer != Reducer::none; };
  if (std::ranges::count_if(definition.kernels, reduces) < 2) return masks;
  for (const int operand : Scores(definition).addends) masks[operand] = {std::nullopt, -HUGE_VAL};
  visit_all(definition, [&](const Expr& node) {
    if (node->op != Op::select || !is_float(node->type)) return;
    // The arm that hides is the constant one, or the lower of two.
    const auto level = [&](int arm) {
      return node->args[arm]->op == Op::constant ? node->args[arm]->real : HUGE_VAL;
    };
    if (level(1) != level(2)) add_conditions(definition, node->args[0], level(1) > level(2), masks);
  });
  std::erase_if(masks, [&](const auto& entry) {
    const TensorType& type = definition.buffers[entry.first].type;
    return type.elements() == 1 || is_4_bit(type.dtype);
  });
  return masks;
}

std::map<int, double> score_scales_of(const Definition& definition) {
  return Scores(definition).scales;
}

void draw_mask(Tensor& tensor, const Mask& mask, MaskPattern pattern) {
  const auto& [dtype, shape] = tensor.type();
  const int64_t keys = shape.back();
  const int64_t queries = shape.size() > 1 ? shape[shape.size() - 2] : Size(1);
  const int64_t size = byte_size(dtype);
  // To copy from: a hidden row, then two visible ones, which each row enters at a place of its own.
  Tensor source({dtype, {3, keys}});
  std::mt19937_64 random(keys);
  for (int64_t at = 0; at < 3 * keys; ++at) {
    const double bias = std::ldexp(static_cast<double>(random() >> 11), -52) - 1;
    source.set(at, at < keys ? mask.hidden : mask.visible.value_or(bias));
  }
  for (int64_t row = 0; row < tensor.type().elements() / keys; ++row) {
    const auto fill = [&](int64_t from, int64_t to, bool visible) {
      std::memcpy(tensor.data() + (row * keys + from) * size,
                  source.data() + (visible ? keys + random() % keys : 0) * size,
                  (to - from) * size);
    };
    const auto [first, end] = keys_in_sight(pattern, row % queries, queries, keys);
    fill(0, first, false);
    fill(first, end, true);
    fill(end, keys, false);
    if (pattern != MaskPattern::random) continue;
    // Some rows see so little that most of their blocks hold one key or none.
    const uint64_t one_in = row % 2 == 0 ? 2 : 1 + keys / 4;
    for (int64_t key = 0; key < keys; ++key) {
      if (random() % one_in != 0) fill(key, key + 1, false);
    }
  }
}

}  // namespace opsmith
