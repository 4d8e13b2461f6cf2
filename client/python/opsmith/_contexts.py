"""A library's contexts: one for each call in progress, all on the same weights."""

import ctypes
import itertools
import os
import struct
import threading
import weakref
from collections.abc import Sequence

from opsmith import _abi
from opsmith._affinity import given_cpus
from opsmith._gpu import Gpu
from opsmith._tensors import Shape, Slot


class _ShapeList:
    """Some tensors' shapes, as `resize` takes and gives them."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        ends = [0, *itertools.accumulate(len(slot.largest) for slot in slots)]
        self._parts = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self._format = struct.Struct(f"{ends[-1]}q")
        self._extents = (ctypes.c_int64 * ends[-1])()
        first, step = ctypes.addressof(self._extents), ctypes.sizeof(ctypes.c_int64)
        self.pointers = _abi.pointer_packer(len(slots))(*(first + step * at for at in ends[:-1]))

    def write(self, shapes: Sequence[Shape]) -> None:
        self._format.pack_into(self._extents, 0, *itertools.chain.from_iterable(shapes))

    def read(self) -> list[Shape]:
        extents = self._format.unpack(self._extents)
        return [extents[part] for part in self._parts]


class Context:
    """Serves whoever holds its lock."""

    def __init__(
        self,
        table: _abi.Table,
        pointer: ctypes.c_void_p,
        inputs: Sequence[Slot],
        outputs: Sequence[Slot],
    ) -> None:
        self.pointer = pointer
        self.lock = threading.Lock()
        self.gpu: Gpu | None = None
        self.output_shapes = [slot.largest for slot in outputs]
        self._input_shapes: Sequence[Shape] | None = None
        self._table = table
        self._given = _ShapeList(inputs)
        self._reported = _ShapeList(outputs)
        self._function = table.run
        self._pack_inputs = _abi.pointer_packer(len(inputs))
        self._pack_outputs = _abi.pointer_packer(len(outputs))

    def resize(self, shapes: Sequence[Shape]) -> None:
        """For a library with ranges. The shapes must have the inputs' ranks."""
        if shapes == self._input_shapes:
            return
        self._input_shapes = None
        self._given.write(shapes)
        if status := self._table.resize(
            self.pointer, self._given.pointers, self._reported.pointers
        ):
            raise self._table.failure(status)
        self.output_shapes = self._reported.read()
        self._input_shapes = shapes

    def run(self, inputs: Sequence[int], outputs: Sequence[int], stream: int = 0) -> None:
        status = self._function(
            self.pointer, self._pack_inputs(*inputs), self._pack_outputs(*outputs), stream
        )
        if status:
            raise self._table.failure(status)


class Contexts:
    """Grows when calls overlap, to one context for each CPU. Further calls wait."""

    def __init__(
        self,
        table: _abi.Table,
        constants: bytes,
        options: _abi.Options,
        inputs: Sequence[Slot],
        outputs: Sequence[Slot],
    ) -> None:
        self._table = table
        self._options = options
        self._slots = inputs, outputs
        self._all: list[Context] = []
        self._most = None if _abi.has_field(table, "share") else 1
        self._growing = threading.Lock()
        self._turns = itertools.count()
        self._add(table.create, constants).lock.release()
        _every.add(self)

    def take(self) -> Context:
        """The caller releases its lock. The first that is free has the warmest memory."""
        for context in self._all:
            if context.lock.acquire(False):
                return context
        with self._growing:
            self._most = self._most or len(given_cpus())
            if len(self._all) < self._most:
                return self._add(self._table.share, self._all[0].pointer)
        context = self._all[next(self._turns) % len(self._all)]
        context.lock.acquire()
        return context

    def close(self) -> None:
        for context in self._all:
            if context.gpu:
                context.gpu.close()
            self._table.destroy(context.pointer)

    def _add(self, make: _abi.Make, source: object) -> Context:
        """A new context, already taken."""
        pointer = ctypes.c_void_p()
        if status := make(source, self._options, pointer):
            raise self._table.failure(status)
        context = Context(self._table, pointer, *self._slots)
        try:
            if self._table.info().contents.target.startswith(b"cuda"):
                capacities = [slot.bytes_of(slot.largest) for slot in itertools.chain(*self._slots)]
                context.gpu = Gpu(self._options.device, capacities)
        except BaseException:
            self._table.destroy(pointer)
            raise
        context.lock.acquire()
        self._all.append(context)
        return context


_every: "weakref.WeakSet[Contexts]" = weakref.WeakSet()


def _renew_locks() -> None:
    """The thread that was in a call at a fork is not there to end it."""
    for contexts in _every:
        contexts._growing = threading.Lock()
        for context in contexts._all:
            context.lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)
