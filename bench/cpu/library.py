"""Calls a library that `opsmith compile` wrote, on memory that is given once."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import opsmith
from numpy.typing import NDArray

Array = NDArray[Any]


def aligned(array: Array) -> Array:
    """A copy that starts on a cache line, as every side's own allocator would give."""
    raw = np.empty(array.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    copy: Array = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def load(
    path: Path, constants: Sequence[Array], inputs: Sequence[Array], outputs: Sequence[Array]
) -> Callable[[], object]:
    """Returns a call that has filled `outputs` once."""
    library = opsmith.load(path, constants)
    call: Callable[[], object] = library.bind(
        *inputs, out=dict(zip(library.outputs, outputs, strict=True))
    )
    call()
    return call
