"""Checks arrays and tensors against what a library expects, and finds their memory.

Every call of a library passes through here, so the usual cases come first and do the least.
"""

import ctypes
import functools
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opsmith import _dlpack
from opsmith._errors import InputError

_CACHE_LINE = 64
_GPU_ALIGNMENT = 16

Shape = tuple[int, ...]


class TensorType(NamedTuple):
    """`dtype` is NumPy's and PyTorch's name, such as "float32". An extent that varies is text."""

    dtype: str
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


# An address, the GPU that it is on or else None, what keeps the memory alive, and its shape.
Memory = tuple[int, int | None, object, Shape]


def is_torch(value: object) -> bool:
    """Never imports PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


class Slot:
    """One of a library's inputs, constants or outputs."""

    def __init__(self, name: str, type: TensorType, largest: Shape) -> None:
        self.name = name
        self.type = type
        self.largest = largest
        # If the shape varies, only this is checked here, and the library checks the rest.
        self._rank = None if type.shape == largest else len(largest)
        # NumPy has no bfloat16 of its own, and PyTorch's users need none.
        self._dtype = None if type.dtype == "bfloat16" else np.dtype(type.dtype)
        self._element_bytes = 2 if self._dtype is None else self._dtype.itemsize
        self._allocators: dict[object, Callable[..., Any]] = {}

    def __str__(self) -> str:
        return f"{self.name}: {self.type}"

    def bytes_of(self, shape: Shape) -> int:
        return math.prod(shape) * self._element_bytes

    def memory_of(self, value: Any) -> Memory:
        """Copies only a value that is strided or misaligned."""
        if type(value) is np.ndarray:
            return self._array_memory(value)
        if is_torch(value):
            return self._torch_memory(value)
        if isinstance(value, np.ndarray | np.generic):
            return self._array_memory(np.asarray(value))
        if not hasattr(value, "__dlpack__"):
            raise InputError(f"'{self.name}' must be {self.type}, not a {type(value).__name__}")
        if value.__dlpack_device__()[0] not in _dlpack.ON_HOST:
            raise InputError(f"'{self.name}' is on a device; pass it through torch.from_dlpack")
        return self._array_memory(np.from_dlpack(value))

    def new_array(self, shape: Shape) -> tuple[NDArray[Any], int]:
        """An array that starts on a cache line, and its address."""
        dtype = self._dtype
        if dtype is None:
            dtype = importlib.import_module("ml_dtypes").bfloat16
        room = np.empty(math.prod(shape) * self._element_bytes + _CACHE_LINE, np.uint8).data
        address = ctypes.addressof(ctypes.c_char.from_buffer(room))
        skipped = -address % _CACHE_LINE
        return np.ndarray(shape, dtype, room, skipped), address + skipped

    def new_tensor(self, shape: Shape, device: object) -> tuple[Any, int]:
        """A PyTorch tensor, and its address."""
        allocate = self._allocators.get(device)
        if allocate is None:
            allocate = self._allocators[device] = functools.partial(
                sys.modules["torch"].empty, dtype=self._torch_dtype, device=device
            )
        tensor = allocate(*shape or [()])
        return tensor, tensor.data_ptr()

    @functools.cached_property
    def _torch_dtype(self) -> object:
        return getattr(sys.modules["torch"], self.type.dtype)

    def _check(self, dtype: object, shape: Shape) -> None:
        given = TensorType(str(dtype).removeprefix("torch."), tuple(shape))
        if given.dtype != self.type.dtype or (shape != self.largest and len(shape) != self._rank):
            raise InputError(f"'{self.name}' must be {self.type}, not {given}")

    def _array_memory(self, array: NDArray[Any]) -> Memory:
        shape = array.shape
        if array.dtype is not self._dtype or (shape != self.largest and len(shape) != self._rank):
            self._check(array.dtype, shape)
        flags = array.flags
        if not (flags.c_contiguous and flags.aligned):
            array = array.copy(order="C")
        return array.ctypes.data, None, array, shape

    def _torch_memory(self, tensor: Any) -> Memory:
        torch = sys.modules["torch"]
        dtype, shape = tensor.dtype, tensor.shape
        if dtype is not self._torch_dtype or (shape != self.largest and len(shape) != self._rank):
            self._check(dtype, shape)
        if tensor.requires_grad and torch.is_grad_enabled():
            raise InputError(
                f"'{self.name}' requires a gradient, which opsmith does not compute; "
                "detach it, or call under torch.no_grad()"
            )
        on_cpu = tensor.is_cpu
        if not (on_cpu or tensor.is_cuda) or tensor.layout is not torch.strided:
            raise InputError(
                f"'{self.name}' must be dense and on a CPU or a CUDA GPU, "
                f"not {tensor.layout} on {tensor.device}"
            )
        # DLPack would drop a pending negation.
        if tensor.is_contiguous() and not tensor.is_neg():
            # Tensor.__dlpack__ repeats these checks, at ten times the cost.
            capsule = torch.to_dlpack(tensor)
            address = _dlpack.address_of(capsule)
            if address % (self._element_bytes if on_cpu else _GPU_ALIGNMENT) == 0:
                return address, None if on_cpu else tensor.get_device(), capsule, shape
        return self._torch_memory(tensor.clone(memory_format=torch.contiguous_format))


class FourBitSlot(Slot):
    """A constant of int4 or uint4, which the library takes two to a byte."""

    def __init__(self, name: str, type: TensorType, largest: Shape) -> None:
        packed = ((math.prod(largest) + 1) // 2,)
        super().__init__(name, TensorType("uint8", packed), packed)
        self._logical = type
        self._logical_shape = largest

    def __str__(self) -> str:
        return f"{self.name}: {self._logical}"

    def memory_of(self, value: Any) -> Memory:
        """Takes codes one to an element, or packed in uint8: flat, or the last extent halved."""
        array = np.asarray(value)
        dtype, shape = self._logical.dtype, self._logical_shape
        if array.shape == shape and (array.dtype.kind in "iu" or array.dtype.name == dtype):
            return self._array_memory(self._packed(array))
        halved = [(*shape[:-1], last // 2) for last in shape[-1:] if last % 2 == 0]
        if array.dtype != np.uint8 or array.shape not in (self.type.shape, *halved):
            raise InputError(
                f"'{self.name}' must be {self._logical}, or {self.type} with two to a byte, "
                f"not {TensorType(array.dtype.name, array.shape)}"
            )
        return self._array_memory(array.reshape(-1))

    def _packed(self, codes: NDArray[Any]) -> NDArray[Any]:
        low = -8 if self._logical.dtype == "int4" else 0
        for end in (codes.min(), codes.max()) if codes.dtype.kind in "iu" else ():
            if not low <= int(end) < low + 16:
                raise InputError(
                    f"'{self.name}' holds {end}, which is not a value of {self._logical.dtype}"
                )
        nibbles = np.zeros(2 * self.largest[0], np.uint8)
        nibbles[: codes.size] = codes.astype(np.int8).reshape(-1) & 15
        return nibbles[::2] | nibbles[1::2] << 4


def slot_for(name: str, type: TensorType, largest: Shape) -> Slot:
    return (FourBitSlot if type.dtype.endswith("int4") else Slot)(name, type, largest)
