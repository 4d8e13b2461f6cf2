"""Races modules through the back end against eager PyTorch and Inductor, in three stages.

`inductor` and `opsmith` fill the caches in a folder, and `time` then compiles little. Only tuning
and timing need a quiet machine. Each step is recorded in the folder, and a second run continues.
"""

import argparse
import json
import os
import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import opsmith
import torch
from torch.utils._pytree import tree_leaves

STAGES = ("inductor", "opsmith", "time")
ROUNDS = 5
# Long enough that a rival's threads have stopped spinning for most of it.
BURST_SECONDS = 0.05
BURST_CALLS = 3


@dataclass
class Case:
    name: str
    # Gives the module and its input, from a seeded generator.
    make: Callable[[], tuple[torch.nn.Module, torch.Tensor]]
    freeze: bool = True


def burst(call: Callable[..., Any], x: torch.Tensor) -> float:
    times: list[float] = []
    end = time.perf_counter() + BURST_SECONDS
    while (start := time.perf_counter()) < end or len(times) < BURST_CALLS:
        call(x)
        times.append(1e6 * (time.perf_counter() - start))
    return statistics.median(times)


def microseconds(calls: Sequence[Callable[..., Any]], x: torch.Tensor) -> list[float]:
    """The median of each, over interleaved bursts."""
    rounds = [[burst(call, x) for call in calls] for _ in range(ROUNDS)]
    return [statistics.median(own) for own in zip(*rounds, strict=True)]


def check(actual: Any, expected: Any) -> None:
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4 * float(theirs.abs().max()), rtol=1e-3)


def run_stage(stage: str, case: Case, options: dict[str, Any]) -> list[float]:
    """Returns the times of opsmith, eager PyTorch and Inductor, if the stage takes them."""
    torch.compiler.reset()
    torch.manual_seed(0)
    module, x = case.make()
    module.eval()
    options = options | {"freeze": case.freeze}
    ours = torch.compile(module, backend=opsmith.torch_backend, options=options)
    theirs = torch.compile(module)
    if stage != "inductor":
        check(ours(x), module(x))
    if stage != "opsmith":
        with torch._inductor.config.patch(freezing=case.freeze):
            theirs(x)
    return microseconds([ours, module, theirs], x) if stage == "time" else []


def print_table(cases: Sequence[Case], times: dict[str, list[float]], with_eager: bool) -> None:
    peer = "the faster of eager and Inductor" if with_eager else "Inductor"
    print(f"\n{'':28}{'opsmith us':>12}{'Eager':>12}{'Inductor':>12}{'Speed-up':>10}")
    ratios: dict[bool, list[float]] = {}
    for case in (case for case in cases if case.name in times):
        ours, eager, inductor = times[case.name]
        ratio = (min(eager, inductor) if with_eager else inductor) / ours
        ratios.setdefault(case.freeze, []).append(ratio)
        print(f"{case.name:28}{ours:12.1f}{eager:12.1f}{inductor:12.1f}{ratio:10.2f}")
    for freeze, each in ratios.items():
        print(
            f"{len(each)} with freezing {'on' if freeze else 'off'}, against {peer}: geometric "
            f"mean {statistics.geometric_mean(each):.2f}, least {min(each):.2f}"
        )


def main(cases: Iterable[Case], seconds: float, fallback: bool, with_eager: bool) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the log, the caches and the results")
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=STAGES)
    parser.add_argument("--time", type=float, default=seconds, help="seconds of tuning; 0 for none")
    parser.add_argument("--only", default="", help="a pattern for the modules' names")
    parser.add_argument("--again", action="store_true", help="repeat steps that are recorded")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    options = {"fallback": fallback, "time": arguments.time or None}
    options |= {"cache": folder / "opsmith", "log": folder / "log.db"}
    chosen = [case for case in cases if re.search(arguments.only, case.name)]

    journal = folder / "steps.jsonl"
    journal.touch()
    steps = map(json.loads, journal.read_text().splitlines())
    done = {(stage, name, budget): times for stage, name, budget, times in steps}
    failures = 0
    for stage in arguments.stages:
        for case in chosen:
            step = stage, case.name, 0 if stage == "inductor" else arguments.time
            if step in done and not arguments.again:
                continue
            try:
                with torch.no_grad():
                    done[step] = run_stage(stage, case, options)
            except (AssertionError, RuntimeError, opsmith.Error) as error:
                failures += 1
                print(f"{stage} {case.name} FAILED: {error}", flush=True)
                continue
            print(stage, case.name, *(f"{each:.1f}" for each in done[step]), flush=True)
            with journal.open("a") as file:
                print(json.dumps([*step, done[step]]), file=file)
    times = {step[1]: done[step] for step in done if step[::2] == ("time", arguments.time)}
    print_table(chosen, times, with_eager)
    raise SystemExit(f"{failures} failed" if failures else 0)
