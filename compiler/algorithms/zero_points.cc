// Takes the zero points out of the heaviest reduction, if that is an i32 sum of 8-bit products:
//   sum((x - a) * (w - b)) = sum(x * w) - a * sum(w) - b * sum(x - a)
// Dot instructions can then take x and w as they are. Padding of x, which stands for `a`, leaves
// its terms out of all three sums. Integers wrap, so the result is exact.
#include <algorithm>
#include <array>

#include "compiler/algorithms/algorithm.h"
#include "compiler/algorithms/partial_sums.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

constexpr int64_t kSignBit = 128;

Expr wide(const Expr& value) { return cast(DType::i32, value); }

// `offset` plus: codes - zero_point where `inside` holds, and else 0.
struct Factor {
  Expr codes;
  // Each is an i32, or null.
  Expr zero_point;
  Expr offset;
  std::vector<Bound> inside;

  Expr padded_codes() const { return guard(inside, codes, constant(codes->type, 0)); }
  Expr centred() const { return zero_point ? wide(codes) - zero_point : wide(codes); }

  // The same numbers, from codes of the other signedness.
  void flip() {
    const bool was_signed = codes->type == DType::i8;
    const DType type = was_signed ? DType::u8 : DType::i8;
    const Expr shift = integer_constant(DType::i32, was_signed ? kSignBit : -kSignBit);
    codes = cast(type, codes) + integer_constant(type, kSignBit);
    zero_point = zero_point ? zero_point + shift : shift;
  }
};

bool same(const Expr& a, const Expr& b) {
  const auto number = [](int id) { return std::to_string(id); };
  return to_string(a, number, number) == to_string(b, number, number);
}

// Whether the epilogue can have it. What varies under a guard may not be there to read.
bool can_leave_sum(const Kernel& kernel, const Expr& expr, bool is_guarded) {
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    if ((kernel.axes[axis].reduces || is_guarded) && uses(expr, axis)) return false;
  }
  return true;
}

std::optional<Factor> factor_of(const Kernel& kernel, const Expr& expr) {
  Factor factor{.inside = zero_guard_of(expr)};
  Expr value = without_zero_guard(expr);
  if (value->op == Op::sub && can_leave_sum(kernel, value->args[1], !factor.inside.empty())) {
    factor.zero_point = value->args[1];
    value = Expr(value->args[0]);
  }
  if (value->op != Op::cast) return std::nullopt;
  factor.codes = value->args[0];
  if (factor.codes->type != DType::i8 && factor.codes->type != DType::u8) return std::nullopt;
  // Codes that are padded with some number are that number more than if it were their zero point.
  if (!factor.zero_point && factor.inside.empty() && factor.codes->op == Op::guard &&
      factor.codes->args[1]->op == Op::constant && !is_constant(factor.codes->args[1], 0)) {
    factor.offset = factor.zero_point = wide(factor.codes->args[1]);
  }
  const Expr zero = factor.zero_point ? factor.zero_point : constant(DType::i32, 0);
  while (factor.codes->op == Op::guard && same(wide(factor.codes->args[1]), zero)) {
    std::ranges::copy(factor.codes->bounds, std::back_inserter(factor.inside));
    factor.codes = Expr(factor.codes->args[0]);
  }
  return factor;
}

// x, which may be padded, and w, which is the constant one if either is.
std::optional<std::array<Factor, 2>> factors_of(const Definition& definition, int id) {
  if (id < 0) return std::nullopt;
  const Kernel& kernel = definition.kernels[id];
  if (kernel.reducer != Reducer::sum || kernel.body->op != Op::mul ||
      kernel.body->type != DType::i32)
    return std::nullopt;
  std::optional<Factor> x = factor_of(kernel, kernel.body->args[0]);
  std::optional<Factor> w = factor_of(kernel, kernel.body->args[1]);
  if (!x || !w || (!x->zero_point && !w->zero_point)) return std::nullopt;
  if (x->inside.empty() && (!w->inside.empty() || is_known_at_load(definition, x->codes)))
    std::swap(x, w);
  if (!w->inside.empty()) return std::nullopt;
  return std::array{*x, *w};
}

// Bit 0 of `flips` changes the signedness of w, and bit 1 that of x.
std::array<Factor, 2> flipped(std::array<Factor, 2> factors, int64_t flips) {
  if ((flips & 1) != 0) factors[1].flip();
  if ((flips & 2) != 0) factors[0].flip();
  return factors;
}

std::optional<Definition> without_zero_points(const Definition& definition,
                                              const Parameters& parameters) {
  const int id = heaviest_reduction(definition);
  const auto factors = factors_of(definition, id);
  const int64_t flips = parameters.at("flips");
  if (!factors || flips < 0 || flips > 3) return std::nullopt;
  const auto [x, w] = flipped(*factors, flips);
  Definition result = definition;
  Kernel product = definition.kernels[id];
  PartialSums sums(result, product);
  Expr total = reduced(DType::i32);
  if (x.zero_point) total = total - x.zero_point * sums.add("column_sums", wide(w.codes), x.inside);
  if (w.zero_point) total = total - w.zero_point * sums.add("row_sums", x.centred(), x.inside);
  if (x.offset) total = total + x.offset * sums.add("whole_sums", w.centred(), {});
  product.body = wide(x.padded_codes()) * wide(w.codes);
  product.epilogue = rewrite(
      product.epilogue, [&](const Expr& node) { return node->op == Op::reduced ? total : node; });
  result.kernels[id] = product;
  result.kernels.insert(result.kernels.begin() + id, sums.kernels().begin(), sums.kernels().end());
  return result;
}

double steps_of_a_call(const Definition& definition) {
  double total = 0;
  for (const Kernel& kernel : definition.kernels) {
    if (!kernel.body || is_known_at_load(definition, kernel.body)) continue;
    double steps = 1;
    for (const Axis& axis : kernel.axes) steps *= static_cast<double>(axis.extent.most());
    total += steps;
  }
  return total;
}

std::optional<Offer> offer(const Definition& definition, const Target& target) {
  const int id = heaviest_reduction(definition);
  const auto factors = factors_of(definition, id);
  if (!factors) return std::nullopt;
  const auto depth_with = [&](int64_t flips) {
    const auto [x, w] = flipped(*factors, flips);
    const Instruction* found =
        instruction_for(target, Instruction::Scope::vector, x.codes->type, w.codes->type);
    return found ? found->depth : 1;
  };
  // Without a written zero point, two i8 factors are for the algorithm unsigned_factor to change.
  const bool both_signed =
      std::ranges::all_of(operands_of(definition.kernels[id]),
                          [](const Expr& factor) { return factor->type == DType::i8; });
  const int64_t flips = both_signed ? 0 : std::ranges::max({0, 1, 2, 3}, {}, depth_with);
  // Where a factor is not reused, as in a depthwise convolution, its sum is a second product.
  if (steps_of_a_call(*without_zero_points(definition, {{"flips", flips}})) >=
      2 * steps_of_a_call(definition))
    return std::nullopt;
  return Offer{Offer::Use::always, {{"flips", {flips}, flips}}};
}

}  // namespace

extern const Algorithm kZeroPoints{"zero_points", {"flips"}, without_zero_points, offer};

}  // namespace opsmith
