"""Compares libraries for ranges with ONNX Runtime, and with libraries tuned for the one shape."""

import argparse
import functools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnx
import opsmith
import ort_peer
from library import Array, aligned
from models import exported, random_input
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

ONE_SHAPE = "one shape"
PEER = "ONNX Runtime"
SIDE = 1024


def minilm(_: Path) -> str:
    return str(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def resnet18(folder: Path) -> str:
    fixed = exported("resnet18", folder)
    model = onnx.load(fixed, load_external_data=False)
    for axis, name in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], "HW", strict=True):
        axis.dim_param = name
    del model.graph.value_info[:]
    path = fixed.with_name("resnet18_sides.onnx")
    onnx.save(model, path)
    return str(path)


@dataclass(frozen=True)
class Family:
    workload: Callable[[Path], str]
    ranges: dict[str, tuple[int, int]]
    # Of the tuning time.
    share: float
    # Extents that no tile divides, in the order of `ranges`.
    against_one_shape: list[tuple[int, ...]]
    against_peer: list[tuple[int, ...]]


FAMILIES = {
    "minilm": Family(
        minilm,
        {"batch_size": (1, 8), "sequence_length": (1, 512)},
        1,
        [(1, 13), (1, 77), (3, 101), (2, 409)],
        [(1, 3), (1, 13), (1, 29), (1, 77), (1, 301), (2, 409), (3, 101), (7, 11), (8, 53)],
    ),
    "matmul": Family(
        lambda _: f"matmul(f32[M,{SIDE}], const f32[{SIDE},{SIDE}])",
        {"M": (1, 1024)},
        0.25,
        [(3,), (11,), (47,), (205,), (891,)],
        [],
    ),
    "resnet18": Family(
        resnet18,
        {"H": (160, 448), "W": (160, 448)},
        0.5,
        [(171, 171), (250, 250), (201, 333), (430, 430)],
        [],
    ),
}


@functools.cache
def constants_of(workload: str) -> dict[str, Array]:
    if workload.endswith(".onnx"):
        return {}
    return {"w": aligned(np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32))}


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.ranged: dict[str, Any] = {}
        self.untuned: Any = None

    def library(self, workload: str, dims: dict[str, str], seconds: int) -> Any:
        flags = [f"--dim={name}={value}" for name, value in dims.items()]
        # A lone product is timed here with its weights in cache.
        tuning = [] if workload.endswith(".onnx") else ["--weights=warm"]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.so"
            build_library(
                self.arguments, [workload, *flags], path, self.arguments.threads, seconds, tuning
            )
            if workload.endswith(".onnx") and any(".." in flag for flag in flags):
                model = onnx.load(workload)
                weights = sum(len(tensor.raw_data) for tensor in model.graph.initializer)
                print(f"the library is {path.stat().st_size / weights:.3f} times its weights")
            return opsmith.load(path, constants_of(workload))

    def measure(self, case: str) -> Result:
        name, rival, text = case.split(":")
        family = FAMILIES[name]
        workload = family.workload(self.arguments.models)
        if name not in self.ranged:
            ranges = {dim: f"{least}..{most}" for dim, (least, most) in family.ranges.items()}
            seconds = round(self.arguments.seconds * family.share)
            self.ranged = {name: self.library(workload, ranges, seconds)}
            self.untuned = self.library(workload, ranges, 0)
        ours = self.ranged[name]
        extents = dict(zip(family.ranges, map(int, text.split("x")), strict=True))
        inputs = {
            tensor: random_input(
                tensor,
                "tensor(float)" if kind.dtype == "float32" else "tensor(int64)",
                [extents.get(extent, extent) for extent in kind.shape],
            )
            for tensor, kind in ours.inputs.items()
        }
        if "token_type_ids" in inputs:
            inputs["token_type_ids"] %= 2
        theirs: Call
        if rival == "peer":
            session = ort_peer.session(Path(workload), self.arguments.threads, {})
            side, theirs = PEER, lambda: session.run(None, inputs)[0]
        else:
            dims = {dim: str(extent) for dim, extent in extents.items()}
            seconds = round(self.arguments.seconds * family.share / 6)
            side, theirs = (
                ONE_SHAPE,
                functools.partial(self.library(workload, dims, seconds), **inputs),
            )
        verify(case, ours(**inputs), np.asarray(theirs()), 1e-4)
        sides: dict[str, Call] = {"opsmith": functools.partial(ours, **inputs), side: theirs}
        sides[UNTUNED] = functools.partial(self.untuned, **inputs)
        return compare(f"{name}:{rival}", case, sides, [side], self.arguments)


def main() -> None:
    parser = argument_parser(__doc__, seconds=90, resumable=True)
    parser.add_argument("--models", type=Path, required=True, help="where models are exported to")
    arguments = parser.parse_args()
    cases = [
        f"{name}:{rival}:{'x'.join(map(str, point))}"
        for name, family in FAMILIES.items()
        for rival, points in (("peer", family.against_peer), ("fixed", family.against_one_shape))
        for point in points
    ]
    wanted = [case for case in cases if case.startswith(tuple(arguments.names) or "")]
    measure_all(wanted, Benchmark(arguments).measure, arguments)


if __name__ == "__main__":
    main()
