"""What the benchmarks share: tuning, verification, interleaved timing and the report."""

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
UNFUSED = "fusion off"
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
    # For attention: its unmasked work in a second, over that of a large matmul.
    rate: float | None = None


def argument_parser(
    description: str | None, seconds: int, resumable: bool = False
) -> argparse.ArgumentParser:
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
    if resumable:
        parser.add_argument(
            "--resume", action="store_true", help="keep the results that --json holds"
        )
    return parser


def build_library(
    arguments: argparse.Namespace,
    workload: list[str],
    library: Path,
    threads: int,
    seconds: int,
    tuning: Iterable[str] = (),
) -> None:
    """Tunes from an empty log, with the further options `tuning`, then compiles."""
    common = [*workload, "--threads", str(threads), *shlex.split(arguments.options)]
    commands = [["compile", *common, "-o", str(library)]]
    if seconds:
        commands.insert(0, ["tune", *common, *tuning, "--time", f"{seconds}s"])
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


def time_turn(call: Call) -> float:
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
    timer: Callable[[Call], float] = time_turn,
) -> Result:
    """Times the sides in turns, and compares "opsmith" with the fastest of `rivals`.

    Its ratio to each side in `also_against` is printed too.
    """
    times: dict[str, list[float]] = {side: [] for side in sides}
    for round_number in range(arguments.rounds):
        for side in list(sides)[:: -1 if round_number % 2 else 1]:
            time.sleep(PAUSE_SECONDS if arguments.threads > 1 else 0)
            times[side].append(timer(sides[side]))
    medians = {side: statistics.median(each) for side, each in times.items()}
    peer = min(rivals, key=medians.__getitem__)
    result = Result(group, name, medians, peer, _ratio(times[peer], times["opsmith"]))
    shown = ", ".join(f"{side} {median:.1f}" for side, median in medians.items())
    print(_ratio_line(name, result.ratio, peer.ljust(13)), "us:", shown, flush=True)
    for side in also_against:
        print(_ratio_line(name, _ratio(times[side], times["opsmith"]), side), flush=True)
    return result


def _speed_up(results: list[Result], side: str) -> float | None:
    """The geometric mean of that side's time over opsmith's, where it was measured."""
    times = [result.microseconds for result in results if side in result.microseconds]
    if not times:
        return None
    return statistics.geometric_mean(each[side] / each["opsmith"] for each in times)


def _save(results: Iterable[Result], path: Path | None) -> None:
    if path:
        path.write_text(json.dumps([asdict(result) for result in results], indent=1) + "\n")


def load_results(path: Path) -> list[Result]:
    return [Result(**row) for row in json.loads(path.read_text())]


def report(results: list[Result], path: Path | None) -> None:
    for group in dict.fromkeys(result.group for result in results):
        members = [result for result in results if result.group == group]
        ratios = [result.ratio[1] for result in members]
        mean = statistics.geometric_mean(ratios)
        parts = [f"{mean:5.2f}x geometric mean of {len(ratios)}", f"least {min(ratios):.2f}x"]
        if over := _speed_up(members, UNTUNED):
            parts.append(f"untuned {mean / over:.2f}x")
        if over := _speed_up(members, UNFUSED):
            parts.append(f"{over:.2f}x over {UNFUSED}")
        if rates := [result.rate for result in members if result.rate]:
            parts.append(f"{statistics.geometric_mean(rates):.0%} of a large matmul's rate")
        print(f"{group:14}", ", ".join(parts))
    if over := _speed_up(results, UNTUNED):
        print(f"untuned defaults reach {1 / over:.0%} of the tuned speed")
    if over := _speed_up(results, UNFUSED):
        print(f"tuned, {over:.2f}x over {UNFUSED}")
    _save(results, path)


def measure_all(
    names: Iterable[str], measure: Callable[[str], Result], arguments: argparse.Namespace
) -> None:
    """Saves each result as it comes, so that --resume can go on from there. Then reports."""
    path = arguments.json
    saved = load_results(path) if arguments.resume and path and path.exists() else []
    results = {result.name: result for result in saved}
    for name in names:
        if name in results:
            continue
        try:
            results[name] = measure(name)
        except NotImplementedError as error:
            print(f"{name:14} is left out, since its peer has no kernel for this CPU: {error}")
        _save(results.values(), path)
    report(list(results.values()), path)
