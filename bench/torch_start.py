"""Prints how long an untuned model takes from `torch.compile` to its first result.

Each start is a new process, first with an empty cache and then with what that one left.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import opsmith
import torch
from torch_models import MODELS


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def start(model: str, backend: str, freeze: bool, cache: str) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    module, x = MODELS[model]()
    module.eval()
    wall, cpu = time.perf_counter(), cpu_seconds()
    with torch.no_grad():
        if backend == "opsmith":
            options = {"cache": cache, "log": f"{cache}/none.db", "freeze": freeze}
            torch.compile(module, backend=opsmith.torch_backend, options=options)(x)
        else:
            with torch._inductor.config.patch(freezing=freeze):
                torch.compile(module, backend=backend)(x)
    print(f"{time.perf_counter() - wall:6.1f} s, {cpu_seconds() - cpu:6.1f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="bert_base")
    parser.add_argument("--backends", nargs="+", default=["opsmith", "inductor"])
    parser.add_argument("--freeze", action="store_true")
    parser.add_argument("--cache", help="start once, in this process and with this cache")
    arguments = parser.parse_args()
    if arguments.cache:
        start(arguments.model, arguments.backends[0], arguments.freeze, arguments.cache)
        return
    for backend in arguments.backends:
        with tempfile.TemporaryDirectory() as cache:
            for state in "cold", "cached":
                print(f"{backend:10}{state:8}", end="", flush=True)
                command = [sys.executable, *sys.argv, "--backends", backend, "--cache", cache]
                subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
