#pragma once

#include <map>
#include <optional>
#include <variant>

#include "compiler/base/types.h"
#include "compiler/language/syntax.h"

// Values that are known as the text is read: dimensions, attributes and arithmetic on them.
namespace opsmith {

using Attribute = std::variant<Size, double, std::string, Shape, std::vector<double>>;
using Attributes = std::map<std::string, Attribute>;

inline bool is_number(const Syntax& syntax) {
  return syntax.kind == Syntax::Kind::integer || syntax.kind == Syntax::Kind::real;
}
double real_of(const Syntax& number);

// The number that `name` stands for: one of `known`, or inf, nan, true or false.
std::optional<Syntax> number_named(const Syntax& name, const Attributes& known);
// `syntax` as a number if it is arithmetic directly on numbers, else unchanged. Integer / and %
// floor.
Syntax fold(Syntax syntax);
// Whether a division that dropped a remainder went into the folded `number`.
bool was_floored(const Syntax& number);

// Nothing if `syntax` is more than numbers, names of numbers and arithmetic.
std::optional<Syntax> evaluate_number(const Syntax& syntax, const Attributes& known);
// These two throw InputError. A name that is not known is a word, such as NHWC, in an attribute.
Size evaluate_integer(const Syntax& syntax, const Attributes& known);
Attribute evaluate_attribute(const Syntax& syntax, const Attributes& known);

// Both throw InputError. `place` stands for the text in errors.
Size dimension_named(const std::string& name, int64_t least, int64_t most);
Size evaluate_size(const std::string& place, const std::string& text, const NamedSizes& known);

// Text that reads back as the same value.
std::string real_text(double value);
std::string to_string(const Attribute& attribute);

}  // namespace opsmith
