"""Calls a library that `opsmith compile` wrote, through its C interface."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def aligned(array: Array) -> Array:
    """A copy that starts on a cache line, as every side's own allocator would give."""
    raw = np.empty(array.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    copy: Array = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def pointers(arrays: Sequence[Array]) -> Any:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def load(
    path: Path, constants: Sequence[Array], inputs: Sequence[Array], outputs: Sequence[Array]
) -> Callable[[], object]:
    """Returns a call that fills `outputs`. The caller keeps the arrays alive."""
    library = ctypes.CDLL(str(path))
    error = library[f"{path.stem}_error"]
    error.restype = ctypes.c_char_p
    context = ctypes.c_void_p()
    if library[f"{path.stem}_create"](pointers(constants), None, ctypes.byref(context)):
        raise RuntimeError(error().decode())
    run = library[f"{path.stem}_run"]
    arguments = (context, pointers(inputs), pointers(outputs), None)
    if run(*arguments):
        raise RuntimeError(error().decode())
    return lambda: run(*arguments)
