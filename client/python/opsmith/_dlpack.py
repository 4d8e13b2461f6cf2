"""Reads the description of a tensor that another library exports through DLPack."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64

CPU = 1
CUDA = 2
PINNED = 3
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Description(ctypes.Structure):
    """DLTensor. Strides count elements, and may be absent if the tensor is dense."""

    _fields_ = (
        ("data", c_size_t),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )

    def dtype(self) -> str:
        """As NumPy names it."""
        code = self.code
        name = "bool" if code == _BOOL else f"{_KINDS.get(code, 'unknown')}{self.bits}"
        return name if self.lanes == 1 else f"{name}x{self.lanes}"

    def is_dense(self, shape: tuple[int, ...]) -> bool:
        strides = self.strides
        if not strides:
            return True
        step = 1
        for extent, stride in zip(reversed(shape), reversed(strides[: len(shape)]), strict=True):
            if stride != step and extent != 1:
                return 0 in shape
            step *= extent
        return True


def describe(capsule: object) -> Description:
    """Valid while the capsule lives. It stays unconsumed, and so releases the tensor itself."""
    return Description.from_address(_capsule_pointer(capsule, b"dltensor"))
