"""Results, as plain dictionaries with the fields of the command line's JSON."""

import re
from typing import Any, NotRequired, TypedDict, cast

from opsmith.v1 import jobs_pb2, log_pb2

Config = dict[str, int | str]


class Knob(TypedDict):
    name: str
    values: list[int | str]
    default: int | str | None


class Template(TypedDict):
    name: str
    size: int | float
    knobs: list[Knob]


class Variant(TypedDict):
    up_to: dict[str, int]
    sample: dict[str, int]
    tuned: bool
    template: str
    config: Config


class ListedSample(TypedDict):
    extents: dict[str, int]
    weight: float
    task: str


class Task(TypedDict):
    task: str
    count: int
    templates: list[Template]
    # Empty for a task without ranges.
    samples: list[ListedSample]
    variants: list[Variant]


class Sample(TypedDict):
    of: str
    extents: dict[str, int]
    weight: float


class TunedTask(TypedDict):
    task: str
    count: int
    trials: int
    default_us: float | None
    best_us: float | None
    template: str
    config: Config
    note: str
    confirmed: bool
    changes: str
    of_limit: float | None
    limit: str
    sample: Sample | None


class Job(TypedDict):
    job: int
    name: str
    state: str
    message: str
    # Known once a worker fits.
    target: NotRequired[str]
    device: NotRequired[str]
    threads: NotRequired[int]
    tf32: NotRequired[bool]
    cold_weights: NotRequired[bool]
    trials: int
    seconds: float
    failures: dict[str, int]
    tasks: list[TunedTask]


class CompiledTask(TypedDict):
    task: str
    count: int
    hit: bool
    template: str
    config: Config
    time_us: NotRequired[float]
    adapted_from: NotRequired[str]
    variants: NotRequired[list[Variant]]


class Compilation(TypedDict):
    library: str
    header: str
    prefix: str
    target: str
    threads: int
    tasks: list[CompiledTask]


class Worker(TypedDict):
    worker: int
    name: str
    target: str
    device: str
    threads: int
    limits: str
    state: str
    completed: int
    message: str


class _Measurement(TypedDict):
    kind: str
    task: str
    target: str
    device: str
    threads: int
    tf32: bool
    cold_weights: bool
    template: str
    config: Config
    time_us: float | None
    logged_at_us: int
    revision: int
    schedule: str


class Trial(_Measurement):
    job: int | None
    status: str
    message: str
    partial: bool


class Best(_Measurement):
    overall: bool
    gflops: float


def _fields(message: Any, names: str) -> Any:
    return {name: getattr(message, name) for name in names.split()}


def _conditions(conditions: log_pb2.Conditions) -> Any:
    return _fields(conditions, "target device threads tf32 cold_weights")


def _candidate(candidate: log_pb2.Candidate) -> Any:
    config = {
        knob: int(value) if re.fullmatch("0|-?[1-9][0-9]*", value) else value
        for knob, value in sorted(candidate.config.items())
    }
    return {"template": candidate.template_name, "config": config}


def _measurement(record: log_pb2.Trial | log_pb2.Best) -> Any:
    return {
        "task": record.task,
        **_conditions(record.conditions),
        **_candidate(record.candidate),
        "time_us": record.time_us or None,
        "logged_at_us": record.logged_at_us,
        "revision": record.revision,
        "schedule": record.candidate.schedule,
    }


def trial_record(trial: log_pb2.Trial) -> Trial:
    own = {"kind": "trial", "job": trial.job or None, **_fields(trial, "status message partial")}
    return cast(Trial, own | _measurement(trial))


def best_record(best: log_pb2.Best) -> Best:
    return cast(Best, {"kind": "best", **_fields(best, "overall gflops"), **_measurement(best)})


def worker_record(worker: jobs_pb2.Worker) -> Worker:
    names = "name target device threads limits state completed message"
    return cast(Worker, {"worker": worker.id, **_fields(worker, names)})


def _sample(sample: jobs_pb2.Sample) -> Sample:
    return {"of": sample.of, "extents": dict(sample.extents), "weight": sample.weight}


def job_record(job: jobs_pb2.Job) -> Job:
    tasks = [
        {
            **_fields(task, "task count trials"),
            "default_us": task.default_us or None,
            "best_us": task.best_us or None,
            **_candidate(task.best),
            **_fields(task, "note confirmed changes limit"),
            "of_limit": task.of_limit or None,
            "sample": _sample(task.sample) if task.HasField("sample") else None,
        }
        for task in job.tasks
    ]
    record = {
        "job": job.id,
        "name": job.name,
        "state": jobs_pb2.Job.State.Name(job.state).lower(),
        "message": job.message,
        **(_conditions(job.conditions) if job.HasField("conditions") else {}),
        **_fields(job, "trials seconds"),
        "failures": dict(job.failures),
        "tasks": tasks,
    }
    return cast(Job, record)
