// Keeps the weights of each narrow product narrow, in an order that a CPU's vectors can widen, and
// takes the scales out of each block's sum:
//   sum(k) x[k] * (code[k] - zero[k / B]) * scale[k / B]
//     = sum(b) scale[b] * (sum(k:B) x[b, k] * (code[b, k] - zero[b]))
// If x is an integer too, the inner sum is a dot product of bytes, less zero[b] * sum(k:B) x[b, k].
// With `scale_weights`, the sum stays flat and the scales go into the widened weights, which suits
// a panel that is widened once for many rows.
#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/algorithms/algorithm.h"
#include "compiler/algorithms/narrow_layout.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/substitution.h"
#include "compiler/ir/value_range.h"

namespace opsmith {
namespace {

// With fewer rows, widening a panel of plain 16-bit weights once is not worth a trial.
constexpr double kManyRows = 64;

// The integer under the casts that keep its value, or null.
Expr integer_under(Expr expr) {
  if (expr->op != Op::cast || is_float(expr->args[0]->type)) return nullptr;
  expr = Expr(expr->args[0]);
  const auto keeps_value = [](const Expr& cast) {
    const Expr& from = cast->args[0];
    return !is_float(from->type) && value_range(from).min == value_range(cast).min &&
           value_range(from).max == value_range(cast).max;
  };
  while (expr->op == Op::cast && keeps_value(expr)) expr = Expr(expr->args[0]);
  return expr;
}

// `integer` as an i8 or a u8, or null if neither holds it.
Expr as_byte(const Expr& integer) {
  if (!integer || integer->type == DType::u8) return integer;
  const Range range = value_range(integer);
  if (range.min >= INT8_MIN && range.max <= INT8_MAX) return cast(DType::i8, integer);
  return range.min >= 0 && range.max <= UINT8_MAX ? cast(DType::u8, integer) : nullptr;
}

Expr block_sum(const Expr& term) {
  return std::make_shared<const ExprNode>(ExprNode{Op::block_sum, term->type, {term}});
}

class ProductRewrite {
 public:
  // Appends the product's kernels to `definition`.
  ProductRewrite(Definition& definition, const NarrowProduct& product, const Parameters& parameters)
      : definition_(definition),
        product_(product),
        layout_(definition, product, parameters.at("interleave")),
        scales_weights_(parameters.at("scale_weights") != 0),
        dot_depth_(parameters.at("dot_depth")),
        code_type_(parameters.at("signed_codes") != 0 ? DType::i8 : DType::u8) {}

  void append() {
    Kernel kernel = product_.kernel;
    const auto changes = [&](const Expr& scale) { return product_.changes_in_sum(scale); };
    std::vector<Expr> scales = product_.scales;
    kernel.body = integer_sum();
    if (!kernel.body && product_.type == DType::i32) {
      kernel.body = cast(DType::i32, ready(integer_under(product_.data))) *
                    cast(DType::i32, layout_.packed(integer_under(product_.weight)));
    } else if (!kernel.body) {
      Expr weight = layout_.packed(product_.weight);
      // Past the end of a last block it is made from zeros, and might not be finite.
      if (!integer_under(weight)) weight = guard(product_.inside, weight, constant(DType::f32, 0));
      std::erase_if(scales, [&](const Expr& scale) {
        const bool joins =
            scales_weights_ && changes(scale) && is_known_at_load(definition_, scale);
        if (joins) weight = weight * checked(scale);
        return joins;
      });
      kernel.body = ready(product_.data) * weight;
      if (std::ranges::any_of(scales, changes)) kernel.body = block_sum(kernel.body);
    }
    Expr total = reduced(product_.type);
    for (const Expr& scale : scales) {
      Expr& scaled = changes(scale) ? kernel.body : total;
      scaled = scaled * checked(scale);
    }
    kernel.epilogue = rewrite(
        kernel.epilogue, [&](const Expr& node) { return node->op == Op::reduced ? total : node; });
    definition_.kernels.push_back(kernel);
  }

 private:
  // Reads `value` from a new kernel over the axes that it uses. With an `epilogue`, that kernel
  // sums each block.
  Expr computed_before(const Expr& value, const char* name, const Expr& epilogue = nullptr) {
    Kernel kernel;
    Substitution at;
    std::vector<Index> point;
    for (int axis = 0; axis <= product_.last(); ++axis) {
      const bool sums = epilogue && axis == product_.last();
      if (!uses(value, axis) && !sums) continue;
      const Axis& source = product_.kernel.axes[axis];
      kernel.axes.push_back({source.name, source.extent, sums});
      at[axis] = kernel.variable(static_cast<int>(kernel.axes.size()) - 1);
      if (!sums) point.push_back(product_.kernel.variable(axis));
    }
    kernel.epilogue = substitute(value, at);
    if (epilogue) {
      kernel.reducer = Reducer::sum;
      kernel.body = std::exchange(kernel.epilogue, epilogue);
    }
    give_output(definition_, kernel, name, Role::temporary);
    definition_.kernels.push_back(kernel);
    return definition_.read(kernel.output, point);
  }

  // The data in whole blocks, and computed once unless that would copy each of its windows.
  Expr ready(const Expr& data) {
    double points = 1;
    for (int axis = 0; axis <= product_.last(); ++axis)
      points *= uses(data, axis) ? product_.kernel.axes[axis].extent.most() : 1;
    double source = 0;
    visit(data, [&](const Expr& node) {
      if (node->buffer >= 0) source += definition_.buffers[node->buffer].type.elements().most();
    });
    if (product_.inside.empty() && (data->op == Op::read || points > source)) return data;
    return computed_before(guard(product_.inside, data, constant(data->type, 0)), "data");
  }

  Expr checked(const Expr& scale) {
    if (uses(scale, product_.column) && is_known_at_load(definition_, scale))
      return layout_.packed_scale(scale);
    if (uses(scale, product_.column) || !product_.changes_in_sum(scale))
      return finite_or_nan(scale);
    return computed_before(finite_or_nan(scale), "data_scales");
  }

  // A block's sum, from a dot product of bytes; null if it is none.
  Expr integer_sum() {
    Expr data = as_byte(integer_under(product_.data));
    Expr code = integer_under(product_.weight);
    if (dot_depth_ == 0 || !data || !code) return nullptr;
    Expr zero = constant(DType::i32, 0);
    if (!layout_.is_code(code) && code->op == Op::sub && !uses(code->args[1], product_.last()) &&
        byte_size(code->type) >= 4) {
      zero = code->args[1];
      code = Expr(code->args[0]);
    }
    // Bounds each of the two sums, whatever the codes' offset.
    const double largest = product_.kernel.axes.back().extent * magnitude_of(data) *
                           (magnitude_of(code) + magnitude_of(zero) + UINT8_MAX);
    if (!layout_.is_code(code) || largest > INT32_MAX) return nullptr;

    data = cast(DType::i32, ready(data));
    const auto [stored, offset] = layout_.packed_for_dot(code, code_type_, dot_depth_);
    // f32 subtracts as exactly as i32 does while both sums are small, and multiplies faster.
    const DType type = largest <= 1 << 24 ? product_.type : DType::i32;
    const Expr sum = cast(type, block_sum(data * cast(DType::i32, stored)));
    if (zero->op == Op::constant && zero->integer == offset) return cast(product_.type, sum);
    const Expr data_sum = cast(type, reduced(DType::i32));
    if (zero->op == Op::constant) {
      const Expr excess = data_sum * integer_constant(type, zero->integer - offset);
      return cast(product_.type, sum - computed_before(data, "excess", excess));
    }
    zero = cast(DType::i32, layout_.packed(zero)) - integer_constant(DType::i32, offset);
    return cast(product_.type,
                sum - cast(type, zero) * computed_before(data, "data_sums", data_sum));
  }

  Definition& definition_;
  const NarrowProduct& product_;
  NarrowLayout layout_;
  bool scales_weights_;
  int64_t dot_depth_;
  DType code_type_;
};

std::optional<Definition> with_narrow_weights(const Definition& definition,
                                              const Parameters& parameters) {
  const auto is_size = [](int64_t size, int64_t most) {
    return size > 0 && size <= most && std::has_single_bit<uint64_t>(size);
  };
  const int64_t depth = parameters.at("dot_depth");
  if (!is_size(parameters.at("interleave"), 256) || (depth != 0 && !is_size(depth, 8)))
    return std::nullopt;
  std::map<int, NarrowProduct> products;
  for (int id = 0; id < definition.kernels.size(); ++id) {
    if (products.contains(id)) continue;
    if (const auto product = narrow_product_at(definition, id))
      products.emplace(product->position, *product);
  }
  // An earlier algorithm may have changed what the offer saw.
  if (products.empty()) return definition;
  Definition result{definition.buffers};
  for (int id = 0; id < definition.kernels.size(); ++id) {
    if (products.contains(id)) {
      ProductRewrite(result, products.at(id), parameters).append();
    } else {
      result.kernels.push_back(definition.kernels[id]);
    }
  }
  return result;
}

// How many points share each weight.
double rows_of(const NarrowProduct& product) {
  double rows = 1;
  for (int axis = 0; !product.kernel.axes[axis].reduces; ++axis)
    rows *= uses(product.weight, axis) ? 1 : product.kernel.axes[axis].extent.most();
  return rows;
}

std::optional<Offer> offer(const Definition& definition, const Target& target) {
  if (target.backend != Backend::cpu) return std::nullopt;
  Parameters best = {{"interleave", kInterleavedVectors * target.vector_bytes / 4},
                     {"dot_depth", 0},
                     {"signed_codes", 0},
                     {"scale_weights", 0}};
  std::optional<Offer::Use> use;
  double rows = 1;
  bool has_blocks = false;
  for (int id = 0; id < definition.kernels.size(); ++id) {
    const std::optional<NarrowProduct> product = narrow_product_at(definition, id);
    if (!product) continue;
    rows = rows_of(*product);
    for (const Expr& scale : product->scales) has_blocks |= product->changes_in_sum(scale);
    const Expr& weight = product->weight;
    // A stage packs these as they are.
    const bool is_plain = product->scales.empty() && weight->op == Op::cast &&
                          weight->args[0]->op == Op::read && !is_4_bit(weight->args[0]->type);
    if (!is_plain) use = Offer::Use::always;
    if (!use && rows >= kManyRows &&
        !instruction_for(definition.kernels[id], target, Instruction::Scope::vector))
      use = Offer::Use::on_request;
  }
  if (!use) return std::nullopt;

  double fastest = 0;
  for (const int64_t signed_codes : {0, 1}) {
    Parameters trial = best;
    trial["dot_depth"] = 1;
    trial["signed_codes"] = signed_codes;
    for (const Definition tried = *with_narrow_weights(definition, trial);
         const Kernel& kernel : tried.kernels) {
      if (!block_sum_of(kernel)) continue;
      for (const Instruction* dot : instructions_for(kernel, target, Instruction::Scope::vector)) {
        const double speed = dot->rows * dot->columns * dot->depth / dot->cost;
        // Of two that are equally fast, the one that takes the data's type twice takes any rows.
        if (dot->rows > rows || speed < fastest ||
            (speed == fastest && operands_of(kernel)[0]->type != operands_of(kernel)[1]->type))
          continue;
        fastest = speed;
        best = trial;
        best["dot_depth"] = dot->depth;
      }
    }
  }
  Offer offered{*use};
  for (const auto& [name, value] : best) offered.choices.push_back({name, {value}, value});
  if (has_blocks && best["dot_depth"] == 0 && rows > 1) {
    *std::ranges::find(offered.choices, "scale_weights", &Offer::Choice::name) = {
        "scale_weights", {0, 1}, rows >= kRowsToWidenOnce};
  }
  return offered;
}

}  // namespace

extern const Algorithm kNarrowWeights{"narrow_weights",
                                      {"interleave", "dot_depth", "signed_codes", "scale_weights"},
                                      with_narrow_weights,
                                      offer};

}  // namespace opsmith
