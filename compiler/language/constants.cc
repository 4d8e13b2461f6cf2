#include "compiler/language/constants.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "compiler/language/lexer.h"
#include "compiler/language/limits.h"

namespace opsmith {
namespace {

using Kind = Syntax::Kind;

constexpr std::string_view kFloored = "floored";

Syntax integer_at(const Span& span, const Size& value) {
  return {.kind = Kind::integer, .span = span, .integer = value};
}

Syntax real_at(const Span& span, double value) {
  return {.kind = Kind::real, .span = span, .real = value};
}

Size fold_sizes(char op, const Size& a, const Size& b) {
  if (op != '/' && op != '%') return op == '+' ? a + b : op == '-' ? a - b : a * b;
  require(b.varies() || b > 0, "a number that varies needs a positive divisor");
  return op == '/' ? floor_div(a, b) : floor_mod(a, b);
}

Syntax fold_integers(char op, const Syntax& left, const Syntax& right, const Span& span) {
  if (left.integer.varies() || right.integer.varies()) {
    try {
      return integer_at(span, fold_sizes(op, left.integer, right.integer));
    } catch (const InputError& error) {
      fail_at(span, error.what());
    }
  }
  const __int128 a = int64_t{left.integer};
  const __int128 b = int64_t{right.integer};
  bool floored = was_floored(left) || was_floored(right);
  __int128 value = op == '+' ? a + b : op == '-' ? a - b : a * b;
  if (op == '/' || op == '%') {
    if (b == 0) fail_at(span, "division by zero");
    const __int128 remainder = (a % b + b) % b;
    value = op == '%' ? remainder : (a - remainder) / b;
    floored = floored || (op == '/' && remainder != 0);
  }
  if (value > INT64_MAX || value < -INT64_MAX) fail_at(span, "this number is out of range");
  Syntax result = integer_at(span, static_cast<int64_t>(value));
  if (floored) result.text = kFloored;
  return result;
}

// The operators are told apart by their first characters.
Syntax fold_bits(char op, const Syntax& left, const Syntax& right, const Span& span) {
  if (left.kind == Kind::real || right.kind == Kind::real)
    fail_at(span, "shifts and bitwise operators need integers");
  if (left.integer.varies() || right.integer.varies())
    fail_at(span, "shifts and bitwise operators cannot take a number that varies");
  const int64_t a = left.integer;
  const int64_t b = right.integer;
  if (op == '&' || op == '|' || op == '^')
    return integer_at(span, op == '&' ? a & b : op == '|' ? a | b : a ^ b);
  if (b < 0 || b > 62) fail_at(span, "a number can be shifted by 0 to 62 bits, not {}", b);
  if (op == '>') return integer_at(span, a >> b);
  return fold_integers('*', left, integer_at(span, int64_t{1} << b), span);
}

Syntax fold_reals(char op, double a, double b, const Span& span) {
  if (op == '%') {
    const double rest = std::fmod(a, b);
    return real_at(span, rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest);
  }
  return real_at(span, op == '+' ? a + b : op == '-' ? a - b : op == '*' ? a * b : a / b);
}

[[noreturn]] void not_a_number(const Syntax& syntax, const Attributes& known) {
  if (syntax.kind == Kind::name) {
    fail_at(syntax.span, "'{}' is not a known number here", syntax.text);
  }
  if (syntax.kind == Kind::prefix || syntax.kind == Kind::infix) {
    for (const Syntax& arg : syntax.args) {
      if (!evaluate_number(arg, known)) not_a_number(arg, known);
    }
  }
  fail_at(syntax.span, "expected a number");
}

Syntax required_number(const Syntax& syntax, const Attributes& known) {
  std::optional<Syntax> number = evaluate_number(syntax, known);
  if (!number) not_a_number(syntax, known);
  return *std::move(number);
}

template <typename T>
std::string list_text(const std::vector<T>& items) {
  std::string text;
  for (const T& item : items) text += (text.empty() ? "" : ",") + to_string(Attribute(item));
  return "[" + text + "]";
}

}  // namespace

double real_of(const Syntax& number) {
  if (number.kind == Kind::real) return number.real;
  if (number.integer.varies())
    fail_at(number.span, "this needs a fixed number, but {} varies", number.integer);
  if (was_floored(number)) {
    fail_at(number.span,
            "this division of integers floors to {}; for a fraction, "
            "write one side with a decimal point, as in 1.0 / 3",
            number.integer);
  }
  return static_cast<double>(number.integer);
}

std::optional<Syntax> number_named(const Syntax& name, const Attributes& known) {
  if (const auto found = known.find(name.text); found != known.end()) {
    if (auto* value = std::get_if<Size>(&found->second)) return integer_at(name.span, *value);
    if (auto* value = std::get_if<double>(&found->second)) return real_at(name.span, *value);
    return std::nullopt;
  }
  if (name.text == "inf") return real_at(name.span, HUGE_VAL);
  if (name.text == "nan") return real_at(name.span, NAN);
  if (name.text != "true" && name.text != "false") return std::nullopt;
  return integer_at(name.span, name.text == "true" ? 1 : 0);
}

Syntax fold(Syntax syntax) {
  const std::vector<Syntax>& args = syntax.args;
  if (!std::all_of(args.begin(), args.end(), is_number)) return syntax;
  if (syntax.kind == Kind::prefix && syntax.text == "-") {
    if (args[0].kind == Kind::real) return real_at(syntax.span, -args[0].real);
    return fold_integers('-', {}, args[0], syntax.span);
  }
  if (syntax.kind == Kind::prefix && syntax.text == "~")
    return fold_bits('^', args[0], integer_at(syntax.span, -1), syntax.span);
  if (syntax.kind != Kind::infix || precedence_of(syntax.text) < precedence_of("|")) return syntax;
  if (precedence_of(syntax.text) < precedence_of("+"))
    return fold_bits(syntax.text[0], args[0], args[1], syntax.span);
  if (args[0].kind == Kind::integer && args[1].kind == Kind::integer) {
    return fold_integers(syntax.text[0], args[0], args[1], syntax.span);
  }
  if (args[0].integer.varies() || args[1].integer.varies()) return syntax;
  return fold_reals(syntax.text[0], real_of(args[0]), real_of(args[1]), syntax.span);
}

bool was_floored(const Syntax& number) { return number.text == kFloored; }

std::optional<Syntax> evaluate_number(const Syntax& syntax, const Attributes& known) {
  if (is_number(syntax)) return syntax;
  if (syntax.kind == Kind::name) return number_named(syntax, known);
  if (syntax.kind != Kind::prefix && syntax.kind != Kind::infix) return std::nullopt;
  Syntax result{.kind = syntax.kind, .text = syntax.text, .span = syntax.span};
  for (const Syntax& arg : syntax.args) {
    std::optional<Syntax> number = evaluate_number(arg, known);
    if (!number) return std::nullopt;
    result.args.push_back(*std::move(number));
  }
  result = fold(std::move(result));
  return is_number(result) ? std::optional(result) : std::nullopt;
}

Size evaluate_integer(const Syntax& syntax, const Attributes& known) {
  const Syntax number = required_number(syntax, known);
  if (number.kind != Kind::integer) fail_at(syntax.span, "expected an integer");
  return number.integer;
}

Attribute evaluate_attribute(const Syntax& syntax, const Attributes& known) {
  if (syntax.kind == Kind::string) return syntax.text;
  if (syntax.kind == Kind::name && known.contains(syntax.text)) return known.at(syntax.text);
  if (syntax.kind == Kind::name && !number_named(syntax, known)) return syntax.text;
  if (syntax.kind != Kind::list) {
    const Syntax number = required_number(syntax, known);
    return number.kind == Kind::real ? Attribute(number.real) : Attribute(number.integer);
  }
  std::vector<Syntax> numbers;
  Shape integers;
  for (const Syntax& item : syntax.args) {
    numbers.push_back(required_number(item, known));
    if (numbers.back().kind == Kind::integer) integers.push_back(numbers.back().integer);
  }
  if (integers.size() == numbers.size()) return integers;
  std::vector<double> reals;
  for (const Syntax& number : numbers) reals.push_back(real_of(number));
  return reals;
}

Size dimension_named(const std::string& name, int64_t least, int64_t most) {
  require(0 <= least && least <= most && most <= kMaxElements,
          "the dimension '{}' has the range {}..{}; it must rise, from 0 or more to at most {}",
          name, least, most, kMaxElements);
  return Size(Dimension{name, least, most, spelled(name)});
}

Size evaluate_size(const std::string& place, const std::string& text, const NamedSizes& known) {
  const SourceFile file = parse_source(place, text);
  if (file.statements.size() != 1 || file.statements[0].kind != Statement::Kind::expression)
    fail_at(file.end, "expected arithmetic on dimensions, such as past + T");
  return evaluate_integer(file.statements[0].value, {known.begin(), known.end()});
}

std::string real_text(double value) {
  if (std::isnan(value)) return "nan";
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

std::string to_string(const Attribute& attribute) {
  if (auto* value = std::get_if<Size>(&attribute)) return to_string(*value);
  if (auto* value = std::get_if<double>(&attribute)) return real_text(*value);
  if (auto* value = std::get_if<Shape>(&attribute)) return list_text(*value);
  if (auto* value = std::get_if<std::vector<double>>(&attribute)) return list_text(*value);
  return spelled(std::get<std::string>(attribute));
}

}  // namespace opsmith
