#include "compiler/operators/operators.h"

#include <algorithm>
#include <numeric>

#include "compiler/language/limits.h"
#include "compiler/operators/builder.h"
#include "compiler/operators/families.h"

namespace opsmith {
namespace {

// Case and underscores are ignored, so that ONNX's names lead to ours.
size_t edit_distance(std::string a, std::string b) {
  for (std::string* word : {&a, &b}) {
    std::erase(*word, '_');
    for (char& c : *word) c = static_cast<char>(c | 0x20);
  }
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

const std::vector<Operator>& all_operators() {
  static const std::vector<Operator> all = [] {
    std::vector<Operator> list;
    for (const auto family :
         {product_operators, attention_operators, reduction_operators, normalization_operators,
          rotary_operators, elementwise_operators, quantization_operators, movement_operators,
          einsum_operators, scan_operators, order_operators, scatter_operators,
          grid_sample_operators, loss_operators}) {
      for (Operator& op : family()) list.push_back(std::move(op));
    }
    return list;
  }();
  return all;
}

bool Operator::is(Trait trait) const { return std::ranges::count(traits, trait) != 0; }

const Operator* find_operator(const std::string& name) {
  for (const Operator& op : all_operators()) {
    if (op.name == name) return &op;
  }
  return nullptr;
}

Application apply_operator(const Operator& op,
                           const std::vector<std::optional<TensorType>>& operands,
                           const Attributes& attributes) {
  require(op.variadic || operands.size() <= op.operands.size(),
          "takes at most {} operands ({}), not {}", op.operands.size(), joined(op.operands),
          operands.size());
  std::vector<std::string> names = op.operands;
  names.resize(std::max(names.size(), operands.size()), names.back());
  for (int slot = 0; slot < (op.variadic ? names.size() : op.required); ++slot) {
    require(slot < operands.size() && operands[slot], "the operand {} is missing", names[slot]);
  }
  Builder builder(names, operands, attributes);
  for (const Operand& operand : builder.operands()) {
    require(!is_4_bit(operand.dtype) || op.is(Trait::four_bit), "{}; dequantize or cast it first",
            operand.described());
  }
  op.define(builder);
  return std::move(builder).finish();
}

void check_limits(const TensorType& type) {
  require(type.shape.size() <= kMaxRank, "a tensor has rank {}; the limit is {}", type.shape.size(),
          kMaxRank);
  double elements = 1;
  for (const Size& extent : type.shape) {
    if (extent.least() < 0 || extent.most() < 1)
      throw InputError("{} has an extent below {}", to_string(type), extent.varies() ? 0 : 1);
    elements *= static_cast<double>(extent.most());
  }
  require(elements <= kMaxElements, "{} has more than {} elements, which is the limit",
          to_string(type), kMaxElements);
}

std::string suggestion(const std::string& name, const std::vector<std::string>& choices) {
  constexpr size_t kLongest = 40;
  std::string text;
  size_t best = std::min<size_t>(name.size() / 2, 3) + 1;
  for (const std::string& choice : choices) {
    if (name.size() > kLongest || choice.size() > kLongest) continue;
    if (const size_t distance = edit_distance(name, choice); distance < best) {
      best = distance;
      text = fmt::format("; did you mean '{}'?", choice);
    }
  }
  return text;
}

}  // namespace opsmith
