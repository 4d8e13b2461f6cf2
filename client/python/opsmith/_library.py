"""Calls a compiled library."""

import contextlib
import ctypes
import os
import struct
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from opsmith import _abi
from opsmith._errors import InputError
from opsmith._gpu import Gpu
from opsmith._options import FilePath
from opsmith._tensors import Slot, TensorType, is_torch


def _slots(tensors: Any, count: int) -> list[Slot]:
    return [
        Slot(
            os.fsdecode(tensor.name),
            TensorType(_abi.DTYPES[tensor.type], tuple(tensor.shape[: tensor.rank])),
        )
        for tensor in (pointer.contents for pointer in tensors[:count])
    ]


def _in_order(
    slots: Sequence[Slot], noun: str, ordered: Sequence[object], named: Mapping[str, object]
) -> list[Any]:
    rest = [slot.name for slot in slots[len(ordered) :]]
    if len(ordered) > len(slots) or named.keys() != set(rest):
        expected = ", ".join(f"{slot.name}: {slot.type}" for slot in slots)
        given = [f"{len(ordered)} by position"] * bool(ordered) + [repr(name) for name in named]
        raise InputError(f"the {noun} are ({expected}), but got {', '.join(given) or 'none'}")
    return [*ordered, *(named[name] for name in rest)]


def _pointers(addresses: Sequence[int]) -> bytes:
    return struct.pack(f"{len(addresses)}P", *addresses)


def _release(resources: contextlib.ExitStack, owner: int) -> None:
    # A forked process has the context, but not the threads that destroying it waits for.
    if os.getpid() == owner:
        resources.close()


class Library:
    """A compiled library as a function; `load` makes one.

    Calls from several threads take turns, and release the GIL.
    """

    target: str
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]

    def __init__(
        self, path: Path, constants: Mapping[str, object], threads: int, device: int
    ) -> None:
        handle, self._table = _abi.open_library(path)
        with contextlib.ExitStack() as resources:
            resources.callback(_abi.close_library, handle)
            info = self._table.info().contents
            self.target = info.target.decode()
            self._inputs = _slots(info.inputs, info.input_count)
            self._outputs = _slots(info.outputs, info.output_count)
            self.inputs = {slot.name: slot.type for slot in self._inputs}
            self.outputs = {slot.name: slot.type for slot in self._outputs}
            options = _abi.Options(ctypes.sizeof(_abi.Options), threads, device)
            self._context = self._create(
                _slots(info.constants, info.constant_count), constants, options
            )
            resources.callback(self._table.destroy, self._context)
            self._gpu = Gpu(device) if self.target.startswith("cuda") else None
            if self._gpu:
                resources.callback(self._gpu.close)
            self._lock = threading.Lock()
            # Not at exit, when a daemon thread may still be in a call.
            weakref.finalize(self, _release, resources.pop_all(), os.getpid()).atexit = False

    def __call__(self, /, *inputs: object, **named: object) -> Any:
        """Takes the inputs by position or name. Returns the output, or a tuple of several.

        Outputs are new PyTorch tensors if the first input is one, and otherwise NumPy arrays.
        """
        values: Sequence[Any] = inputs
        if named or len(inputs) != len(self._inputs):
            values = _in_order(self._inputs, "inputs", inputs, named)
        memories = list(map(Slot.memory_of, self._inputs, values))
        gpu = memories[0][1] if memories else None
        allowed = self._gpu.ordinal if self._gpu and gpu is not None else None
        addresses = []
        for address, place, _ in memories:
            if place != allowed:
                self._refuse_device(self._inputs[len(addresses)], place)
            addresses.append(address)

        device = values[0].device if values and is_torch(values[0]) else None
        results, targets = [], []
        for slot in self._outputs:
            result, address = slot.new_array() if device is None else slot.new_tensor(device)
            results.append(result)
            targets.append(address)

        with self._lock:
            if self._gpu is None:
                self._run(addresses, targets, 0)
            elif gpu is None:
                sizes = [slot.bytes for slot in self._inputs + self._outputs]
                self._gpu.run_with_copies(self._run, addresses, targets, sizes)
            else:
                self._gpu.run_in_place(self._run, addresses, targets)
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{slot.name}: {slot.type}" for slot in slots)
            for slots in (self._inputs, self._outputs)
        )
        return f"<opsmith.Library ({inputs}) -> ({outputs}) for {self.target}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Library cannot be copied or pickled; load its file again")

    def _create(
        self, slots: Sequence[Slot], constants: Mapping[str, object], options: _abi.Options
    ) -> ctypes.c_void_p:
        values = _in_order(slots, "constants", (), constants)
        values = [value.detach().cpu() if is_torch(value) else value for value in values]
        memories = list(map(Slot.memory_of, slots, values))
        context = ctypes.c_void_p()
        pointers = _pointers([address for address, _, _ in memories])
        if status := self._table.create(pointers, options, context):
            raise self._table.failure(status)
        return context

    def _run(self, inputs: Sequence[int], outputs: Sequence[int], stream: int) -> None:
        if status := self._table.run(self._context, _pointers(inputs), _pointers(outputs), stream):
            raise self._table.failure(status)

    def _refuse_device(self, slot: Slot, gpu: int | None) -> NoReturn:
        place = "the CPU" if gpu is None else f"cuda:{gpu}"
        rule = f"the library is for {self.target}"
        if self._gpu:
            rule = f"the inputs must all be on cuda:{self._gpu.ordinal} or all on the CPU"
        raise InputError(f"'{slot.name}' is on {place}, but {rule}")


def load(
    path: FilePath,
    constants: Mapping[str, object] | None = None,
    *,
    threads: int | None = None,
    device: int = 0,
) -> Library:
    """Loads a library that `compile` wrote.

    `constants` are the tensors declared `const`, by name; they are copied now. `threads` overrides
    the number that it was compiled for, and `device` is a GPU's ordinal.
    """
    return Library(Path(path), constants or {}, threads or 0, device)
