"""Generates the Python function that calls a library on PyTorch's tensors.

For a small region this function is most of a call's time, so it has no loops, and checks nothing
that is already known.
"""

import ctypes
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from opsmith._abi import pointer_packer
from opsmith._library import Library
from opsmith._torch.regions import Port, Workload
from opsmith._torch.sizes import in_python

Call = Callable[..., Any]

_GPU_ALIGNMENT = 16


def _restrided(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _allocation(port: Port, device: torch.device) -> str:
    arguments = in_python((port.value.shape, tuple(port.strides)))[1:-1]
    if device.type == "cpu":
        return f"empty_on_cpu({arguments}, {port.value.dtype})"
    return f"torch.empty_strided({arguments}, dtype={port.value.dtype}, device=device)"


def _addresses(tensors: Iterable[str]) -> list[str]:
    return [f"{tensor}.data_ptr()" for tensor in tensors]


def _function(
    library: Library,
    device: torch.device,
    head: Sequence[str],
    reads: Sequence[str],
    writes: Sequence[str],
    tail: Sequence[str],
    prologue: Sequence[str] = (),
    **names: object,
) -> Call:
    """`head`, then a call of the library on the addresses `reads` and `writes`, then `tail`.

    `prologue` may use the library's `context`.
    """
    inputs, outputs = ("".join(f"{x}, " for x in each) for each in (reads, writes))
    if device.type == "cpu":
        pointers = f"pack_inputs({inputs}), pack_outputs({outputs})"
        run = [
            f"    if status := run(context.pointer, {pointers}, None):",
            "        raise library._table.failure(status)",
        ]
    else:
        run = [f"    context.gpu.run_in_place(context.run, ({inputs}), ({outputs}))"]
    scope: dict[str, Any] = names | {
        "__name__": __name__,
        "torch": torch,
        "library": library,
        "device": device,
        "run": library._table.run,
        "take": library._contexts.take,
        "pack_inputs": pointer_packer(len(reads)),
        "pack_outputs": pointer_packer(len(writes)),
        "empty_on_cpu": torch._C._dynamo.guards._empty_strided_cpu,
        "restrided": _restrided,
    }
    held = [
        "context = take()",
        "try:",
        *(f"    {line}" for line in prologue),
        *run,
        "finally: context.lock.release()",
    ]
    exec("\n    ".join([*head, *held, *tail]), scope)
    call: Call = scope.pop("call")
    return call


def _resizing(workload: Workload) -> list[str]:
    inputs = [in_python(tuple(port.stored_shape)) for port in workload.inputs]
    inputs += [f"({each.name},)" for each in workload.rulers]
    outputs = [tuple(port.stored_shape) for port in workload.outputs] + [()] * workload.checked
    return [
        f"context.resize([{', '.join(inputs)}])",
        f"if context.output_shapes != {in_python(outputs)}:",
        "    raise AssertionError(f'the library gives {context.output_shapes}')",
    ]


def region_call(
    library: Library,
    workload: Workload,
    device: torch.device,
    operands: Sequence[Node],
    guarded: Collection[Node],
    eager: Call,
) -> Call:
    """Takes a tensor for each of `operands`, and returns a tuple.

    Those in `guarded` are known to have their traced strides. `eager` raises PyTorch's own error
    for an index that is out of range.
    """
    names = {node: f"x{index}" for index, node in enumerate(operands)}
    head = [f"def call({', '.join(names.values())}):"]
    for each in workload.dimensions:
        source = names[each.source] + ("" if each.axis is None else f".shape[{each.axis}]")
        head.append(f"{each.name} = {source}")
    for port in workload.inputs:
        name, strides = names[port.node], in_python(tuple(port.strides))
        tests = [f"{name}.data_ptr() % {_GPU_ALIGNMENT}"] * (device.type == "cuda")
        if port.node not in guarded or not port.has_traced_strides:
            tests.append(f"{name}.stride() != {strides}")
        if tests:
            head.append(f"if {' or '.join(tests)}: {name} = restrided({name}, {strides})")
    outputs = workload.results[: len(workload.outputs)]
    for name, port in zip(outputs, workload.outputs, strict=True):
        head.append(f"{name} = {_allocation(port, device)}")
    tail = [f"return {', '.join(outputs)},"]
    if workload.checked and device.type == "cpu":
        head.append("invalid = empty_on_cpu((), (), torch.int32)")
        tail.insert(0, f"if invalid.item(): return eager({', '.join(names.values())})")
    elif workload.checked:
        # As in PyTorch's own kernels, this fails on the GPU, and the host does not wait.
        head.append("invalid = torch.empty((), dtype=torch.int32, device=device)")
        tail.insert(0, "torch._assert_async(invalid == 0, 'an index or a divisor is invalid')")
    inputs = [names[port.node] for port in workload.inputs] + ["ruler"] * len(workload.rulers)
    ruler = torch.empty(1, device=device) if workload.rulers else None
    prologue = _resizing(workload) if workload.dimensions else []
    reads, writes = _addresses(inputs), _addresses(workload.results)
    return _function(library, device, head, reads, writes, tail, prologue, eager=eager, ruler=ruler)


def _checked_call(library: Library, tests: Sequence[str], otherwise: Call, **parts: Any) -> Call:
    """Calls `otherwise` unless the inputs x0, x1 and so on pass the tests."""
    results = ", ".join(f"y{index}" for index in range(len(library.outputs)))
    head = [
        "def call(*inputs):",
        f"if len(inputs) != {len(tests)}: return otherwise(*inputs)",
        f"{''.join(f'x{index}, ' for index in range(len(tests)))}= inputs",
        f"if not ({' and '.join(tests)}): return otherwise(*inputs)",
        *parts.pop("allocations"),
    ]
    tail = [f"return {results}"]
    return _function(library, torch.device("cpu"), head, tail=tail, otherwise=otherwise, **parts)


def _array_call(library: Library) -> Call:
    types, outputs = list(library.inputs.values()), list(enumerate(library._outputs))
    if any(each.dtype == "bfloat16" for each in types):
        return library
    return _checked_call(
        library,
        [
            f"type(x{i}) is ndarray and x{i}.dtype is dtypes[{i}] and x{i}.shape == {each.shape} "
            f"and x{i}.flags.carray"
            for i, each in enumerate(types)
        ],
        library,
        allocations=[f"y{i}, at{i} = slots[{i}].new_array({y.largest})" for i, y in outputs],
        reads=[f"addressof(first_byte(x{i}))" for i in range(len(types))],
        writes=[f"at{i}" for i, _ in outputs],
        ndarray=np.ndarray,
        dtypes=[np.dtype(each.dtype) for each in types],
        slots=library._outputs,
        addressof=ctypes.addressof,
        first_byte=ctypes.c_char.from_buffer,
    )


def library_call(library: Library, workload: Workload, device: torch.device) -> Call:
    """Does what `library` does, and sooner for contiguous tensors and arrays on a CPU."""
    if device.type != "cpu" or not library.target.startswith("cpu") or library.dims:
        return library
    outputs = list(enumerate(workload.outputs))
    return _checked_call(
        library,
        [
            f"type(x{i}) is Tensor and x{i}.dtype is {port.value.dtype} and x{i}.is_cpu and "
            f"x{i}.layout is torch.strided and x{i}.shape == {port.value.shape} and "
            f"x{i}.is_contiguous() and not (x{i}.requires_grad or x{i}.is_neg())"
            for i, port in enumerate(workload.inputs)
        ],
        _array_call(library),
        allocations=[f"y{i} = {_allocation(port, device)}" for i, port in outputs],
        reads=_addresses(f"x{i}" for i in range(len(workload.inputs))),
        writes=_addresses(f"y{i}" for i, _ in outputs),
        Tensor=torch.Tensor,
    )
