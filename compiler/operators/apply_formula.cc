// Types a formula, proves its reads, and turns it into kernels.
#include <algorithm>
#include <bit>
#include <set>

#include "compiler/base/tensor.h"
#include "compiler/ir/value_range.h"
#include "compiler/language/limits.h"
#include "compiler/operators/formula.h"
#include "compiler/operators/functions.h"
#include "compiler/operators/rounding.h"

namespace opsmith {
namespace {

using Kind = Syntax::Kind;

// What is made of numbers and indices alone has no type until it meets a value that has.
struct Scalar {
  const Syntax* syntax = nullptr;
  Expr typed;
  std::optional<Index> index;
  // `typed` is an integer that is made of indices, but is not a linear form.
  bool from_indices = false;

  bool has_type() const { return typed && !from_indices; }
  bool is_real() const { return !typed && !index; }
  DType own_type() const {
    if (!index) return typed ? typed->type : DType::f32;
    return magnitude_of(*index) > kMaxElements ? DType::i64 : DType::i32;
  }
};

bool is_fixed_number(const Syntax& syntax) { return is_number(syntax) && !syntax.integer.varies(); }

// Gives an error from `make` the place of `syntax`.
template <typename Make>
auto at(const Syntax& syntax, const std::string& prefix, Make make) {
  try {
    return make();
  } catch (const SourceError&) {
    throw;
  } catch (const InputError& error) {
    fail_at(syntax.span, prefix + error.what());
  }
}

Expr as_type(const Scalar& value, DType type) {
  const Syntax& syntax = *value.syntax;
  if (value.typed) {
    const bool follows = value.from_indices && (is_float(type) || type == DType::i64);
    return follows ? cast(type, value.typed) : value.typed;
  }
  if (is_float(type)) {
    if (is_fixed_number(syntax)) return constant(type, real_of(syntax));
    return cast(type, index_value(DType::f32, *value.index));
  }
  if (value.is_real()) {
    fail_at(syntax.span, "{} is not a value of {}; cast the other side with f32(...)",
            real_text(syntax.real), name_of(type));
  }
  const Range range = value.index->range();
  for (const int64_t end : {range.min, range.max}) {
    if (wrap_to(type, end) == end) continue;
    fail_at(syntax.span, "{} is not a value of {}; cast the other side with {}(...)", end,
            name_of(type), type == DType::i32 ? "i64" : "i32");
  }
  return cast(type, index_value(type == DType::i64 ? type : DType::i32, *value.index));
}

Expr as_own_type(const Scalar& value) { return as_type(value, value.own_type()); }

// Nothing if the result is not a linear form.
std::optional<Index> linear(const std::string& function, const std::vector<Scalar>& args) {
  for (const Scalar& arg : args) {
    if (!arg.index || magnitude_of(*arg.index) > kMaxElements) return std::nullopt;
  }
  const Index& a = *args.front().index;
  const Index& b = *args.back().index;
  if (function == "neg") return a * -1;
  if (function == "add") return a + b;
  if (function == "sub") return a - b;
  if (function == "mul" && a.terms().empty()) return b * a.constant();
  if (!b.terms().empty()) return std::nullopt;
  if (function == "mul") return a * b.constant();
  if (b.varies()) {
    if (b.constant().least() < 0 || (function != "div" && function != "mod")) return std::nullopt;
    return function == "div" ? a / b.constant() : a % b.constant();
  }
  if (const int64_t bits = b.constant(); bits >= 0 && bits < 31) {
    if (function == "shift_left") return a * (int64_t{1} << bits);
    if (function == "shift_right") return a / (int64_t{1} << bits);
  }
  if (function == "bitwise_and" && b.constant() >= 0 &&
      std::has_single_bit<uint64_t>(b.constant() + 1))
    return a % (b.constant() + 1);
  if (function != "div" && function != "mod") return std::nullopt;
  require(b.constant() > 0, "an index may be divided only by a positive number");
  return function == "div" ? a / b.constant() : a % b.constant();
}

class Translator {
 public:
  explicit Translator(Builder& op) : op_(op) {}

  Operand run(const Formula& formula) {
    Axes axes;
    for (const Syntax& axis : formula.axes) axes.push_back({axis.text, axis.args[0].integer});
    return op_.map("y", axes, [&](const Point& point) {
      for (size_t i = 0; i < axes.size(); ++i) {
        scope_.push_back({formula.axes[i].integer, axes[i], point[i]});
      }
      return as_own_type(translate(formula.value));
    });
  }

 private:
  struct Variable {
    int64_t number;
    Axis axis;
    Index value;
  };

  Scalar translate(const Syntax& syntax) {
    switch (syntax.kind) {
      case Kind::integer:
        return {&syntax, nullptr, Index(syntax.integer)};
      case Kind::real:
        return {&syntax};
      case Kind::name: {
        const auto named = [&](const Variable& each) { return each.number == syntax.integer; };
        return {&syntax, nullptr, std::find_if(scope_.begin(), scope_.end(), named)->value};
      }
      case Kind::read:
        return {&syntax, translate_read(syntax, nullptr)};
      case Kind::otherwise:
        return {&syntax, translate_read(syntax.args[0], &syntax.args[1])};
      case Kind::reduction:
        return {&syntax, at(syntax, "", [&] { return translate_reduction(syntax); })};
      default: {
        std::vector<Scalar> args;
        for (const Syntax& arg : syntax.args) args.push_back(translate(arg));
        const std::string prefix = fmt::format("'{}': ", syntax.text);
        return at(syntax, prefix, [&] { return translate_call(syntax, args); });
      }
    }
  }

  static Scalar translate_call(const Syntax& syntax, const std::vector<Scalar>& args) {
    const bool named = syntax.kind == Kind::call;
    if (const std::optional<DType> type = named ? parse_dtype(syntax.text) : std::nullopt) {
      require(args.size() == 1, "a cast takes one value");
      const Scalar& value = args[0];
      return {&syntax, value.is_real() ? constant(*type, value.syntax->real)
                                       : written_cast(*type, as_own_type(value))};
    }
    const std::string name = !named                    ? function_for(syntax)
                             : syntax.text == "select" ? "where"
                                                       : syntax.text;
    if (const std::optional<Index> form = named ? std::nullopt : linear(name, args)) {
      require(magnitude_of(*form) <= kMaxElements, "this index can pass {}, which is the limit",
              kMaxElements);
      require(is_simple(*form), "this index has too many divisions");
      return {&syntax, nullptr, form};
    }
    const Function& function = function_named(name);
    require(args.size() >= function.required() && args.size() <= function.operands.size(),
            "takes {} arguments ({}), not {}", function.operands.size(), joined(function.operands),
            args.size());
    std::vector<Expr> values = unify(function, args);
    if (name == "mul" && args[0].typed && args[1].typed && is_8_bit(values[0]->type) &&
        is_8_bit(values[1]->type)) {
      for (Expr& value : values) value = cast(DType::i32, value);
    }
    AttributeReader defaults({});
    const Expr result = function(values, defaults);
    const bool floors = name == "div" && !named && !is_float(result->type);
    return {&syntax, floors ? floor_quotient(values[0], values[1]) : result, std::nullopt,
            result->type == DType::i32 && std::ranges::none_of(args, &Scalar::has_type)};
  }

  static Expr floor_quotient(const Expr& a, const Expr& b) {
    if (value_range(a).min >= 0 && value_range(b).min >= 0) return a / b;
    // The two remainders differ exactly where truncation rounded up.
    const Expr same = binary(Op::equal, a - a / b * b, binary(Op::mod, a, b));
    return select(binary(Op::logical_or, same, binary(Op::equal, b, constant(b->type, 0))), a / b,
                  a / b - constant(a->type, 1));
  }

  static const Function& function_named(const std::string& name) {
    if (const Function* function = find_function(name)) return *function;
    require(name != "sum", "a sum names its indices and their extents: sum(k:8) x[i, k]");
    require(find_operator(name) == nullptr,
            "this works on whole tensors; give it a statement of its own");
    std::vector<std::string> names;
    for (const Function& function : all_functions()) names.push_back(function.name);
    throw InputError("there is no such function" + suggestion(name, names));
  }

  // Gives the arguments that have no type that of the first that has.
  static std::vector<Expr> unify(const Function& function, const std::vector<Scalar>& args) {
    const auto first = args.begin() + function.leading();
    DType type = function.domain == Function::Domain::floats ? DType::f32 : DType::i32;
    for (auto arg = first; arg != args.end(); ++arg) {
      if (!is_float(type) && arg->own_type() != DType::i32) type = arg->own_type();
    }
    const auto typed = std::ranges::find_if(first, args.end(), &Scalar::has_type);
    if (typed != args.end()) type = typed->typed->type;
    std::vector<Expr> values;
    for (auto arg = args.begin(); arg != args.end(); ++arg) {
      const DType own = arg < first ? DType::boolean : type;
      const bool is_literal = is_float(own) && is_fixed_number(*arg->syntax);
      values.push_back(is_literal ? operand_constant(own, real_of(*arg->syntax))
                                  : as_type(*arg, own));
    }
    return values;
  }

  static void prove_inside(const Operand& tensor, int axis, const Scalar& subscript) {
    const Range range = subscript.index ? subscript.index->range() : value_range(subscript.typed);
    if (subscript.index ? Bound{*subscript.index, tensor.shape[axis]}.always()
                        : range.min >= 0 && range.max < tensor.shape[axis].least())
      return;
    const Span& span = subscript.syntax->span;
    const std::string reach =
        range.min == range.max
            ? fmt::format("index {}", range.min)
            : fmt::format("index {}, which can reach {},",
                          span.source->text.substr(span.begin, span.end - span.begin),
                          range.min < 0     ? Size(range.min)
                          : subscript.index ? subscript.index->highest()
                                            : Size(range.max));
    fail_at(span,
            "{} is outside axis {} of '{}', whose extent is {}; indices start at "
            "0, and 'else' gives a value to reads that fall outside",
            reach, axis, tensor.name, tensor.shape[axis]);
  }

  Expr translate_read(const Syntax& read, const Syntax* otherwise) {
    const Operand& tensor = op_[static_cast<int>(read.integer)];
    if (read.args.size() != tensor.rank()) {
      fail_at(read.span, "{} and needs {} indices, not {}", tensor.described(), tensor.rank(),
              read.args.size());
    }
    Point point;
    std::vector<Expr> computed;
    DType widest = DType::i32;
    for (const Syntax& arg : read.args) {
      const Scalar subscript = translate(arg);
      const DType type = subscript.own_type();
      if (is_float(type) || type == DType::boolean) {
        fail_at(arg.span, "an index must be an integer, not {}; cast it with i32(...)",
                name_of(type));
      }
      if (otherwise == nullptr) prove_inside(tensor, static_cast<int>(computed.size()), subscript);
      if (type == DType::i64) widest = type;
      if (subscript.index && type == DType::i32) point.push_back(*subscript.index);
      computed.push_back(as_own_type(subscript));
    }
    const Expr outside = otherwise != nullptr ? as_type(translate(*otherwise), tensor.dtype)
                                              : constant(tensor.dtype, 0);
    if (is_4_bit(tensor.dtype) && outside->op != Op::constant)
      fail_at(otherwise->span, "this must be a number, since {}", tensor.described());
    if (outside->type != tensor.dtype) {
      fail_at(otherwise->span, "this is {}, but {}", name_of(outside->type), tensor.described());
    }
    for (Expr& index : computed) index = cast(widest, index);
    const Expr value = point.size() == tensor.rank() ? tensor.read_or(point, outside)
                                                     : gather(tensor.buffer, computed, outside);
    return is_4_bit(tensor.dtype) ? widened(value) : value;
  }

  static void collect_variables(const Syntax& syntax, std::set<int64_t>& used) {
    if (syntax.kind == Kind::name) used.insert(syntax.integer);
    for (const Syntax& arg : syntax.args) collect_variables(arg, used);
  }

  // What is accumulated, and the type of the reduction.
  std::pair<Expr, DType> summand(const Syntax& body, Reducer reducer) {
    const Expr value = as_own_type(translate(body));
    const DType type = value->type;
    if (!is_float(type)) {
      const bool widens = type == DType::boolean || (is_8_bit(type) && reducer == Reducer::sum);
      return {widens ? cast(DType::i32, value) : value,
              widens && reducer == Reducer::sum ? DType::i32 : type};
    }
    // A product of narrow floats is accumulated before it is rounded.
    const bool rounded = type != DType::f32 && body.kind == Kind::infix && value->op == Op::cast;
    return {rounded ? value->args[0] : widened(value), type};
  }

  // A reduction is a kernel of its own over the enclosing indices that it depends on. Fusion then
  // makes what surrounds it the epilogue.
  Expr translate_reduction(const Syntax& syntax) {
    std::set<int64_t> used;
    collect_variables(syntax, used);
    const std::vector<Variable> outer = scope_;
    std::erase_if(scope_, [&](const Variable& variable) {
      return !used.contains(variable.number) && variable.axis.extent != 1;
    });
    Axes spatial;
    Point here;
    for (const Variable& variable : scope_) {
      spatial.push_back(variable.axis);
      here.push_back(variable.value);
    }
    Axes reducing;
    for (const Syntax& axis : syntax.args) {
      if (axis.kind == Kind::labelled) reducing.push_back({axis.text, axis.args[0].integer});
    }
    const Reducer reducer = syntax.text == "sum"   ? Reducer::sum
                            : syntax.text == "max" ? Reducer::max
                                                   : Reducer::min;
    DType type{};
    const auto body = [&](const Point& point, const Point& taps) {
      for (size_t i = 0; i < point.size(); ++i) scope_[i].value = point[i];
      for (size_t i = 0; i < taps.size(); ++i) {
        scope_.push_back({syntax.args[i].integer, reducing[i], taps[i]});
      }
      const auto [value, result] = summand(syntax.args.back(), reducer);
      type = result;
      return value;
    };
    const Operand totals =
        op_.reduce(syntax.text, spatial, reducer, reducing, body,
                   [&](const Point&, const Expr& total) { return cast(type, total); });
    scope_ = outer;
    return totals[here];
  }

  Builder& op_;
  std::vector<Variable> scope_;
};

}  // namespace

Application apply_formula(const Formula& formula, const std::vector<TensorType>& operands) {
  Builder builder(formula.operands, {operands.begin(), operands.end()}, {});
  const Syntax& whole = formula.axes.empty() ? formula.value : formula.axes[0];
  builder.result(at(whole, "", [&] { return Translator(builder).run(formula); }));
  return std::move(builder).finish();
}

}  // namespace opsmith
