"""Compares attention and other blocks with the fastest of PyTorch, ONNX Runtime and OpenVINO."""

import argparse
import functools
import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import block_peers
import library
import numpy as np
import onnxruntime
import openvino
import torch
from block_peers import Arrays
from blocks import CASES, Attention, Block, Shapes
from library import Array, aligned
from paired import (
    UNFUSED,
    UNTUNED,
    Call,
    Result,
    argument_parser,
    build_library,
    compare,
    measure_all,
    time_turn,
    verify,
)

# The large product whose rate attention is compared with.
ROWS, DEPTH = 512, 1024
MATMUL = "matmul"


def random_arrays(shapes: Shapes, seed: int, is_weight: bool = False) -> Arrays:
    """Weights are scaled so that a product's results are about as large as its inputs."""
    generator = np.random.default_rng(seed)
    arrays = {}
    for name, shape in shapes.items():
        terms = shape[0] if len(shape) == 2 else math.prod(shape[1:])
        scale = terms**-0.5 if is_weight else 1
        arrays[name] = aligned(generator.standard_normal(shape, np.float32) * scale)
    return arrays


class Compiled:
    """A workload's library, with the arrays that it works on."""

    def __init__(self, text: str, inputs: Arrays, weights: Arrays, outputs: list[Array]) -> None:
        kinds = (("input", inputs), ("const", weights))
        declarations = [
            f"{kind} {name} = f32{list(array.shape)}\n"
            for kind, arrays in kinds
            for name, array in arrays.items()
        ]
        self.text = "".join(declarations) + text
        self.arrays = (list(weights.values()), list(inputs.values()), outputs)

    def build(self, arguments: argparse.Namespace, seconds: int, options: list[str]) -> Call:
        with tempfile.TemporaryDirectory() as folder:
            source, path = Path(folder, "block.op"), Path(folder, "block.so")
            source.write_text(self.text)
            build_library(arguments, [str(source), *options], path, arguments.threads, seconds)
            return library.load(path, *self.arrays)


def large_matmul(arguments: argparse.Namespace) -> Call:
    x, y = random_arrays({"x": (ROWS, DEPTH), "y": (ROWS, DEPTH)}, 0).values()
    weights = random_arrays({"w": (DEPTH, DEPTH)}, 1)
    return Compiled("matmul(x, w)", {"x": x}, weights, [y]).build(arguments, arguments.seconds, [])


def measure(
    case: Attention | Block, arguments: argparse.Namespace, matmul: Callable[[], Call]
) -> Result:
    inputs, weights = random_arrays(case.inputs, 0), random_arrays(case.weights, 1, is_weight=True)
    if isinstance(case, Attention):
        ways = list(block_peers.attention_ways(case, inputs, arguments.threads))
    else:
        ways = list(block_peers.block_ways(case, inputs, weights, arguments.threads))
    expected = ways[0].results(ways[0].call())

    def check(side: str, results: list[Array]) -> None:
        for actual, wanted in zip(results, expected, strict=True):
            verify(f"{case.name} by {side}", actual, wanted, 1e-4)

    sides: dict[str, Call] = {}
    outputs = [aligned(np.zeros_like(array)) for array in expected]
    compiled = Compiled(case.text, inputs, weights, outputs)
    builds: dict[str, tuple[int, list[str]]] = {"opsmith": (arguments.seconds, [])}
    if arguments.seconds:
        builds[UNTUNED] = (0, [])
    if case.unfused:
        builds[UNFUSED] = (arguments.seconds, case.unfused.split())
    for side, (seconds, options) in builds.items():
        for array in outputs:
            array.fill(np.nan)
        sides[side] = compiled.build(arguments, seconds, options)
        check(side, outputs)
    for way in ways:
        check(way.peer, way.results(way.call()))
    peers = list(dict.fromkeys(way.peer for way in ways))
    for peer in peers:
        calls = [way.call for way in ways if way.peer == peer]
        sides[peer] = min(calls, key=lambda call: min(time_turn(call), time_turn(call)))
    if not isinstance(case, Attention) or case.queries == 1:
        return compare(case.group, case.name, sides, peers, arguments)
    result = compare(case.group, case.name, sides | {MATMUL: matmul()}, peers, arguments)
    times = result.microseconds
    result.rate = case.operations / (2 * ROWS * DEPTH**2) * times[MATMUL] / times["opsmith"]
    print(f"{case.name:14} {result.rate:5.0%} of the rate of a large matmul", flush=True)
    return result


def main() -> None:
    arguments = argument_parser(__doc__, seconds=30, resumable=True).parse_args()
    selected = set(arguments.names)
    if unknown := selected - {word for case in CASES for word in (case.group, case.name)}:
        raise SystemExit(f"there is no {', '.join(sorted(unknown))}")
    torch.set_num_threads(arguments.threads)
    torch.set_grad_enabled(False)
    print(
        f"PyTorch {torch.__version__}, ONNX Runtime {onnxruntime.__version__},",
        f"OpenVINO {openvino.__version__}",
    )
    cases = {
        case.name: case for case in CASES if not selected or selected & {case.group, case.name}
    }
    matmul = functools.cache(lambda: large_matmul(arguments))
    measure_all(cases, lambda name: measure(cases[name], arguments, matmul), arguments)


if __name__ == "__main__":
    main()
