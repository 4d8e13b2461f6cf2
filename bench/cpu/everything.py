"""Runs the CPU benchmarks at one and two threads, and writes their tables and chart into the docs.

It takes about an hour, with nothing else running. A run that was stopped goes on where it was.
"""

import argparse
import subprocess
from pathlib import Path

import chart
import tables
from paired import Result, load_results

ROOT = Path(__file__).resolve().parents[2]
THREADS = (1, 2)
# By the name of its table: the script in bench/, and its arguments.
PARTS = {
    "ranges": "ranges --seconds 90",
    "decoder": "decoder --seconds 20",
    "models": "models --seconds 15",
    "operators": "operators --seconds 3",
    "fusion": "fusion --seconds 3",
    "quantised": "quantised --seconds 0",
}
CHARTED = ("models", "operators")


def run(part: str, threads: int, results: Path) -> None:
    finished = results.with_suffix(".finished")
    if finished.exists():
        return
    script, *options = PARTS[part].split()
    options += ["--threads", str(threads), "--rounds", "7", "--json", str(results), "--resume"]
    subprocess.run([ROOT / "bench" / script, *options], check=True)
    finished.touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--results", type=Path, default=ROOT / "build/results")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no {min(unknown)}")
    arguments.results.mkdir(parents=True, exist_ok=True)
    measured: dict[str, list[list[Result]]] = {}
    for part in PARTS:
        paths = [arguments.results.resolve() / f"{part}-{threads}.json" for threads in THREADS]
        if part in (arguments.parts or PARTS):
            for threads, path in zip(THREADS, paths, strict=True):
                run(part, threads, path)
        if all(path.with_suffix(".finished").exists() for path in paths):
            measured[part] = [load_results(path) for path in paths]
    tables.write(ROOT / "docs/performance.md", ROOT / "README.md", measured)
    if measured.keys() >= set(CHARTED):
        series = {
            label: [result for part in CHARTED for result in measured[part][at]]
            for at, label in enumerate(("One thread", "Two threads"))
        }
        chart.draw(series, ROOT / "docs/performance.png")


if __name__ == "__main__":
    main()
