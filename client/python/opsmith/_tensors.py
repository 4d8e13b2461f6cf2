"""Checks arrays and tensors against what a library expects, and finds their memory."""

import ctypes
import importlib
import math
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opsmith import _dlpack
from opsmith._errors import InputError

_CACHE_LINE = 64
_GPU_ALIGNMENT = 16


class TensorType(NamedTuple):
    """`dtype` is NumPy's and PyTorch's name, such as "float32"."""

    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


# An address, the GPU that it is on or else None, and what keeps the memory alive.
Memory = tuple[int, int | None, object]


def is_torch(value: object) -> bool:
    """Never imports PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


class Slot:
    """One of a library's inputs, constants or outputs."""

    def __init__(self, name: str, type: TensorType) -> None:
        self.name = name
        self.type = type
        # NumPy has no bfloat16 of its own, and PyTorch's users need none.
        self._dtype = None if type.dtype == "bfloat16" else np.dtype(type.dtype)
        self.bytes = math.prod(type.shape) * (2 if self._dtype is None else self._dtype.itemsize)

    def memory_of(self, value: Any) -> Memory:
        """Copies only a value that is strided or misaligned."""
        if isinstance(value, np.ndarray | np.generic):
            return self._array_memory(np.asarray(value))
        if is_torch(value):
            return self._torch_memory(value)
        if not hasattr(value, "__dlpack__"):
            raise InputError(f"'{self.name}' must be {self.type}, not a {type(value).__name__}")
        if value.__dlpack_device__()[0] not in (_dlpack.CPU, _dlpack.PINNED):
            raise InputError(f"'{self.name}' is on a device; pass it through torch.from_dlpack")
        return self._exported_memory(value.__dlpack__()) or self._array_memory(
            np.from_dlpack(value)
        )

    def new_array(self) -> tuple[NDArray[Any], int]:
        """An array that starts on a cache line, and its address."""
        dtype = self._dtype
        if dtype is None:
            dtype = importlib.import_module("ml_dtypes").bfloat16
        room = np.empty(self.bytes + _CACHE_LINE, np.uint8)
        address = ctypes.addressof(ctypes.c_char.from_buffer(room.data))
        skipped = -address % _CACHE_LINE
        return np.ndarray(self.type.shape, dtype, room.data, skipped), address + skipped

    def new_tensor(self, device: Any) -> tuple[Any, int]:
        """A PyTorch tensor, and its address."""
        torch = sys.modules["torch"]
        tensor = torch.empty(self.type.shape, dtype=getattr(torch, self.type.dtype), device=device)
        return tensor, tensor.data_ptr()

    def _check(self, dtype: str, shape: tuple[int, ...]) -> None:
        if (dtype, shape) != self.type:
            raise InputError(f"'{self.name}' must be {self.type}, not {TensorType(dtype, shape)}")

    def _array_memory(self, array: NDArray[Any]) -> Memory:
        # NumPy takes microseconds to name a type.
        if array.dtype is not self._dtype or array.shape != self.type.shape:
            self._check(str(array.dtype), array.shape)
        flags = array.flags
        if not (flags.c_contiguous and flags.aligned):
            array = array.copy(order="C")
        return array.ctypes.data, None, array

    def _torch_memory(self, tensor: Any) -> Memory:
        torch = sys.modules["torch"]
        if tensor.requires_grad:
            if torch.is_grad_enabled():
                raise InputError(
                    f"'{self.name}' requires a gradient, which opsmith does not compute; "
                    "detach it, or call under torch.no_grad()"
                )
            tensor = tensor.detach()
        on_gpu = tensor.is_cuda
        if not (on_gpu or tensor.is_cpu) or tensor.layout is not torch.strided:
            raise InputError(
                f"'{self.name}' must be dense and on a CPU or a CUDA GPU, "
                f"not {tensor.layout} on {tensor.device}"
            )
        # DLPack would drop a pending negation.
        if tensor.is_neg():
            tensor = tensor.resolve_neg()
        export = torch.utils.dlpack.to_dlpack
        memory = self._exported_memory(export(tensor)) or self._exported_memory(
            export(tensor.clone(memory_format=torch.contiguous_format))
        )
        assert memory
        return memory

    def _exported_memory(self, capsule: object) -> Memory | None:
        """None if it needs a copy."""
        tensor = _dlpack.describe(capsule)
        shape = tuple(tensor.shape[: tensor.rank])
        self._check(tensor.dtype(), shape)
        address = tensor.data + tensor.byte_offset
        gpu = tensor.device_id if tensor.device_type == _dlpack.CUDA else None
        alignment = tensor.bits // 8 if gpu is None else _GPU_ALIGNMENT
        return (
            (address, gpu, capsule) if address % alignment == 0 and tensor.is_dense(shape) else None
        )
