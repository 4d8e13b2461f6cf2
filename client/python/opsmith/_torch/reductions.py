"""Translations of reductions, scans and sorts."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from opsmith._torch.sizes import larger
from opsmith._torch.writer import (
    Value,
    Writer,
    at,
    indices,
    narrowed,
    need,
    reshaped,
    translates,
    typed,
)

Axes = int | Sequence[int] | None


def _axes(x: Value, dim: Axes) -> list[int]:
    given = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(axis % x.rank for axis in given) if x.rank else []


def _reduced(kind: str, x: str, axes: Sequence[int], keep: bool = True) -> str:
    return f"reduce_{kind}({x}, axes={list(axes)}, keepdims={int(keep)})" if axes else x


def _reduction(kind: str) -> Callable[..., str]:
    def translation(
        w: Writer, out: Value, x: Value, dim: Axes = None, keepdim: bool = False, dtype: Any = None
    ) -> str:
        operand = typed(x, out.dtype)
        if out.dtype == torch.bool:
            return f"bool({_reduced(kind, f'i32({operand})', _axes(x, dim), keepdim)})"
        return _reduced(kind, operand, _axes(x, dim), keepdim)

    return translation


translates("sum prims::sum")(_reduction("sum"))
translates("prod")(_reduction("prod"))
translates("logsumexp")(_reduction("log_sum_exp"))
translates("mean")(_reduction("mean"))
translates("amax max.default prims::amax")(_reduction("max"))
translates("amin min.default prims::amin")(_reduction("min"))


def _quantifier(kind: str) -> Callable[..., str]:
    def translation(
        w: Writer, out: Value, x: Value, dim: Axes = None, keepdim: bool = False
    ) -> str:
        axes = [] if dim == [] else _axes(x, dim)
        found = _reduced(kind, f"u8({typed(x, torch.bool)})", axes, keepdim)
        return f"bool({found})" if out.dtype == torch.bool else found

    return translation


translates("any")(_quantifier("max"))
translates("all")(_quantifier("min"))


@translates("var_mean.correction")
def _var_mean(
    w: Writer,
    out: Sequence[Value],
    x: Value,
    dim: Axes = None,
    correction: float | None = None,
    keepdim: bool = False,
) -> tuple[str, str]:
    axes, data = _axes(x, dim), w.let(typed(x, torch.float32))
    count = math.prod(x.shape[axis] for axis in axes)
    freedom = typed(larger(count - (1 if correction is None else correction), 0), torch.float32)
    mean = w.let(_reduced("mean", data, axes))
    gap = w.let(f"{data} - {mean}")
    variance = f"{_reduced('sum', f'{gap} * {gap}', axes, keepdim)} / {freedom}"
    return narrowed(variance, x.dtype), narrowed(reshaped(mean, out[0].shape), x.dtype)


@translates("var.correction")
def _var(w: Writer, out: Value, x: Value, dim: Axes = None, **options: Any) -> str:
    return _var_mean(w, [out], x, dim, **options)[0]


def _row(x: Value, dim: int | None, dtype: torch.dtype) -> tuple[str, int]:
    """The operand as a `dtype` that is not bool, flat if there is no axis, and the axis."""
    data = f"i32({typed(x, dtype)})" if dtype == torch.bool else typed(x, dtype)
    return (reshaped(data, [-1]), 0) if dim is None or not x.rank else (data, dim)


def _result(expression: str, out: Value) -> str:
    """Undoes `_row`."""
    return reshaped(f"bool({expression})" if out.dtype == torch.bool else expression, out.shape)


def _extreme(kind: str) -> Callable[..., Any]:
    def translation(
        w: Writer, out: Any, x: Value, dim: int | None = None, keepdim: bool = False
    ) -> Any:
        data, axis = _row(x, dim, x.dtype)
        place = f"arg{kind}({data}, axis={axis})"
        if isinstance(out, Value):
            return _result(place, out)
        return _result(_reduced(kind, data, [axis]), out[0]), _result(place, out[1])

    return translation


translates("argmax max.dim")(_extreme("max"))
translates("argmin min.dim")(_extreme("min"))


def _scan(name: str) -> Callable[..., str]:
    def translation(w: Writer, out: Value, x: Value, dim: int, dtype: Any = None) -> str:
        if name == "cumprod" and out.dtype.is_floating_point:
            w.loses_on(x)
        data, axis = _row(x, dim, out.dtype)
        return _result(f"{name}({data}, axis={axis})", out)

    return translation


translates("cumsum")(_scan("cumsum"))
translates("cumprod")(_scan("cumprod"))
translates("logcumsumexp _logcumsumexp")(_scan("log_cumsum_exp"))


@translates("sort")
def _sort(
    w: Writer,
    out: Sequence[Value],
    x: Value,
    dim: int = -1,
    descending: bool = False,
    stable: bool | None = None,
) -> Iterable[str]:
    need(not out[0].fault, out[0].fault)
    data, axis = _row(x, dim, x.dtype)
    w.loses_on(x)
    count = out[0].shape[axis] if x.rank else 1
    results = w.let_several(2, f"top_k({data}, k={count}, axis={axis}, largest={int(descending)})")
    return map(_result, results, out)


@translates("topk")
def _topk(
    w: Writer,
    out: Sequence[Value],
    x: Value,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
) -> Iterable[str | None]:
    need(sorted, "its order is PyTorch's own")
    values, places = _sort(w, out, x, dim, largest)
    # PyTorch does not say how it breaks ties, which are common in every other type.
    return values, places if x.dtype == torch.float32 else None


@translates("_cdist_forward")
def _cdist(w: Writer, out: Value, a: Value, b: Value, p: float, mode: int | None) -> str:
    need(p > 0, "it counts differences")
    *batch, row, column = indices(out.rank)

    def read(x: Value, index: str) -> str:
        own = zip(batch[out.rank - x.rank :], x.shape, strict=False)
        return at(x, [*(0 if extent == 1 else name for name, extent in own), index, "k"])

    gap, terms = f"abs(f32({read(a, row)}) - f32({read(b, column)}))", f"(k:{a.shape[-1]})"
    forms = {
        1: f"sum{terms} {gap}",
        2: f"sqrt(sum{terms} {gap} * {gap})",
        math.inf: f"max{terms} {gap}",
    }
    body = forms.get(p, f"pow(sum{terms} pow({gap}, {float(p)}), {1 / p})")
    return narrowed(w.formula(out.shape, body), out.dtype)


def _softmax(name: str) -> Callable[..., str]:
    def translation(
        w: Writer, out: Value, x: Value, dim: int, *_: object, dtype: Any = None
    ) -> str:
        row = reshaped(typed(x, out.dtype), x.shape or [1])
        return reshaped(f"{name}({row}, axis={dim})", out.shape)

    return translation


translates("_softmax softmax.int")(_softmax("softmax"))
translates("_log_softmax log_softmax.int")(_softmax("log_softmax"))
