"""Runs a CUDA library on the host's memory or on PyTorch's streams."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any

from opsmith._errors import Error

# Takes the addresses of the inputs and the outputs, and a stream.
Run = Callable[[Sequence[int], Sequence[int], int], None]


class Gpu:
    """Serves one context of a library, which has already started the driver. Not thread-safe."""

    def __init__(self, ordinal: int, capacities: Sequence[int]) -> None:
        """Takes the most bytes of each input and then each output."""
        self.ordinal = ordinal
        self._capacities = capacities
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._device = ctypes.c_int()
        self._context = c_void_p()
        self._call("cuDeviceGet", byref(self._device), ordinal)
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), self._device)
        self._buffers: list[int] = []
        self._last_stream: Any = None

    def run_in_place(self, run: Run, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """Queues the call on PyTorch's current stream."""
        cuda = sys.modules["torch"].cuda
        stream = cuda.current_stream(self.ordinal)
        if not cuda.is_current_stream_capturing():
            # Calls share their scratch memory, so those on different streams must not overlap.
            if self._last_stream is not None and self._last_stream != stream:
                stream.wait_stream(self._last_stream)
            self._last_stream = stream
        run(inputs, outputs, stream.cuda_stream)

    def run_with_copies(
        self, run: Run, inputs: Sequence[int], outputs: Sequence[int], sizes: Sequence[int]
    ) -> None:
        """Takes host addresses, and the bytes of each input and then each output."""
        self._wait()
        count = len(inputs)
        with self._current():
            for size in self._capacities[len(self._buffers) :]:
                buffer = c_size_t()
                self._call("cuMemAlloc_v2", byref(buffer), c_size_t(max(size, 1)))
                self._buffers.append(buffer.value)
            self._copy(self._buffers[:count], inputs, sizes[:count])
            run(self._buffers[:count], self._buffers[count:], 0)
            self._copy(outputs, self._buffers[count:], sizes[count:])
            self._call("cuStreamSynchronize", None)

    def close(self) -> None:
        """Waits for queued calls. A GPU that has faulted has nothing left to free."""
        with contextlib.suppress(Error, RuntimeError), self._current():
            self._wait()
            for buffer in self._buffers:
                self._call("cuMemFree_v2", c_size_t(buffer))
        self._driver.cuDevicePrimaryCtxRelease_v2(self._device)

    def _wait(self) -> None:
        if self._last_stream is not None:
            self._last_stream.synchronize()
            self._last_stream = None

    def _copy(self, targets: Sequence[int], sources: Sequence[int], sizes: Sequence[int]) -> None:
        for target, source, size in zip(targets, sources, sizes, strict=True):
            if size:
                self._call("cuMemcpyAsync", *map(c_size_t, (target, source, size)), None)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent_v2(byref(c_void_p()))

    def _call(self, function: str, *arguments: object) -> None:
        if result := getattr(self._driver, function)(*arguments):
            name = ctypes.c_char_p()
            self._driver.cuGetErrorName(result, byref(name))
            raise Error(f"{function} failed with {name.value.decode() if name.value else result}")
