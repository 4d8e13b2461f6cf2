"""Compares tuned models with ONNX Runtime, and reports OpenVINO beside them."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import library
import numpy as np
import onnxruntime
import openvino
import openvino_peer
import ort_peer
from library import Array, aligned
from paired import UNTUNED, Result, argument_parser, build_library, compare, measure_all, verify

EXPORTER = Path(__file__).parents[2] / "scripts/conformance/export_models.py"
MODELS = ["resnet18", "resnet50", "mobilenet_v2", "bert", "whisper_encoder", "resnet18_qdq"]
DIMS = {"bert": {"batch": 1, "sequence": 128}}


def exported(name: str, folder: Path) -> Path:
    path = folder.resolve() / f"{name}.onnx"
    if not path.exists():
        form = "qdq" if name.endswith("_qdq") else "dynamo"
        subprocess.run(
            [sys.executable, EXPORTER, folder, name.removesuffix("_qdq"), "--forms", form],
            check=True,
        )
    return path


def random_input(name: str, type_name: str, shape: list[int]) -> Array:
    generator = np.random.default_rng(0)
    if type_name == "tensor(float)":
        return aligned(generator.standard_normal(shape, np.float32))
    return aligned(
        np.ones(shape, np.int64) if "mask" in name else generator.integers(0, 1000, shape)
    )


def measure(name: str, arguments: argparse.Namespace) -> Result:
    path = exported(name, arguments.models)
    dims = DIMS.get(name, {})
    session = ort_peer.session(path, arguments.threads, dims)
    inputs = {
        each.name: random_input(each.name, each.type, each.shape) for each in session.get_inputs()
    }
    names = [each.name for each in session.get_outputs()]
    is_quantised = name.endswith("_qdq")
    judge = ort_peer.unfused_session(path) if is_quantised else session
    theirs = [aligned(output) for output in judge.run(names, inputs)]
    ours = [aligned(np.zeros_like(output)) for output in theirs]
    workload = [str(path), *(f"--dim={dim}={size}" for dim, size in dims.items())]
    other_budgets = {f"tuned {n} s": n for n in arguments.also_seconds}
    budgets = {"opsmith": arguments.seconds, UNTUNED: 0} | other_budgets
    sides = {}
    for side, seconds in budgets.items():
        with tempfile.TemporaryDirectory() as folder:
            compiled = Path(folder) / "model.so"
            build_library(arguments, workload, compiled, arguments.threads, seconds)
            sides[side] = library.load(compiled, [], list(inputs.values()), ours)
        for actual, expected in zip(ours, theirs, strict=True):
            verify(name, actual, expected, 0.03 if is_quantised else 1e-4)
    sides["ONNX Runtime"] = ort_peer.bind(session, inputs, dict(zip(names, theirs, strict=True)))
    sides["OpenVINO"] = openvino_peer.prepare(
        openvino.Core().read_model(path), inputs, arguments.threads
    )
    return compare("models", name, sides, ["ONNX Runtime"], arguments, other_budgets)


def main() -> None:
    parser = argument_parser(__doc__, seconds=60, resumable=True)
    parser.add_argument(
        "--models", type=Path, required=True, help="holds NAME.onnx; missing ones are exported"
    )
    parser.add_argument(
        "--also-seconds", type=int, nargs="+", default=[], help="other budgets to time beside it"
    )
    arguments = parser.parse_args()
    print(f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {openvino.__version__}")
    measure_all(arguments.names or MODELS, lambda name: measure(name, arguments), arguments)


if __name__ == "__main__":
    main()
