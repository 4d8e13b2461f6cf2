// Attention in a form whose kernels can all run inside one loop over blocks of keys. `rows` are the
// batch axes, the part of the keys if they are split, and the query axes:
//   scores    rows, key; sums over the depth
//   largest   rows; over the keys              these three only with a softmax;
//   weights   rows, key                        see OnlineSoftmax
//   total     rows; over the keys
//   sums      rows, columns; over the keys
// Before them come the kernels that find masked keys, and after them those that combine the parts
// and give the result. Whatever depends on extents is a parameter, so that a range has the same
// kernels as each sample of it.
#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "compiler/algorithms/algorithm.h"
#include "compiler/algorithms/attention_form.h"
#include "compiler/base/arithmetic.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/substitution.h"

namespace opsmith {
namespace {

using AxisList = std::vector<int>;

// A key is dead if it would be for any product up to this size.
constexpr double kTameProduct = 0x1p24;
// A score this far below its row's largest has no weight in f32.
constexpr double kDeadGap = 110;
// Looking for dead keys reads the operands once more, which fewer queries would not repay.
constexpr int64_t kLeastQueriesToSkip = 32;
// A mask that changes from call to call is worth a pass of its own if this many heads share it.
constexpr int64_t kLeastMaskReuse = 4;

Expr number(double value) { return constant(DType::f32, value); }

AxisList operator+(AxisList a, const AxisList& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

// At most.
int64_t points_in(const AttentionForm& form, const AxisList& axes) {
  int64_t points = 1;
  for (const int axis : axes) points *= form.axes[axis].extent.most();
  return points;
}

AxisList used_by(const Expr& expr, AxisList axes) {
  std::erase_if(axes, [&](int axis) { return !uses(expr, axis); });
  return axes;
}

// Whether a pass over it costs little beside the attention.
bool is_cheap(const Definition& definition, const AttentionForm& form, const Expr& mask) {
  const AxisList rows = form.batch + form.queries;
  return is_known_at_load(definition, mask) ||
         points_in(form, used_by(mask, rows)) * kLeastMaskReuse <= points_in(form, rows);
}

bool is_mask(const Expr& node, int query, int key) {
  return node->op == Op::read && uses(node, key) && uses(node, query);
}

bool has_dot(const Expr& expr) {
  return any_node(expr, [](const Expr& node) { return node->op == Op::reduced; });
}

bool is_positive(const Expr& expr) {
  return expr->op == Op::exp || (expr->op == Op::constant && expr->real > 0) ||
         (expr->op == Op::add && std::ranges::all_of(expr->args, is_positive));
}

// Whether, at each point, the score only rises or only falls with the product.
bool is_monotonic(const Expr& expr) {
  const std::vector<Expr>& args = expr->args;
  const auto varying = std::ranges::count_if(args, has_dot);
  if (varying == 0) return true;
  if (!std::ranges::all_of(args, is_monotonic)) return false;
  if (expr->op == Op::select) return !has_dot(args[0]);
  if (expr->op == Op::guard) return true;
  if (expr->op == Op::div && has_dot(args[1])) return varying == 1 && is_positive(args[1]);
  constexpr Op kKeepOrder[] = {Op::cast, Op::neg, Op::exp, Op::tanh, Op::erf, Op::add,
                               Op::sub,  Op::mul, Op::div, Op::min,  Op::max};
  return varying == 1 && is_float(expr->type) && std::ranges::count(kKeepOrder, expr->op) != 0;
}

Expr index(const Index& value) { return index_value(DType::i32, value); }

// Narrows the range to what the comparisons in `condition` leave of its axis.
void narrow_by(const Expr& condition, const Index& step, LiveRange& range) {
  const std::vector<Expr>& args = condition->args;
  if (condition->op == Op::logical_and) {
    for (const Expr& arg : args) narrow_by(arg, step, range);
  }
  if (condition->op != Op::less && condition->op != Op::less_equal) return;
  const auto is_step = [&](int side) {
    return args[side]->op == Op::index && args[side]->type == DType::i32 &&
           args[side]->indices[0] == step && !uses(args[1 - side], range.axis);
  };
  const auto after = [&](const Expr& limit) {
    return binary(Op::min, limit, range.end - index(1)) + index(1);
  };
  const bool strict = condition->op == Op::less;
  if (is_step(0)) range.end = strict ? binary(Op::min, range.end, args[1]) : after(args[1]);
  if (is_step(1)) range.begin = binary(Op::max, range.begin, strict ? after(args[0]) : args[0]);
}

// `value` at a step of `axis` that depends on data, and zero outside its tensor. Null unless it is
// a read that is linear in the axis.
Expr gathered_at(const Expr& value, int axis, const Expr& step) {
  if (value->op != Op::read) return nullptr;
  std::vector<Expr> point;
  for (const Index& position : value->indices) {
    const std::optional<Size> stride = position.stride(axis);
    if (!stride) return nullptr;
    point.push_back(index(position.substitute({{axis, 0}})));
    if (*stride != 0) point.back() = point.back() + step * index(*stride);
  }
  return gather(value->buffer, point, constant(value->type, 0));
}

class AttentionBuilder {
 public:
  AttentionBuilder(const Definition& definition, AttentionForm form, const Parameters& parameters)
      : definition_(definition),
        form_(std::move(form)),
        result_{definition.buffers},
        parts_(parameters.at("parts")),
        transposed_(parameters.at("transposed") != 0),
        narrow_(parameters.at("narrow") != 0),
        skips_(parameters.at("skips") != 0),
        turns_masks_(parameters.at("turns_masks") != 0),
        copies_parts_(parameters.at("copies_parts") != 0) {
    const auto innermost = form_.queries.begin() + parameters.at("query_axis");
    std::rotate(innermost, innermost + 1, form_.queries.end());
  }

  Definition build() && {
    for (int id = 0; id < definition_.kernels.size(); ++id) {
      if (id == form_.kernel) {
        add_kernels();
      } else {
        result_.kernels.push_back(definition_.kernels[id]);
      }
    }
    return std::move(result_);
  }

 private:
  Kernel kernel_over(const AxisList& spatial, const AxisList& reducing, Substitution& at) const {
    Kernel kernel;
    for (const int axis : spatial + reducing) {
      const bool reduces = kernel.axes.size() >= spatial.size();
      kernel.axes.push_back({form_.axes[axis].name, form_.axes[axis].extent, reduces});
      at[axis] = kernel.variable(static_cast<int>(kernel.axes.size()) - 1);
    }
    return kernel;
  }

  // Both add a kernel, and return its value at the form's point. `order` is that of its buffer.
  Expr reduce(const std::string& name, const AxisList& spatial, Reducer reducer,
              const AxisList& reducing, const Expr& body, Expr epilogue = nullptr,
              const std::optional<AxisList>& order = {}) {
    Substitution at;
    Kernel kernel = kernel_over(spatial, reducing, at);
    kernel.reducer = reducer;
    if (body && reducing.empty()) kernel.axes.push_back({"k", 1, true});
    if (body) kernel.body = substitute(body, at);
    kernel.epilogue = epilogue ? substitute(epilogue, at) : reduced(body->type);
    Shape shape;
    std::vector<Index> point;
    for (const int axis : order.value_or(spatial)) {
      shape.push_back(form_.axes[axis].extent);
      point.push_back(form_.variable(axis));
      kernel.store.push_back(at[axis]);
    }
    kernel.output = result_.add_buffer({name, {kernel.epilogue->type, shape}});
    if (live_) {
      kernel.live = {static_cast<int>(std::ranges::find(kernel.axes, "key", &Axis::name) -
                                      kernel.axes.begin()),
                     substitute(live_->begin, at), substitute(live_->end, at), live_->kernels};
    }
    result_.kernels.push_back(kernel);
    return result_.read(kernel.output, point);
  }
  Expr map(const std::string& name, const AxisList& spatial, const Expr& value,
           const std::optional<AxisList>& order = {}) {
    return reduce(name, spatial, Reducer::none, {}, nullptr, value, order);
  }

  // The order in memory of a tensor over `rows` and the keys.
  AxisList in_memory(AxisList rows) const {
    const bool swaps = transposed_ && !rows.empty() && rows.back() == form_.queries.back();
    rows.insert(rows.end() - (swaps ? 1 : 0), form_.key);
    return rows;
  }

  Expr largest_of(const char* name, const Expr& operand) {
    const AxisList rest = form_.queries + AxisList{form_.key} + form_.depth + form_.columns;
    return reduce(name, used_by(operand, form_.batch), Reducer::max, used_by(operand, rest),
                  unary(Op::abs, cast(DType::f32, operand)));
  }

  Expr score_at(double dot) const {
    return rewrite(form_.score,
                   [&](const Expr& node) { return node->op == Op::reduced ? number(dot) : node; });
  }

  // Finds each row's live keys. A mask that is added hides a key only while no product outweighs
  // it, so that is judged at both extremes of the product, and tested at each call. So are the
  // values: even a weight of zero passes on one that is infinite or NaN.
  void add_live_range(const AxisList& rows) {
    const double nothing = form_.has_softmax ? -HUGE_VAL : 0;
    bool can_mask = false;
    bool replaces = false;
    bool adds = false;
    visit(form_.score, [&](const Expr& node) {
      if (!uses(node, form_.key)) return;
      const bool chooses = node->op == Op::select || node->op == Op::guard;
      const auto is_nothing = [&](const Expr& arg) { return is_constant(arg, nothing); };
      replaces |= chooses && has_dot(node) && std::ranges::any_of(node->args, is_nothing);
      adds |= node->op == Op::read && is_float(node->type);
      can_mask |= chooses || node->op == Op::read;
    });
    const Expr high = score_at(kTameProduct);
    const Expr low = score_at(-kTameProduct);
    if (!can_mask || !is_monotonic(form_.score)) return;
    const AxisList own = used_by(high, rows);
    const AxisList keys = {form_.key};
    Expr is_tame = binary(Op::less, largest_of("largest_v", form_.v), number(HUGE_VAL));
    // NaN reaches every score that depends on the product at all.
    Expr is_dead = binary(Op::equal, score_at(NAN), number(nothing));
    if (adds || !replaces) {
      const auto terms = static_cast<double>(points_in(form_, form_.depth));
      const Expr q = largest_of("largest_q", form_.q);
      const Expr bound = q * largest_of("largest_k", form_.k);
      is_tame =
          binary(Op::logical_and, is_tame, binary(Op::less, bound, number(kTameProduct / terms)));
      is_dead = binary(Op::equal, unary(Op::abs, high) + unary(Op::abs, low), number(0));
      if (form_.has_softmax) {
        const Expr floor = reduce("floor", own, Reducer::max, keys, binary(Op::min, high, low));
        is_dead = binary(Op::less, binary(Op::max, high, low) - floor, number(-kDeadGap));
      }
    }
    const Expr none = index(0);
    const Expr all = index(form_.axes[form_.key].extent);
    const Index key = form_.variable(form_.key);
    const Expr begin = reduce("begin", own, Reducer::min, keys, select(is_dead, all, index(key)));
    const Expr end = reduce("end", own, Reducer::max, keys, select(is_dead, none, index(key + 1)));
    live_ = {0, select(is_tame, begin, none), select(is_tame, end, all), kernels_over_keys()};
  }

  size_t kernels_over_keys() const { return form_.has_softmax ? 5 : 2; }

  // The keys that exist. That takes no pass over all of them, so it pays for one query too.
  void add_existing_range() {
    const Index key = form_.variable(form_.key);
    live_ = {form_.key, index(0), index(form_.axes[form_.key].extent), kernels_over_keys()};
    narrow_by(form_.exists, key, *live_);
    const Expr& score = form_.score;
    if (parts_ > 1 || !skips_ || score->op != Op::select ||
        !is_constant(score->args[2], form_.has_softmax ? -HUGE_VAL : 0)) {
      return;
    }
    // A query also stops short of the last few keys, one for each query, while their values are
    // finite. So a causal mask is skipped.
    LiveRange seen = *live_;
    narrow_by(score->args[0], key, seen);
    const AxisList queries = used_by(seen.end, form_.queries);
    if (queries.size() != 1) return;
    const Expr first = live_->end - index(form_.axes[queries[0]].extent);
    const Expr recent = gathered_at(form_.v, form_.key, first + index(form_.variable(queries[0])));
    if (!recent) return;
    LiveRange existing = *std::exchange(live_, {});
    const Expr is_tame = binary(Op::less, largest_of("largest_v", recent), number(HUGE_VAL));
    existing.end = select(is_tame, binary(Op::max, seen.end, first), existing.end);
    live_ = existing;
  }

  // A mask lies along the keys, where transposed scores would have to gather it. Its copy has a
  // vector of queries for one key after another.
  Expr with_transposed_masks(const AxisList& rows) {
    constexpr int64_t kLanes = 16;
    const int last = form_.queries.back();
    const Axis queries = form_.axes[last];
    const int group = static_cast<int>(form_.axes.size());
    const int member = group + 1;
    form_.axes.push_back({"group", ceil_div(queries.extent, kLanes)});
    form_.axes.push_back({"member", kLanes});
    const Index query = form_.variable(group) * kLanes + form_.variable(member);
    const std::optional<LiveRange> live = std::exchange(live_, {});
    Expr score = rewrite(form_.score, [&](const Expr& node) {
      if (!is_mask(node, last, form_.key)) return node;
      AxisList own = used_by(node, rows);
      own.back() = group;
      const Expr entry = guard({{query, queries.extent}}, substitute(node, {{last, query}}),
                               constant(node->type, 0));
      return substitute(
          map("mask", own + AxisList{form_.key, member}, entry),
          {{group, form_.variable(last) / kLanes}, {member, form_.variable(last) % kLanes}});
    });
    live_ = live;
    return score;
  }

  // Returns the new axis. `inside` gains the condition for a key to exist.
  int split_keys(std::vector<Bound>& inside) {
    const Size keys = form_.axes[form_.key].extent;
    const Size length = form_.axes[form_.key].extent = ceil_div(keys, parts_);
    const int part = static_cast<int>(form_.axes.size());
    form_.axes.push_back({"part", parts_});
    const Index key = form_.variable(part) * length + form_.variable(form_.key);
    inside = {{key, keys}};
    form_.k = substitute(form_.k, {{form_.key, key % keys}});
    form_.v = guard(inside, substitute(form_.v, {{form_.key, key}}), constant(form_.v->type, 0));
    form_.score = guard(inside, substitute(form_.score, {{form_.key, key}}),
                        number(form_.has_softmax ? -HUGE_VAL : 0));
    if (!form_.exists) return part;
    form_.exists = substitute(form_.exists, {{form_.key, key % keys}});
    for (Expr* limit : {&live_->begin, &live_->end})
      *limit = *limit - index(form_.variable(part) * length);
    return part;
  }

  void add_kernels() {
    for (Axis& axis : form_.axes) axis.name += axis.name == "key" ? "_" : "";
    form_.axes[form_.key].name = "key";
    const AxisList keys = {form_.key};
    const AxisList whole_rows = form_.batch + form_.queries;
    std::vector<Bound> inside;
    AxisList parts;
    if (form_.exists) add_existing_range();
    if (parts_ > 1) {
      parts = {split_keys(inside)};
    } else {
      if (skips_ && !form_.exists) add_live_range(whole_rows);
      if (transposed_ && turns_masks_) form_.score = with_transposed_masks(whole_rows);
    }
    const auto if_exists = [&](const Expr& value, double otherwise) {
      return form_.exists ? select(form_.exists, value, constant(value->type, otherwise)) : value;
    };
    form_.score = if_exists(form_.score, form_.has_softmax ? -HUGE_VAL : 0);
    const AxisList rows = form_.batch + parts + form_.queries;
    const auto wide = [](const Expr& factor) { return cast(DType::f32, factor); };
    Expr weight = reduce("scores", rows + keys, Reducer::sum, form_.depth,
                         wide(form_.q) * wide(form_.k), form_.score, in_memory(rows));
    Expr largest;
    Expr total;
    if (form_.has_softmax) {
      largest = reduce("largest", rows, Reducer::max, keys, weight);
      weight =
          map("weights", rows + keys, unary(Op::exp_or_zero, weight - largest), in_memory(rows));
      total = reduce("total", rows, Reducer::sum, keys, weight);
    }
    if (narrow_) weight = cast(form_.v->type, weight);
    // Both factors vanish together, which lets a CPU skip the term.
    weight = if_exists(guard(inside, weight, constant(weight->type, 0)), 0);
    Expr sum = reduce("sums", rows + form_.columns, Reducer::sum, keys,
                      wide(weight) * wide(if_exists(form_.v, 0)));
    live_.reset();
    if (parts_ > 1 && form_.has_softmax) {
      if (copies_parts_) {
        largest = map("part_largest", rows, largest);
        total = map("part_total", rows, total);
        sum = map("part_sums", rows + form_.columns, sum);
      }
      const Expr overall = reduce("all_largest", whole_rows, Reducer::max, parts, largest);
      const Expr share =
          map("shares", whole_rows + parts, unary(Op::exp_or_zero, largest - overall));
      largest = overall;
      total = reduce("all_total", whole_rows, Reducer::sum, parts, share * total);
      sum = share * sum;
    }
    add_result(whole_rows + form_.columns, parts, largest, total, sum);
  }

  // What is the same for a whole row, such as the inverse of its total, is computed once.
  Expr with_row_values_stored(const Expr& value) {
    const auto varies = [&](const Expr& node) {
      return has_dot(node) || !used_by(node, form_.columns).empty();
    };
    return rewrite(value, [&](const Expr& node) -> Expr {
      if (node->op != Op::mul && node->op != Op::div) return node;
      const Expr& factor = node->args[1];
      if (!varies(node->args[0]) || varies(factor) || factor->args.empty()) return node;
      return binary(node->op, node->args[0], map("factor", form_.batch + form_.queries, factor));
    });
  }

  void add_result(const AxisList& spatial, const AxisList& parts, const Expr& largest,
                  const Expr& total, const Expr& sum) {
    Substitution at;
    Kernel kernel = kernel_over(spatial, parts, at);
    if (!parts.empty()) {
      kernel.reducer = Reducer::sum;
      kernel.body = substitute(sum, at);
    }
    const Expr value = form_.finish(largest, total, parts.empty() ? sum : reduced(DType::f32));
    kernel.epilogue = substitute(with_row_values_stored(value), at);
    kernel.output = definition_.kernels[form_.kernel].output;
    for (const Index& index : form_.store) kernel.store.push_back(index.substitute(at));
    result_.kernels.push_back(kernel);
  }

  const Definition& definition_;
  AttentionForm form_;
  Definition result_;
  int64_t parts_;
  // Whether the scores of one key are side by side, rather than those of one query.
  bool transposed_;
  // Whether the weights are rounded to the values' type, as tensor cores need.
  bool narrow_;
  // Whether it looks for the keys that are masked, and whether it copies masks in the scores'
  // order.
  bool skips_;
  bool turns_masks_;
  // Whether a part's results leave it as copies. A CPU runs a softmax online only in local buffers.
  bool copies_parts_;
  // What the kernels that are added get, over the form's axes.
  std::optional<LiveRange> live_;
};

std::optional<Definition> rewrite_attention(const Definition& definition,
                                            const Parameters& parameters) {
  std::optional<AttentionForm> form = match_attention(definition);
  const int64_t parts = parameters.at("parts");
  const int64_t query_axis = parameters.at("query_axis");
  if (!form || parts < 1 || parts > points_in(*form, {form->key}) || query_axis < 0 ||
      query_axis >= std::ssize(form->queries)) {
    return std::nullopt;
  }
  if (parameters.at("narrow") != 0 && !form->rounds_weights) return std::nullopt;
  return AttentionBuilder(definition, *std::move(form), parameters).build();
}

// Keys are split where the rows alone cannot keep the machine busy.
Offer::Choice parts_for(const AttentionForm& form, const Target& target) {
  constexpr int64_t kLeastKeys = 128;
  constexpr int64_t kQueriesInABlock = 64;
  const bool cpu = target.backend == Backend::cpu;
  const int64_t blocks =
      points_in(form, form.batch) * ceil_div(points_in(form, form.queries), kQueriesInABlock);
  const int64_t workers = cpu ? target.threads : target.multiprocessors;
  Offer::Choice choice{"parts", {1}, 1};
  for (int64_t parts = 2; parts <= 128 && parts * kLeastKeys <= points_in(form, {form.key}) &&
                          blocks * parts <= 8 * workers && workers > 1;
       parts *= 2) {
    // On a CPU, parts of unequal lengths would not stop at the keys that exist.
    if (cpu && form.exists && points_in(form, {form.key}) % parts != 0) break;
    choice.values.push_back(parts);
    const int64_t before = blocks * parts / 2;
    // A GPU gives many queries smaller blocks instead, which needs no second launch.
    const bool helps = cpu ? before % workers != 0 : blocks == points_in(form, form.batch);
    if (before < 4 * workers && helps) choice.preferred = parts;
  }
  return choice;
}

std::optional<Offer> offer(const Definition& definition, const Target& target) {
  const std::optional<AttentionForm> form = match_attention(definition);
  if (!form) return std::nullopt;
  const bool cpu = target.backend == Backend::cpu;
  // Of two axes of queries, the longer goes inside, and on a tie the later.
  const auto extent_of = [&](int axis) { return points_in(*form, {axis}); };
  const auto longest = std::ranges::max_element(form->queries | std::views::reverse, {}, extent_of);
  // With queries across the lanes, neither keys nor values are packed, and no row is reduced
  // across a vector.
  const int64_t queries = extent_of(*longest);
  Offer::Choice transposed{"transposed", {0}};
  if (cpu && queries > 1) transposed = {"transposed", {0, 1}, queries >= 4};
  const bool skips = points_in(*form, form->queries) >= kLeastQueriesToSkip &&
                     (form->exists || is_cheap(definition, *form, form->score));
  const bool turns_masks = !any_node(form->score, [&](const Expr& node) {
    return is_mask(node, *longest, form->key) && !is_cheap(definition, *form, node);
  });
  const auto settled = [](const char* name, int64_t value) {
    return Offer::Choice{name, {value}, value};
  };
  return Offer{
      Offer::Use::by_default,
      {parts_for(*form, target), transposed, settled("narrow", !cpu && form->rounds_weights),
       settled("query_axis", longest.base() - 1 - form->queries.begin()), settled("skips", skips),
       settled("turns_masks", turns_masks), settled("copies_parts", cpu)}};
}

}  // namespace

extern const Algorithm kAttention{
    "attention",
    {"parts", "transposed", "narrow", "query_axis", "skips", "turns_masks", "copies_parts"},
    rewrite_attention,
    offer};

}  // namespace opsmith
