"""What both benchmarks share: tuning, verification, interleaved timing and the report."""

import argparse
import json
import shlex
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from library import Array

Call = Callable[[], object]

UNTUNED = "untuned"
TURN_SECONDS = 0.03
# Long enough for the last side's idle threads to stop spinning.
PAUSE_SECONDS = 0.06


@dataclass
class Result:
    group: str
    name: str
    # The median of the rounds, for each side.
    microseconds: dict[str, float]
    peer: str
    # The quartiles, over the rounds, of the peer's time over opsmith's.
    ratio: list[float]


def argument_parser(description: str | None, seconds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help="what to measure (default: everything)")
    parser.add_argument("--opsmith", default="build/opsmith")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--seconds", type=int, default=seconds, help="of tuning for each; 0 takes the defaults"
    )
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument(
        "--options", default="", help="for tune and compile, such as --options='--template direct'"
    )
    parser.add_argument("--json", type=Path, help="also write the results here")
    return parser


def build_library(
    arguments: argparse.Namespace, workload: list[str], library: Path, threads: int, seconds: int
) -> None:
    """Tunes from an empty log, then compiles."""
    common = [*workload, "--threads", str(threads), *shlex.split(arguments.options)]
    commands = [["compile", *common, "-o", str(library)]]
    if seconds:
        commands.insert(0, ["tune", *common, "--time", f"{seconds}s"])
    for command in commands:
        # In the library's own folder, the default log starts empty.
        done = subprocess.run(
            [Path(arguments.opsmith).resolve(), *command],
            cwd=library.parent,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise SystemExit(f"opsmith {shlex.join(command)} failed:\n{done.stderr}")


def verify(name: str, ours: Array, theirs: Array, tolerance: float) -> None:
    expected = theirs.astype(np.float64)
    error = np.abs(ours.astype(np.float64) - expected).max() / np.abs(expected).max()
    if not error <= tolerance:
        raise SystemExit(f"{name}: the outputs differ by {error:.2g} of the largest")


def _turn(call: Call) -> float:
    """The median time of back-to-back calls, after one that warms the caches."""
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def _ratio(theirs: list[float], ours: list[float]) -> list[float]:
    return statistics.quantiles([a / b for a, b in zip(theirs, ours, strict=True)], n=4)


def _ratio_line(name: str, ratio: list[float], side: str) -> str:
    low, middle, high = ratio
    return f"{name:14} {middle:5.2f}x ({low:.2f} to {high:.2f}) of {side}"


def compare(
    group: str,
    name: str,
    sides: dict[str, Call],
    rivals: list[str],
    arguments: argparse.Namespace,
    also_against: Iterable[str] = (),
) -> Result:
    """Times the sides in turns, and compares "opsmith" with the fastest of `rivals`.

    Its ratio to each side in `also_against` is printed too.
    """
    times: dict[str, list[float]] = {side: [] for side in sides}
    for round_number in range(arguments.rounds):
        for side in list(sides)[:: -1 if round_number % 2 else 1]:
            time.sleep(PAUSE_SECONDS if arguments.threads > 1 else 0)
            times[side].append(_turn(sides[side]))
    medians = {side: statistics.median(each) for side, each in times.items()}
    peer = min(rivals, key=medians.__getitem__)
    result = Result(group, name, medians, peer, _ratio(times[peer], times["opsmith"]))
    shown = ", ".join(f"{side} {median:.1f}" for side, median in medians.items())
    print(_ratio_line(name, result.ratio, peer.ljust(13)), "us:", shown, flush=True)
    for side in also_against:
        print(_ratio_line(name, _ratio(times[side], times["opsmith"]), side), flush=True)
    return result


def report(results: list[Result], path: Path | None) -> None:
    for group in dict.fromkeys(result.group for result in results):
        ratios = [result.ratio[1] for result in results if result.group == group]
        print(
            f"{group:14} {statistics.geometric_mean(ratios):5.2f}x geometric mean of {len(ratios)}"
        )
    if all(UNTUNED in result.microseconds for result in results):
        shares = [each.microseconds["opsmith"] / each.microseconds[UNTUNED] for each in results]
        print(f"untuned defaults reach {statistics.geometric_mean(shares):.0%} of the tuned speed")
    if path:
        path.write_text(json.dumps([asdict(result) for result in results], indent=1) + "\n")
