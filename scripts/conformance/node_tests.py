#!/usr/bin/env python3
"""Runs ONNX's backend tests through `opsmith run`, and counts the outcomes.

Needs numpy and onnx, which holds the node tests, the simple models and the light forms of the real
ones. The exit status is 1 if a test is wrong or crashes; a refusal is neither that nor a pass.
"""

import argparse
import json
import re
import sys
import tempfile
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from opsmith_run import Array, Failed, Refused, add_options, run_model

TYPES = {
    TensorProto.FLOAT,
    TensorProto.FLOAT16,
    TensorProto.BFLOAT16,
    TensorProto.INT8,
    TensorProto.UINT8,
    TensorProto.INT32,
    TensorProto.INT64,
    TensorProto.BOOL,
}

REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
# The positions of the inputs that determine a result's shape, an axis, or which nodes run.
STATIC_INPUTS = {
    **{f"Reduce{name}": [1] for name in REDUCTIONS.split()},
    "CenterCropPad": [1],
    "ConstantOfShape": [0],
    "CumProd": [1],
    "CumSum": [1],
    "Dropout": [1, 2],
    "Expand": [1],
    "If": [0],
    "Loop": [0, 1],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "SequenceAt": [1],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "SplitToSequence": [1],
    "Squeeze": [1],
    "Tile": [1],
    "TopK": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}

AXES = {"first": slice(1), "all": slice(None)}

# A test is "frozen" if it passes once those inputs are initializers.
OUTCOMES = ["passed", "frozen", "refused", "wrong", "crashed"]


def all_cases(folders: list[Path]) -> list[TestCase]:
    with warnings.catch_warnings(action="ignore"):
        cases = [
            case for kind in ("node", "simple", "real") for case in load_model_tests(kind=kind)
        ]
    for folder in folders:
        cases += load_model_tests(str(folder.parent), folder.name)
    return cases


def as_array(value: Any) -> Array:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def model_of(case: TestCase) -> onnx.ModelProto:
    if case.model is not None:
        return case.model
    if case.model_dir is not None:
        return onnx.load(Path(case.model_dir, "model.onnx"))
    return onnx.load(Path(DATA_DIR, "light", f"light_{case.model_name}.onnx"))


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    defaults = {tensor.name for tensor in graph.initializer}
    return [port for port in graph.input if port.name not in defaults]


def data_sets_of(case: TestCase, graph: onnx.GraphProto) -> Iterator[tuple[Any, Any]]:
    if case.data_sets is not None:
        yield from case.data_sets
    elif case.model_dir is not None:
        for folder in sorted(Path(case.model_dir).glob("test_data_set_*")):
            inputs, outputs = (
                [
                    onnx.load_tensor(folder / f"{side}_{number}.pb")
                    for number in range(len(list(folder.glob(f"{side}_*.pb"))))
                ]
                for side in ("input", "output")
            )
            yield inputs, outputs
    else:
        # ONNX's runner gives the light models a ramp from 0 to 1.
        ramps = []
        for port in fed_inputs(graph):
            shape = [dimension.dim_value for dimension in port.type.tensor_type.shape.dim]
            ramps.append((np.arange(np.prod(shape)).reshape(shape) / np.prod(shape)).astype("f4"))
        output = Path(DATA_DIR, "light", f"light_{case.model_name}_output_0.pb")
        yield ramps, [onnx.load_tensor(output)]


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)
        yield node


def static_names(graph: onnx.GraphProto) -> set[str]:
    """The tensors whose values, and not only whose shapes, a static input depends on."""
    names: set[str] = set()
    for node in reversed(list(nodes_of(graph))):
        static = STATIC_INPUTS.get(node.op_type, [])
        names.update(name for position, name in enumerate(node.input) if position in static)
        if names.intersection(node.output) - {""} and node.op_type not in ("Shape", "Size"):
            names.update(node.input[:1] if node.op_type == "CastLike" else node.input)
    return names


def freeze_static_inputs(graph: onnx.GraphProto, inputs: dict[str, Array]) -> bool:
    """Moves the static inputs to the initializers, and returns whether there are any."""
    names = sorted(static_names(graph) & inputs.keys())
    for name in names:
        graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    return bool(names)


def let_vary(graph: onnx.GraphProto, inputs: dict[str, Array], axes: slice) -> list[str]:
    """Makes a range start at each extent of those axes. Equal extents are one dimension."""
    varying = {extent for value in inputs.values() for extent in value.shape[axes] if extent > 1}
    for port in fed_inputs(graph):
        dimensions = port.type.tensor_type.shape.dim
        del dimensions[:]
        for extent in inputs[port.name].shape:
            dimensions.add(
                **{"dim_param": f"n{extent}"} if extent in varying else {"dim_value": extent}
            )
    return [f"n{extent}={extent}..{extent + 5}" for extent in varying]


def check(actual: Array, expected: Array, case: Any) -> None:
    """Raises AssertionError. Floats get the test's own tolerance, and integers none."""
    rtol = case.rtol
    if expected.dtype.name == "bfloat16":
        actual = actual.view(expected.dtype)
        # Two steps, as in ONNX's own runner.
        rtol = max(rtol, 2**-6)
    assert actual.dtype == expected.dtype, f"{actual.dtype} instead of {expected.dtype}"
    assert actual.shape == expected.shape, f"{actual.shape} instead of {expected.shape}"
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(
            actual.astype(np.float64), expected.astype(np.float64), rtol, case.atol
        )


def run_case(arguments: argparse.Namespace, case: TestCase) -> tuple[str, str]:
    """Returns one of OUTCOMES, and the reason."""
    original = model_of(case)
    ports = [*original.graph.input, *original.graph.output]
    if any(port.type.tensor_type.elem_type not in TYPES for port in ports):
        return "refused", "an input or output is not a tensor of one of opsmith's types"
    frozen = False
    try:
        for values, expected in data_sets_of(case, original.graph):
            model = onnx.ModelProto()
            model.CopyFrom(original)
            names = [port.name for port in fed_inputs(model.graph)]
            inputs = dict(zip(names, map(as_array, values), strict=True))
            frozen |= freeze_static_inputs(model.graph, inputs)
            ranges = let_vary(model.graph, inputs, AXES[arguments.vary]) if arguments.vary else []
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "model.onnx")
                onnx.save(model, path)
                names = [port.name for port in model.graph.output]
                outputs = run_model(arguments, path, inputs, names, ranges)
            for actual, wanted in zip(outputs, expected, strict=True):
                check(actual, as_array(wanted), case)
    except Refused as refusal:
        return "refused", str(refusal)
    except Failed as failure:
        return "crashed", str(failure)
    except AssertionError as difference:
        return "wrong", str(difference)
    return "frozen" if frozen else "passed", ""


def print_row(label: str, cells: list[Any]) -> None:
    print(f"{label:24}" + "".join(f"{cell:>9}" for cell in cells))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only tests whose names have it")
    parser.add_argument(
        "--folder", type=Path, action="append", default=[], help="a folder of further tests"
    )
    parser.add_argument(
        "--results", type=Path, help="JSON lines to add to; a test that is in them is not run again"
    )
    parser.add_argument("--seconds", type=float, default=np.inf, help="start no test after this")
    parser.add_argument("--vary", choices=AXES, help="give these axes of the inputs a range")
    add_options(parser)
    arguments = parser.parse_args()
    cases = [c for c in all_cases(arguments.folder) if re.search(arguments.pattern, c.name)]
    if not cases:
        parser.error("no test has such a name")
    known = {}
    if arguments.results and arguments.results.exists():
        rows = map(json.loads, arguments.results.read_text().splitlines())
        known = {(row["kind"], row["name"]): row["outcome"] for row in rows}

    deadline = time.monotonic() + arguments.seconds
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases:
        outcome = known.get((case.kind, case.name))
        if outcome is None and time.monotonic() < deadline:
            outcome, reason = run_case(arguments, case)
            reason = " ".join(reason.split())[:400]
            if reason:
                print(f"{case.name}: {outcome}: {reason}", file=sys.stderr)
            if arguments.results:
                row = {"kind": case.kind, "name": case.name, "outcome": outcome, "reason": reason}
                with arguments.results.open("a") as file:
                    print(json.dumps(row), file=file)
        if outcome is not None:
            counts[case.kind][outcome] += 1

    total: Counter[str] = sum(counts.values(), Counter())
    print_row("kind", OUTCOMES)
    for label, cells in [*sorted(counts.items()), ("total", total)]:
        print_row(label, [cells[outcome] for outcome in OUTCOMES])
    print(f"{total.total()} of {len(cases)} tests have run, with onnx {onnx.__version__}")
    return 0 if total["wrong"] + total["crashed"] == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
