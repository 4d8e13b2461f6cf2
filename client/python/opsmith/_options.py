"""The keyword options, and how the command line spells them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from opsmith._errors import InputError

FilePath = str | os.PathLike[str]


class Access(TypedDict, total=False):
    """What a coordinator may ask of its clients."""

    tls_ca: FilePath | None
    tls_cert: FilePath | None
    tls_key: FilePath | None
    token_file: FilePath | None


class Source(Access, total=False):
    """Which log to use: a file, or a coordinator's."""

    log: FilePath | None
    server: str | None


class Space(TypedDict, total=False):
    """What decides a workload's tasks and their schedules."""

    dims: Mapping[str, int | tuple[int, int] | str] | None
    typical: Mapping[str, int | Sequence[int]] | None
    shapes: Mapping[str, Sequence[int | str]] | None
    rules: FilePath | None
    target: str | None
    threads: int | None
    tf32: bool
    template: str | None
    config: Mapping[str, str | int] | None


class TasksOptions(Space, total=False):
    ops: str | Sequence[str] | None


class JobOptions(TasksOptions, total=False):
    trials: int | None
    time: float | str | None
    strategy: Literal["xgb", "ga", "random", "grid"] | None
    seed: int | None
    weights: Literal["auto", "warm", "cold"] | None
    timeout: float | str | None
    device_model: str | None


class TuneOptions(JobOptions, Source, total=False):
    gpu: int | None


class BackendOptions(TuneOptions, total=False):
    """The `options` of `torch.compile`."""

    fallback: bool
    freeze: bool
    detach: bool
    cache: FilePath | None
    progress: bool


class CompileOptions(Space, Source, total=False):
    device_model: str | None
    strict: bool


class Filter(TypedDict, total=False):
    ops: str | Sequence[str] | None
    target: str | None
    device_model: str | None
    threads: int | None
    template: str | None
    job: int | None


class QueryOptions(Filter, Source, total=False):
    pass


_PLURALS = {"dims": "dim", "shapes": "shape"}


def check_names(options: Mapping[str, Any], kind: type) -> None:
    """Refuses what `kind` lacks, as Python would for a plain signature."""
    for name in options.keys() - kind.__annotations__.keys():
        known = ", ".join(sorted(kind.__annotations__))
        raise TypeError(f"there is no option {name!r}; the options are {known}")


def select(options: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """Those of the options that `kind` has."""
    return {name: value for name, value in options.items() if name in kind.__annotations__}


def _spell(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, list | tuple | set):
        return ",".join(map(str, value))
    return str(value)


def _spell_dimension(name: str, value: object) -> str:
    if not isinstance(value, list | tuple):
        return str(value)
    if len(value) != 2:
        raise InputError(f"a range is (least, most), but dims gives {name!r} {value!r}")
    return f"{value[0]}..{value[1]}"


def flags(options: Mapping[str, Any]) -> list[str]:
    """The options as arguments of the program. None stands for the default."""
    arguments = []
    for name, value in options.items():
        flag = "--" + _PLURALS.get(name, name).replace("_", "-")
        if value is True:
            arguments.append(flag)
        elif isinstance(value, Mapping) and name == "dims":
            arguments += [f"{flag}={key}={_spell_dimension(key, value[key])}" for key in value]
        elif isinstance(value, Mapping):
            arguments += [f"{flag}={key}={_spell(item)}" for key, item in value.items()]
        elif value is not None and value is not False:
            if not (text := _spell(value)):
                raise InputError(f"the option {name!r} is empty")
            arguments.append(f"{flag}={text}")
    return arguments


def coordinator_of(options: Mapping[str, Any]) -> str | None:
    """The coordinator's address, or None for a log file."""
    server: str | None = options.get("server")
    if options.get("log") is None:
        return server or os.environ.get("OPSMITH_SERVER") or None
    if server:
        raise InputError("give log or server, not both: a coordinator has its own log")
    return None
