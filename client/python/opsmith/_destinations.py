"""Checks the memory that a caller gives for a library's outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opsmith._errors import InputError
from opsmith._tensors import Memory, Shape, Slot, is_torch


def is_in_place(value: Any, memory: Memory) -> bool:
    """A Memory may be that of a copy."""
    address, _, owner, _ = memory
    if isinstance(value, np.ndarray):
        return owner is value or value.ctypes.data == address
    return is_torch(value) and value.data_ptr() == address


class Destinations:
    def __init__(
        self, inputs: Sequence[Slot], outputs: Sequence[Slot], replaced: Mapping[int, int]
    ) -> None:
        self._inputs = inputs
        self._outputs = {
            slot.name: (position, slot, replaced.get(position))
            for position, slot in enumerate(outputs)
        }

    def check(
        self,
        out: object,
        values: Sequence[object],
        memories: Sequence[Memory],
        shapes: Sequence[Shape],
    ) -> dict[Slot, tuple[Any, int]]:
        """Takes the inputs, their memories and the outputs' shapes. Gives values and addresses."""
        if not isinstance(out, Mapping):
            raise InputError(f"out must map names to tensors, not be a {type(out).__name__}")
        gpu = memories[0][1] if memories else None
        read = dict(enumerate(zip(self._inputs, memories, strict=True)))
        written, found = [], {}
        for name, value in out.items():
            if name not in self._outputs:
                raise InputError(f"out has '{name}', but the outputs are {list(self._outputs)}")
            position, slot, source = self._outputs[name]
            is_input = source is not None and value is values[source]
            memory = memories[source] if source is not None and is_input else slot.memory_of(value)
            if memory[3] != shapes[position]:
                raise InputError(
                    f"out['{name}'] must have the shape {list(shapes[position])}, "
                    f"not {list(memory[3])}"
                )
            read_only = isinstance(value, np.ndarray) and not value.flags.writeable
            if memory[1] != gpu or read_only or not is_in_place(value, memory):
                raise InputError(
                    f"out['{name}'] must be a writable, contiguous and aligned array or tensor, "
                    "on the inputs' device"
                )
            if source is not None and memories[source][0] == memory[0]:
                del read[source]
            written.append((slot, memory))
            found[slot] = value, memory[0]
        _refuse_overlaps(list(read.values()), written)
        return found


def _refuse_overlaps(
    read: Sequence[tuple[Slot, Memory]], written: Sequence[tuple[Slot, Memory]]
) -> None:
    spans = sorted(
        (address, address + slot.bytes_of(shape), writes, slot.name)
        for writes, tensors in ((False, read), (True, written))
        for slot, (address, _, _, shape) in tensors
    )
    # The spans so far that reach furthest: of all, and of those that are written.
    furthest = furthest_written = (0, "")
    for start, end, writes, name in spans:
        reach, other = furthest if writes else furthest_written
        if start < min(reach, end):
            raise InputError(f"'{other}' and '{name}' overlap, and the call writes one of them")
        furthest = max(furthest, (end, name))
        if writes:
            furthest_written = max(furthest_written, (end, name))
