"""Writes ATen operators as statements of the operator language."""

import collections
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from opsmith._torch.decompositions import DECOMPOSITIONS
from opsmith._torch.sizes import SYMBOLIC, Dimensions, Size, Varies, as_seen

TYPES = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "bool",
}
NARROW = (torch.float16, torch.bfloat16)
_DECOMPOSITIONS = collections.ChainMap(DECOMPOSITIONS, decomposition_table)
_MAX_RANK = 8
# Some decompositions lead back to themselves.
_MAX_DEPTH = 12
# On fewer elements, a slow operator costs less than cutting a region in two.
_MIN_SLOW_ELEMENTS = 4096


class Unsupported(Exception):
    """Why an operator stays in PyTorch."""


@dataclass(frozen=True)
class Value:
    """A tensor, which prints as its name. One that has a fault raises Unsupported instead.

    Here and in the translations, a Size may stand for any int.
    """

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    fault: str = ""

    def __str__(self) -> str:
        if self.fault:
            raise Unsupported(self.fault)
        return self.name

    @property
    def rank(self) -> int:
        return len(self.shape)


Operand = Value | float

# A translation takes the writer, the type of the result (or a list of them) and the operator's own
# arguments. It returns an expression for each result, or None for one that it does not give.
Translation = TypeVar("Translation", bound=Callable[..., Any])
TRANSLATIONS: dict[str, Callable[..., Any]] = {}


def translates(names: str) -> Callable[[Translation], Translation]:
    """A name is `add` for every overload, `max.dim` for one, or `prims::iota` outside ATen."""

    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names.split(), translation))
        return translation

    return register


def need(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


def type_name(dtype: torch.dtype) -> str:
    need(dtype in TYPES, f"opsmith has no {dtype}")
    return TYPES[dtype]


def typed(operand: Operand, dtype: torch.dtype) -> str:
    """A tensor or a number, converted as PyTorch converts it."""
    name = type_name(dtype)
    if isinstance(operand, Value):
        return str(operand) if operand.dtype == dtype else f"{name}({operand})"
    if isinstance(operand, Size):
        return f"{name}(i64({operand}))"
    need(isinstance(operand, int | float), f"a number is a {type(operand).__name__}")
    if dtype.is_floating_point:
        return f"{name}({float(operand)!r})"
    if dtype == torch.bool:
        return f"bool({int(bool(operand))})"
    limits = torch.iinfo(dtype)
    need(limits.min <= operand <= limits.max, f"{operand} is not a value of {dtype}")
    return f"{name}({int(operand)})"


def wide(dtype: torch.dtype) -> torch.dtype:
    """The type that PyTorch computes a type in."""
    return torch.int32 if dtype == torch.bool else torch.float32 if dtype in NARROW else dtype


def narrowed(expression: str, dtype: torch.dtype) -> str:
    """Undoes `wide`."""
    if dtype in NARROW:
        return f"demote({expression}, to={TYPES[dtype]})"
    return f"bool({expression})" if dtype == torch.bool else expression


def indices(count: int, letter: str = "i") -> list[str]:
    return [f"{letter}{axis}" for axis in range(count)]


def ranges(extents: Sequence[int], letter: str) -> str:
    return ", ".join(f"{letter}{axis}:{extent}" for axis, extent in enumerate(extents))


def at(tensor: Value | str, point: Iterable[object]) -> str:
    return f"{tensor}[{', '.join(map(str, point))}]"


def replaced(items: Iterable[Any], axis: int, item: object) -> list[Any]:
    copy = list(items)
    copy[axis] = item
    return copy


def transposed(tensor: Value | str, order: Sequence[int]) -> str:
    is_moved = list(order) != list(range(len(order)))
    return f"transpose({tensor}, perm={list(order)})" if is_moved else str(tensor)


def inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def reshaped(tensor: Value | str, shape: Iterable[int]) -> str:
    return f"reshape({tensor}, shape={list(shape)})"


def depends_on_data(number: Any) -> bool:
    return not isinstance(number, int | float) and bool(free_unbacked_symbols(number))


def _translation_of(operator: Any) -> Callable[..., Any] | None:
    name = operator._schema.name.removeprefix("aten::")
    return TRANSLATIONS.get(f"{name}.{operator._overloadname}") or TRANSLATIONS.get(name)


class Writer:
    """Writes statements for tensors on one device. Every name is `v` and a number."""

    def __init__(self, device: torch.device, dimensions: Dimensions) -> None:
        self.device = device
        self.dimensions = dimensions
        self.statements: list[str] = []
        # Scalars that are not 0 when PyTorch would raise an error.
        self.checks: list[str] = []
        # Whether the statements are known to be slower than PyTorch's operator.
        self.is_slow = False
        self._count = 0
        self._depth = 0
        self._fake_mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=dimensions.shape_env)

    def let(self, expression: object) -> str:
        return self.let_several(1, expression)[0]

    def let_several(self, count: int, call: object) -> list[str]:
        names = [self._new_name() for _ in range(count)]
        self.statements.append(f"{', '.join(names)} = {call}")
        return names

    def formula(self, shape: Sequence[int], body: str) -> str:
        """Index notation, whose indices are i0, i1 and so on."""
        name = self._new_name()
        self.statements.append(f"{name}[{ranges(shape, 'i')}] = {body}")
        return name

    def raise_if(self, condition: str) -> None:
        """PyTorch raises an error if any element of the condition is true."""
        self.checks.append(self.let(f"reduce_max(i32({condition}), keepdims=0)"))

    def loses_on(self, x: Value) -> None:
        """PyTorch does this in one serial pass or in place, which no kernel can."""
        self.is_slow |= math.prod(map(as_seen, x.shape)) >= _MIN_SLOW_ELEMENTS

    def number(self, symbolic: Any) -> Any:
        """A Size for a SymInt, and a scalar tensor for a SymFloat."""
        need(not depends_on_data(symbolic), "a number depends on the data")
        if isinstance(symbolic, torch.SymFloat):
            return Value(self.let(self.dimensions.real(symbolic)), (), torch.float32)
        return self.dimensions.size(symbolic)

    def declare(self, tensor: torch.Tensor) -> Value:
        """A new name for a tensor of this type."""
        fault = ""
        shape: tuple[int, ...] = ()
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
            fault = "a tensor is not dense"
        elif any(map(depends_on_data, (*tensor.shape, *tensor.stride()))):
            fault = "a shape depends on the data"
        elif 0 in (shape := tuple(map(self.dimensions.size, tensor.shape))):
            fault = "a tensor is empty"
        elif tensor.dtype not in TYPES:
            fault = f"opsmith has no {tensor.dtype}"
        elif tensor.device != self.device or self.device.type not in ("cpu", "cuda"):
            fault = f"a tensor is on {tensor.device}"
        elif len(shape) > _MAX_RANK:
            fault = f"a tensor has more than {_MAX_RANK} axes"
        return Value(self._new_name(), shape, tensor.dtype, fault)

    def write(
        self, operator: Any, args: Any, kwargs: Any, result: Any, used: Iterable[int] = ()
    ) -> Any:
        """Returns a Value for each tensor of `result`. Those at `used` have no fault."""
        need(isinstance(operator, torch._ops.OpOverload), "it is not a tensor operator")
        need(not operator._schema.is_mutable, "it writes to an operand")
        need(
            torch.Tag.nondeterministic_seeded not in operator.tags or _translation_of(operator),
            "it draws random numbers",
        )
        faults = []
        for attempt in self._translate, self._decompose:
            statements, checks = len(self.statements), len(self.checks)
            try:
                values = attempt(operator, args, kwargs, result)
                if values is NotImplemented:
                    continue
                for value in [values] if isinstance(values, Value) else [values[i] for i in used]:
                    need(isinstance(value, Value) and str(value), "a result is not a tensor")
                return values
            except Unsupported as fault:
                faults.append(fault)
                del self.statements[statements:], self.checks[checks:]
        raise faults[0] if faults else Unsupported(f"opsmith has no {operator}")

    def _new_name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def _translate(self, operator: Any, args: Any, kwargs: Any, result: Any) -> Any:
        translation = _translation_of(operator)
        if translation is None:
            return NotImplemented
        types = tree_map_only(torch.Tensor, self.declare, result)
        if isinstance(types, Value):
            need(not types.fault, types.fault)
        try:
            inspect.signature(translation).bind(self, types, *args, **kwargs)
        except TypeError:
            return NotImplemented
        try:
            expressions = translation(self, types, *args, **kwargs)
        except TypeError as error:
            if not self.dimensions:
                raise
            raise Varies(f"{operator} needs a number: {error}") from None
        if isinstance(types, Value):
            return self._assign(types, expressions)
        given = [expressions] if isinstance(expressions, str) else list(expressions)
        given += [None] * (len(types) - len(given))
        return list(map(self._assign, types, given))

    def _assign(self, value: Value | None, expression: object) -> Value | None:
        if value is None or value.fault:
            return value
        if expression is None:
            return Value("", value.shape, value.dtype, "a further result of it is used")
        self.statements.append(f"{value} = {expression}")
        return value

    def _decompose(self, operator: Any, args: Any, kwargs: Any, result: Any) -> Any:
        """Runs PyTorch's definition in simpler operators on fake tensors, and writes those."""
        decomposition = _DECOMPOSITIONS.get(operator, operator.decompose)
        need(self._depth < _MAX_DEPTH, f"opsmith has no {operator}")
        recorder = _Recorder(self)
        self._depth += 1
        try:
            with self._fake_mode:
                args, kwargs = tree_map_only((Value, Size), recorder.fake, (args, kwargs))
                # FX's own lists cannot be changed.
                args = [list(arg) if isinstance(arg, list) else arg for arg in args]
                with recorder:
                    results = decomposition(*args, **kwargs)
        except (RuntimeError, AssertionError, TypeError, ValueError, IndexError) as error:
            kind = Varies if self.dimensions else Unsupported
            raise kind(f"PyTorch cannot decompose it: {error}".partition("\n")[0]) from None
        finally:
            self._depth -= 1
            if (shape_env := self.dimensions.shape_env) and shape_env.guards:
                raise Varies(f"{operator} is decomposed only for {shape_env.guards[0].expr}")
        if results is NotImplemented:
            return results
        return _like(self, tree_map_only(torch.Tensor, recorder.value, results), result)


def _like(writer: Writer, values: Any, result: Any) -> Any:
    """New names for a decomposition's results, whose types may differ from the operator's."""
    if isinstance(result, list | tuple):
        return [_like(writer, value, each) for value, each in zip(values, result, strict=True)]
    if not isinstance(result, torch.Tensor):
        return None
    wanted = writer.declare(result)
    if not isinstance(values, Value) or values.shape != wanted.shape or wanted.fault:
        return writer._assign(wanted, None)
    return values if values.fault else writer._assign(wanted, typed(values, wanted.dtype))


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Writes each operator that a decomposition calls."""

    def __init__(self, writer: Writer) -> None:
        super().__init__()
        self._writer = writer
        # By identity. It holds the tensors, so that none is reused.
        self._values: dict[int, tuple[torch.Tensor, Value]] = {}

    def fake(self, value: Value | Size) -> Any:
        if isinstance(value, Size):
            return self._writer.dimensions.symint(value)
        need(not value.fault or 0 in value.shape, value.fault)
        shape = tree_map_only(Size, self.fake, value.shape)
        tensor = torch.empty(shape, dtype=value.dtype, device=self._writer.device)
        self._values[id(tensor)] = tensor, value
        return tensor

    def value(self, tensor: torch.Tensor) -> Value:
        if id(tensor) in self._values:
            return self._values[id(tensor)][1]
        need(not isinstance(tensor, FakeTensor) and tensor.dim() == 0, "it needs a table")
        with torch.utils._python_dispatch._disable_current_modes():
            number = tensor.item()
        return Value(self._writer.let(typed(number, tensor.dtype)), (), tensor.dtype)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        need(torch.Tag.data_dependent_output not in func.tags, "it reads a value into Python")
        result = func(*args, **kwargs)
        tensors = result if isinstance(result, list | tuple) else [result]
        if not any(isinstance(tensor, torch.Tensor) for tensor in tensors):
            return result
        args, kwargs = tree_map_only(torch.Tensor, self.value, (args, kwargs))
        args, kwargs = tree_map_only(SYMBOLIC, self._writer.number, (args, kwargs))
        values = self._writer.write(func, args, kwargs, result)
        for tensor, value in zip(tensors, values if tensors is result else [values], strict=True):
            self._values[id(tensor)] = tensor, value
        return result
