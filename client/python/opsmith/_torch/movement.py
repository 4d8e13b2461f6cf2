"""Translations of operators that make or move data."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opsmith._torch.sizes import larger
from opsmith._torch.writer import (
    Operand,
    Value,
    Writer,
    at,
    indices,
    narrowed,
    need,
    replaced,
    reshaped,
    translates,
    transposed,
    type_name,
    typed,
    wide,
)


@translates("clone alias detach lift_fresh lift_fresh_copy contiguous prims::view_of prims::clone")
@translates("_to_copy prims::convert_element_type")
def _convert(w: Writer, out: Value, x: Value, *_: object, **__: object) -> str:
    if x.dtype.is_floating_point and out.dtype in (torch.int8, torch.uint8):
        # PyTorch wraps where a cast would saturate.
        return f"{type_name(out.dtype)}(i32({x}))"
    return typed(x, out.dtype)


@translates("view.default _unsafe_view reshape _reshape_alias squeeze unsqueeze")
@translates("prims::reshape prims::squeeze prims::split_dim prims::collapse_view")
def _reshape(w: Writer, out: Value, x: Value, *_: object) -> str:
    return reshaped(x, out.shape)


def _expanded(x: str, out: Value) -> str:
    return f"expand({x}, shape={list(out.shape)})" if out.rank else reshaped(x, [])


@translates("expand")
def _expand(w: Writer, out: Value, x: Value, size: object, implicit: bool = False) -> str:
    return str(x) if x.shape == out.shape else _expanded(str(x), out)


@translates("prims::broadcast_in_dim")
def _broadcast(w: Writer, out: Value, x: Value, size: object, axes: Sequence[int]) -> str:
    shape = [x.shape[axes.index(axis)] if axis in axes else 1 for axis in range(out.rank)]
    return _expanded(reshaped(x, shape), out)


@translates("copy")
def _copy(w: Writer, out: Value, target: Value, source: Operand, non_blocking: bool = False) -> str:
    data = _convert(w, out, source) if isinstance(source, Value) else typed(source, out.dtype)
    return _expanded(data, out)


@translates("full full_like fill")
def _full(w: Writer, out: Value, like: object, value: Operand, **_: object) -> str:
    return _expanded(typed(value, out.dtype), out)


@translates("scalar_tensor prims::scalar_tensor")
def _scalar(w: Writer, out: Value, value: float, **_: object) -> str:
    return typed(value, out.dtype)


@translates("zeros zeros_like new_zeros empty empty_like new_empty empty_strided empty_permuted")
def _zeros(w: Writer, out: Value, *_: object, **__: object) -> str:
    return _full(w, out, None, 0)


@translates("ones ones_like new_ones")
def _ones(w: Writer, out: Value, *_: object, **__: object) -> str:
    return _full(w, out, None, 1)


@translates("arange.start arange.start_step")
def _arange(w: Writer, out: Value, start: float, end: float, step: float = 1, **_: object) -> str:
    # PyTorch computes floats in f64, which shows where the terms cancel.
    need(start % 1 == step % 1 == 0 or start * step >= 0, "it counts in fractions towards zero")
    need(out.dtype.is_floating_point or start % 1 == step % 1 == 0, "it truncates fractions")
    dtype = wide(out.dtype)
    counts = w.formula(out.shape, f"{type_name(dtype)}(i0)")
    return narrowed(f"{counts} * {typed(step, dtype)} + {typed(start, dtype)}", out.dtype)


@translates("arange.default")
def _count(w: Writer, out: Value, end: float, **_: object) -> str:
    return _arange(w, out, 0, end)


@translates("prims::iota")
def _iota(w: Writer, out: Value, length: int, start: int, step: int, **_: object) -> str:
    return _arange(w, out, start, start + length * step, step)


@translates("permute prims::transpose")
def _permute(w: Writer, out: Value, x: Value, order: Sequence[int]) -> str:
    return transposed(x, order)


@translates("t transpose.int")
def _transpose(w: Writer, out: Value, x: Value, a: int = 0, b: int = -1) -> str:
    order = list(range(x.rank or 1))
    order[a], order[b] = order[b], order[a]
    return _permute(w, out, x, order)


def _stretch(x: Value, axis: int, start: int, count: int, step: int = 1) -> str:
    if count == x.shape[axis]:
        return str(x)
    end = start + (count - 1) * step + 1
    return f"slice({x}, starts={start}, ends={end}, axes={axis}, steps={step})"


def _position(index: int | None, extent: int) -> int:
    """Of an index that may count from the end."""
    return 0 if index is None else index if index >= 0 else larger(index + extent, 0)


@translates("slice.Tensor")
def _slice(
    w: Writer, out: Value, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> str:
    return _stretch(x, dim, _position(start, x.shape[dim]), out.shape[dim], step)


@translates("select.int")
def _select(w: Writer, out: Value, x: Value, dim: int, index: int) -> str:
    return reshaped(_stretch(x, dim, _position(index, x.shape[dim]), 1), out.shape)


@translates("split.Tensor split_with_sizes unsafe_split.Tensor")
def _split(w: Writer, out: Sequence[Value], x: Value, sizes: object, dim: int = 0) -> list[str]:
    parts, start = [], 0
    for part in out:
        parts.append(_stretch(x, dim, start, part.shape[dim]))
        start += part.shape[dim]
    return parts


@translates("unbind.int")
def _unbind(w: Writer, out: Sequence[Value], x: Value, dim: int = 0) -> list[str]:
    return [_select(w, part, x, dim, index) for index, part in enumerate(out)]


@translates("slice_scatter")
def _slice_scatter(
    w: Writer,
    out: Value,
    x: Value,
    source: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> str:
    point, axis = indices(x.rank), dim % x.rank
    offset = f"(i{axis} - {_position(start, x.shape[axis])})"
    inside = at(w.let(typed(source, x.dtype)), replaced(point, axis, f"{offset} / {step}"))
    value = f"{inside} else {at(x, point)}"
    if step > 1:
        value = f"select({offset} % {step} == 0, {value}, {at(x, point)})"
    return w.formula(x.shape, value)


@translates("select_scatter")
def _select_scatter(w: Writer, out: Value, x: Value, source: Value, dim: int, index: int) -> str:
    shape = tuple(replaced(x.shape, dim, 1))
    layer = Value(w.let(reshaped(source, shape)), shape, source.dtype)
    return _slice_scatter(w, out, x, layer, dim, index)


@translates("cat prims::cat")
def _cat(w: Writer, out: Value, parts: Sequence[Value], dim: int = 0) -> str:
    names = [typed(part, out.dtype) for part in parts if 0 not in part.shape]
    return f"concat({', '.join(names)}, axis={dim})" if len(names) > 1 else names[0]


@translates("constant_pad_nd")
def _pad(w: Writer, out: Value, x: Value, pads: Sequence[int], value: float = 0) -> str:
    every = [*pads, *[0] * (2 * x.rank - len(pads))]
    number = float(value) if x.dtype.is_floating_point else int(value)
    return f"pad({x}, pads={every[-2::-2] + every[::-2]}, value={number})" if pads else str(x)


def _padding(mirrors: bool) -> Callable[..., str]:
    def translation(w: Writer, out: Value, x: Value, pads: Sequence[int]) -> str:
        """Joins slices, where PyTorch's decomposition would look each element up."""
        need(min(pads) >= 0, "it crops")
        for pair, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True)):
            axis, point = x.rank - 1 - pair, indices(x.rank)
            extent = x.shape[axis]
            head = f"{before} - i{axis}" if mirrors else 0
            tail = f"{extent - 2} - i{axis}" if mirrors else extent - 1
            parts = [
                w.formula(replaced(x.shape, axis, count), at(x, replaced(point, axis, place)))
                for count, place in ((before, head), (extent, point[axis]), (after, tail))
                if count
            ]
            shape = tuple(replaced(x.shape, axis, out.shape[axis]))
            x = Value(w.let(f"concat({', '.join(parts)}, axis={axis})"), shape, x.dtype)
        return str(x)

    return translation


for _n in 1, 2, 3:
    translates(f"reflection_pad{_n}d")(_padding(mirrors=True))
    translates(f"replication_pad{_n}d")(_padding(mirrors=False))


@translates("flip prims::rev")
def _flip(w: Writer, out: Value, x: Value, dims: Sequence[int]) -> str:
    point = indices(x.rank)
    for axis in dims if x.rank else ():
        point[axis] = f"{x.shape[axis] - 1} - {point[axis]}"
    return w.formula(out.shape, at(x, point))


@translates("repeat")
def _repeat(w: Writer, out: Value, x: Value, repeats: object) -> str:
    last = zip(range(out.rank - x.rank, out.rank), x.shape, strict=True)
    point = [f"i{axis}" if n == out.shape[axis] else f"i{axis} % {n}" for axis, n in last]
    return w.formula(out.shape, at(x, point))


@translates("unfold")
def _unfold(w: Writer, out: Value, x: Value, dim: int, size: int, step: int) -> str:
    point = indices(x.rank)
    if x.rank:
        point[dim] = f"{point[dim]} * {step} + i{x.rank}"
    return w.formula(out.shape, at(x, point))


@translates("diagonal.default")
def _diagonal(w: Writer, out: Value, x: Value, offset: int = 0, a: int = 0, b: int = 1) -> str:
    *others, along = indices(out.rank)
    starts = {a % x.rank: max(-offset, 0), b % x.rank: max(offset, 0)}
    point = [f"{along} + {starts[i]}" if i in starts else others.pop(0) for i in range(x.rank)]
    return w.formula(out.shape, at(x, point))
