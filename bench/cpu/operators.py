"""Compares tuned operators with the faster of oneDNN and ONNX Runtime, shape by shape."""

import argparse
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import library
import numpy as np
import onnxruntime
import ort_peer
from library import Array, aligned
from onednn_peer import OneDnn
from paired import (
    UNTUNED,
    Call,
    Result,
    argument_parser,
    build_library,
    compare,
    measure_all,
    verify,
)
from workloads import Workload, read_suite

# Of the largest output. bf16 results may differ by one step.
TOLERANCES = {"float32": 1e-4, "bfloat16": 2**-7, "int32": 0.0}


def torchvision_call(workload: Workload, result: Array, threads: int) -> Call:
    # PyTorch is slow to load, and only this operator needs it.
    import torch
    from torchvision.ops import deform_conv2d

    torch.set_num_threads(threads)
    x, w, offset = map(torch.from_numpy, workload.operands)

    def call() -> object:
        return deform_conv2d(x, offset, w, padding=tuple(workload.per_axis("pads", 0)))

    result[...] = call()
    return call


def opsmith_call(
    workload: Workload, result: Array, threads: int, seconds: int, arguments: argparse.Namespace
) -> Call:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.so"
        build_library(arguments, [workload.text], path, threads, seconds)
        return library.load(path, *workload.by_kind(), [result])


def exact_sums(workload: Workload, onednn: OneDnn) -> Array:
    """In f32, which holds them. Without VNNI, the peers' 8-bit kernels saturate."""
    wide = replace(workload, operands=[aligned(x.astype(np.float32)) for x in workload.operands])
    result = wide.empty_result()
    onednn.prepare(wide, result)()
    return result


def measure(workload: Workload, onednn: OneDnn, arguments: argparse.Namespace) -> Result:
    threads, seconds = arguments.threads, arguments.seconds
    builders: dict[str, Callable[[Array], Call]] = {
        "opsmith": lambda result: opsmith_call(workload, result, threads, seconds, arguments)
    }
    if arguments.scaling:
        builders["one thread"] = lambda result: opsmith_call(
            workload, result, 1, seconds, arguments
        )
    elif workload.op == "deform_conv2d":
        builders["torchvision"] = lambda result: torchvision_call(workload, result, threads)
    else:
        builders["oneDNN"] = lambda result: onednn.prepare(workload, result)
        # ONNX Runtime has no bf16 kernels for x86, and no switch to hold it to AVX2.
        if workload.operands[0].dtype.name != "bfloat16" and not arguments.avx2:
            builders["ONNX Runtime"] = lambda result: ort_peer.prepare(workload, result, threads)
    rivals = list(builders)[1:]
    builders[UNTUNED] = lambda result: opsmith_call(workload, result, threads, 0, arguments)
    results = {side: workload.empty_result() for side in builders}
    sides = {side: build(results[side]) for side, build in builders.items()}
    ours = results["opsmith"]
    exact = exact_sums(workload, onednn) if ours.dtype == np.int32 else None
    for side in rivals:
        sides[side]()
        expected = results[side] if exact is None else exact
        verify(f"{workload.name} against {side}", ours, expected, TOLERANCES[ours.dtype.name])
        if not np.array_equal(results[side], expected):
            print(f"{workload.name:14} {side}'s result is not exact")
    return compare(workload.group, workload.name, sides, rivals, arguments)


def main() -> None:
    parser = argument_parser(__doc__, seconds=10, resumable=True)
    parser.add_argument("--suite", type=Path, default=Path(__file__).parents[1] / "suite.txt")
    parser.add_argument("--onednn", type=Path, required=True, help="where oneDNN 3 is installed")
    parser.add_argument("--avx2", action="store_true", help="hold opsmith and oneDNN to AVX2")
    parser.add_argument(
        "--scaling", action="store_true", help="compare with opsmith on one thread instead"
    )
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(arguments.threads)
    if arguments.avx2:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
        arguments.options += " --target cpu:core-avx2"
    onednn = OneDnn(arguments.onednn)
    print(f"oneDNN {onednn.version}, ONNX Runtime {onnxruntime.__version__}")
    suite = {workload.name: workload for workload in read_suite(arguments.suite, arguments.names)}
    measure_all(suite, lambda name: measure(suite[name], onednn, arguments), arguments)


if __name__ == "__main__":
    main()
