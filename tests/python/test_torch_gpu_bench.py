"""The rehearsal of bench/gpu on the CPU. scripts/test-torch runs it."""

import json
import subprocess
import sys
from pathlib import Path

import opsmith

BENCH = Path(__file__).parents[2] / "bench" / "gpu"
PROGRAM = Path(opsmith.__file__).parents[2] / "opsmith"


def test_each_stage_is_rehearsed_and_resumes(tmp_path):
    names = [
        "wgmma2_0",
        "producers_3",
        "range_0",
        "portable_0",
        "worker",
        "backend",
        "i4_4",
        "softmax",
    ]
    command = [sys.executable, BENCH, "--rehearse", "--opsmith", PROGRAM, "--only", *names]
    first = subprocess.run(command, capture_output=True, text=True, check=False)
    assert first.returncode == 0, first.stdout + first.stderr
    assert "| i4_4 |" in first.stdout
    assert "none of these is a GPU figure" in first.stdout

    journal = tmp_path / "gpu-rehearsal" / "results.jsonl"
    steps = [json.loads(line)[0] for line in journal.read_text().splitlines()]
    assert {"check wgmma2_0", "check range_0", "racecheck portable_0", "worker", "backend"} < set(
        steps
    )
    grid = (tmp_path / "gpu-rehearsal" / "softmax.txt").read_text().splitlines()
    assert grid[2] == "direct"
    assert {line.count(",") for line in grid[4:]} == {grid[3].count(",")}

    subprocess.run(command, capture_output=True, check=True)
    assert len(journal.read_text().splitlines()) == len(steps)
