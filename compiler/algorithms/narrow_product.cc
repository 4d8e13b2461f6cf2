#include "compiler/algorithms/narrow_product.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/substitution.h"
#include "compiler/ir/value_range.h"

namespace opsmith {
namespace {

constexpr int64_t kShortestBlock = 16;
// A block's sum is not cut into runs.
constexpr int64_t kLongestBlock = 4096;
constexpr double kLargestSmallCode = 15;
constexpr size_t kMostFactors = 16;
// Up to here, f32 holds every integer.
constexpr double kExact = 1 << 24;

bool is_float_sum(const Kernel& kernel) {
  return kernel.reducer == Reducer::sum && kernel.body->type == DType::f32 && !kernel.live;
}

// The integer that `expr` converts to f32 exactly, or null.
Expr integer_in(const Expr& expr) {
  if (expr->op == Op::constant) {
    const Expr whole = cast(DType::i32, expr);
    return is_constant(whole, expr->real) && magnitude_of(whole) <= kExact ? whole : nullptr;
  }
  const bool converts = expr->op == Op::cast && !is_float(expr->args[0]->type);
  return converts && magnitude_of(expr->args[0]) <= kExact ? expr->args[0] : nullptr;
}

// A zero point that is subtracted in f32 moves to the integers.
Expr with_integer_differences(const Expr& expr) {
  return rewrite(expr, [](const Expr& node) {
    if (node->op != Op::sub || node->type != DType::f32) return node;
    const Expr code = integer_in(node->args[0]);
    const Expr zero = integer_in(node->args[1]);
    return code && zero ? cast(DType::f32, cast(DType::i32, code) - cast(DType::i32, zero)) : node;
  });
}

void add_factors(const Expr& expr, std::vector<Expr>& factors) {
  const Expr integer = integer_in(expr);
  const Expr& product = integer ? integer : expr;
  const bool splits = product->op == Op::mul && factors.size() < kMostFactors &&
                      (!integer || (product->type == DType::i32 || product->type == DType::i64));
  if (!splits) return factors.push_back(expr);
  for (const Expr& factor : product->args) add_factors(cast(DType::f32, factor), factors);
}

// `expr` with `value` for its one factor that passes the test, which nothing else in it may pass.
// Null if it has none.
Expr with_factor(const Expr& expr, const std::function<bool(const Expr&)>& is_wanted,
                 const std::function<Expr(const Expr&)>& value) {
  std::vector<Expr> factors;
  add_factors(cast(DType::f32, expr), factors);
  Expr product;
  int found = 0;
  for (Expr factor : factors) {
    if (any_node(factor, is_wanted)) {
      if (factor->op == Op::cast) factor = Expr(factor->args[0]);
      if (!is_wanted(factor) || ++found > 1) return nullptr;
      factor = value(factor);
    }
    product = product ? product * factor : factor;
  }
  return found == 1 ? product : nullptr;
}

// `outer`, a sum of multiples of the sums that `inner` gives, as one sum over the axes of both.
std::optional<Kernel> flattened(const Definition& definition, const Kernel& inner, Kernel outer) {
  const BufferAccess access = access_of(definition, outer, inner.output);
  const auto reads_inner = [&](const Expr& node) { return node->buffer == inner.output; };
  if (!is_float_sum(outer) || access.gathered || access.distinct.size() != 1 || access.share > 1 ||
      any_node(outer.epilogue, reads_inner))
    return std::nullopt;
  Substitution at;
  double terms = 1;
  for (int axis = 0; axis < inner.axes.size(); ++axis) {
    if (inner.axes[axis].reduces) {
      outer.axes.push_back(inner.axes[axis]);
      at[axis] = outer.variable(static_cast<int>(outer.axes.size()) - 1);
      terms *= inner.axes[axis].extent.most();
    } else if (axis < inner.store.size() && inner.store[axis] == inner.variable(axis)) {
      at[axis] = access.distinct[0][axis];
    } else {
      return std::nullopt;
    }
  }
  if (!is_float(inner.body->type) &&
      (byte_size(inner.body->type) < 4 || magnitude_of(inner.body) * terms > INT32_MAX))
    return std::nullopt;
  const Expr term = with_factor(
      inner.epilogue, [](const Expr& node) { return node->op == Op::reduced; },
      [&](const Expr&) { return cast(DType::f32, inner.body); });
  if (!term) return std::nullopt;
  outer.body =
      with_factor(outer.body, reads_inner, [&](const Expr&) { return substitute(term, at); });
  return outer.body ? std::optional(outer) : std::nullopt;
}

// The kernel's reduction axes with a block of `axis` last.
NarrowProduct in_blocks(const Kernel& kernel, int axis, int64_t block) {
  NarrowProduct product{.kernel = kernel};
  std::vector<Axis>& axes = product.kernel.axes;
  axes.clear();
  Substitution at;
  const auto add = [&](const Axis& added) {
    axes.push_back(added);
    return product.kernel.variable(product.last());
  };
  for (int other = 0; other < kernel.axes.size(); ++other) {
    if (other != axis) at[other] = add(kernel.axes[other]);
  }
  const Axis& whole = kernel.axes[axis];
  if (block < whole.extent) at[axis] = add({"block", ceil_div(whole.extent, block), true}) * block;
  at[axis] = at[axis] + add({whole.name, block, true});
  if (whole.extent % block != 0) product.inside = {{at[axis], whole.extent}};
  product.kernel.body = substitute(kernel.body, at);
  return product;
}

// The cut that leaves the most scales unchanged in a block, and then the longest block.
std::optional<NarrowProduct> in_best_blocks(const Kernel& kernel) {
  std::set<std::pair<int, int64_t>> cuts;
  for (int axis = 0; axis < kernel.axes.size(); ++axis) {
    const Size& extent = kernel.axes[axis].extent;
    if (!kernel.axes[axis].reduces || extent == 1 || extent.varies()) continue;
    cuts.emplace(axis, extent);
    visit(kernel.body, [&](const Expr& node) {
      for (const Index& index : node->indices) {
        for (const auto& [atom, coefficient] : index.terms()) {
          if (atom.kind == Atom::Kind::quotient && atom.operand->uses(axis) &&
              !atom.size.varies() && atom.size >= kShortestBlock && atom.size < extent)
            cuts.emplace(axis, atom.size);
        }
      }
    });
  }
  std::optional<NarrowProduct> best;
  std::pair<int, int64_t> most;
  for (const auto& [axis, block] : cuts) {
    NarrowProduct product = in_blocks(kernel, axis, block);
    int scales = 0;
    visit(product.kernel.body, [&](const Expr& node) {
      scales += node->op == Op::read && is_float(node->type) && product.changes_in_sum(node) &&
                !uses(node, product.last());
    });
    if (std::pair(scales, block) < most) continue;
    most = {scales, block};
    best = std::move(product);
  }
  return best;
}

std::optional<NarrowProduct> factorised(const Definition& definition, Kernel kernel) {
  for (auto source = definition.kernels.rbegin(); source != definition.kernels.rend(); ++source) {
    if (!source->body && definition.buffers[source->output].role == Role::temporary &&
        is_known_at_load(definition, source->epilogue))
      kernel = inlined(*source, kernel).value_or(kernel);
  }
  const auto is_narrow = [&](const Expr& node) {
    return node->op == Op::read && node->type != DType::f32 && is_known_at_load(definition, node);
  };
  if (!any_node(kernel.body, is_narrow)) return std::nullopt;
  std::optional<NarrowProduct> product = in_best_blocks(kernel);
  if (!product) return std::nullopt;
  const std::vector<Axis>& axes = product->kernel.axes;
  std::vector<Expr> factors;
  add_factors(with_integer_differences(std::exchange(product->kernel.body, nullptr)), factors);
  for (const Expr& factor : factors) {
    const bool too_long = product->changes_in_sum(factor) && axes.back().extent > kLongestBlock;
    if (!uses(factor, product->last()) && !too_long) {
      product->scales.push_back(factor);
      continue;
    }
    Expr& side = is_known_at_load(definition, factor) ? product->weight : product->data;
    side = side ? side * factor : factor;
  }
  if (!product->data || !product->weight) return std::nullopt;
  int64_t longest = 1;
  for (int axis = 0; axis < axes.size() && !axes[axis].reduces; ++axis) {
    const auto holds_codes = [&](const Expr& node) {
      return is_narrow(node) && uses(node, axis) && uses(node, product->last());
    };
    if (axes[axis].extent.varies() || axes[axis].extent < longest || uses(product->data, axis) ||
        !any_node(product->weight, holds_codes))
      continue;
    longest = axes[axis].extent;
    product->column = axis;
  }
  return longest > 1 ? product : std::nullopt;
}

// Products of whole bytes are left to the other algorithms and to stages.
std::optional<NarrowProduct> of_small_integers(const Definition& definition, Kernel kernel) {
  if (kernel.body->type != DType::i32 || kernel.live) return std::nullopt;
  kernel.body = cast(DType::f32, kernel.body);
  std::optional<NarrowProduct> product = factorised(definition, kernel);
  if (!product || !product->scales.empty() || !integer_in(product->data) ||
      !integer_in(product->weight))
    return std::nullopt;
  product->type = DType::i32;
  const auto is_small_code = [&](const Expr& node) {
    return !is_float(node->type) && uses(node, product->column) && uses(node, product->last()) &&
           magnitude_of(node) <= kLargestSmallCode;
  };
  return any_node(product->weight, is_small_code) ? product : std::nullopt;
}

}  // namespace

bool NarrowProduct::changes_in_sum(const Expr& expr) const {
  for (int axis = last(); axis >= 0 && kernel.axes[axis].reduces; --axis) {
    if (uses(expr, axis)) return true;
  }
  return false;
}

std::optional<NarrowProduct> narrow_product_at(const Definition& definition, int id) {
  Kernel kernel = definition.kernels[id];
  if (kernel.reducer != Reducer::sum || block_sum_of(kernel)) return std::nullopt;
  std::vector<int> readers;
  for (int later = id + 1; later < definition.kernels.size(); ++later) {
    if (access_of(definition, definition.kernels[later], kernel.output).any())
      readers.push_back(later);
  }
  std::optional<NarrowProduct> product;
  if (readers.size() == 1 && definition.buffers[kernel.output].role == Role::temporary) {
    if (const auto flat = flattened(definition, kernel, definition.kernels[readers[0]]))
      product = factorised(definition, *flat);
  }
  const int position = product ? readers[0] : id;
  if (!product)
    product = (is_float_sum(kernel) ? factorised : of_small_integers)(definition, kernel);
  if (product) product->position = position;
  return product;
}

std::vector<int> scale_buffers(const Definition& definition) {
  std::vector<int> buffers;
  for (int id = 0; id < definition.kernels.size(); ++id) {
    const std::optional<NarrowProduct> product = narrow_product_at(definition, id);
    if (!product) continue;
    for (const Expr& scale : product->scales) {
      visit(scale, [&](const Expr& node) {
        if (node->buffer >= 0) buffers.push_back(node->buffer);
      });
    }
  }
  return buffers;
}

}  // namespace opsmith
