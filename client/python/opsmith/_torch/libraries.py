"""Tunes and compiles the text of regions, and keeps the libraries on disk."""

import contextlib
import functools
import hashlib
import json
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import grpc
import torch

from opsmith import _abi, _commands, _program
from opsmith._client import Client
from opsmith._errors import Error, InputError
from opsmith._options import (
    Access,
    CompileOptions,
    JobOptions,
    Source,
    Space,
    TuneOptions,
    coordinator_of,
    select,
)
from opsmith._records import Best, Job

_SECONDS_TO_CONNECT = 2
_SECONDS = {"ms": 1e-3, "s": 1, "m": 60, "h": 3600}
WORKLOAD_FILE = "region.op"


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


@functools.cache
def _machine(device: torch.device) -> object:
    """All that a library depends on besides its text, its options and its schedules."""
    program = _program._PROGRAM.stat()
    first_cpu = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    cpu = [line for line in first_cpu if line.startswith(("model", "flags", "Features", "CPU p"))]
    gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else None
    return program.st_size, program.st_mtime_ns, cpu, gpu


def cache_folder(given: Any) -> Path | None:
    """None if it cannot be written."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(given or Path(home, "opsmith"))
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.is_dir() and os.access(folder, os.W_OK):
        return folder
    warnings.warn(f"opsmith cannot write to {folder}, so it keeps no libraries", stacklevel=1)
    return None


def _share_of_budget(options: Mapping[str, Any], share: float) -> dict[str, Any]:
    if share == 1:
        return {}
    time, trials = options.get("time"), options.get("trials")
    if isinstance(time, str):
        number = time.rstrip("msh")
        try:
            time = float(number) * _SECONDS[time[len(number) :] or "s"]
        except (KeyError, ValueError):
            raise InputError(f"the time {time!r} is not one such as 90s or 10m") from None
    return {"time": time and f"{time * share:.6f}", "trials": trials and -int(-trials * share // 1)}


def rules_text(options: Mapping[str, Any]) -> str | None:
    path = options.get("rules")
    try:
        return Path(path).read_text() if path else None
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def conditions_of(job: Job) -> dict[str, Any]:
    """A job may have run on another machine, whose winners are the ones to take."""
    return {"target": job["target"], "device_model": job["device"], "threads": job["threads"]}


class Libraries:
    """Serves the regions of one graph, with the options of the back end.

    A workload has a folder in the cache, with its list of tasks and a library for each set of
    winners that it has met. Files arrive by renaming and never change, so processes need no lock.
    """

    def __init__(self, options: Mapping[str, Any], device: torch.device, strict: bool) -> None:
        """With `strict` it always tunes, and a coordinator that is down is an error."""
        self.jobs: list[Job] = []
        self.tunes = strict or any(options.get(name) is not None for name in ("time", "trials"))
        self._options = dict(options)
        self._device = device
        self.strict = strict
        self._scratch = tempfile.TemporaryDirectory()
        cache = None if strict else cache_folder(options.get("cache"))
        self._cache = cache or Path(self._scratch.name)
        self._winners: list[Best] | None = None

    def library_for(self, text: str, share: float) -> Path:
        """`share` is the workload's part of the budget, or 0. The file may go with this object."""
        space = select(self._options, Space) | {"rules": rules_text(self._options)}
        conditions = space, self._options.get("device_model")
        folder = self._cache / digest(text, conditions, _machine(self._device))
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as drafts:
            workload = Path(drafts, WORKLOAD_FILE)
            workload.write_text(text)
            lookup: dict[str, Any] = {}
            if share and self._should_tune(folder, workload):
                lookup = self._tune(workload, share)
            library = self._compile(folder, workload, lookup)
            if lookup:
                self._receipt(library).touch()
            elif share and self._options.get("detach") and library.with_suffix(".misses").exists():
                self._hand_over(workload)
        return library

    def _receipt(self, library: Path) -> Path:
        """Exists once this budget has been spent on the workload, and led to this library."""
        return library.with_suffix(f".{digest(select(self._options, JobOptions))}")

    def _should_tune(self, folder: Path, workload: Path) -> bool:
        if self.strict:
            return True
        # Asking for the winners may show that the coordinator is down, which ends tuning.
        return not self._receipt(self._path(folder, workload)).exists() and self.tunes

    def _tune(self, workload: Path, share: float) -> dict[str, Any]:
        options = select(self._options, TuneOptions) | _share_of_budget(self._options, share)
        try:
            job = _commands.tune(workload, progress=self._options.get("progress", False), **options)
        except Error as error:
            if isinstance(error, InputError) or not self._go_on_alone(error):
                raise
            return {}
        self.jobs.append(job)
        self._winners = None
        return conditions_of(job)

    def _path(self, folder: Path, workload: Path) -> Path:
        """Where the library with today's winners belongs."""
        winners = self._known_winners()
        listing = folder / "tasks.json"
        try:
            own = json.loads(listing.read_text())
        except (FileNotFoundError, ValueError):
            own = None
        if own is None:
            # Its notices are about text that the user did not write.
            tasks = _program.run_on(
                workload, ["tasks", "--json"], select(self._options, Space), False
            )
            # The winners of a task with ranges are those of its samples.
            own = [x["task"] for task in json.loads(tasks) for x in task.get("samples") or [task]]
            draft = workload.with_name(listing.name)
            draft.write_text(json.dumps(own))
            draft.replace(listing)
        fields = "task", "target", "device", "threads", "tf32", "cold_weights", "schedule"
        records = cast(list[dict[str, Any]], [best for best in winners if best["task"] in own])
        return folder / f"{digest(sorted([best[name] for name in fields] for best in records))}.so"

    def _compile(self, folder: Path, workload: Path, lookup: Mapping[str, Any]) -> Path:
        library = self._path(folder, workload)
        # One that is missing or damaged is made again.
        with contextlib.suppress(InputError):
            _abi.close_library(_abi.open_library(library)[0])
            return library
        draft = workload.with_suffix(".so")
        options = select(self._options, CompileOptions) | dict(lookup)
        if not coordinator_of(options) and not Path(options.get("log") or "opsmith.db").exists():
            options["log"] = self._empty_log()
        try:
            report = _commands.compile(workload, draft, progress=False, **options)
        except Error as error:
            if isinstance(error, InputError) or not self._go_on_alone(error):
                raise
            return self._compile(folder, workload, {})
        if not all(task["hit"] for task in report["tasks"]):
            library.with_suffix(".misses").touch()
        draft.replace(library)
        return library

    def _empty_log(self) -> Path:
        log = Path(self._scratch.name, "empty.db")
        log.touch()
        return log

    def _known_winners(self) -> list[Best]:
        if self._winners is None:
            self._winners = []
            if coordinator_of(self._options):
                with self._coordinator() as client:
                    ready = grpc.channel_ready_future(client._channel)
                    try:
                        ready.result(_SECONDS_TO_CONNECT)
                    except grpc.FutureTimeoutError:
                        raise Error(f"no coordinator answers at {client._server}") from None
                    finally:
                        ready.cancel()
                    self._winners = client.best()
            elif Path(self._options.get("log") or "opsmith.db").exists():
                self._winners = _commands.best(**select(self._options, Source))
        return self._winners

    def _hand_over(self, workload: Path) -> None:
        if coordinator_of(self._options):
            with self._coordinator() as client:
                options = select(self._options, JobOptions)
                self.jobs.append(client.submit(workload, progress=False, **options))

    @contextlib.contextmanager
    def _coordinator(self) -> Iterator[Client]:
        with Client(self._options.get("server"), **select(self._options, Access)) as client:
            try:
                yield client
            except Error as error:
                if not self._go_on_alone(error):
                    raise

    def _go_on_alone(self, error: Error) -> bool:
        """Gives up on the coordinator, if there is one and the caller can do without."""
        if self.strict or not coordinator_of(self._options):
            return False
        warnings.warn(f"opsmith goes on with default schedules: {error}", stacklevel=1)
        self._options.update(server=None, log=self._empty_log())
        self._winners, self.tunes = [], False
        return True
