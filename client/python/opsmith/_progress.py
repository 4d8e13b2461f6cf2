"""Shows a coordinator's job on standard error."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from opsmith._records import Job

_SECONDS_BETWEEN_LINES = 1


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _gain(job: Job) -> str:
    """By playoffs alone, as on the command line. Samples give their weighted geometric mean."""
    groups = defaultdict(list)
    for task in job["tasks"]:
        if task["default_us"] and task["best_us"]:
            best = task["best_us"] if task["confirmed"] else task["default_us"]
            sample = task["sample"]
            text, weight = (sample["of"], sample["weight"]) if sample else (task["task"], 1.0)
            groups[text].append((weight, task["count"] * task["default_us"], task["count"] * best))
    totals = [0.0, 0.0]
    for group in groups.values():
        weights, *columns = zip(*group, strict=True)
        for at, times in enumerate(columns):
            totals[at] += math.exp(fmean(map(math.log, times), weights))
    return f"  gain {totals[0] / totals[1]:.2f}x" if groups else ""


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
            say(f"{job['seconds']:5.1f} s  {job['trials']} trials{_gain(job)}")
    spent = f"{job['trials']} trials in {job['seconds']:.1f} s"
    say(f"job {job['job']} {job['state']}: {spent}{_gain(job)}")
    return job
