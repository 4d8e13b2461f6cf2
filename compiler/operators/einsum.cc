// Sums of products in Einstein's notation, taken two factors at a time.
#include <algorithm>
#include <map>
#include <utility>

#include "compiler/language/limits.h"
#include "compiler/operators/expressions.h"
#include "compiler/operators/families.h"

namespace opsmith {
namespace {

constexpr size_t kMaxFactors = 32;
// They label the axes that "..." stands for, which align at their ends.
constexpr std::string_view kUnnamed = "01234567";
static_assert(kUnnamed.size() == kMaxRank);

struct Factor {
  Operand operand;
  // One for each axis.
  std::string labels;
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string::npos; }

// The letters of one side of the equation, with "..." as `unnamed` labels.
std::string labels_of(std::string text, int64_t unnamed) {
  const size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  for (const char letter : text) {
    require((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z'),
            "the equation may have only letters, commas, '->', and one '...' for each tensor");
  }
  if (dots != std::string::npos && unnamed > 0)
    text.insert(dots, kUnnamed.substr(kUnnamed.size() - unnamed));
  return text;
}

class Einsum {
 public:
  explicit Einsum(Builder& op) : op_(op) {
    std::string compact = op.attributes.text("equation");
    std::erase(compact, ' ');
    op.attributes.record("equation", compact);
    const size_t arrow = compact.find("->");
    read_factors(compact.substr(0, arrow));
    arrow == std::string::npos ? imply_result() : read_result(compact.substr(arrow + 2));
  }

  void define() {
    for (size_t at = 0; factors_.size() > 1 && at < factors_.size(); ++at) {
      const std::string kept = kept_labels(at, at);
      if (size_of(kept) < size_of(factors_[at].labels))
        factors_[at] = contract({factors_[at]}, kept);
    }
    while (factors_.size() > 2) {
      const auto [first, second] = pair_with_smallest_product();
      factors_[first] = contract({factors_[first], factors_[second]}, kept_labels(first, second));
      factors_.erase(factors_.begin() + second);
    }
    op_.result(contract(factors_, result_, op_[0].dtype).operand);
  }

 private:
  void read_factors(const std::string& text) {
    const size_t count = op_.operands().size();
    require(count <= kMaxFactors, "has {} operands; the limit is {}", count, kMaxFactors);
    require(std::ranges::count(text, ',') + 1 == count, "the equation has {} operands, not {}",
            std::ranges::count(text, ',') + 1, count);
    for (size_t start = 0; const Operand& operand : op_.operands()) {
      require_numbers(operand);
      require_same_type(op_[0], operand);
      const std::string part = text.substr(start, text.find(',', start) - start);
      start += part.size() + 1;
      const std::string labels = labels_of(part, operand.rank() - std::ssize(labels_of(part, 0)));
      require(labels.size() == operand.rank(), "{}, which does not fit '{}'", operand.described(),
              part);
      for (size_t axis = 0; axis < labels.size(); ++axis) {
        Size& extent = extents_.try_emplace(labels[axis], 1).first->second;
        const Size& given = operand.shape[axis];
        require(given == operand.shape[labels.find(labels[axis])] &&
                    (extent == given || extent == 1 || given == 1),
                "{}, but axis {} of '{}' has the extent {} elsewhere", operand.described(), axis,
                part, extent);
        if (extent == 1) extent = given;
      }
      factors_.push_back({operand, labels});
    }
  }

  void read_result(const std::string& text) {
    result_ = labels_of(text, std::ranges::count_if(
                                  kUnnamed, [&](char label) { return extents_.contains(label); }));
    for (const char label : result_) {
      require(extents_.contains(label), "no operand has the result's '{}'", label);
      require(std::ranges::count(result_, label) == 1, "the result repeats '{}'", label);
    }
  }

  // The unnamed axes, then the letters that occur once, in order.
  void imply_result() {
    std::string all;
    for (const Factor& factor : factors_) all += factor.labels;
    for (const auto& [label, extent] : extents_) {
      if (has(kUnnamed, label) || std::ranges::count(all, label) == 1) result_ += label;
    }
  }

  double size_of(const std::string& labels) const {
    double size = 1;
    for (const char label : labels) size *= static_cast<double>(extents_.at(label).most());
    return size;
  }

  // The labels of those factors that the others or the result have too.
  std::string kept_labels(size_t first, size_t second) const {
    std::string elsewhere = result_;
    for (size_t at = 0; at < factors_.size(); ++at) {
      if (at != first && at != second) elsewhere += factors_[at].labels;
    }
    std::string kept;
    for (const char label : factors_[first].labels + factors_[second].labels) {
      if (has(elsewhere, label) && !has(kept, label)) kept += label;
    }
    return kept;
  }

  std::pair<size_t, size_t> pair_with_smallest_product() const {
    std::pair<size_t, size_t> best = {0, 1};
    for (size_t second = 2; second < factors_.size(); ++second) {
      for (size_t first = 0; first < second; ++first) {
        if (size_of(kept_labels(first, second)) < size_of(kept_labels(best.first, best.second)))
          best = {first, second};
      }
    }
    return best;
  }

  Axes axes_for(const std::string& labels) const {
    Axes axes;
    for (const char label : labels) {
      axes.push_back(
          {(has(kUnnamed, label) ? "i" : "") + std::string(1, label), extents_.at(label)});
    }
    return axes;
  }

  // The product, summed over the labels that are not `kept`. Without a type it is left wide.
  Factor contract(const std::vector<Factor>& factors, const std::string& kept,
                  std::optional<DType> type = {}) {
    std::string summed;
    for (const Factor& factor : factors) {
      for (const char label : factor.labels) {
        if (!has(kept + summed, label) && extents_.at(label) != 1) summed += label;
      }
    }
    require(summed.size() <= kMaxRank, "one step sums over {} axes; the limit is {}", summed.size(),
            kMaxRank);
    const auto product = [&](Point point, const Point& within) {
      point.insert(point.end(), within.begin(), within.end());
      Expr value;
      for (const auto& [operand, labels] : factors) {
        Point source;
        for (size_t axis = 0; axis < labels.size(); ++axis)
          source.push_back(operand.shape[axis] != 1 ? point[(kept + summed).find(labels[axis])]
                                                    : 0);
        const Expr read = operand[source];
        const Expr term = is_8_bit(operand.dtype) ? cast(DType::i32, read) : widened(read);
        value = value ? value * term : term;
      }
      return value;
    };
    const auto finished = [&](const Point&, const Expr& total) {
      return cast(type.value_or(total->type), total);
    };
    const std::string name = type ? "y" : "partial";
    if (!summed.empty()) {
      return {op_.reduce(name, axes_for(kept), Reducer::sum, axes_for(summed), product, finished),
              kept};
    }
    return {op_.map(name, axes_for(kept),
                    [&](const Point& at) { return finished(at, product(at, {})); }),
            kept};
  }

  Builder& op_;
  std::vector<Factor> factors_;
  std::map<char, Size> extents_;
  std::string result_;
};

}  // namespace

std::vector<Operator> einsum_operators() {
  return {{.name = "einsum",
           .operands = {"x"},
           .define = [](Builder& op) { Einsum(op).define(); },
           .variadic = true}};
}

}  // namespace opsmith
