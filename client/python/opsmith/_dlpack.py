"""Finds the memory of a tensor that another library exports through DLPack."""

import ctypes

# kDLCPU and kDLCUDAHost.
ON_HOST = (1, 3)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_rank_and_type", ctypes.c_int32 * 4),
        ("shape_and_strides", ctypes.c_void_p * 2),
        ("byte_offset", ctypes.c_uint64),
    )


_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def address_of(capsule: object) -> int:
    """Valid while the capsule lives. It stays unconsumed, and so releases the tensor itself."""
    tensor = _Tensor.from_address(_contents(capsule, b"dltensor"))
    address: int = tensor.data + tensor.byte_offset
    return address
