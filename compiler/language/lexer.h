#pragma once

#include <vector>

#include "compiler/language/source.h"

namespace opsmith {

struct Token {
  // A `quoted` name is written in backticks, may be any text, and is never a keyword.
  enum class Kind { word, quoted, number, string, symbol, end };
  Kind kind = Kind::end;
  std::string text;
  Span span;
  bool starts_line = false;
};

// Ends with one token of Kind::end. Throws InputError.
std::vector<Token> tokenize(const std::string& name, std::string text);

// `name` as the lexer reads it back: in backticks, unless it is a plain word with no other meaning.
std::string spelled(const std::string& name);

// Whether `byte` is a later byte of a UTF-8 character.
constexpr bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

}  // namespace opsmith
