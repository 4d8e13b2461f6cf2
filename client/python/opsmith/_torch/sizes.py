"""Integers that depend on a graph's dynamic shapes, and the ranges that one library serves."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# Scratch memory is reserved for a range's top, and PyTorch's own guards leave bounds such as 2^31.
_MAX_BOUND = 2**16
_MIN_TOP = 16
_REAL_FORMS = {
    "ToFloat": "{0}",
    "IntTrueDiv": "({0} / {1})",
    "FloatTrueDiv": "({0} / {1})",
    "FloatPow": "pow({0}, {1})",
    "OpaqueUnaryFn_sqrt": "sqrt({0})",
}


class Varies(Exception):
    """Why one library cannot serve a range of sizes."""


@dataclass(frozen=True)
class Dimension:
    """Its value is the graph's input `source`, or that tensor's extent along `axis`."""

    name: str
    source: Node
    axis: int | None
    seen: int
    least: int
    most: int


def _arithmetic(apply: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: "Size", other: Any) -> Any:
        if not isinstance(other, Size) and other % 1:
            self.refuse()
        operands = self.expr, other.expr if isinstance(other, Size) else sympy.Integer(int(other))
        return self.dimensions.size_of(apply(*operands[:: -1 if reflected else 1]))

    return method


@dataclass(frozen=True)
class Size:
    """Stands in for an int, and prints as a term of the language.

    Sizes are equal only if they are at every extent. What needs one number, or an order that does
    not hold over the whole range, raises Varies.
    """

    expr: Any
    dimensions: "Dimensions"

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __floordiv__, __rfloordiv__ = _arithmetic(FloorDiv), _arithmetic(FloorDiv, True)

    def refuse(self, *_: object) -> NoReturn:
        raise Varies(f"an operator needs the value of {self}")

    __index__ = __float__ = __truediv__ = __rtruediv__ = refuse

    def __neg__(self) -> Any:
        return self * -1

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __le__(self, other: Any) -> bool:
        return is_at_most(self, other) or (False if is_at_most(other + 1, self) else self.refuse())

    def __lt__(self, other: Any) -> bool:
        return self.__le__(other - 1)

    def __gt__(self, other: Any) -> bool:
        return not self <= other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    def __repr__(self) -> str:
        return self.dimensions.text_of(self.expr)


def is_symbolic(value: object) -> bool:
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        return any(map(is_symbolic, (*value.shape, *value.stride())))
    return isinstance(value, SYMBOLIC)


def is_at_most(a: Any, b: Any) -> bool:
    """At every extent."""
    gap = b - a
    return bool((gap.dimensions.least_of(gap.expr) if isinstance(gap, Size) else gap) >= 0)


def larger(a: Any, b: Any) -> Any:
    """Unlike `max`, it allows a tie at some extents."""
    return b if is_at_most(a, b) else a if is_at_most(b, a) else max(a, b)


def as_seen(extent: Any) -> int:
    """In the call that the ranges were chosen for."""
    return extent.dimensions.as_seen(extent.expr) if isinstance(extent, Size) else int(extent)


def in_python(extents: object) -> str:
    """Code for ints and Sizes, in which each dimension is a variable."""
    return repr(extents).replace("/", "//")


class Dimensions:
    """Turns a traced graph's symbolic numbers into Sizes.

    Decompositions run in `shape_env`, which is not the graph's: Dynamo has taken its guards.
    """

    def __init__(self, traced: Mapping[Any, Dimension]) -> None:
        self.traced = traced
        self.shape_env = ShapeEnv(specialize_zero_one=False) if traced else None
        self._own = {symbol: self._new_symbol(each) for symbol, each in traced.items()}
        self._of_own = {self._own[symbol]: each for symbol, each in traced.items()}
        self._ranges = {x: ValueRanges(each.least, each.most) for x, each in self._of_own.items()}
        self.size_of = functools.cache(self._size_of)

    def __iter__(self) -> Iterator[Dimension]:
        return iter(self.traced.values())

    def __len__(self) -> int:
        return len(self.traced)

    def cover(self, args: Mapping[Node, Any]) -> bool:
        return all(x.least <= _extent(args[x.source], x.axis) <= x.most for x in self)

    def size(self, number: Any) -> Any:
        """An int or a Size, for an int or a SymInt."""
        return self.size_of(self._expr_of(number)) if isinstance(number, SYMBOLIC) else number

    def real(self, number: torch.SymFloat) -> str:
        """As an f32 scalar of the language."""
        return self._real(self._expr_of(number))

    def symint(self, size: Size) -> Any:
        assert self.shape_env
        return self.shape_env.create_symintnode(size.expr, hint=as_seen(size))

    def least_of(self, expr: Any) -> int:
        return int(bound_sympy(expr, self._ranges).lower)

    def as_seen(self, expr: Any) -> int:
        return int(expr.subs({symbol: each.seen for symbol, each in self._of_own.items()}))

    def text_of(self, expr: Any) -> str:
        if expr.is_Atom:
            return self._of_own[expr].name if expr.is_Symbol else str(expr)
        terms = [expr.base] * int(expr.exp) if expr.is_Pow else expr.args
        sign = " + " if expr.is_Add else " / " if isinstance(expr, FloorDiv) else " * "
        return f"({sign.join(map(self.text_of, terms))})"

    def _new_symbol(self, each: Dimension) -> Any:
        assert self.shape_env
        # As PyTorch does, this traces a size of 1 like any other.
        least = min(max(each.least, 2), each.most)
        source = ConstantSource(each.name)
        symbol = self.shape_env.create_symbol(max(each.seen, least), source, DimDynamic.DYNAMIC)
        self.shape_env.var_to_range[symbol] = ValueRanges(least, each.most)
        return symbol

    def _expr_of(self, number: Any) -> Any:
        expr, is_own = number.node.expr, number.node.shape_env is self.shape_env
        if not expr.free_symbols <= set(self._of_own if is_own else self._own):
            raise Varies(f"no input gives {expr}")
        return expr if is_own else expr.xreplace(self._own)

    def _size_of(self, expr: Any) -> Any:
        plain = sympy.expand(self._plain(expr))
        return int(plain) if plain.is_Integer else Size(plain, self)

    def _plain(self, expr: Any) -> Any:
        """With only sums, products and floor divisions by constants."""
        if expr.is_Integer or expr.is_Symbol:
            return expr
        kind, args = type(expr).__name__, list(map(self._plain, expr.args))
        if kind in ("Add", "Mul") or (kind == "Pow" and args[1].is_Integer and args[1] > 0):
            return expr.func(*args)
        if isinstance(expr, FloorDiv) and args[1].is_Integer and args[1] > 0:
            return FloorDiv(*args)
        if kind in ("Mod", "PythonMod"):
            return args[0] - self._plain(FloorDiv(*args)) * args[1]
        if kind in ("Max", "Min"):
            sign = 1 if kind == "Max" else -1
            best = functools.reduce(larger, (sign * self.size_of(arg) for arg in args)) * sign
            return best.expr if isinstance(best, Size) else sympy.Integer(best)
        raise Varies(f"the language has no size such as {expr}")

    def _real(self, expr: Any) -> str:
        if expr.is_Number:
            return f"f32({float(expr)!r})"
        if expr.is_integer:
            return f"f32({self.size_of(expr)})"
        args = list(map(self._real, expr.args))
        if expr.is_Mul:
            return f"({' * '.join(args)})"
        # A sum could cancel, which Python's f64 would survive.
        if type(expr).__name__ not in _REAL_FORMS:
            raise Varies(f"the language has no number such as {expr}")
        return _REAL_FORMS[type(expr).__name__].format(*args)


def _extent(value: Any, axis: int | None) -> Any:
    return value if axis is None else value.shape[axis]


def _symbolic(numbers: Iterable[Any]) -> Iterator[Any]:
    return (number.node.expr for number in numbers if isinstance(number, torch.SymInt))


def declared_dimensions(args: Mapping[Node, Any]) -> dict[Any, Dimension]:
    """With the bounds that the graph was traced with. `most` is 0 if there is none."""
    found: dict[Any, Dimension] = {}
    for node, value in args.items():
        traced = node.meta.get("val")
        axes: Sequence[int | None] = range(traced.dim()) if torch.is_tensor(traced) else [None]
        for axis in axes:
            number = _extent(traced, axis)
            symbol = next(_symbolic([number]), None)
            if symbol is not None and symbol.is_Symbol and symbol not in found:
                bounds = number.node.shape_env.var_to_range[symbol]
                least = int(max(bounds.lower, 1))
                most = int(bounds.upper) if bounds.upper < 2**31 else 0
                seen = _extent(value, axis)
                found[symbol] = Dimension(f"d{len(found)}", node, axis, seen, least, most)
    return found


def _without_empty_tensors(module: GraphModule, found: dict[Any, Dimension]) -> Dimensions:
    """Raises the low ends, at which a pool or a stride could leave nothing."""
    tensors = filter(torch.is_tensor, tree_leaves([x.meta.get("val") for x in module.graph.nodes]))
    extents = set(_symbolic(extent for tensor in tensors for extent in tensor.shape))
    for expr in sorted((x for x in extents if x.free_symbols <= set(found)), key=str):
        wanted = min(2, expr.subs({symbol: each.seen for symbol, each in found.items()}))
        while expr.subs({symbol: each.least for symbol, each in found.items()}) < wanted:
            for symbol in expr.free_symbols:
                each = found[symbol]
                found[symbol] = replace(each, least=min(2 * each.least, each.seen))
    return Dimensions(found)


def ranges_around(
    module: GraphModule, args: Mapping[Node, Any], earlier: Dimensions | None
) -> Iterator[Dimensions]:
    """Ranges to try, the widest first. They hold `args`, and reach as high as `earlier`."""
    declared = declared_dimensions(args)
    if not declared or any(each.seen < each.least for each in declared.values()):
        return
    wide, near = {}, {}
    for symbol, each in declared.items():
        top = max(_MIN_TOP, 1 << (2 * each.seen - 1).bit_length())
        if earlier and each.seen <= earlier.traced[symbol].most:
            top = earlier.traced[symbol].most
        near[symbol] = replace(each, most=min(top, each.most or top))
        wide[symbol] = each if 0 < each.most <= _MAX_BOUND else near[symbol]
    for found in [wide, near] if wide != near and not earlier else [near]:
        yield _without_empty_tensors(module, found)
