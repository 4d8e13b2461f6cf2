"""Runs a model through `opsmith run`, for the scripts beside this file."""

import argparse
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


class Refused(Exception):
    """opsmith declined the input, with exit status 2."""


class Failed(Exception):
    """opsmith crashed, hung or failed in some other way."""


def add_options(parser: argparse.ArgumentParser) -> None:
    default = Path(__file__).resolve().parents[2] / "build" / "opsmith"
    parser.add_argument("--opsmith", type=Path, default=default, help="the program to run")
    parser.add_argument(
        "--options",
        type=shlex.split,
        default=[],
        help="more options for `opsmith run`, as in --options='--target cuda:sm_90 --emulate'",
    )


def run_model(
    arguments: argparse.Namespace,
    model: Path,
    inputs: Mapping[str, Array],
    outputs: Sequence[str],
    ranges: Sequence[str] = (),
) -> list[Array]:
    """Returns the named outputs. Without `ranges`, the inputs' shapes bind symbolic dimensions."""
    command = [str(arguments.opsmith), "run", str(model), "--repeat", "1", *arguments.options]
    command += [f"--dim={text}" for text in ranges]
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, value) in enumerate(inputs.items()):
            path = Path(folder, f"input{number}.npy")
            np.save(path, value)
            command += ["--input", f"{name}={path}"]
            if value.ndim > 0 and not ranges:
                command += ["--shape", f"{name}={','.join(map(str, value.shape))}"]
        paths = [Path(folder, f"output{number}.npy") for number in range(len(outputs))]
        for name, path in zip(outputs, paths, strict=True):
            command += ["--output", f"{name}={path}"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
        except subprocess.TimeoutExpired as error:
            raise Failed(str(error)) from error
        if done.returncode == 2:
            raise Refused(done.stderr.strip())
        if done.returncode != 0:
            raise Failed(f"exit status {done.returncode}: {done.stderr.strip()}")
        return [np.load(path) for path in paths]
