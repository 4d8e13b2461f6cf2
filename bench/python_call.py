"""Prints what a call from Python adds to a kernel's own time, as `opsmith run` measures that.

Needs the `opsmith` package, PyTorch and torchvision. The kernels are tiny, so that their own
variation hides nothing.
"""

import json
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path

import opsmith
import torch
from torchvision.ops import DeformConv2d

CALLS = 100
ROUNDS = 301


def main() -> None:
    program = Path(opsmith.__file__).with_name("bin") / "opsmith"
    x, offset = torch.randn(1, 3, 4, 4), torch.randn(1, 18, 4, 4)
    block = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 3, padding=1), torch.nn.BatchNorm2d(3))
    for name, module, tensors in (
        ("convolution and batch norm", block.eval(), [x]),
        ("DeformConv2d", DeformConv2d(3, 8, 3, padding=1), [x, offset]),
    ):
        with tempfile.TemporaryDirectory() as folder:
            library, log = Path(folder, "module.so"), Path(folder, "log.db")
            tuned = opsmith.tune_module(
                module, tensors, output=library, log=log, trials=1, threads=1, progress=False
            )
            kernel = json.loads(subprocess.check_output([program, "run", library, "--json"]))
        for kind, inputs in ("PyTorch", tensors), ("NumPy", [t.numpy() for t in tensors]):
            timer = timeit.Timer("tuned(*inputs)", globals={"tuned": tuned, "inputs": inputs})
            call_us = statistics.median(timer.repeat(ROUNDS, CALLS)) / CALLS * 1e6
            added = call_us - kernel["median_us"]
            print(f"{name:27} {kind:8} kernel {kernel['median_us']:5.2f} us, added {added:5.2f} us")


if __name__ == "__main__":
    main()
