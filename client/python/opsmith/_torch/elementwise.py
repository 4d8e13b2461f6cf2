"""Translations of elementwise operators."""

import math
from collections.abc import Callable
from typing import Any

import torch

from opsmith._torch.sizes import Size
from opsmith._torch.writer import (
    TRANSLATIONS,
    Operand,
    Value,
    Writer,
    narrowed,
    need,
    translates,
    typed,
    wide,
)

# Up to this, a whole exponent is multiplied out.
_MAX_MULTIPLIED = 4


def _is_negative(x: str) -> str:
    """Also for -0."""
    return f"({x} < 0 or 1 / {x} < 0)"


def _hypot(w: Writer, a: str, b: str) -> str:
    """The squares themselves could overflow."""
    long, short = (w.let(f"{pick}(abs({a}), abs({b}))") for pick in ("max", "min"))
    ratio = w.let(f"where({long} == 0, 0, {short} / {long})")
    return f"where(is_inf({a}) or is_inf({b}), inf, {long} * sqrt(1 + {ratio} * {ratio}))"


Form = str | Callable[..., str]

# Operands and numbers are converted to the result's type. The numbers after a form are the
# defaults of its last arguments.
_PLAIN = (
    "abs neg exp expm1 log log1p sqrt rsqrt reciprocal erf sigmoid silu relu mish "
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)
_ARITHMETIC: dict[str, tuple[int, Form, *tuple[float, ...]]] = {
    **{name: (1, name + "({0})") for name in _PLAIN.split()},
    "mul": (2, "{0} * {1}"),
    "div.Tensor div.Scalar true_divide": (2, "{0} / {1}"),
    "maximum max.other": (2, "max({0}, {1})"),
    "minimum min.other": (2, "min({0}, {1})"),
    "bitwise_and": (2, "{0} & {1}"),
    "bitwise_or": (2, "{0} | {1}"),
    "bitwise_xor": (2, "{0} ^ {1}"),
    "bitwise_left_shift __lshift__": (2, "{0} << {1}"),
    "bitwise_right_shift __rshift__": (2, "{0} >> {1}"),
    "sign": (1, "where({0} == {0}, sign({0}), 0)"),
    "hardtanh": (3, "clip({0}, {1}, {2})", -1, 1),
    "hardswish": (1, "hard_swish({0})"),
    "hardsigmoid": (1, f"hard_sigmoid({{0}}, alpha={1 / 6}, beta=0.5)"),
    "leaky_relu": (2, "where({0} > 0, {0}, {0} * {1})", 0.01),
    "softplus": (3, "where({0} * {1} > {2}, {0}, softplus({0} * {1}) / {1})", 1, 20),
    "elu": (4, "{2} * where({0} > 0, {0}, {1} * expm1({0} * {3}))", 1, 1, 1),
    "exp2": (1, "pow(f32(2), {0})"),
    "log2": (1, f"log({{0}}) * {1 / math.log(2)}"),
    "log10": (1, f"log({{0}}) * {1 / math.log(10)}"),
    "atan2": (2, "atan2({0}, {1})"),
    "hypot": (2, _hypot),
    "fmax": (2, "where({0} > {1} or {1} != {1}, {0}, {1})"),
    "fmin": (2, "where({0} < {1} or {1} != {1}, {0}, {1})"),
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LOGIC = {"logical_and": "and", "logical_or": "or", "logical_xor": "!="}


def _apply(w: Writer, out: Value, form: Form, *operands: Operand) -> str:
    names = [w.let(typed(operand, wide(out.dtype))) for operand in operands]
    return narrowed(form.format(*names) if isinstance(form, str) else form(w, *names), out.dtype)


def _arithmetic(count: int, form: Form, *defaults: float) -> Callable[..., str]:
    def translation(w: Writer, out: Value, *operands: Operand) -> str:
        missing = count - len(operands)
        need(0 <= missing <= len(defaults), "opsmith lacks this overload")
        return _apply(w, out, form, *operands, *defaults[len(defaults) - missing :])

    return translation


def _stand_in(operand: Operand) -> Any:
    if not isinstance(operand, Value):
        return 0 if isinstance(operand, Size) else operand
    with torch.utils._python_dispatch._disable_current_modes():
        return torch.empty([1] * min(operand.rank, 1), dtype=operand.dtype, device="meta")


def _comparison(sign: str) -> Callable[..., str]:
    def translation(w: Writer, out: Value, a: Operand, b: Operand) -> str:
        with torch.utils._python_dispatch._disable_current_modes():
            common = torch.result_type(_stand_in(a), _stand_in(b))
        common = torch.int32 if common == torch.bool else common
        return f"{typed(a, common)} {sign} {typed(b, common)}"

    return translation


def _logic(word: str) -> Callable[..., str]:
    return lambda w, out, a, b: f"{typed(a, torch.bool)} {word} {typed(b, torch.bool)}"


def _rounding(form: str) -> Callable[..., str]:
    return lambda w, out, x: _apply(w, out, form if x.dtype.is_floating_point else "{0}", x)


def _truncated(x: str) -> str:
    return f"where({x} < 0, ceil({x}), floor({x}))"


for _names, _row in _ARITHMETIC.items():
    translates(_names)(_arithmetic(*_row))
for _name, _sign in _COMPARISONS.items():
    translates(f"{_name} prims::{_name}")(_comparison(_sign))
for _name, _word in _LOGIC.items():
    translates(_name)(_logic(_word))
for _name in "floor", "ceil", "round":
    translates(f"{_name}.default prims::{_name}")(_rounding(_name + "({0})"))
translates("trunc prims::trunc")(_rounding(_truncated("{0}")))


@translates("add")
def _add(w: Writer, out: Value, a: Operand, b: Operand, alpha: float = 1) -> str:
    if alpha == 1:
        return _apply(w, out, "{0} + {1}", a, b)
    return _apply(w, out, "{0} + {1} * {2}", a, b, alpha)


@translates("sub")
def _sub(w: Writer, out: Value, a: Operand, b: Operand, alpha: float = 1) -> str:
    if alpha == 1:
        return _apply(w, out, "{0} - {1}", a, b)
    return _apply(w, out, "{0} - {1} * {2}", a, b, alpha)


@translates("rsub")
def _rsub(w: Writer, out: Value, a: Operand, b: Operand, alpha: float = 1) -> str:
    return _sub(w, out, b, a, alpha)


def _check_divisor(w: Writer, out: Value, divisor: Operand) -> None:
    if out.dtype.is_floating_point:
        return
    if isinstance(divisor, Value):
        w.raise_if(f"{typed(divisor, out.dtype)} == 0")
    else:
        need(divisor, "it divides by zero")


@translates("remainder")
def _remainder(w: Writer, out: Value, a: Operand, b: Operand) -> str:
    _check_divisor(w, out, b)
    return _apply(w, out, "mod({0}, {1})", a, b)


@translates("fmod")
def _fmod(w: Writer, out: Value, a: Operand, b: Operand) -> str:
    _check_divisor(w, out, b)
    return _apply(w, out, "mod({0}, {1}, fmod=1)", a, b)


def _floor_quotient(w: Writer, a: str, b: str) -> str:
    """Python's a // b, which floor(a / b) is not where the quotient rounds up to a whole number."""
    rest = w.let(f"mod({a}, {b}, fmod=1)")
    opposed = f"{rest} != 0 and ({rest} < 0) != ({b} < 0)"
    return f"where({b} == 0, {a} / {b}, round(({a} - {rest}) / {b} - f32({opposed})))"


@translates("div.Tensor_mode div.Scalar_mode floor_divide")
def _divide(
    w: Writer, out: Value, a: Operand, b: Operand, rounding_mode: str | None = "floor"
) -> str:
    _check_divisor(w, out, b)
    form: Form = "{0} / {1}"
    if rounding_mode and out.dtype.is_floating_point:
        need(out.dtype == torch.float32, "PyTorch rounds a narrow quotient in steps")
        form = _floor_quotient if rounding_mode == "floor" else _truncated("({0} / {1})")
    elif rounding_mode == "floor":
        form = "{0} / {1} - where(mod({0}, {1}) != mod({0}, {1}, fmod=1), {2}, {3})"
        return _apply(w, out, form, a, b, 1, 0)
    return _apply(w, out, form, a, b)


@translates("pow")
def _pow(w: Writer, out: Value, base: Operand, exponent: Operand) -> str:
    roots = {0.5: "sqrt({0})", -0.5: "rsqrt({0})", -1: "1 / {0}", -2: "1 / ({0} * {0})"}
    if isinstance(exponent, Value):
        return _apply(w, out, "pow({0}, {1})", base, exponent)
    if exponent in range(1, _MAX_MULTIPLIED + 1):
        return _apply(w, out, " * ".join(["{0}"] * int(exponent)), base)
    need(out.dtype.is_floating_point or exponent >= 0, "an integer has a negative power")
    return _apply(w, out, roots.get(exponent, "pow({0}, {1})"), base, exponent)


@translates("clamp")
def _clamp(
    w: Writer, out: Value, x: Value, min: Operand | None = None, max: Operand | None = None
) -> str:
    if min is None or max is None:
        bound = max if min is None else min
        assert bound is not None
        return _apply(w, out, "min({0}, {1})" if min is None else "max({0}, {1})", x, bound)
    return _apply(w, out, "clip({0}, {1}, {2})", x, min, max)


translates("clamp_min")(TRANSLATIONS["maximum"])
translates("clamp_max")(TRANSLATIONS["minimum"])


@translates("gelu")
def _gelu(w: Writer, out: Value, x: Value, approximate: str = "none") -> str:
    return f"gelu({x}, approximate={approximate})"


@translates("where.self prims::where")
def _where(w: Writer, out: Value, condition: Value, a: Operand, b: Operand) -> str:
    return f"where({typed(condition, torch.bool)}, {typed(a, out.dtype)}, {typed(b, out.dtype)})"


@translates("masked_fill")
def _masked_fill(w: Writer, out: Value, x: Value, mask: Value, value: Operand) -> str:
    return _where(w, out, mask, value, x)


@translates("logical_not")
def _logical_not(w: Writer, out: Value, x: Value) -> str:
    return f"not {typed(x, torch.bool)}"


@translates("bitwise_not")
def _bitwise_not(w: Writer, out: Value, x: Value) -> str:
    return f"not {x}" if x.dtype == torch.bool else f"~{x}"


@translates("isnan")
def _isnan(w: Writer, out: Value, x: Value) -> str:
    return f"is_nan({typed(x, torch.float32)})"


@translates("isinf")
def _isinf(w: Writer, out: Value, x: Value) -> str:
    return f"is_inf({typed(x, torch.float32)})"


@translates("signbit prims::signbit")
def _signbit(w: Writer, out: Value, x: Value) -> str:
    return _is_negative(w.let(typed(x, torch.float32)))


# Decompositions call these directly. They mean the same, on operands of one type.
for _name in f"{_PLAIN} add sub mul maximum minimum pow bitwise_not".split():
    TRANSLATIONS[f"prims::{_name}"] = TRANSLATIONS[_name]
translates("prims::div")(_arithmetic(2, "{0} / {1}"))
