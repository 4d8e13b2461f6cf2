"""Calls a compiled library."""

import contextlib
import ctypes
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from opsmith import _abi
from opsmith._contexts import Contexts
from opsmith._destinations import Destinations, is_in_place
from opsmith._errors import InputError
from opsmith._options import FilePath
from opsmith._tensors import Memory, Slot, TensorType, is_torch, slot_for

Constants = Mapping[str, object] | Sequence[object]


def _slot(tensor: _abi.Tensor) -> Slot:
    largest = shape = tuple(tensor.shape[: tensor.rank])
    if _abi.has_field(tensor, "extents"):
        texts = tensor.extents[: tensor.rank]
        shape = tuple(int(text) if text.isdigit() else os.fsdecode(text) for text in texts)
    return slot_for(os.fsdecode(tensor.name), TensorType(_abi.DTYPES[tensor.type], shape), largest)


def _slots(tensors: Any, count: int) -> list[Slot]:
    return [_slot(pointer.contents) for pointer in tensors[:count]]


def _dims(info: _abi.Info) -> dict[str, tuple[int, int]]:
    if not _abi.has_field(info, "dimensions"):
        return {}
    dimensions = (pointer.contents for pointer in info.dimensions[: info.dimension_count])
    return {os.fsdecode(each.name): (each.least, each.most) for each in dimensions}


def _replaced(info: _abi.Info) -> dict[int, int]:
    outputs = (pointer.contents for pointer in info.outputs[: info.output_count])
    return {
        position: output.replaces
        for position, output in enumerate(outputs)
        if _abi.has_field(output, "replaces") and output.replaces >= 0
    }


def _listed(slots: Sequence[Slot]) -> str:
    return ", ".join(map(str, slots))


def _in_order(
    slots: Sequence[Slot], noun: str, ordered: Sequence[object], named: Mapping[str, object]
) -> list[Any]:
    rest = [slot.name for slot in slots[len(ordered) :]]
    if len(ordered) > len(slots) or named.keys() != set(rest):
        expected = _listed(slots)
        given = [f"{len(ordered)} by position"] * bool(ordered) + [repr(name) for name in named]
        raise InputError(f"the {noun} are ({expected}), but got {', '.join(given) or 'none'}")
    return [*ordered, *(named[name] for name in rest)]


def _memories(slots: Sequence[Slot], constants: Constants) -> list[Memory]:
    ordered, named = ((), constants) if isinstance(constants, Mapping) else (constants, {})
    values = _in_order(slots, "constants", ordered, named)
    values = [value.detach().cpu() if is_torch(value) else value for value in values]
    return [slot.memory_of(value) for slot, value in zip(slots, values, strict=True)]


def _release(resources: contextlib.ExitStack, owner: int) -> None:
    # A forked process has the contexts, but a GPU's part of them is still the parent's.
    if os.getpid() == owner:
        resources.close()


class Library:
    """A compiled library as a function; `load` makes one.

    Calls from several threads run at the same time, on one copy of the weights.
    """

    target: str
    dims: Mapping[str, tuple[int, int]]
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    # For each output that can be written in place: the input that it may replace.
    replaces: Mapping[str, str]

    def __init__(self, path: Path, constants: Constants, threads: int, device: int) -> None:
        handle, self._table = _abi.open_library(path)
        with contextlib.ExitStack() as resources:
            resources.callback(_abi.close_library, handle)
            info = self._table.info().contents
            self.target = info.target.decode()
            self.dims = _dims(info)
            self._inputs = _slots(info.inputs, info.input_count)
            self._outputs = _slots(info.outputs, info.output_count)
            self.inputs = {slot.name: slot.type for slot in self._inputs}
            self.outputs = {slot.name: slot.type for slot in self._outputs}
            replaced = _replaced(info)
            self.replaces = {
                self._outputs[a].name: self._inputs[b].name for a, b in replaced.items()
            }
            self._destinations = Destinations(self._inputs, self._outputs, replaced)
            memories = _memories(_slots(info.constants, info.constant_count), constants)
            pointers = _abi.pointer_packer(len(memories))(*(memory[0] for memory in memories))
            options = _abi.Options(ctypes.sizeof(_abi.Options), threads, device)
            self._contexts = Contexts(self._table, pointers, options, self._inputs, self._outputs)
            resources.callback(self._contexts.close)
            self._ordinal = device if self.target.startswith("cuda") else None
            self._on_host = [None] * len(self._inputs)
            # Not at exit, when a daemon thread may still be in a call.
            weakref.finalize(self, _release, resources.pop_all(), os.getpid()).atexit = False

    def __call__(self, /, *inputs: object, **named: object) -> Any:
        """Takes the inputs by position or name. Returns the output, or a tuple of several.

        Outputs are new PyTorch tensors if the first input is one, and otherwise NumPy arrays.
        `out` maps outputs' names to memory for them, which may be the input that one `replaces`.
        """
        out = named.pop("out", None) if named and "out" not in self.inputs else None
        values: Sequence[Any] = inputs
        if named or len(inputs) != len(self._inputs):
            values = _in_order(self._inputs, "inputs", inputs, named)
        addresses, gpus, owners, shapes = [], [], [], []
        for address, gpu, owner, shape in map(Slot.memory_of, self._inputs, values):
            addresses.append(address)
            gpus.append(gpu)
            owners.append(owner)
            shapes.append(shape)
        on_host = gpus == self._on_host
        if not on_host:
            self._check_devices(gpus)

        device = values[0].device if values and is_torch(values[0]) else None
        results, targets = [], []
        context = self._contexts.take()
        try:
            if self.dims:
                context.resize(shapes)
            given = {}
            if out is not None:
                memories = list(zip(addresses, gpus, owners, shapes, strict=True))
                given = self._destinations.check(out, values, memories, context.output_shapes)
            for slot, shape in zip(self._outputs, context.output_shapes, strict=True):
                result, address = given.get(slot) or (
                    slot.new_array(shape) if device is None else slot.new_tensor(shape, device)
                )
                results.append(result)
                targets.append(address)

            if context.gpu is None:
                context.run(addresses, targets)
            elif on_host:
                slots = self._inputs + self._outputs
                sizes = list(map(Slot.bytes_of, slots, shapes + context.output_shapes))
                context.gpu.run_with_copies(context.run, addresses, targets, sizes)
            else:
                context.gpu.run_in_place(context.run, addresses, targets)
        finally:
            context.lock.release()
        return results[0] if len(results) == 1 else tuple(results)

    def bind(self, /, *inputs: object, out: Mapping[str, object]) -> Callable[[], None]:
        """A call on this memory, whatever it holds by then, that a CPU does not check again.

        `out` has every output. The tensors must keep their shapes and their storage.
        """
        values = _in_order(self._inputs, "inputs", inputs, {})
        memories = list(map(Slot.memory_of, self._inputs, values))
        for slot, value, memory in zip(self._inputs, values, memories, strict=True):
            if not is_in_place(value, memory):
                raise InputError(f"'{slot.name}' must be a contiguous and aligned array or tensor")
        if any(gpu is not None for _, gpu, _, _ in memories):
            self._check_devices([gpu for _, gpu, _, _ in memories])
        shapes = [shape for _, _, _, shape in memories] if self.dims else None
        context = self._contexts.take()
        try:
            if shapes:
                context.resize(shapes)
            given = self._destinations.check(out, values, memories, context.output_shapes)
        finally:
            context.lock.release()
        if missing := [slot for slot in self._outputs if slot not in given]:
            raise InputError(f"out lacks {_listed(missing)}")
        out = dict(out)
        reads = _abi.pointer_packer(len(memories))(*(address for address, _, _, _ in memories))
        writes = _abi.pointer_packer(len(given))(*(given[slot][1] for slot in self._outputs))
        run = self._table.run

        def call() -> None:
            if self._ordinal is not None:
                self(*values, out=out)
                return
            context = self._contexts.take()
            try:
                if shapes:
                    context.resize(shapes)
                if status := run(context.pointer, reads, writes, None):
                    raise self._table.failure(status)
            finally:
                context.lock.release()

        return call

    def __repr__(self) -> str:
        inputs, outputs = _listed(self._inputs), _listed(self._outputs)
        return f"<opsmith.Library ({inputs}) -> ({outputs}) for {self.target}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Library cannot be copied or pickled; load its file again")

    def _check_devices(self, gpus: Sequence[int | None]) -> None:
        """For inputs of which some are on a GPU."""
        ordinal = self._ordinal
        for slot, gpu in zip(self._inputs, gpus, strict=True):
            if gpu == ordinal:
                continue
            place = "the CPU" if gpu is None else f"cuda:{gpu}"
            rule = f"the inputs must all be on cuda:{ordinal} or all on the CPU"
            cause = f"the library is for {self.target}" if ordinal is None else rule
            raise InputError(f"'{slot.name}' is on {place}, but {cause}")


def load(
    path: FilePath,
    constants: Constants | None = None,
    *,
    threads: int | None = None,
    device: int = 0,
) -> Library:
    """Loads a library that `compile` wrote.

    `constants` are the tensors declared `const`, by name or in order; they are copied now.
    `threads` overrides the number that it was compiled for, and `device` is a GPU's ordinal.
    """
    return Library(Path(path), constants or {}, threads or 0, device)
