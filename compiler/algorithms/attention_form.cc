#include "compiler/algorithms/attention_form.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/ir/operands.h"
#include "compiler/ir/substitution.h"

namespace opsmith {
namespace {

constexpr int kMostExpansions = 64;
// Stand-ins, as buffers, for what `finish` is given.
constexpr int kLargest = -2;
constexpr int kTotal = -3;
constexpr int kSum = -4;

Expr stand_in(int id) { return read(DType::f32, id, {}); }
Expr number(double value) { return constant(DType::f32, value); }

std::string text_of(const Expr& expr) {
  const auto name = [](int id) { return "#" + std::to_string(id); };
  return to_string(expr, name, name);
}

Expr find(const Expr& expr, const std::function<bool(const Expr&)>& test) {
  Expr found;
  visit(expr, [&](const Expr& node) { found = !found && test(node) ? node : found; });
  return found;
}

bool is_reduced(const Expr& node) { return node->op == Op::reduced; }

Expr with_reduced(const Expr& expr, const Expr& value) {
  return rewrite(expr, [&](const Expr& node) { return is_reduced(node) ? value : node; });
}

Expr without_casts(Expr expr) {
  while (expr->op == Op::cast && is_float(expr->args[0]->type)) expr = Expr(expr->args[0]);
  return expr;
}

// Spells out, over the axes of the second product, the kernels that one of its factors comes from.
class Matcher {
 public:
  Matcher(const Definition& definition, int id)
      : definition_(definition), kernel_(definition.kernels[id]) {
    form_ = {.axes = kernel_.axes, .key = static_cast<int>(kernel_.axes.size()) - 1, .kernel = id};
    form_.store = kernel_.store;
  }

  std::optional<AttentionForm> match(const Expr& weight, const Expr& value) && {
    const Expr spelled = expand(weight);
    if (!dot_) return std::nullopt;
    result_ = with_reduced(kernel_.epilogue, stand_in(kSum));
    form_.score = cast(DType::f32, spelled);
    if (const Expr power = find(spelled, [&](const Expr& node) { return is_power(node); })) {
      const Expr factor = row_factor(spelled, power);
      if (!factor) return std::nullopt;
      form_.has_softmax = true;
      form_.score = power->args[0]->args[0];
      result_ =
          with_row_values(expand(with_reduced(kernel_.epilogue, stand_in(kSum) * factor)), power);
    }
    const bool keys_first = uses(dot_factors_[0], form_.key);
    form_.k = dot_factors_[keys_first ? 0 : 1];
    form_.q = dot_factors_[keys_first ? 1 : 0];
    form_.v = value;
    form_.rounds_weights = weight->type == value->type && byte_size(value->type) == 2;
    if (failed_ || uses(form_.q, form_.key) || !uses(value, form_.key) ||
        is_known_at_load(definition_, form_.k) || is_known_at_load(definition_, value) ||
        !replaces_products()) {
      return std::nullopt;
    }
    split_axes();
    classify_axes();
    take_out_existence();
    form_.finish = [result = result_](const Expr& largest, const Expr& total, const Expr& sum) {
      return rewrite(result, [&](const Expr& node) {
        const int id = node->buffer;
        return id == kLargest ? largest : id == kTotal ? total : id == kSum ? sum : node;
      });
    };
    return std::move(form_);
  }

 private:
  // The kernel that computes what `node` reads, if its axes are that tensor's.
  const Kernel* writer_of(const Expr& node) const {
    const auto writer = std::ranges::find(definition_.kernels, node->buffer, &Kernel::output);
    if (node->op != Op::read || writer == definition_.kernels.end()) return nullptr;
    for (int axis = 0; axis < writer->store.size(); ++axis) {
      if (writer->store[axis] != writer->variable(axis)) return nullptr;
    }
    return &*writer;
  }

  static Substitution point_of(const Expr& node) {
    Substitution at;
    for (const Index& index : node->indices) at.emplace(at.size(), index);
    return at;
  }

  // Replaces reads of elementwise results, and of the first product, by how they are computed.
  Expr expand(const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      const Kernel* writer = writer_of(node);
      if (!writer || (writer->body && !uses(node, form_.key))) return node;
      if (++expansions_ > kMostExpansions || (writer->body && !take_as_dot(*writer, node))) {
        failed_ = true;
        return node;
      }
      return expand(substitute(writer->epilogue, point_of(node)));
    });
  }

  // A user may spell the same product out several times.
  bool take_as_dot(const Kernel& product, const Expr& node) {
    if (operands_of(product).empty() || product.body->op != Op::mul ||
        product.body->type != DType::f32) {
      return false;
    }
    Substitution at = point_of(node);
    form_.axes.resize(kernel_.axes.size());
    for (int axis = static_cast<int>(at.size()); axis < product.axes.size(); ++axis) {
      form_.axes.push_back(product.axes[axis]);
      at[axis] = form_.variable(static_cast<int>(form_.axes.size()) - 1);
    }
    const Expr dot = substitute(product.body, at);
    if (dot_ && text_of(dot) != text_of(dot_)) return false;
    dot_ = dot;
    dot_factors_.clear();
    for (const Expr& factor : operands_of(product)) dot_factors_.push_back(substitute(factor, at));
    products_.insert(product.output);
    return true;
  }

  // Whether `node` reads a reduction of `term` over the keys.
  bool reduces(const Expr& node, Reducer reducer, const Expr& term) {
    const Kernel* writer = writer_of(node);
    if (!writer || writer->reducer != reducer || uses(node, form_.key) ||
        writer->axes.size() != node->indices.size() + 1 ||
        writer->axes.back().extent != form_.axes[form_.key].extent) {
      return false;
    }
    Substitution at = point_of(node);
    at.emplace(at.size(), form_.variable(form_.key));
    return text_of(expand(substitute(writer->body, at))) == text_of(term);
  }

  // Whether it is exp(score - the largest score). That may give way to 0 where it is -inf.
  bool is_power(const Expr& node) {
    if (node->op != Op::exp || node->args[0]->op != Op::sub) return false;
    Expr shift = node->args[0]->args[1];
    const Expr largest = find(shift, [](const Expr& part) { return part->op == Op::read; });
    if (!largest || !reduces(largest, Reducer::max, node->args[0]->args[0])) return false;
    shift = rewrite(shift, [&](const Expr& part) {
      return part->buffer == largest->buffer && part->indices == largest->indices
                 ? with_reduced(writer_of(part)->epilogue, stand_in(kLargest))
                 : part;
    });
    const Expr plain = stand_in(kLargest);
    const Expr is_empty = binary(Op::equal, plain, number(-HUGE_VAL));
    const bool spares_empty = text_of(shift) == text_of(select(is_empty, number(0), plain));
    // The total is 0 just where the weights as spelled are NaN, or where they are all 0.
    Expr is_nan = binary(Op::equal, stand_in(kTotal), number(0));
    if (spares_empty) is_nan = binary(Op::logical_and, is_nan, unary(Op::logical_not, is_empty));
    unit_ = select(is_nan, number(NAN), number(1));
    return spares_empty || text_of(shift) == text_of(plain);
  }

  // What multiplies `power` in the weight; null unless that is the same for every key.
  Expr row_factor(const Expr& weight, const Expr& power) const {
    const Expr node = without_casts(weight);
    const std::vector<Expr>& args = node->args;
    const auto is_fixed = [&](const Expr& part) {
      return !uses(part, form_.key) && !find(part, is_reduced);
    };
    if (is_constant(node, 0)) return number(0);
    if (node->op == Op::exp) return text_of(node) == text_of(power) ? unit_ : nullptr;
    if (node->op == Op::mul || node->op == Op::div) {
      const int fixed = node->op == Op::mul && is_fixed(args[0]) ? 0 : 1;
      const Expr rest = is_fixed(args[fixed]) ? row_factor(args[1 - fixed], power) : nullptr;
      return rest ? binary(node->op, rest, args[fixed]) : nullptr;
    }
    if (node->op != Op::select) return nullptr;
    const Expr if_true = row_factor(args[1], power);
    const Expr if_false = row_factor(args[2], power);
    if (!if_true || !if_false) return nullptr;
    if (is_fixed(args[0])) return select(args[0], if_true, if_false);
    // A softmax is NaN for all of a row's keys or for none.
    const bool clears_nan =
        args[0]->op == Op::is_nan && is_constant(if_true, 0) &&
        text_of(without_casts(args[0]->args[0])) == text_of(without_casts(args[2]));
    return clears_nan ? select(unary(Op::is_nan, if_false), if_true, if_false) : nullptr;
  }

  // Puts the stand-ins in the place of the softmax's own two reductions.
  Expr with_row_values(const Expr& expr, const Expr& power) {
    return rewrite(expr, [&](const Expr& node) {
      const Expr value = reduces(node, Reducer::max, form_.score) ? stand_in(kLargest)
                         : reduces(node, Reducer::sum, power)     ? stand_in(kTotal) * unit_
                                                                  : nullptr;
      if (!value) return node;
      const Expr epilogue = substitute(writer_of(node)->epilogue, point_of(node));
      return with_row_values(expand(with_reduced(epilogue, value)), power);
    });
  }

  // Whether nothing else needs the first product.
  bool replaces_products() {
    std::set<int> needed;
    const auto need = [&](const Expr& node) { needed.insert(node->buffer); };
    for (const Expr& part : {dot_, form_.v, form_.score, result_}) visit(part, need);
    for (int id = static_cast<int>(definition_.kernels.size()); id-- > 0;) {
      const Kernel& kernel = definition_.kernels[id];
      if (id == form_.kernel) continue;
      if (definition_.buffers[kernel.output].role == Role::output ||
          needed.contains(kernel.output)) {
        visit_kernel(kernel, need);
      }
    }
    return std::ranges::none_of(products_, [&](int buffer) { return needed.contains(buffer); });
  }

  // An axis that an operand divides, as grouped heads do, becomes two.
  void split_axes() {
    std::map<int, Size> divisors;
    for (const Expr& part : {form_.k, form_.v, form_.q, form_.score}) {
      visit(part, [&](const Expr& node) {
        for (const Index& index : node->indices) {
          for (const auto& [atom, coefficient] : index.terms()) {
            const int axis = atom.operand ? atom.operand->terms()[0].atom.variable : -1;
            if (axis >= 0 && axis < form_.key && *atom.operand == form_.variable(axis) &&
                form_.axes[axis].extent.over(atom.size)) {
              divisors.try_emplace(axis, atom.size);
            }
          }
        }
      });
    }
    for (int axis = form_.key + 1; axis < form_.axes.size(); ++axis) form_.depth.push_back(axis);
    Substitution split;
    for (int axis = 0; axis < form_.key; ++axis) {
      spatial_.push_back(axis);
      if (!divisors.contains(axis)) continue;
      spatial_.push_back(static_cast<int>(form_.axes.size()));
      form_.axes.push_back({form_.axes[axis].name + "_member", divisors[axis]});
      form_.axes[axis].extent = *form_.axes[axis].extent.over(divisors[axis]);
      split[axis] = form_.variable(axis) * divisors[axis] + form_.variable(spatial_.back());
    }
    for (Expr* part : {&form_.q, &form_.k, &form_.v, &form_.score, &result_})
      *part = substitute(*part, split);
    for (Index& index : form_.store) index = index.substitute(split);
  }

  void classify_axes() {
    for (const int axis : spatial_) {
      if (form_.axes[axis].extent == 1) continue;
      const bool in_scores = uses(form_.q, axis) || uses(form_.k, axis) || uses(form_.score, axis);
      const bool in_keys = uses(form_.k, axis) || uses(form_.v, axis);
      (!in_scores ? form_.columns : in_keys ? form_.batch : form_.queries).push_back(axis);
    }
    if (form_.queries.empty()) {
      form_.queries = {static_cast<int>(form_.axes.size())};
      form_.axes.push_back({"query"});
    }
  }

  void take_out_existence() {
    const auto gives = [](const Expr& node, double otherwise) {
      return node->op == Op::select && is_constant(node->args[2], otherwise);
    };
    if (!gives(form_.v, 0) || !gives(form_.score, form_.has_softmax ? -HUGE_VAL : 0) ||
        text_of(form_.v->args[0]) != text_of(form_.score->args[0])) {
      return;
    }
    form_.exists = form_.v->args[0];
    form_.v = Expr(form_.v->args[1]);
    form_.score = Expr(form_.score->args[1]);
  }

  const Definition& definition_;
  const Kernel& kernel_;
  AttentionForm form_;
  Expr dot_;
  std::vector<Expr> dot_factors_;
  // The buffers of the kernels that compute `dot_`.
  std::set<int> products_;
  // 1, or NaN in a row whose weights are.
  Expr unit_;
  Expr result_;
  std::vector<int> spatial_;
  int expansions_ = 0;
  bool failed_ = false;
};

}  // namespace

Kernel with_scales_outside(Kernel kernel) {
  const auto is_scale = [&](const Expr& factor) {
    for (int axis = 0; axis < kernel.axes.size(); ++axis) {
      if (kernel.axes[axis].reduces && uses(factor, axis)) return false;
    }
    return true;
  };
  while (kernel.reducer == Reducer::sum && kernel.body->type == DType::f32) {
    const Expr term = kernel.body;
    if ((term->op != Op::mul && term->op != Op::div) || term->args[0]->op != Op::mul ||
        !is_scale(term->args[1])) {
      break;
    }
    kernel.body = term->args[0];
    kernel.epilogue =
        with_reduced(kernel.epilogue, binary(term->op, reduced(DType::f32), term->args[1]));
  }
  return kernel;
}

std::optional<AttentionForm> match_attention(Definition definition) {
  for (Kernel& kernel : definition.kernels) kernel = with_scales_outside(std::move(kernel));
  for (int id = 1; id < definition.kernels.size(); ++id) {
    const Kernel& kernel = definition.kernels[id];
    const std::vector<Expr> factors = operands_of(kernel);
    if (factors.empty() || kernel.body->op != Op::mul || kernel.body->type != DType::f32 ||
        std::ranges::count(kernel.axes, true, &Axis::reduces) != 1) {
      continue;
    }
    for (const int weight : {0, 1}) {
      if (auto form = Matcher(definition, id).match(factors[weight], factors[1 - weight]))
        return form;
    }
  }
  return std::nullopt;
}

}  // namespace opsmith
