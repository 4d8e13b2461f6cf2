#include "compiler/language/lexer.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "compiler/base/types.h"
#include "compiler/language/limits.h"

namespace opsmith {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
constexpr std::array<std::string_view, 8> kPairs = {"..", "->", "<=", ">=", "==", "!=", "<<", ">>"};
constexpr std::string_view kSingles = "()[]{},:;=+-*/%<>&|^~";

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool starts_word(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || (c & 0x80) != 0;
}

class Lexer {
 public:
  explicit Lexer(std::shared_ptr<const SourceText> source) : rest_(source->text) {
    here_.source = std::move(source);
  }

  Token next() {
    const int line = here_.line;
    skip_blanks();
    Token token{.span = here_, .starts_line = here_.line != line};
    if (!rest_.empty()) scan(token);
    token.span.end = here_.begin;
    return token;
  }

 private:
  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  std::string take(size_t count) {
    std::string taken(rest_.substr(0, count));
    for (size_t at = 0; at < taken.size(); ++at) {
      if (peek(at) == '\n' || (peek(at) == '\r' && peek(at + 1) != '\n')) {
        ++here_.line;
        here_.column = 1;
      } else if (!continues_character(peek(at))) {
        ++here_.column;
      }
    }
    rest_.remove_prefix(taken.size());
    here_.begin += taken.size();
    return taken;
  }

  void skip_blanks() {
    while (!rest_.empty()) {
      if (peek() == '#') {
        take(rest_.find_first_of("\r\n"));
      } else if (rest_.starts_with(kNoBreakSpace)) {
        take(kNoBreakSpace.size());
      } else if (std::string_view(" \t\r\n\f\v").find(peek()) != std::string_view::npos) {
        take(1);
      } else {
        return;
      }
    }
  }

  size_t word_length() const {
    size_t length = 0;
    while ((starts_word(peek(length)) || is_digit(peek(length))) &&
           !rest_.substr(length).starts_with(kNoBreakSpace)) {
      ++length;
    }
    return length;
  }

  // Takes in letters too, so that "3x" is one bad number.
  size_t number_length() const {
    for (size_t length = 1;; ++length) {
      const char c = peek(length);
      const bool signs_exponent =
          (c == '+' || c == '-') && (peek(length - 1) | 0x20) == 'e' && !rest_.starts_with("0x");
      const bool is_point = c == '.' && peek(length + 1) != '.';
      if (!is_digit(c) && !is_point && !signs_exponent && (!starts_word(c) || (c & 0x80) != 0)) {
        return length;
      }
    }
  }

  // The one escape is \xHH.
  std::string take_quoted() {
    const Span start = here_;
    const char quote = take(1)[0];
    std::string text;
    while (peek() != quote) {
      if (rest_.empty() || peek() == '\n' || peek() == '\r') {
        fail_at(start, "this {} is never closed", quote);
      }
      unsigned char byte = 0;
      if (rest_.starts_with("\\x") && rest_.size() >= 4 &&
          std::from_chars(rest_.data() + 2, rest_.data() + 4, byte, 16).ptr == rest_.data() + 4) {
        text += static_cast<char>(byte);
        take(4);
      } else {
        text += take(1);
      }
    }
    if (text.find('\0') != std::string::npos)
      fail_at(start, "a name or a string cannot hold a NUL");
    take(1);
    return text;
  }

  void scan(Token& token) {
    const char first = peek();
    if (starts_word(first)) {
      token.kind = Token::Kind::word;
      token.text = take(word_length());
    } else if (is_digit(first) || (first == '.' && is_digit(peek(1)))) {
      token.kind = Token::Kind::number;
      token.text = take(number_length());
    } else if (first == '`' || first == '"' || first == '\'') {
      token.kind = first == '`' ? Token::Kind::quoted : Token::Kind::string;
      token.text = take_quoted();
    } else if (std::count(kPairs.begin(), kPairs.end(), rest_.substr(0, 2)) != 0) {
      token.kind = Token::Kind::symbol;
      token.text = take(2);
    } else if (kSingles.find(first) != std::string_view::npos) {
      token.kind = Token::Kind::symbol;
      token.text = take(1);
    } else {
      fail_at(here_, first > ' ' && first < 0x7f
                         ? fmt::format("unexpected character '{}'", first)
                         : fmt::format("unexpected byte 0x{:02x}; the text must be UTF-8", +first));
    }
  }

  std::string_view rest_;
  Span here_;
};

}  // namespace

std::vector<Token> tokenize(const std::string& name, std::string text) {
  require(text.size() <= kMaxSourceBytes, "{} has {} bytes; the limit is {}",
          name.empty() ? "the expression" : name, text.size(), kMaxSourceBytes);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  Lexer lexer(std::make_shared<const SourceText>(SourceText{name, std::move(text)}));
  std::vector<Token> tokens;
  do {
    tokens.push_back(lexer.next());
  } while (tokens.back().kind != Token::Kind::end);
  return tokens;
}

std::string spelled(const std::string& name) {
  constexpr std::array<std::string_view, 5> kReserved = {"const", "else", "and", "or", "not"};
  const auto in_word = [](char c) { return starts_word(c) || is_digit(c); };
  if (!name.empty() && starts_word(name[0]) && std::all_of(name.begin(), name.end(), in_word) &&
      name.find(kNoBreakSpace) == std::string::npos && !parse_dtype(name) &&
      std::count(kReserved.begin(), kReserved.end(), name) == 0) {
    return name;
  }
  std::string text = "`";
  for (const unsigned char c : name) {
    text += c < ' ' || c == '`' || c == '\\' ? fmt::format("\\x{:02x}", c) : std::string(1, c);
  }
  return text + '`';
}

}  // namespace opsmith
