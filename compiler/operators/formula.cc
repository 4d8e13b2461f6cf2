#include "compiler/operators/formula.h"

#include <algorithm>

#include "compiler/language/lexer.h"
#include "compiler/language/limits.h"
#include "compiler/operators/builder.h"

namespace opsmith {
namespace {

using Kind = Syntax::Kind;

class Resolver {
 public:
  Resolver(const Attributes& known, const std::function<bool(const std::string&)>& is_tensor)
      : known_(known), is_tensor_(is_tensor) {}

  Formula run(const Statement& statement) {
    formula_.axes = bind(statement.items);
    formula_.value = resolve(statement.value);
    return std::move(formula_);
  }

 private:
  const Syntax* variable_named(const std::string& name) const {
    const auto found = std::find_if(scope_.begin(), scope_.end(),
                                    [&](const Syntax& axis) { return axis.text == name; });
    return found == scope_.end() ? nullptr : &*found;
  }

  std::vector<Syntax> bind(std::vector<Syntax> axes) {
    if (axes.size() > kMaxRank) {
      fail_at(axes[kMaxRank].span, "more than {} axes, which is the limit", kMaxRank);
    }
    for (Syntax& axis : axes) {
      if (variable_named(axis.text) != nullptr) {
        fail_at(axis.span, "the index '{}' is already in use", axis.text);
      }
      const Size extent = evaluate_integer(axis.args[0], known_);
      if (extent.least() < 0 || extent.most() < 1 || extent.most() > kMaxElements) {
        fail_at(axis.span, "the extent of '{}' is {}, but must be from 1 to {}", axis.text, extent,
                kMaxElements);
      }
      axis.args[0] = {.span = axis.args[0].span, .integer = extent};
      axis.integer = variables_++;
      scope_.push_back(axis);
    }
    return axes;
  }

  Syntax resolve_read(Syntax read) {
    if (!is_tensor_(read.text)) fail_at(read.span, "there is no tensor '{}'", read.text);
    read.kind = Kind::read;
    const auto [entry, added] = slots_.try_emplace(read.text, slots_.size());
    if (added) formula_.operands.push_back(read.text);
    read.integer = entry->second;
    return read;
  }

  Syntax resolve_name(Syntax name) {
    if (const Syntax* axis = variable_named(name.text)) {
      name.integer = axis->integer;
      return name;
    }
    if (is_tensor_(name.text)) return resolve_read(std::move(name));
    if (std::optional<Syntax> number = number_named(name, known_)) return *std::move(number);
    if (std::count(closed_.begin(), closed_.end(), name.text) != 0) {
      fail_at(name.span,
              "'{}' is outside its reduction, which ends at the next + or "
              "-; put the reduction's body in parentheses",
              name.text);
    }
    fail_at(name.span, "'{}' is not an index, a tensor or a number", name.text);
  }

  Syntax resolve(Syntax syntax) {
    if (syntax.kind == Kind::name) return resolve_name(std::move(syntax));
    if (syntax.kind == Kind::reduction) {
      Syntax body = std::move(syntax.args.back());
      syntax.args.pop_back();
      const size_t outer = scope_.size();
      syntax.args = bind(std::move(syntax.args));
      syntax.args.push_back(resolve(std::move(body)));
      for (; scope_.size() > outer; scope_.pop_back()) closed_.push_back(scope_.back().text);
      return syntax;
    }
    if (syntax.kind >= Kind::string && syntax.kind <= Kind::keyword) {
      fail_at(syntax.span, "this has no meaning in index notation");
    }
    if (syntax.kind == Kind::read) syntax = resolve_read(std::move(syntax));
    for (Syntax& arg : syntax.args) arg = resolve(std::move(arg));
    return fold(std::move(syntax));
  }

  const Attributes& known_;
  const std::function<bool(const std::string&)>& is_tensor_;
  Formula formula_;
  std::map<std::string, int64_t> slots_;
  std::vector<Syntax> scope_;
  std::vector<std::string> closed_;
  int variables_ = 0;
};

class Printer {
 public:
  Printer(const std::vector<std::string>& operands, bool canonical)
      : operands_(operands), canonical_(canonical) {}

  std::string axes(const std::vector<Syntax>& items, char letter) {
    std::vector<std::string> texts;
    for (const Syntax& axis : items) {
      if (axis.kind != Kind::labelled) break;
      std::string& name = variables_[axis.integer];
      name = canonical_ ? letter + std::to_string(counts_[letter]++) : spelled(axis.text);
      texts.push_back(fmt::format("{}:{}", name, axis.args[0].integer));
    }
    return joined(texts);
  }

  // In parentheses if it binds less tightly than `level`.
  std::string print(const Syntax& syntax, int level = 0) {
    const std::string text = bare(syntax);
    return binding_of(syntax) < level ? "(" + text + ")" : text;
  }

 private:
  static int binding_of(const Syntax& syntax) {
    if (syntax.kind == Kind::infix) return precedence_of(syntax.text);
    if (syntax.kind == Kind::reduction || syntax.kind == Kind::otherwise) return 0;
    return syntax.kind == Kind::prefix && syntax.text == "not" ? kNotPrecedence : kUnaryPrecedence;
  }

  std::string list(const std::vector<Syntax>& items) {
    std::vector<std::string> texts;
    for (const Syntax& item : items) texts.push_back(print(item));
    return joined(texts);
  }

  std::string bare(const Syntax& syntax) {
    const std::vector<Syntax>& args = syntax.args;
    switch (syntax.kind) {
      case Kind::integer:
        return syntax.integer.varies() ? fmt::format("({})", syntax.integer)
                                       : to_string(syntax.integer);
      case Kind::real:
        return real_text(syntax.real);
      case Kind::name:
        return variables_.at(syntax.integer);
      case Kind::read:
        return operands_[syntax.integer] + "[" + list(args) + "]";
      case Kind::call:
        return syntax.text + "(" + list(args) + ")";
      case Kind::prefix:
        return (syntax.text == "not" ? "not " : syntax.text) + print(args[0], binding_of(syntax));
      case Kind::reduction: {
        const std::string head = syntax.text + "(" + axes(args, 'k') + ") ";
        return head + print(args.back(), kProductPrecedence);
      }
      default: {
        const bool infix = syntax.kind == Kind::infix;
        const std::string left = print(args[0], binding_of(syntax));
        return fmt::format("{} {} {}", left, infix ? syntax.text : "else",
                           print(args[1], infix ? binding_of(syntax) + 1 : kUnaryPrecedence));
      }
    }
  }

  const std::vector<std::string>& operands_;
  bool canonical_;
  std::map<int64_t, std::string> variables_;
  std::map<char, int> counts_;
};

void edit_reads(Syntax& syntax, const std::function<void(Syntax&)>& edit) {
  for (Syntax& arg : syntax.args) edit_reads(arg, edit);
  if (syntax.kind == Kind::read) edit(syntax);
}

}  // namespace

Formula resolve_formula(const Statement& statement, const Attributes& known,
                        const std::function<bool(const std::string&)>& is_tensor) {
  return Resolver(known, is_tensor).run(statement);
}

std::string to_string(const Formula& formula, const std::vector<std::string>& operands,
                      bool canonical) {
  Printer printer(operands, canonical);
  const std::string head = "[" + printer.axes(formula.axes, 'i') + "] = ";
  return head + printer.print(formula.value);
}

void transpose_operand(Formula& formula, int operand, const Shape& order) {
  edit_reads(formula.value, [&](Syntax& read) {
    if (read.integer == operand) read.args = permuted(read.args, order);
  });
}

Formula merge_operands(Formula formula, const std::vector<int>& slots) {
  edit_reads(formula.value, [&](Syntax& read) { read.integer = slots[read.integer]; });
  std::vector<std::string> names;
  for (size_t operand = 0; operand < slots.size(); ++operand) {
    if (slots[operand] == names.size()) names.push_back(formula.operands[operand]);
  }
  formula.operands = std::move(names);
  return formula;
}

void transpose_result(Formula& formula, const Shape& order) {
  formula.axes = permuted(formula.axes, order);
}

}  // namespace opsmith
