#include "compiler/ir/overwrite.h"

#include <algorithm>

#include "compiler/ir/substitution.h"

namespace opsmith {
namespace {

constexpr int kMostExpansions = 64;

std::optional<Index> as_index(const Expr& node) {
  if (node->op == Op::index) return node->indices[0];
  if (node->op == Op::constant && !is_float(node->type)) return Index(node->integer);
  if (node->op == Op::cast && node->type == DType::i64) return as_index(node->args[0]);
  return std::nullopt;
}

// The operands that the epilogue may choose as its value, at the point that it writes.
void add_choices(const Definition& definition, const Kernel& kernel, const Expr& node,
                 std::vector<int>& found) {
  const std::vector<Expr>& args = node->args;
  if (node->op == Op::gather) add_choices(definition, kernel, args[0], found);
  if (node->op == Op::select || node->op == Op::guard) {
    for (const Expr& arm : {args[args.size() - 2], args.back()})
      add_choices(definition, kernel, arm, found);
  }
  if (node->op != Op::read || node == kernel.epilogue) return;
  const Buffer& buffer = definition.buffers[node->buffer];
  if (buffer.role == Role::input && buffer.type == definition.buffers[kernel.output].type)
    found.push_back(node->buffer);
}

class Finder {
 public:
  Finder(const Definition& definition, int kept)
      : definition_(definition),
        kernel_(definition.kernels.back()),
        shape_(definition.buffers[kept].type.shape),
        found_{.kept = kept} {}

  std::optional<Overwrite> find() && {
    if (!is_run() && !is_one_step() && !is_lookup()) return std::nullopt;
    found_.position = from_operands(found_.position);
    found_.value = from_operands(found_.value);
    return failed_ ? std::nullopt : std::optional(std::move(found_));
  }

 private:
  bool is_kept(const Expr& node) const {
    return node->op == Op::read && node->buffer == found_.kept;
  }

  // The axis whose step `node` is, or -1.
  int axis_of(const Expr& node) const {
    const auto own = std::ranges::find(kernel_.store, as_index(node).value_or(-1));
    return own == kernel_.store.end() || own->is_constant() ? -1 : own - kernel_.store.begin();
  }

  // Gives the axes from `first` on the digits of the column.
  Substitution columns_from(size_t first) {
    const Shape rest(shape_.begin() + first, shape_.end());
    found_.columns = element_count(rest);
    Substitution at;
    for (const Index& index : unflatten(Index::variable(Overwrite::kColumn, found_.columns), rest))
      at.emplace(first + at.size(), index);
    return at;
  }

  void set_store(const Substitution& at) {
    for (const Index& index : kernel_.store) found_.store.push_back(index.substitute(at));
  }

  // `count` steps of `axis` change, from `start` on. Returns the point, with the step among those
  // as the value of `axis`, and with the slot as that.
  std::pair<Substitution, Substitution> change_steps(int axis, const Expr& start,
                                                     const Size& count) {
    Shape rows = shape_;
    rows[axis] = count;
    while (rows.size() > axis + 1 && !uses(start, static_cast<int>(rows.size()) - 1))
      rows.pop_back();
    found_.rows = element_count(rows);
    found_.slots = shape_[axis];
    Substitution at = columns_from(rows.size());
    for (int id = 0;
         const Index& index : unflatten(Index::variable(Overwrite::kRow, found_.rows), rows))
      at[id++] = index;
    found_.position = substitute(start, at) + index_value(start->type, at[axis]);
    Substitution in_result = at;
    in_result[axis] = Index::variable(Overwrite::kSlot, found_.slots);
    set_store(in_result);
    return {at, in_result};
  }

  // update[.., step - start, ..] where that exists. The difference may wrap around the axis.
  bool is_run() {
    const Expr& top = kernel_.epilogue;
    if (top->op != Op::gather || !is_kept(top->args[0])) return false;
    const auto is_data = [](const Expr& arg) { return !as_index(arg); };
    const auto moved = std::find_if(top->args.begin() + 1, top->args.end(), is_data);
    if (moved == top->args.end() || std::any_of(moved + 1, top->args.end(), is_data)) return false;
    const bool wraps = (*moved)->op == Op::mod;
    const Expr& distance = wraps ? (*moved)->args[0] : *moved;
    const int axis = distance->op == Op::sub ? axis_of(distance->args[0]) : -1;
    if (axis < 0 || uses(distance->args[1], axis)) return false;
    const Expr& start = distance->args[1];
    const Size count = definition_.buffers[top->buffer].type.shape[moved - top->args.begin() - 1];
    const auto is_reduced = [&](const Expr& node) {
      return node->op == Op::mod && as_index(node->args[1]) == Index(shape_[axis]);
    };
    // A start that is reduced too cannot make the difference overflow.
    if (wraps && !(is_reduced(*moved) && is_reduced(start) && is_at_most(count, shape_[axis])))
      return false;
    std::vector<Index> source;
    for (auto arg = top->args.begin() + 1; arg != top->args.end(); ++arg) {
      if (arg != moved && uses(*arg, axis)) return false;
      source.push_back(arg == moved ? Index::variable(axis, count) : *as_index(*arg));
    }
    const Expr value = definition_.read_or(top->buffer, source, top->args[0]);
    found_.value = substitute(value, change_steps(axis, start, count).first);
    if (wraps) found_.position = binary(Op::mod, found_.position, start->args[1]);
    return true;
  }

  // select(step == position, value, kept)
  bool is_one_step() {
    const std::vector<Expr>& args = kernel_.epilogue->args;
    if (kernel_.epilogue->op != Op::select || args[0]->op != Op::equal || !is_kept(args[2]))
      return false;
    for (const int side : {0, 1}) {
      const int axis = axis_of(args[0]->args[side]);
      const Expr& position = args[0]->args[1 - side];
      const bool is_whole = position->type == DType::i32 || position->type == DType::i64;
      if (axis < 0 || !is_whole || uses(position, axis)) continue;
      found_.value = substitute(args[1], change_steps(axis, position, 1).second);
      return true;
    }
    return false;
  }

  // The target of the update that a kernel tries, if it finds the last for each slot, or else -1:
  //   max(update) select(target == slot, update, -1)
  static Expr target_of(const Kernel& search) {
    if (search.reducer != Reducer::max || search.epilogue->op != Op::reduced ||
        search.axes.size() != 3 || search.store.size() != 2 || search.axes[0].extent != 1 ||
        search.body->op != Op::select || search.body->type != DType::i32) {
      return nullptr;
    }
    const std::vector<Expr>& args = search.body->args;
    const bool fits = args[0]->op == Op::equal && args[0]->args[0]->type == DType::i32 &&
                      as_index(args[0]->args[1]) == search.variable(1) &&
                      !uses(args[0]->args[0], 1) && as_index(args[1]) == search.variable(2) &&
                      is_constant(args[2], -1);
    return fits ? args[0]->args[0] : nullptr;
  }

  // select(last < 0, kept, value), where `last` is from such a search and slots are the first axes.
  bool is_lookup() {
    const std::vector<Expr>& args = kernel_.epilogue->args;
    if (kernel_.epilogue->op != Op::select || args[0]->op != Op::less ||
        !is_constant(args[0]->args[1], 0) || !is_kept(args[1])) {
      return false;
    }
    const Expr& last = args[0]->args[0];
    const Kernel* search = writer_of(last);
    const Expr target = search ? target_of(*search) : nullptr;
    if (!target) return false;
    Shape slots = shape_;
    std::vector<Index> slot = kernel_.store;
    while (flatten(slot, slots) != last->indices[1]) {
      if (slots.empty()) return false;
      slots.pop_back();
      slot.pop_back();
    }
    found_.rows = search->axes[2].extent;
    found_.slots = element_count(slots);
    found_.collides = true;
    const Index row = Index::variable(Overwrite::kRow, found_.rows);
    found_.position = substitute(target, {{2, row}});
    Substitution at = columns_from(slots.size());
    for (int id = 0;
         const Index& index : unflatten(Index::variable(Overwrite::kSlot, found_.slots), slots))
      at[id++] = index;
    set_store(at);
    const Expr searched = substitute(last, at);
    found_.value = rewrite(substitute(args[2], at), [&](const Expr& node) {
      const bool is_last = node->buffer == last->buffer && node->indices == searched->indices;
      return is_last ? index_value(DType::i32, row) : node;
    });
    return true;
  }

  const Kernel* writer_of(const Expr& node) const {
    const auto writer = std::ranges::find(definition_.kernels, node->buffer, &Kernel::output);
    return node->op != Op::read || writer == definition_.kernels.end() ? nullptr : &*writer;
  }

  // A gather at plain indices is a read.
  Expr without_gather(const Expr& node) const {
    if (node->op != Op::gather) return node;
    std::vector<Index> point;
    for (auto arg = node->args.begin() + 1; arg != node->args.end(); ++arg) {
      const std::optional<Index> index = as_index(*arg);
      if (!index) return node;
      point.push_back(*index);
    }
    return definition_.read_or(node->buffer, point, node->args[0]);
  }

  // Computes temporaries where they are read.
  Expr from_operands(const Expr& expr) {
    const Expr plain = rewrite(expr, [&](const Expr& node) { return without_gather(node); });
    return rewrite(plain, [&](const Expr& node) {
      if (node->buffer < 0) return node;
      const Role role = definition_.buffers[node->buffer].role;
      if (node->buffer != found_.kept && (role == Role::input || role == Role::constant))
        return node;
      const Kernel* writer = writer_of(node);
      failed_ = failed_ || !writer || writer->body || ++expansions_ > kMostExpansions;
      if (failed_) return node;
      Substitution at;
      for (const Index& index : node->indices) at.emplace(at.size(), index);
      return from_operands(substitute(writer->epilogue, at));
    });
  }

  const Definition& definition_;
  const Kernel& kernel_;
  const Shape& shape_;
  Overwrite found_;
  int expansions_ = 0;
  bool failed_ = false;
};

}  // namespace

std::optional<int> kept_operand(const Definition& definition) {
  const Kernel& last = definition.kernels.back();
  if (last.body || definition.results() != std::vector{last.output}) return std::nullopt;
  std::vector<int> choices;
  add_choices(definition, last, last.epilogue, choices);
  // Of two, the second is what a select gives unless something happens.
  for (auto buffer = choices.rbegin(); buffer != choices.rend(); ++buffer) {
    const auto stays_put = [&](const Kernel& kernel) {
      const BufferAccess access = access_of(definition, kernel, *buffer);
      return &kernel != &last
                 ? !access.any()
                 : !access.gathered && std::ranges::count(access.distinct, last.store) ==
                                           std::ssize(access.distinct);
    };
    if (std::ranges::all_of(definition.kernels, stays_put)) return *buffer;
  }
  return std::nullopt;
}

std::optional<Overwrite> find_overwrite(const Definition& definition) {
  const std::optional<int> kept = kept_operand(definition);
  return kept ? Finder(definition, *kept).find() : std::nullopt;
}

}  // namespace opsmith
