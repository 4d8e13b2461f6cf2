#include <algorithm>
#include <charconv>
#include <cmath>

#include "compiler/base/tensor.h"
#include "compiler/operators/builder.h"

namespace opsmith {
namespace {

const Attribute& required(const Attributes& given, const std::string& name) {
  require(given.contains(name), "the attribute {} is missing", name);
  return given.at(name);
}

void require_within(const std::string& name, const Size& value, Range allowed) {
  require(value.least() >= allowed.min && value.most() <= allowed.max,
          "{} is {}, but must be from {} to {}", name, value, allowed.min, allowed.max);
}

// The double with the fewest digits that rounds to the same f32, so that ONNX's 1e-5f is 1e-5.
double shortest_as_f32(double value) {
  const std::string digits = fmt::format("{}", static_cast<float>(value));
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

// An axis's normal form counts from 0.
int64_t from_start(const std::string& name, int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "{} is {}, but the rank is {}", name, axis, rank);
  return axis < 0 ? axis + rank : axis;
}

}  // namespace

void AttributeReader::record(const std::string& name, const Attribute& value,
                             const std::optional<Attribute>& fallback) {
  normal_[name] = value;
  if (value != fallback) written_.push_back(name + "=" + to_string(value));
}

void AttributeReader::drop(const std::string& name) {
  given_.erase(name);
  normal_.erase(name);
  std::erase_if(written_, [&](const std::string& text) { return text.starts_with(name + "="); });
}

Size AttributeReader::integer(const std::string& name, std::optional<int64_t> fallback,
                              Range allowed) {
  const Attribute value = has(name) || !fallback ? required(given_, name) : *fallback;
  require(std::holds_alternative<Size>(value), "{} must be an integer, not {}", name,
          to_string(value));
  require_within(name, std::get<Size>(value), allowed);
  record(name, value, fallback);
  return std::get<Size>(value);
}

bool AttributeReader::flag(const std::string& name, bool fallback) {
  return integer(name, fallback ? 1 : 0, {0, 1}) != 0;
}

int AttributeReader::axis(const std::string& name, int rank, std::optional<int> fallback) {
  const int64_t value = from_start(name, integer(name, fallback, {INT64_MIN, INT64_MAX}), rank);
  drop(name);
  std::optional<Attribute> usual;
  if (fallback) usual = int64_t{*fallback < 0 ? *fallback + rank : *fallback};
  record(name, value, usual);
  return static_cast<int>(value);
}

Shape AttributeReader::axes(const std::string& name, int rank, const Shape& fallback) {
  const Shape given = has(name) ? list(name) : fallback;
  Shape axes;
  for (const int64_t entry : given) {
    const int64_t axis = from_start("an entry of " + name, entry, rank);
    require(std::count(axes.begin(), axes.end(), axis) == 0, "{} repeats axis {}", name, axis);
    axes.push_back(axis);
  }
  return axes;
}

Expr AttributeReader::number(const std::string& name, double fallback, DType type) {
  const Attribute value = has(name) ? given_.at(name) : fallback;
  const auto* whole = std::get_if<Size>(&value);
  require(whole != nullptr || std::holds_alternative<double>(value), "{} must be a number, not {}",
          name, to_string(value));
  const double real = whole != nullptr ? static_cast<double>(*whole) : std::get<double>(value);
  if (is_float(type)) {
    record(name, shortest_as_f32(real), shortest_as_f32(fallback));
    return constant(type, static_cast<float>(real));
  }
  const int64_t integer = whole != nullptr ? int64_t{*whole} : saturate_to(type, real);
  require(wrap_to(type, integer) == integer && static_cast<double>(integer) == real,
          "{} is {}, which is not a value of {}", name, to_string(value), name_of(type));
  record(name, integer, static_cast<int64_t>(fallback));
  return integer_constant(type, integer);
}

int AttributeReader::choice(const std::string& name, const std::vector<std::string>& choices,
                            std::optional<int> fallback) {
  std::optional<Attribute> usual;
  if (fallback) usual = choices[*fallback];
  const Attribute value = has(name) || !usual ? required(given_, name) : *usual;
  const auto* word = std::get_if<std::string>(&value);
  const auto found = std::find(choices.begin(), choices.end(), word != nullptr ? *word : "");
  require(found != choices.end(), "{} is {}, but must be one of {}", name, to_string(value),
          joined(choices));
  normal_[name] = value;
  if (value != usual) written_.push_back(name + "=" + *word);
  return static_cast<int>(found - choices.begin());
}

std::string AttributeReader::text(const std::string& name) const {
  const Attribute& value = required(given_, name);
  require(std::holds_alternative<std::string>(value), "{} must be text in quotes, not {}", name,
          to_string(value));
  return std::get<std::string>(value);
}

Shape AttributeReader::list(const std::string& name) const {
  const Attribute& value = required(given_, name);
  if (const auto* one = std::get_if<Size>(&value)) return {*one};
  require(std::holds_alternative<Shape>(value), "{} must be integers, not {}", name,
          to_string(value));
  return std::get<Shape>(value);
}

Shape AttributeReader::integers(const std::string& name, size_t count,
                                std::optional<int64_t> fallback, Range allowed) {
  Shape values = has(name) || !fallback ? list(name) : Shape{*fallback};
  if (values.size() == 1) values.assign(count, Size(values[0]));
  require(values.size() == count, "{} has {} entries, but needs {}", name, values.size(), count);
  for (const Size& value : values) require_within("an entry of " + name, value, allowed);
  if (count > 0) {
    const bool uniform = std::count(values.begin(), values.end(), values[0]) == count;
    record(name, uniform ? Attribute(values[0]) : Attribute(values), fallback);
  }
  normal_[name] = values;
  return values;
}

void AttributeReader::finish(Application& application) && {
  std::vector<std::string> known;
  for (const auto& [name, value] : normal_) known.push_back(name);
  for (const auto& [name, value] : given_) {
    require(normal_.contains(name), "there is no attribute '{}'; it takes {}", name,
            known.empty() ? "none" : joined(known));
  }
  application.attributes = std::move(normal_);
  application.written = std::move(written_);
}

}  // namespace opsmith
