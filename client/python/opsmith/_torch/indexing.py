"""Translations of operators that read or write at indices."""

import itertools
import math
from collections.abc import Sequence

import torch

from opsmith._torch.sizes import as_seen
from opsmith._torch.writer import (
    Operand,
    Value,
    Writer,
    at,
    indices,
    inverse,
    need,
    replaced,
    reshaped,
    translates,
    transposed,
    typed,
)

_REDUCTIONS = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min", "mean": "mean"}


def _check_range(w: Writer, index: Value, low: int, end: int) -> None:
    need(index.dtype in (torch.int32, torch.int64), "a mask gives a shape that depends on the data")
    w.raise_if(f"{index} < {low} or {index} >= {end}")


@translates("embedding")
def _embedding(w: Writer, out: Value, table: Value, index: Value, *_: object) -> str:
    _check_range(w, index, 0, table.shape[0])
    return f"gather({table}, {index})"


@translates("index_select")
def _index_select(w: Writer, out: Value, x: Value, dim: int, index: Value) -> str:
    shape = x.shape or (1,)
    _check_range(w, index, 0, shape[dim])
    return reshaped(f"gather({reshaped(x, shape)}, {reshaped(index, [-1])}, axis={dim})", out.shape)


def _with_an_axis(w: Writer, x: Value) -> Value:
    return x if x.rank else Value(w.let(reshaped(x, [1])), (1,), x.dtype)


@translates("gather")
def _gather(
    w: Writer, out: Value, x: Value, dim: int, index: Value, sparse_grad: bool = False
) -> str:
    x, index = _with_an_axis(w, x), _with_an_axis(w, index)
    _check_range(w, index, 0, x.shape[dim])
    point = indices(x.rank)
    read = at(x, replaced(point, dim, at(index, point)))
    return reshaped(w.formula(index.shape, f"{read} else 0"), out.shape)


def _place_of_shared_axes(indexed: Sequence[int]) -> int:
    """Indices broadcast together. Their axes come first, unless they index neighbouring ones."""
    return indexed[0] if indexed[-1] - indexed[0] < len(indexed) else 0


def _stretches_lines(out: Value, x: Value, chosen: dict[int, Value]) -> bool:
    """Whether the last axis is looked up by itself, and its lines are then used several times.

    So it is in an upsampling. Whole lines are much faster to look up than elements.
    """
    *others, (axis, last) = chosen.items()
    return (
        axis == x.rank - 1 == out.rank - 1
        and list(chosen) == list(range(min(chosen), x.rank))
        and last.shape[-1:] == out.shape[-1:] == (math.prod(last.shape),)
        and all(index.shape[-1:] == (1,) for _, index in others)
        and as_seen(math.prod(out.shape[:-1])) > as_seen(math.prod(x.shape[:-1]))
    )


@translates("_unsafe_index.Tensor")
def _look_up(w: Writer, out: Value, x: Value, given: Sequence[Value | None]) -> str:
    chosen = {axis: index for axis, index in enumerate(given) if index is not None}
    rank = max(index.rank for index in chosen.values())
    first = _place_of_shared_axes(list(chosen))
    others = indices(out.rank)
    shared = [others.pop(first) for _ in range(rank)]
    point = []
    for axis, extent in enumerate(x.shape):
        if (index := chosen.get(axis)) is None:
            point.append(others.pop(0))
            continue
        # Narrow indices fill twice as many lanes.
        forward = w.let(f"i32(where({index} < 0, {index} + {extent}, {index}))")
        own = zip(shared[rank - index.rank :], index.shape, strict=True)
        point.append(at(forward, (0 if size == 1 else name for name, size in own)))
    if _stretches_lines(out, x, chosen):
        line = f"{at(x, [*indices(x.rank - 1), point[-1]])} else 0"
        lines = w.formula([*x.shape[:-1], out.shape[-1]], line)
        return w.formula(out.shape, f"{at(lines, [*point[:-1], f'i{out.rank - 1}'])} else 0")
    return w.formula(out.shape, f"{at(x, point)} else 0")


@translates("index.Tensor")
def _index(w: Writer, out: Value, x: Value, given: Sequence[Value | None]) -> str:
    for index, extent in zip(given, x.shape, strict=False):
        if index is not None:
            _check_range(w, index, -extent, extent)
    return _look_up(w, out, x, given)


@translates("take")
def _take(w: Writer, out: Value, x: Value, index: Value) -> str:
    _check_range(w, index, -math.prod(x.shape), math.prod(x.shape))
    return f"gather({reshaped(x, [-1])}, {index})"


def _spread(x: Value, shape: Sequence[int]) -> str:
    """Broadcasts, and drops leading axes of one element as an assignment does."""
    trimmed = reshaped(x, x.shape[max(x.rank - len(shape), 0) :])
    return f"expand({trimmed}, shape={list(shape)})" if shape else trimmed


def _broadcast_shape(shapes: Sequence[Sequence[int]]) -> list[int]:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return [next((extent for extent in column if extent != 1), 1) for column in columns][::-1]


@translates("index_put _unsafe_index_put")
def _index_put(
    w: Writer,
    out: Value,
    x: Value,
    given: Sequence[Value | None],
    values: Value,
    accumulate: bool = False,
) -> str:
    need(values.dtype == x.dtype, "its types differ")
    chosen = {axis: index for axis, index in enumerate(given) if index is not None}
    (start, mask), *more = chosen.items()
    if mask.dtype == torch.bool and not more and math.prod(values.shape) == 1 and not accumulate:
        condition = reshaped(mask, mask.shape + (1,) * (x.rank - start - mask.rank))
        return f"where({condition}, {reshaped(values, [])}, {x})"
    for axis, index in chosen.items():
        _check_range(w, index, -x.shape[axis], x.shape[axis])
    w.loses_on(x)
    shared = _broadcast_shape([index.shape for index in chosen.values()])
    columns = (
        reshaped(f"i64({_spread(index, shared)})", [*shared, 1]) for index in chosen.values()
    )
    places = f"concat({', '.join(columns)}, axis=-1)"
    others = [axis for axis in range(x.rank) if axis not in chosen]
    row, first = [x.shape[axis] for axis in others], _place_of_shared_axes(list(chosen))
    shape, end = row[:first] + shared + row[first:], first + len(shared)
    updates = transposed(
        _spread(values, shape), [*range(first, end), *range(first), *range(end, len(shape))]
    )
    order, reduction = [*chosen, *others], "add" if accumulate else "none"
    result = f"scatter_nd({transposed(x, order)}, {places}, {updates}, reduction={reduction})"
    return transposed(result, inverse(order))


@translates("masked_scatter")
def _masked_scatter(w: Writer, out: Value, x: Value, mask: Value, source: Value) -> str:
    chosen = w.let(reshaped(_spread(mask, out.shape), [-1]))
    taken = w.let(f"cumsum(i32({chosen}))")
    w.raise_if(f"{taken} > {math.prod(source.shape)}")
    old, new = (
        reshaped(_spread(x, out.shape), [-1]),
        f"gather({reshaped(source, [-1])}, {taken} - 1)",
    )
    return reshaped(f"where({chosen}, {new}, {old})", out.shape)


def _scattered(w: Writer, x: Value, dim: int, index: Value, source: Operand, reduction: str) -> str:
    x, index = _with_an_axis(w, x), _with_an_axis(w, index)
    _check_range(w, index, 0, x.shape[dim])
    w.loses_on(x)
    if isinstance(source, Value):
        updates = (
            f"slice({_with_an_axis(w, source)}, starts={[0] * x.rank}, ends={list(index.shape)})"
        )
    else:
        updates = f"expand({typed(source, x.dtype)}, shape={list(index.shape)})"
    return f"scatter_elements({x}, {index}, {updates}, axis={dim}, reduction={reduction})"


@translates("scatter")
def _scatter(
    w: Writer, out: Value, x: Value, dim: int, index: Value, source: Operand, reduce: str = "none"
) -> str:
    reduction = "mul" if reduce == "multiply" else reduce
    return reshaped(_scattered(w, x, dim, index, source, reduction), out.shape)


@translates("scatter_add")
def _scatter_add(w: Writer, out: Value, x: Value, dim: int, index: Value, source: Value) -> str:
    return _scatter(w, out, x, dim, index, source, "add")


@translates("scatter_reduce")
def _scatter_reduce(
    w: Writer,
    out: Value,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    reduce: str,
    include_self: bool = True,
) -> str:
    if not include_self:
        need(reduce != "mean", "its mean leaves the old value out")
        # Any of an element's updates is neutral to their maximum and their minimum.
        neutral: Operand = {"sum": 0, "prod": 1}.get(reduce, source)
        x = Value(w.let(_scatter(w, out, x, dim, index, neutral)), x.shape, x.dtype)
    return _scatter(w, out, x, dim, index, source, _REDUCTIONS[reduce])


@translates("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(
    w: Writer, out: Value, x: Value, grid: Value, mode: int, padding: int, align_corners: bool
) -> str:
    return (
        f"grid_sample({x}, {grid}, mode={('linear', 'nearest', 'cubic')[mode]}, "
        f"padding_mode={('zeros', 'border', 'reflection')[padding]}, "
        f"align_corners={int(align_corners)})"
    )
