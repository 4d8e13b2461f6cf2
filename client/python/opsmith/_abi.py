"""include/opsmith/library.h, for ctypes."""

import _ctypes
import ctypes
import struct
import tempfile
import uuid
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

from opsmith._errors import Error, InputError

# In the order of opsmith_type.
DTYPES = (
    "float32",
    "float16",
    "bfloat16",
    "int8",
    "uint8",
    "int32",
    "int64",
    "bool",
    "int4",
    "uint4",
)
_INVALID_ARGUMENT = 1
# Where an ELF file's section headers are, their size and their number. They end the file.
_ELF_SECTIONS = struct.Struct("<40xQ10xHH")


class Tensor(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("type", c_int),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("bytes", c_size_t),
        ("extents", POINTER(c_char_p)),
        ("replaces", c_int32),
    )


class Dimension(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("name", c_char_p), ("least", c_int64), ("most", c_int64))


class Info(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("target", c_char_p),
        ("threads", c_int32),
        ("input_count", c_int32),
        ("constant_count", c_int32),
        ("output_count", c_int32),
        ("step_count", c_int32),
        ("inputs", POINTER(POINTER(Tensor))),
        ("constants", POINTER(POINTER(Tensor))),
        ("outputs", POINTER(POINTER(Tensor))),
        ("steps", c_void_p),
        ("dimensions", POINTER(POINTER(Dimension))),
        ("dimension_count", c_int32),
    )


class Options(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("threads", c_int32), ("device", c_int32))


class Table(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("info", CFUNCTYPE(POINTER(Info))),
        ("create", CFUNCTYPE(c_int, c_void_p, POINTER(Options), POINTER(c_void_p))),
        ("run", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_void_p)),
        ("profile", c_void_p),
        ("destroy", CFUNCTYPE(None, c_void_p)),
        ("error", CFUNCTYPE(c_char_p)),
        ("share", CFUNCTYPE(c_int, c_void_p, POINTER(Options), POINTER(c_void_p))),
        ("resize", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)),
    )

    def failure(self, status: int) -> Error:
        """For a call that this thread has just made."""
        kind = InputError if status == _INVALID_ARGUMENT else Error
        return kind(self.error().decode(errors="replace"))


# A table's `create` or `share`.
Make = Callable[[object, Options, c_void_p], int]


def has_field(record: ctypes.Structure, name: str) -> bool:
    """A library from an earlier opsmith has fewer."""
    return bool(record.size > getattr(type(record), name).offset)


def pointer_packer(count: int) -> Callable[..., bytes]:
    """Makes an array of that many addresses."""
    return struct.Struct(f"{count}P").pack


def _check_whole(path: Path) -> None:
    """dlopen would crash on a file that is cut short."""
    try:
        with path.open("rb") as file:
            header = file.read(_ELF_SECTIONS.size)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(header) < _ELF_SECTIONS.size or not header.startswith(b"\x7fELF"):
        raise InputError(f"{path} is not a library; `compile` makes one from a workload")
    offset, size, count = _ELF_SECTIONS.unpack(header)
    if offset + size * count > path.stat().st_size:
        raise InputError(f"{path} is cut short")


def open_library(path: Path) -> tuple[ctypes.CDLL, Table]:
    """The handle is for `close_library`, after which the table is gone."""
    _check_whole(path)
    with tempfile.TemporaryDirectory() as folder:
        # Under a name that it has loaded before, dlopen would return the old code of a library
        # that has since been compiled again.
        alias = Path(folder, uuid.uuid4().hex)
        alias.symlink_to(path.absolute())
        try:
            handle = ctypes.CDLL(str(alias))
        except OSError as error:
            cause = str(error).removeprefix(f"{alias}: ")
            raise InputError(f"this machine cannot load {path}: {cause}") from None
    try:
        return handle, Table.in_dll(handle, "opsmith_library_table")
    except ValueError:
        close_library(handle)
        raise InputError(f"{path} is not a library that opsmith compiled") from None


def close_library(handle: ctypes.CDLL) -> None:
    _ctypes.dlclose(handle._handle)
