"""Shows a coordinator's job on standard error."""

import sys
from collections.abc import Iterable

from opsmith._records import Job

_SECONDS_BETWEEN_LINES = 1


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _totals(job: Job) -> str:
    timed = [task for task in job["tasks"] if task["default_us"]]
    default = sum(task["count"] * (task["default_us"] or 0) for task in timed)
    best = sum(task["count"] * (task["best_us"] or 0) for task in timed)
    return f"  default {default:,.1f} us  best {best:,.1f} us" if timed else ""


def show_progress(updates: Iterable[Job]) -> Job:
    """Prints a line now and then, ever more rarely, and returns the last update."""
    message = ""
    next_line: float = _SECONDS_BETWEEN_LINES
    for job in updates:
        if job["state"] == "waiting" and job["message"] not in ("", message):
            say(f"job {job['job']}: {job['message']}")
        message = job["message"]
        if job["state"] == "running" and job["seconds"] >= next_line:
            next_line = job["seconds"] * 1.05 + _SECONDS_BETWEEN_LINES
            say(f"{job['seconds']:5.1f} s  {job['trials']} trials{_totals(job)}")
    spent = f"{job['trials']} trials in {job['seconds']:.1f} s"
    say(f"job {job['job']} {job['state']}: {spent}{_totals(job)}")
    return job
