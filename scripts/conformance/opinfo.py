"""Runs PyTorch's own OpInfo samples through the back end, and prints how many came out how.

Needs the `opsmith` package, PyTorch and expecttest. An operator's samples are compiled as one
graph. Each result goes to a file as it comes, and a second run continues from there.
"""

import argparse
import collections
import json
import random
import signal
import tempfile
import time
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from opsmith._torch.backend import compile_graph
from opsmith._torch.program import Program
from opsmith._torch.regions import does_work
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 6e-2}
# Their results hold whatever was in memory.
UNDEFINED = ("empty", "new_empty", "resize")


class OutOfTime(BaseException):
    pass


def interrupt(*_: object) -> None:
    raise OutOfTime


def run_samples(op: Any, samples: Sequence[Any]) -> list[Any]:
    return [op(first, *args, **kwargs) for first, args, kwargs in samples]


def samples_of(op: Any, dtype: torch.dtype, count: int, seed: int) -> list[Any]:
    torch.manual_seed(seed)
    every = [(each.input, each.args, each.kwargs) for each in op.sample_inputs("cpu", dtype)]
    return random.Random(seed).sample(every, min(count, len(every)))


def compare(actual: Any, expected: Any, dtype: torch.dtype) -> None:
    """To a share of each element, or a smaller one of the largest."""
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        rtol = atol = 0.0
        if isinstance(theirs, torch.Tensor) and (theirs.is_floating_point() or theirs.is_complex()):
            rtol = TOLERANCES.get(dtype) or TOLERANCES.get(theirs.dtype, 1e-4)
            sizes = theirs.to_dense().abs().nan_to_num(0, 0, 0)
            atol = rtol / 8 * max(float(sizes.max()) if sizes.numel() else 0, 1)
        torch.testing.assert_close(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)


def judge(
    op: Any, dtype: torch.dtype, samples: Sequence[Any], cache: str, dynamic: bool
) -> dict[str, Any]:
    ours: set[Any] = set()
    theirs: dict[Any, str] = {}

    def observe(program: Program, args: Sequence[Any]) -> Any:
        translation = program.translation
        ours.update(node.target for node in translation.statements)
        theirs.update({n.target: why for n, why in translation.reasons.items() if does_work(n)})
        return program.run(*args)

    def backend(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        return compile_graph(graph, inputs, {"cache": cache}, observe)

    def run(backend: Any) -> Any:
        torch.compiler.reset()
        torch.manual_seed(0)
        copies = tree_map_only(torch.Tensor, torch.clone, samples)
        function = backend and torch.compile(run_samples, backend=backend, dynamic=dynamic)
        with torch.no_grad():
            return (function or run_samples)(op.op, copies)

    def failure(backend: Any) -> tuple[str, str] | None:
        try:
            actual = run(backend)
        except Exception:
            return "exception", traceback.format_exc(limit=-3)
        try:
            compare(actual, run(None), dtype)
        except AssertionError as error:
            return "wrong", str(error)
        return None

    status, detail = failure(backend) or ("", "")
    if status and failure("aot_eager"):
        status = "fails without opsmith"
    status = status or ("pytorch" if not ours else "partly" if theirs else "opsmith")
    core = [
        [str(x) for x in xs if torch.Tag.core in getattr(x, "tags", ())] for xs in (ours, theirs)
    ]
    reasons = {str(target): reason for target, reason in theirs.items()}
    return {"status": status, "detail": detail, "reasons": reasons, "core": core}


def summarise(results: Sequence[dict[str, Any]]) -> int:
    """Returns the number of failures."""
    counts = collections.Counter(result["status"] for result in results)
    samples = sum(result["samples"] for result in results)
    print(f"{len(results)} pairs of an operator and a type, {samples} samples")
    for status, count in counts.most_common():
        print(f"{count:6}  {status}")
    ran, left = ({name for result in results for name in result["core"][side]} for side in (0, 1))
    print(f"Core ATen overloads met: {len(ran | left)}; run in opsmith: {len(ran)}")
    print("Never in opsmith:", ", ".join(sorted(left - ran)))
    for result in results:
        if result["status"] in ("wrong", "exception"):
            print(f"\n{result['name']}: {result['status']}\n{result['detail']}")
    return counts["wrong"] + counts["exception"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file of JSON lines, which is continued")
    parser.add_argument("--ops", nargs="+", help="only these, by OpInfo's names")
    parser.add_argument("--types", nargs="+", default=["float32"])
    parser.add_argument("--samples", type=int, default=8, help="for each operator and type")
    parser.add_argument("--count", type=int, help="only this many pairs, chosen by the seed")
    parser.add_argument("--dynamic", action="store_true", help="make every size dynamic")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=int, default=60, help="seconds for each operator")
    parser.add_argument("--time", type=float, default=float("inf"), help="seconds for this run")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, interrupt)

    options.results.touch()
    results = list(map(json.loads, options.results.read_text().splitlines()))
    done = {result["name"] for result in results}
    cases = [
        (op, dtype)
        for op in op_db
        for dtype in (getattr(torch, name) for name in options.types)
        if op.supports_dtype(dtype, "cpu") and not op.name.startswith(UNDEFINED)
        if not options.ops or op.name in options.ops
    ]
    random.Random(options.seed).shuffle(cases)
    end = time.monotonic() + options.time
    with options.results.open("a") as file, tempfile.TemporaryDirectory() as cache:
        for op, dtype in cases[: options.count]:
            name = f"{op.full_name} {dtype}"
            if name in done or time.monotonic() > end:
                continue
            samples = samples_of(op, dtype, options.samples, options.seed)
            signal.alarm(options.limit)
            try:
                result = judge(op, dtype, samples, cache, options.dynamic)
            except OutOfTime:
                result = {"status": "out of time", "core": [[], []]}
            signal.alarm(0)
            results.append({"name": name, "samples": len(samples), **result})
            print(json.dumps(results[-1]), file=file, flush=True)
    raise SystemExit(bool(summarise(results)))


if __name__ == "__main__":
    main()
