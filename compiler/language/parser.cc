#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "compiler/base/types.h"
#include "compiler/language/lexer.h"
#include "compiler/language/limits.h"
#include "compiler/language/syntax.h"

namespace opsmith {
namespace {

using Kind = Syntax::Kind;

bool orders(std::string_view infix) {
  return infix == "<" || infix == "<=" || infix == ">" || infix == ">=";
}

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  SourceFile file() {
    SourceFile parsed{statements(false), peek().span};
    if (peek().kind != Token::Kind::end) expected("a statement");
    return parsed;
  }

 private:
  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  const Token& take() { return tokens_[next_++]; }
  bool at(std::string_view text, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::symbol || token.kind == Token::Kind::word) &&
           token.text == text;
  }
  bool at_name(size_t ahead = 0) const {
    if (peek(ahead).kind != Token::Kind::word) return peek(ahead).kind == Token::Kind::quoted;
    return !at("else", ahead) && !at("not", ahead) && precedence_of(peek(ahead).text) == 0;
  }
  bool at_type(size_t ahead = 0) const {
    return peek(ahead).kind == Token::Kind::word && parse_dtype(peek(ahead).text) &&
           at("[", ahead + 1);
  }
  // Where no type is expected, this is a read of a tensor of that name.
  bool at_4_bit_type(size_t ahead = 0) const {
    return (at("i4", ahead) || at("u4", ahead)) && at("[", ahead + 1);
  }
  bool accept(std::string_view text) {
    if (!at(text)) return false;
    ++next_;
    return true;
  }
  void expect(std::string_view text) {
    if (!accept(text)) expected(fmt::format("'{}'", text));
  }

  [[noreturn]] void expected(const std::string& what) const {
    if (peek().kind != Token::Kind::end) {
      fail_at(peek().span, "expected {}, found '{}'", what, peek().text);
    }
    fail_at(tokens_[std::max<size_t>(next_, 1) - 1].span,
            "expected {} after this, but the text ends", what);
  }

  [[noreturn]] static void too_deep(const Span& span) {
    fail_at(span, "the expression is nested more than {} deep", kMaxNesting);
  }

  Span since(Span start) const {
    start.end = tokens_[next_ - 1].span.end;
    return start;
  }

  Syntax node(Kind kind, std::string text, std::vector<Syntax> args, const Span& start) const {
    Syntax made{kind, std::move(text), std::move(args), since(start)};
    for (const Syntax& arg : made.args) made.depth = std::max(made.depth, arg.depth + 1);
    if (made.depth > kMaxNesting) too_deep(start);
    return made;
  }

  // Unlike a braced list, this moves its operands.
  template <typename... Operands>
  static std::vector<Syntax> operands(Operands... each) {
    std::vector<Syntax> all;
    (all.push_back(std::move(each)), ...);
    return all;
  }

  // Items up to `close`, which may follow a last comma.
  std::vector<Syntax> items(std::string_view close, Syntax (Parser::*item)()) {
    std::vector<Syntax> found;
    while (!accept(close)) {
      found.push_back((this->*item)());
      if (!at(close) && !accept(",")) expected(fmt::format("',' or '{}'", close));
    }
    return found;
  }

  Syntax name() {
    if (!at_name()) expected("a name");
    const Token& token = take();
    return node(Kind::name, token.text, {}, token.span);
  }

  std::vector<Syntax> names() {
    std::vector<Syntax> found;
    do {
      found.push_back(name());
    } while (accept(","));
    return found;
  }

  Syntax number() {
    const Token& token = take();
    const bool hex = token.text.starts_with("0x") && token.text.size() > 2;
    const bool whole = hex || token.text.find_first_not_of("0123456789") == std::string::npos;
    Syntax made = node(whole ? Kind::integer : Kind::real, "", {}, token.span);
    const char* end = token.text.data() + token.text.size();
    int64_t integer = 0;
    const auto result =
        whole ? std::from_chars(token.text.data() + (hex ? 2 : 0), end, integer, hex ? 16 : 10)
              : std::from_chars(token.text.data(), end, made.real);
    if (result.ptr != end) fail_at(token.span, "'{}' is not a number", token.text);
    if (result.ec != std::errc()) fail_at(token.span, "this number is out of range");
    made.integer = integer;
    return made;
  }

  Syntax type(bool constant = false) {
    if (at_4_bit_type() && !constant) fail_at(peek().span, "only a const can be {}", peek().text);
    if (!at_type() && !at_4_bit_type()) {
      expected("a type such as f32[1,3,8,8] (f32, f16, bf16, i8, u8, i32, i64 or bool)");
    }
    const Token& token = take();
    take();
    return node(Kind::type, token.text, items("]", &Parser::expression), token.span);
  }

  Syntax axis() {
    const Syntax label = name();
    if (!accept(":")) expected(fmt::format("':' and the extent of {}", label.text));
    return node(Kind::labelled, label.text, operands(expression()), label.span);
  }

  // [keyword =] [label :] expression
  Syntax argument() {
    if (!at_name() || !at("=", 1)) return labelled();
    const Syntax keyword = name();
    take();
    return node(Kind::keyword, keyword.text, operands(labelled()), keyword.span);
  }

  Syntax labelled() { return at_name() && at(":", 1) ? axis() : expression(); }

  bool at_reduction() const {
    return (at("sum") || at("max") || at("min")) && at("(", 1) && at_name(2) && at(":", 3) &&
           !at_type(4) && !at("const", 4);
  }

  Syntax after_name() {
    const Span start = peek().span;
    if (at_type()) return type();
    if (accept("const")) return node(Kind::constant, "", operands(type(true)), start);
    const bool reduces = at_reduction();
    Syntax head = name();
    if (peek().starts_line) return head;
    if (accept("(")) {
      if (!reduces) return node(Kind::call, head.text, items(")", &Parser::argument), start);
      std::vector<Syntax> args = items(")", &Parser::axis);
      args.push_back(climb(kProductPrecedence));
      return node(Kind::reduction, head.text, std::move(args), start);
    }
    if (!accept("[")) return head;
    Syntax read = node(Kind::read, head.text, items("]", &Parser::expression), start);
    if (!accept("else")) return read;
    return node(Kind::otherwise, "", operands(std::move(read), climb(kUnaryPrecedence)), start);
  }

  Syntax operand() {
    const Token& first = peek();
    if (first.kind == Token::Kind::number) return number();
    if (first.kind == Token::Kind::string) return node(Kind::string, take().text, {}, first.span);
    if (accept("-") || accept("~") || accept("not")) {
      const int level = first.text == "not" ? kNotPrecedence : kUnaryPrecedence;
      return node(Kind::prefix, first.text, operands(climb(level)), first.span);
    }
    if (accept("[")) return node(Kind::list, "", items("]", &Parser::expression), first.span);
    if (accept("(")) {
      Syntax inner = expression();
      expect(")");
      return inner;
    }
    if (!at_name()) expected("an expression");
    return after_name();
  }

  // An expression of operators that bind at least as tightly as `level`.
  Syntax climb(int level) {
    const Span start = peek().span;
    // Parentheses add no node, so the recursion needs a limit of its own.
    if (++nesting_ > 2 * kMaxNesting) too_deep(start);
    Syntax left = operand();
    while (at(peek().text) && precedence_of(peek().text) >= level) {
      const std::string& infix = take().text;
      Syntax right = climb(precedence_of(infix) + 1);
      if (orders(infix) && at(peek().text) && orders(peek().text)) {
        fail_at(peek().span, "comparisons do not chain; write 0 <= i and i < 4");
      }
      left = node(Kind::infix, infix, operands(std::move(left), std::move(right)), start);
    }
    if (at("else")) fail_at(peek().span, "'else' must directly follow a read: x[i - 1] else 0");
    --nesting_;
    return left;
  }

  Syntax expression() { return climb(1); }

  // These words are keywords only before a name, so tensors may be called `input` or `output`.
  bool accept_keyword(std::string_view word) {
    return at_name(1) && !at_type(1) && !(word == "const" && at_4_bit_type(1)) && accept(word);
  }

  bool top_level_statement(Statement& made) {
    const bool constant = accept_keyword("const");
    if (constant || accept_keyword("input")) {
      made.kind = Statement::Kind::declaration;
      made.name = name();
      if (!accept(":")) expect("=");
      made.value = type(constant);
      if (constant) made.value = node(Kind::constant, "", {made.value}, made.value.span);
    } else if (accept_keyword("dim")) {
      made.kind = Statement::Kind::dimension;
      made.name = name();
      expect("=");
      made.items.push_back(expression());
      expect("..");
      made.items.push_back(expression());
    } else if (accept_keyword("op")) {
      made.kind = Statement::Kind::op;
      made.name = name();
      expect("(");
      made.items = items(")", &Parser::argument);
      expect("{");
      made.body = statements(true);
      expect("}");
    } else if (accept_keyword("rule")) {
      made.kind = Statement::Kind::rule;
      made.items.push_back(expression());
      expect("->");
      made.value = expression();
    } else {
      return false;
    }
    return true;
  }

  void plain_statement(Statement& made, bool in_op) {
    if ((at(in_op ? "output" : "return") || (in_op && (at("input") || at("op") || at("rule")))) &&
        at_name(1)) {
      fail_at(peek().span, "'{}' cannot be used {} an op; end with '{}'", peek().text,
              in_op ? "inside" : "outside", in_op ? "return" : "output");
    }
    if (accept_keyword(in_op ? "return" : "output")) {
      made.kind = Statement::Kind::results;
      do {
        made.items.push_back(in_op ? expression() : name());
      } while (accept(","));
      return;
    }
    if (at_name() && at("[", 1) && !at_type()) {
      made.kind = Statement::Kind::formula;
      made.name = name();
      take();
      made.items = items("]", &Parser::axis);
      expect("=");
    } else if (at_name() && (at("=", 1) || at(",", 1))) {
      made.kind = Statement::Kind::assignment;
      made.items = names();
      expect("=");
    }
    made.value = expression();
  }

  std::vector<Statement> statements(bool in_op) {
    std::vector<Statement> found;
    const auto at_end = [&] { return peek().kind == Token::Kind::end || at("}"); };
    while (!at_end()) {
      if (accept(";")) continue;
      const Span start = peek().span;
      Statement& made = found.emplace_back();
      if (in_op || !top_level_statement(made)) plain_statement(made, in_op);
      made.span = since(start);
      if (!at_end() && !at(";") && !peek().starts_line) expected("the end of the statement");
    }
    return found;
  }

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int nesting_ = 0;
};

}  // namespace

int precedence_of(std::string_view infix) {
  if (infix == "or") return 1;
  if (infix == "and") return 2;
  for (const std::string_view comparison : {"<", "<=", ">", ">=", "==", "!="}) {
    if (infix == comparison) return kNotPrecedence + 1;
  }
  if (infix == "|") return kNotPrecedence + 2;
  if (infix == "^") return kNotPrecedence + 3;
  if (infix == "&") return kNotPrecedence + 4;
  if (infix == "<<" || infix == ">>") return kProductPrecedence - 2;
  if (infix == "+" || infix == "-") return kProductPrecedence - 1;
  return infix == "*" || infix == "/" || infix == "%" ? kProductPrecedence : 0;
}

SourceFile parse_source(const std::string& name, const std::string& text) {
  return Parser(tokenize(name, text)).file();
}

}  // namespace opsmith
