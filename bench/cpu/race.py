"""Tunes operators with opsmith and then with TVM, on one thread, and compares the winners."""

import argparse
import json
import sqlite3
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import library
import numpy as np
import tvm
import tvm_peer
from matplotlib import pyplot
from paired import argument_parser, build_library, compare, verify
from workloads import Workload, read_suite

NAMES = ["c14", "stride2", "dw3", "ffn"]


def race(workload: Workload, folder: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    ours, theirs = workload.empty_result(), workload.empty_result()
    start = time.time()
    build_library(arguments, [workload.text], folder / "kernel.so", 1, arguments.seconds)
    query = "SELECT logged_at_us / 1e6 - ?, time_us FROM trials WHERE status = 'ok' ORDER BY 1"
    trials = {"opsmith": sqlite3.connect(folder / "opsmith.db").execute(query, [start]).fetchall()}
    sides = {"opsmith": library.load(folder / "kernel.so", *workload.by_kind(), [ours])}
    sides["TVM"], trials["TVM"] = tvm_peer.tune(workload, theirs, folder, arguments.tvm_seconds)
    verify(workload.name, ours, theirs, 1e-4)
    for side, timed in trials.items():
        count, seconds = len(timed), timed[-1][0]
        print(f"{workload.name}: {side} made {count} trials in {seconds:.1f} s, ", end="")
        print(f"{count / seconds:.2f} a second")
    return {**asdict(compare("race", workload.name, sides, ["TVM"], arguments)), "trials": trials}


def plot(results: dict[str, Any], path: Path) -> None:
    figure, panels = pyplot.subplots(
        1, len(results), figsize=(2.8 * len(results), 3), layout="constrained", squeeze=False
    )
    for axes, (name, result) in zip(panels[0], results.items(), strict=True):
        for side, trials in result["trials"].items():
            seconds, microseconds = np.array(trials).T
            # Trials that were reported together make one point.
            last = np.append(np.diff(seconds) > 0, True)
            best = np.minimum.accumulate(microseconds)
            axes.step(seconds[last], best[last], where="post", label=side)
        axes.set(title=name, xscale="log", xlabel="seconds of tuning", ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0][0].set_ylabel("fastest trial, us")
    panels[0][0].legend(frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argument_parser(__doc__, seconds=20)
    parser.add_argument("--tvm-seconds", type=int, default=600, help="of tuning for each")
    parser.add_argument("--plot", type=Path, help="draws these results, and earlier ones in --json")
    arguments = parser.parse_args()
    print(f"TVM {tvm.__version__}")
    saved = arguments.json and arguments.json.exists()
    results = json.loads(arguments.json.read_text()) if saved else {}
    for workload in read_suite(Path(__file__).parents[1] / "suite.txt", arguments.names or NAMES):
        with tempfile.TemporaryDirectory() as folder:
            results[workload.name] = race(workload, Path(folder), arguments)
        if arguments.json:
            arguments.json.write_text(json.dumps(results) + "\n")
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
