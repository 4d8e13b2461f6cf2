#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "compiler/base/size.h"
#include "compiler/language/source.h"

namespace opsmith {

struct Syntax {
  enum class Kind {
    integer,
    real,
    string,
    name,
    list,       // [args]
    type,       // text[args], where `text` is an element type
    constant,   // const args[0], which is a type
    labelled,   // text: args[0]. An operand's name, an axis and its extent, or a parameter's shape
    keyword,    // text=args[0]
    call,       // text(args)
    read,       // text[args]
    otherwise,  // args[0] else args[1], where args[0] is a read
    reduction,  // text(labelled axes) args.back()
    prefix,     // text args[0]
    infix,      // args[0] text args[1]
  };
  Kind kind = Kind::integer;
  std::string text;
  std::vector<Syntax> args;
  Span span;
  Size integer;
  double real = 0;
  int depth = 1;
};

struct Statement {
  enum class Kind {
    declaration,  // input name = value, or const name = value; value is a type or a constant
    dimension,    // dim name = items[0]..items[1]
    assignment,   // items = value
    formula,      // name[items] = value
    results,      // output items, or return items
    expression,   // value
    op,           // op name(items) { body }
    rule,         // rule items[0] -> value
  };
  Kind kind = Kind::expression;
  Syntax name;
  std::vector<Syntax> items;
  Syntax value;
  std::vector<Statement> body;
  Span span;
};

struct SourceFile {
  std::vector<Statement> statements;
  Span end;
};

// Checks the grammar only. Throws InputError.
SourceFile parse_source(const std::string& name, const std::string& text);

// How tightly an infix operator binds; 0 for other text. All group to the left.
int precedence_of(std::string_view infix);
constexpr int kNotPrecedence = 3;
constexpr int kProductPrecedence = 10;
constexpr int kUnaryPrecedence = 11;

}  // namespace opsmith
