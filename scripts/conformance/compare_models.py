#!/usr/bin/env python3
"""Compares `opsmith run` with ONNX Runtime on the files that export_models.py writes.

Needs numpy, onnx and onnxruntime. The error is the largest difference over the largest output. The
exit status is 1 if it passes 1e-4, or 3% for a quantised model.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from opsmith_run import Failed, Refused, add_options, run_model


def tolerance(model: Path) -> float:
    nodes = onnx.load(model, load_external_data=False).graph.node
    return 0.03 if any(node.op_type == "QuantizeLinear" for node in nodes) else 1e-4


def relative_error(arguments: argparse.Namespace, model: Path) -> float:
    inputs = dict(np.load(model.with_suffix(".npz")))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    errors = []
    for expected, actual in zip(
        session.run(names, inputs), run_model(arguments, model, inputs, names), strict=True
    ):
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            raise Failed(f"got {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}")
        errors.append(np.abs(actual - expected).max() / np.abs(expected).max())
    return float(np.max(errors))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="each with its .npz of inputs")
    add_options(parser)
    arguments = parser.parse_args()
    all_match = True
    for model in arguments.models:
        try:
            error = relative_error(arguments, model)
            matches = error <= tolerance(model)
            verdict = f"{error:.1e}  {'ok' if matches else 'WRONG'}"
        except (Refused, Failed) as failure:
            matches = False
            verdict = f"{type(failure).__name__.upper()}: {failure}"
        print(f"{model.name:40} {verdict}", flush=True)
        all_match &= matches
    return 0 if all_match else 1


if __name__ == "__main__":
    sys.exit(main())
